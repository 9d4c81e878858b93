"""Which rows a comparison trains on and scores, and what a reader should know of that."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut

from gpuirf._data.periods import encode_periods, timeline
from gpuirf._evaluation.folds import Dataset
from gpuirf._evaluation.splitters import WalkForward
from gpuirf._types import Array

# More environments are held out in groups.
_MOST_ALONE, _GROUPS = 20, 10


class HeldOut(NamedTuple):
    train: Dataset
    test: Dataset  # the same object, unless there is a holdout
    folds: list[tuple[Array, Array]]  # rows of `train`, and rows of `test`
    envs: Array  # those of `test`, in time order if they have one
    method: str  # in words
    notes: list[str]

    def fold(self, k: int) -> tuple[Dataset, Dataset]:
        train, test = self.folds[k]
        return self.train.take(train), self.test.take(test)


def hold_out(data: Dataset, test: Dataset | None, cv: Any) -> tuple[HeldOut, bool | str]:
    """The folds, and the `ordered` that suits them."""
    scored = test or data
    walks, counted = isinstance(cv, WalkForward), scored.counted
    envs, codes, in_time = encode_periods(scored.declared_env[counted], "auto")
    ordered: bool | str = "auto"
    if test is not None:
        folds = [(data.counted, counted)]
        method = "Each model was trained once, and scored on rows that were set aside."
    elif cv is None or isinstance(cv, Integral):
        splitter, method = _by_environment(cv, len(envs))
        folds = [(counted[a], counted[b]) for a, b in splitter.split(codes, groups=codes)]
    else:
        folds = list(data.folds(cv).rows)
        method = (
            "Each period was scored by models that were trained only on earlier ones."
            if walks
            else f"The models were trained and scored in {len(folds)} folds of cross-validation."
        )
    if walks and not in_time and (found := timeline(envs)):
        envs, in_time = envs[found.order], True

    notes = []
    if any(set(pd.unique(data.env[a])) & set(pd.unique(scored.env[b])) for a, b in folds):
        notes.append(
            "Some environments were both trained on and scored. A new one may score lower, and "
            "outside the range to expect."
        )
        ordered = False
    elif walks:
        ordered = in_time
    elif test is None:
        place = np.zeros(len(data.y), np.int64)
        place[counted] = codes
        ordered = in_time and all(place[a].max() < place[b].min() for a, b in folds)
        if in_time and not ordered:
            notes.append(
                "The environments are periods, and the models were also trained on later ones. "
                "That flatters the scores of a forecast, which should be compared walking forward."
            )
    return HeldOut(data, scored, folds, envs, method, notes), ordered


def _by_environment(n_folds: Any, n_envs: int) -> tuple[Any, str]:
    if n_envs < 2:
        raise ValueError(
            "There is one environment, so none can be left out. Pass holdout=(X, y, env), or a "
            "finer env."
        )
    if n_folds is None:
        n_folds = n_envs if n_envs <= _MOST_ALONE else _GROUPS
    if n_folds < 2:
        raise ValueError(
            f"cv={n_folds!r} is not valid. Pass a whole number above 1, or a splitter."
        )
    if n_folds >= n_envs:
        return (
            LeaveOneGroupOut(),
            "Each environment was scored by models trained on all the others.",
        )
    return GroupKFold(n_folds), (
        f"The environments were dealt into {n_folds} groups, and each group was scored by models "
        "trained on the others."
    )
