"""The command line and the results file of a benchmark that can be measured again in parts."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

import gpuirf

from .tasks import REAL, location

Row = dict[str, Any]


def arguments(name: str, doc: str, **choices: Sequence[str]) -> argparse.Namespace:
    """Parse the flags. Each of `choices`, such as `tasks`, is one that takes all by default."""
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{name}",
        description=doc,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--data", type=Path, help="the folder of the real tables")
    parser.add_argument(
        "--out",
        type=Path,
        help=f"a folder for {name}.csv. What is measured replaces its like there, as it is "
        "measured, and the other rows stay",
    )
    for flag, names in choices.items():
        parser.add_argument(
            f"--{flag}", nargs="*", choices=names, default=names, metavar="NAME", help="%(choices)s"
        )
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    parser.add_argument("--threads", type=int, default=1, help="for every model; default: 1")
    args = parser.parse_args()
    for flag in "seeds", "threads":
        if getattr(args, flag) < 1:
            parser.error(f"--{flag} {getattr(args, flag)} is not valid. It must be 1 or more.")
    if args.data is not None and not args.data.is_dir():
        parser.error(f"--data {args.data} is not a folder.")
    lacking = {
        task: location(task)
        for task in args.tasks
        if task in REAL and not (args.data and (args.data / location(task)).exists())
    }
    if lacking:
        print(f"Skipped for lack of --data with: {', '.join(lacking.values())}", file=sys.stderr)
    args.tasks = [task for task in args.tasks if task not in lacking]
    args.file = args.out and args.out / f"{name}.csv"
    return args


def record(
    rows: Iterable[Row], file: Path | None, keys: Sequence[str], threads: int = 1
) -> pd.DataFrame:
    """Draw `rows`, and return them with those of `file` that they do not replace.

    A new row replaces every old one with the same `keys`, whatever its seed, so that no mean is
    taken over two versions of a model. The file is saved after each row.
    """
    old = results = pd.read_csv(file) if file and file.exists() else pd.DataFrame(columns=keys)
    new: list[Row] = []
    with (
        threadpool_limits(threads),
        warnings.catch_warnings(action="ignore", category=gpuirf.GpuirfWarning),
    ):
        for row in rows:
            print(", ".join(f"{row[key]}" for key in [*keys, "seed"]), file=sys.stderr, flush=True)
            new.append(row)
            old = old[(old[list(keys)] != [row[key] for key in keys]).any(axis=1)]
            results = pd.DataFrame([*old.to_dict("records"), *new]).sort_values([*keys, "seed"])
            if file:
                file.parent.mkdir(parents=True, exist_ok=True)
                results.to_csv(file, index=False, float_format="%.6g")
    if results.empty:
        sys.exit("Nothing was measured. Pass --data, or other --tasks and --models.")
    return results
