"""Measure all of the CPU's speed figures again: python -m benchmarks.cpu [part ...].

It takes about 30 minutes on two cores, which must be otherwise idle. Results are saved as they
come, so a run that is cut short keeps them, and a part that fails does not stop the others.
The parts are boosters, defaults, time-to-score, scaling, forests, sharing and large-forests.
"""

import argparse
import sys
import time
import traceback
from pathlib import Path

from . import scaling, sharing, speed, time_to_score
from .workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part")
    parser.add_argument("--released", help="a git revision or a checkout, to time as well")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    out, released = ["--out", str(args.out)], ["--released", args.released] * bool(args.released)
    boosters, defaults, forests = (
        [name for name, own in WORKLOADS.items() if own.group == group and name != "large"]
        for group in ("boosters", "defaults", "forests")
    )
    parts = {
        "boosters": lambda: speed.main(boosters + out),
        "defaults": lambda: speed.main(defaults + out),
        "time-to-score": lambda: time_to_score.main(out),
        "scaling": lambda: scaling.main(out + released),
        "forests": lambda: speed.main(forests + out + released),
        "sharing": lambda: sharing.main(args.out / "sharing.csv"),
        "large-forests": lambda: speed.main(["large", *out]),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part {sorted(unknown)}; choose from {list(parts)}")
    args.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in args.parts or parts:
        start = time.perf_counter()
        try:
            parts[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.perf_counter() - start:.0f} s.", flush=True)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
