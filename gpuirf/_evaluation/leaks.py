"""Tell the user of a column that gives the target away.

Sort the rows by such a column, and neighbours have nearly the same target. That holds for a copy, a
code, a threshold or a missing value alike, and needs no model.
"""

from typing import Any

import numpy as np
import pandas as pd

from gpuirf._data.frames import as_table
from gpuirf._data.text import CATEGORY
from gpuirf._data.values import kind_of, to_numbers, without_backing
from gpuirf._types import Array, on_host

from .folds import Dataset
from .metrics import ACCURACY, AUC, MSE

# Shares of a constant's error that are left. Under the first a score is too good to be true, and
# over the second no column need be searched for.
_PERFECT, _ORDINARY = 0.002, 0.2
# The share of the differences between rows' targets that is left between neighbours.
_ALONE = 0.01
_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 30, 2000, 2_000_000
_MOST_NAMED = 5


def find_leak(
    data: Dataset, classifies: bool, scoring: Any, best: float, env_column: Any = None
) -> str | None:
    """What to tell the user, if anything. `best` is the best model's mean held-out score."""
    left = _error_left(data.y[data.counted], scoring, best)
    if left > _ORDINARY and scoring in (AUC, ACCURACY, MSE):
        return None
    spread = _spread_between_neighbours(data, classifies).drop([env_column], errors="ignore")
    mend = "If that is not known when you predict, drop it: the scores are too good with it."
    if alone := spread.index[spread <= _ALONE].tolist():
        names = ", ".join(map(repr, alone[:_MOST_NAMED]))
        more = f" and {len(alone) - _MOST_NAMED} more" if len(alone) > _MOST_NAMED else ""
        return (
            f"A column may give the target away: {'each of ' * (len(alone) > 1)}{names}{more} "
            f"tells it almost exactly, on its own. {mend}"
        )
    if left > _PERFECT:
        return None
    closest = ", ".join(map(repr, spread.nsmallest(3).index.tolist()))
    return (
        f"The held-out score is all but perfect ({best:.4g}), so a column may give the target "
        f"away. {f'Look first at {closest}, which tell the most alone. ' * bool(closest)}{mend}"
    )


def _error_left(y: Array, scoring: Any, score: float) -> float:
    """A score's distance from perfection, over a constant's. 1 where neither is known."""
    if scoring == MSE:
        return -score / variance if (variance := np.var(y.astype(float))) else 1.0
    if not isinstance(scoring, str) or scoring.startswith("neg_") or score > 1:
        return 1.0
    constant = pd.Series(y).value_counts().max() / len(y) if scoring == ACCURACY else 0.5
    return (1 - score) / (1 - constant) if constant < 1 else 1.0


def _spread_between_neighbours(data: Dataset, classifies: bool) -> pd.Series:
    """By column: near 1 if it says nothing of the target, and near 0 if it says all."""
    nothing = pd.Series(dtype=float)
    shape: Any = getattr(data.X, "shape", ())
    most = min(_MOST_ROWS, _MOST_CELLS // shape[1]) if len(shape) == 2 else _MOST_ROWS
    rng = np.random.default_rng(0)
    rows = rng.permutation(data.counted)
    if classifies:  # an equal share for each class, so that a rare one is there
        by_class = pd.Series(rows).groupby(pd.factorize(data.y[rows])[0])
        rows = rng.permutation(by_class.head(max(most // by_class.ngroups, 2)).to_numpy())
    if len(rows := rows[:most]) < _LEAST_ROWS:
        return nothing
    some = data.take(rows)
    y = pd.factorize(some.y)[0] if classifies else pd.Series(some.y).rank().to_numpy()
    try:
        table = as_table(some.X)
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(on_host(table))
        orders = [
            _sort_key(name, column, y).argsort(kind="stable") for name, column in frame.items()
        ]
    except (TypeError, ValueError):  # no table, as a list of documents is not
        return nothing
    steps = np.diff(y[np.array(orders)])
    if classifies:  # even sorted by class, the rows change class so often
        spread = np.count_nonzero(steps, axis=1) - y.max()
        by_chance = len(y) - (np.bincount(y) ** 2).sum() / len(y) - y.max()
    else:
        spread, by_chance = (steps**2).sum(axis=1), 2 * len(y) * y.var()
    return pd.Series(spread / by_chance, frame.columns) if by_chance > 10 else nothing


def _sort_key(name: Any, column: pd.Series, y: Array) -> Array:
    """Labels have no order of their own, so those that recur are put in that of their targets."""
    column = without_backing(column)
    if (kind := kind_of(name, column)) != CATEGORY:
        return to_numbers(name, column, kind)
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    sizes = np.bincount(codes)
    means = np.where(sizes >= 5, np.bincount(codes, y) / sizes, -1)
    return np.argsort(np.argsort(means, kind="stable"))[codes]
