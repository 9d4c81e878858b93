"""Which environments a command trains on and scores on, from --holdout and --walk-forward."""

import re
from argparse import Namespace
from typing import NamedTuple

import pandas as pd
from sklearn.metrics import get_scorer_names

from gpuirf._reader.reading import some
from gpuirf._warnings import warn
from gpuirf.model_selection import WalkForward

from .environments import find_holdout
from .training_rows import TrainingRows

_MOST_STEPS = 12
_FLATTERS = "which flatters the scores if they are periods of time."


class Plan(NamedTuple):
    held: pd.Series  # whether each row is in --holdout
    cv: WalkForward | None
    text: str


def plan_folds(args: Namespace, rows: TrainingRows) -> Plan:
    if args.scoring not in (None, *get_scorer_names()):
        raise ValueError(
            f"--scoring {args.scoring} is not a scikit-learn scorer. Pass one such as roc_auc, "
            "balanced_accuracy, neg_log_loss, r2 or neg_mean_absolute_error."
        )
    holdout = find_holdout(rows.env_names(), args.holdout or [])
    held = rows.env.astype(str).isin(holdout)
    if args.walk_forward:
        return Plan(held, WalkForward(), _plan_walk(rows))
    return Plan(held, None, _plan_holdout(rows, holdout) if holdout else _plan_each_in_turn(rows))


def _plan_walk(rows: TrainingRows) -> str:
    names = rows.env_names()
    rows.check_envs_to_train_on(len(names) - 1, "The last one is only scored on. ")
    steps = [
        f"Trains on {names[0]!r} to {names[i - 1]!r}, and scores on {names[i]!r}."
        for i in range(WalkForward().min_train_envs, len(names))
    ]
    return "\n".join([*steps[:2], "...", steps[-1]] if len(steps) > _MOST_STEPS else steps)


def _plan_each_in_turn(rows: TrainingRows) -> str:
    names = rows.env_names()
    rows.check_envs_to_train_on(len(names) - 1, "One is left out to score on. ")
    years = all(re.match(r"(19|20)\d\d", name) for name in names)
    if rows.timeline and (rows.timeline.evident or rows.ordered is True or years):
        warn(
            f"Leaving each environment out trains on ones that come after it, {_FLATTERS} "
            "Pass --walk-forward, or name the last ones in --holdout."
        )
    return "Scores on each environment in turn, and trains on all the others."


def _plan_holdout(rows: TrainingRows, holdout: list[str]) -> str:
    names = rows.env_names()
    train = [name for name in names if name not in holdout]
    rows.check_envs_to_train_on(len(train), "Put fewer in --holdout. ")
    if rows.timeline and (later := train[names.index(holdout[0]) :]):
        warn(
            f"Training includes environments that come after the holdout {holdout[0]!r} "
            f"({some(later)}), {_FLATTERS} Add them to --holdout, or pass --walk-forward instead."
        )
    return f"Trains on {some(train, 24)}, and scores on {some(holdout, 24)}."
