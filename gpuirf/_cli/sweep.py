"""`gpuirf sweep`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer_names

import gpuirf
from gpuirf._io.atomic import replacing

from .forests import make_forest
from .formats import need
from .output import check_outputs, with_folder, write_csv
from .training_rows import TrainingRows, read_training_rows
from .wording import count, some

_PENALTIES = (0, 0.1, 1, 10, 100)
_FILES = ("scores.csv", "summary.csv", "curve.png")
_MOST_ENV_COLUMNS = 6


def sweep(args: Namespace) -> None:
    if args.out is None:
        _report(_run(args))
        return
    need("matplotlib", "Drawing the curve")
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
    for penalty in args.penalties or []:
        if not 0 <= penalty < np.inf:
            raise ValueError(f"--penalties has {penalty:g}. Each must be finite, and 0 or more.")
    if args.scoring not in (None, *get_scorer_names()):
        raise ValueError(
            f"--scoring {args.scoring} is not a scikit-learn scorer. Pass one such as roc_auc, "
            "balanced_accuracy, neg_log_loss, r2 or neg_mean_absolute_error."
        )
    rows = read_training_rows(args)
    forest = make_forest(args, rows.task)
    held = _held_out(rows, args.holdout or [])
    print(rows.describe(), flush=True)
    return gpuirf.penalty_sweep(
        forest,
        rows.X[~held],
        rows.y[~held],
        env=rows.env[~held],
        holdout=(rows.X[held], rows.y[held], rows.env[held]) if args.holdout else None,
        penalties=args.penalties or _PENALTIES,
        scoring=args.scoring,
        n_repeats=args.n_repeats,
    )


def _held_out(rows: TrainingRows, holdout: list[str]) -> pd.Series:
    names = rows.env_names()
    if unknown := [name for name in holdout if name not in names]:
        raise ValueError(
            f"--holdout names {some(unknown)}, but the environments are {some(names, 24)}."
        )
    if holdout:
        rows.check_envs_to_train_on(len(names) - len(set(holdout)), "Put fewer in --holdout. ")
    else:
        rows.check_envs_to_train_on(len(names) - 1, "A sweep leaves one out to score on. ")
    return rows.env.astype(str).isin(holdout)


def _draw(result: gpuirf.SweepResult, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = result.plot().figure
    figure.savefig(path, dpi=150)
    pyplot.close(figure)


def _report(result: gpuirf.SweepResult) -> None:
    summary = result.summary()
    shown = summary.dropna(axis=1, how="all")
    envs = [name for name in shown if name.startswith("env ")]
    if len(envs) > _MOST_ENV_COLUMNS:
        shown = shown.drop(columns=envs)
    repeats = count(result.scores["repeat"].nunique(), "repeat")
    print(f"\nHoldout {result.scoring} over {repeats}; higher is better.")
    penalties = {"penalty": "{:g}".format}
    print(shown.to_string(index=False, formatters=penalties, float_format="{:#.4g}".format))
    print(f"\n{verdict(summary)}")


def verdict(summary: pd.DataFrame) -> str:
    """Say which penalty is best, and whether it beats the plain forest by more than chance."""
    plain, swept = summary.iloc[0], summary.iloc[1:]
    best = swept.loc[swept["mean"].idxmax()]
    gain, spread = best["mean"] - plain["mean"], np.hypot(best["mean_std"], plain["mean_std"])
    lines = [
        f"The best penalty is {best['penalty']:g}, with a mean of {best['mean']:#.4g} against the "
        f"plain forest's {plain['mean']:#.4g}."
    ]
    if gain <= 0:
        lines.append("No penalty beats the plain forest here.")
    elif np.isnan(spread):
        lines.append(f"It gains {gain:.2g}. Pass --n-repeats 3 to see if that is above the spread.")
    elif gain <= spread:
        lines.append(
            f"Its gain of {gain:.2g} is within the spread over repeats ({spread:.2g}), so it is "
            "not clearly better."
        )
    else:
        lines.append(
            f"It beats the plain forest by {gain:.2g}, more than the spread over repeats "
            f"({spread:.2g})."
        )
    if gain > 0 and len(swept) > 1 and best["penalty"] == swept["penalty"].max():
        lines.append("It is the largest one tried, so try larger --penalties too.")
    return "\n".join(lines)
