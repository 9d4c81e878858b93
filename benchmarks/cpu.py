"""Measure all of the CPU's speed figures again: python -m benchmarks.cpu [part ...].

It takes about a quarter of an hour on two cores, which must be otherwise idle. Each part's results
are saved as it ends, and each of speed's workloads too.
"""

import argparse
import time
from pathlib import Path

from . import scaling, sharing, speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help="speed, scaling or sharing")
    parser.add_argument("--released", help="a git revision or a checkout, to time as well")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    out, released = ["--out", str(args.out)], ["--released", args.released] * bool(args.released)
    parts = {
        "speed": lambda: speed.main(out + released),
        "scaling": lambda: scaling.main(out),
        "sharing": lambda: sharing.main(args.out / "sharing.csv"),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part {sorted(unknown)}; choose from {list(parts)}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.parts or parts:
        start = time.perf_counter()
        parts[name]()
        print(f"{name} took {time.perf_counter() - start:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
