"""`gpuirf sweep`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import numpy as np
import pandas as pd

import gpuirf
from gpuirf._deploy.atomic import replacing
from gpuirf._extras import import_extra
from gpuirf._reader.reading import count

from . import flags
from .folds import plan
from .forests import make_forest
from .output import check_outputs, with_folder, write_csv
from .training_rows import read_training_rows

_PENALTIES = (0, 0.1, 1, 10, 100)
_FILES = ("scores.csv", "summary.csv", "curve.png")
_MOST_ENV_COLUMNS = 6
_MOST_ROWS = 12
_LONGEST_RANGE = 10_000


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_training(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FOLDER", help="write the scores and the curve there")
    flags.add_folds(parser)
    add(
        "--penalties",
        **flags.LIST,
        type=_penalties,
        metavar="PENALTY",
        help="numbers, or FIRST:LAST:COUNT for a logarithmic range (default: 0 0.1 1 10 100)",
    )
    add("--n-repeats", **flags.COUNT, default=3, help="seeds to take the spread over (default: 3)")
    flags.add_forest(parser)
    flags.add_reading(parser)


def _penalties(text: str) -> list[float]:
    try:
        if ":" not in text:
            return [float(text)]
        first, last, n = text.split(":")
        if 0 < float(first) < float(last) < np.inf and 2 <= int(n) <= _LONGEST_RANGE:
            # Six digits, as they are printed, so that `fit` can be given the very same penalty.
            return [float(f"{p:g}") for p in np.geomspace(float(first), float(last), int(n))]
    except ValueError:
        pass
    raise ArgumentTypeError(
        f"{text!r} is neither a number nor a range such as 0.01:100:9, which has 9 penalties from "
        f"0.01 to 100. A range starts above 0, rises, and has 2 to {_LONGEST_RANGE:,} of them"
    )


def sweep(args: Namespace) -> None:
    """Score a forest at several penalties, beside a plain forest."""
    if args.out is None:
        _report(_run(args))
        return
    import_extra("matplotlib", "Drawing the curve", "cli")
    paths = [args.out / name for name in _FILES]
    check_outputs(paths, [args.table])
    result = _run(args)
    with replacing(*map(with_folder, paths)) as (scores, summary, curve):
        write_csv(result.scores, scores)
        write_csv(result.summary(), summary)
        _draw(result, curve)
    _report(result)
    print(f"Wrote {', '.join(_FILES)} in {args.out}.")


def _run(args: Namespace) -> gpuirf.SweepResult:
    if args.forest in ("ensemble", "time-robust"):
        raise ValueError(
            f"--forest {args.forest} has no penalty to sweep. Choose stable, invariant or "
            "boosting. To see the ensemble beside other models, run `gpuirf compare`."
        )
    penalties = [penalty for given in args.penalties or [_PENALTIES] for penalty in given]
    for penalty in penalties:
        if not 0 <= penalty < np.inf:
            raise ValueError(f"--penalties has {penalty:g}. Each must be finite, and 0 or more.")
    rows = read_training_rows(args)
    forest = make_forest(args, rows)
    given, _ = plan(args, rows)
    return gpuirf.penalty_sweep(forest, **given, penalties=penalties, n_repeats=args.n_repeats)


def _draw(result: gpuirf.SweepResult, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = result.plot().figure
    figure.savefig(path, dpi=150)
    pyplot.close(figure)


def _report(result: gpuirf.SweepResult) -> None:
    summary = result.summary()
    shown = _telling_rows(summary, result.best_penalty).dropna(axis=1, how="all")
    envs = [name for name in shown if name.startswith("env ")]
    if len(envs) > _MOST_ENV_COLUMNS:
        shown = shown.drop(columns=envs)
    repeats = count(result.scores["repeat"].nunique(), "repeat")
    print(f"\nHoldout {result.scoring} over {repeats}; higher is better.")
    penalties = {"penalty": "{:g}".format}
    print(shown.to_string(index=False, formatters=penalties, float_format="{:#.4g}".format))
    if len(shown) < len(summary):
        print(
            f"These are {len(shown) - 1} of the {len(summary) - 1:,} penalties. With --out, "
            "summary.csv has them all."
        )
    print(f"\n{result.verdict()}")


def _telling_rows(summary: pd.DataFrame, best_penalty: float) -> pd.DataFrame:
    """Of a long table: the plain forest, the best penalty and its neighbours, and a spread."""
    swept = summary.index[1:]
    if len(swept) <= _MOST_ROWS:
        return summary
    best = list(summary["penalty"][swept]).index(best_penalty)
    spread = np.linspace(0, len(swept) - 1, _MOST_ROWS - 3).round().astype(int)
    return summary.loc[[0, *sorted({*swept[spread], *swept[max(best - 1, 0) : best + 2]})]]
