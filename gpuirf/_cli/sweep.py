"""`gpuirf sweep`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer_names

import gpuirf
from gpuirf._estimators.boosters import BaseBooster
from gpuirf._io.atomic import replacing
from gpuirf._warnings import warn
from gpuirf.model_selection import WalkForward

from .environments import find_holdout, have_an_order, look_like_times
from .forests import make_forest
from .formats import need
from .output import check_outputs, with_folder, write_csv
from .training_rows import TrainingRows, read_training_rows
from .wording import count, some

_PENALTIES = (0, 0.1, 1, 10, 100)
_FILES = ("scores.csv", "summary.csv", "curve.png")
_MOST_ENV_COLUMNS = 6
_MOST_ROWS = 12
_FLATTERS = "which flatters the scores if they are periods of time."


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
    penalties = [penalty for given in args.penalties or [_PENALTIES] for penalty in given]
    for penalty in penalties:
        if not 0 <= penalty < np.inf:
            raise ValueError(f"--penalties has {penalty:g}. Each must be finite, and 0 or more.")
    if args.scoring not in (None, *get_scorer_names()):
        raise ValueError(
            f"--scoring {args.scoring} is not a scikit-learn scorer. Pass one such as roc_auc, "
            "balanced_accuracy, neg_log_loss, r2 or neg_mean_absolute_error."
        )
    rows = read_training_rows(args)
    forest = make_forest(args, rows.task)
    names, env = rows.env_names(), rows.env
    holdout = find_holdout(names, args.holdout or [])
    plan = _plan_walk(rows) if args.walk_forward else _plan_holdout(rows, holdout)
    print(f"{rows.describe()}\n{plan}", flush=True)
    if args.walk_forward and env.dtype.kind not in "iuf":
        env = env.astype(str).astype(pd.CategoricalDtype(names, ordered=True))
    held = env.astype(str).isin(holdout)
    return gpuirf.penalty_sweep(
        forest,
        rows.X[~held],
        rows.y[~held],
        env=env[~held],
        holdout=(rows.X[held], rows.y[held], env[held]) if holdout else None,
        cv=WalkForward() if args.walk_forward else None,
        penalties=penalties,
        scoring=args.scoring,
        n_repeats=args.n_repeats,
    )


def _plan_walk(rows: TrainingRows) -> str:
    """Check that there is a walk to take, and say which environments each step trains on."""
    names = rows.env_names()
    rows.check_envs_to_train_on(len(names) - 1, "The last one is only scored on. ")
    if not have_an_order(names):
        raise ValueError(
            f"--walk-forward needs environments whose names give their order, unlike "
            f"{some(names, 6)}. Use numbers, names such as 2020Q1, or dates with --env-period."
        )
    steps = [
        f"Trains on {names[0]!r} to {names[i - 1]!r}, and scores on {names[i]!r}."
        for i in range(WalkForward().min_train_envs, len(names))
    ]
    return "\n".join([*steps[:2], "...", steps[-1]] if len(steps) > _MOST_ROWS else steps)


def _plan_holdout(rows: TrainingRows, holdout: list[str]) -> str:
    """Check the environments to train on, and say which they are."""
    names = rows.env_names()
    if not holdout:
        rows.check_envs_to_train_on(len(names) - 1, "A sweep leaves one out to score on. ")
        if look_like_times(names):
            warn(
                f"Leaving each environment out trains on ones that come after it, {_FLATTERS} "
                "Pass --walk-forward, or name the last ones in --holdout."
            )
        return "Scores on each environment in turn, and trains on all the others."
    train = [name for name in names if name not in holdout]
    rows.check_envs_to_train_on(len(train), "Put fewer in --holdout. ")
    if have_an_order(names) and (later := train[names.index(holdout[0]) :]):
        warn(
            f"Training includes environments that come after the holdout {holdout[0]!r} "
            f"({some(later)}), {_FLATTERS} Add them to --holdout, or pass --walk-forward instead."
        )
    return f"Trains on {some(train, 24)}, and scores on {some(holdout, 24)}."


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
    print(f"\n{verdict(result)}")


def _telling_rows(summary: pd.DataFrame, best_penalty: float) -> pd.DataFrame:
    """Of a long table: the plain forest, the best penalty and its neighbours, and a spread."""
    swept = summary.index[1:]
    if len(swept) <= _MOST_ROWS:
        return summary
    best = list(summary["penalty"][swept]).index(best_penalty)
    spread = np.linspace(0, len(swept) - 1, _MOST_ROWS - 3).round().astype(int)
    return summary.loc[[0, *sorted({*swept[spread], *swept[max(best - 1, 0) : best + 2]})]]


def verdict(result: gpuirf.SweepResult) -> str:
    """`best_penalty` and `beats_plain`, in words."""
    summary, penalty = result.summary(), result.best_penalty
    means = summary.iloc[1:].set_index("penalty")["mean"]
    plain = summary["mean"].iloc[0]
    kind = "booster" if summary["model"].iloc[-1] == BaseBooster._name else "forest"
    gain = means[penalty] - plain
    lines = [
        f"The best penalty is {penalty:g}, with a mean of {means[penalty]:#.4g} against the plain "
        f"{kind}'s {plain:#.4g}."
    ]
    if result.beats_plain:
        lines.append(
            f"It beats the plain {kind} by {gain:.2g}, which is more than luck would give."
        )
    elif gain > 0:
        lines.append(
            f"It gains {gain:.2g}, but noise alone could explain that, so it is not clearly better."
        )
    else:
        lines.append(f"No penalty beats the plain {kind} here.")
    if gain > 0 and len(means) > 1 and penalty == means.index.max():
        lines.append("It is the largest one tried, so try larger --penalties too.")
    return "\n".join(lines)
