"""Predict each training row from the trees that did not draw it."""

import warnings

import numpy as np

from ._cpu.bootstrap import times_drawn
from ._forest import Forest
from ._seam import Plan
from ._training import Training
from ._types import Array

_LEAVES_AT_ONCE = 1 << 25


def predict_out_of_bag(forest: Forest, training: Training, plan: Plan) -> Array:
    """Mean leaf values for the caller's rows; NaN for a row that every tree drew."""
    n_rows = training.X.shape[0]
    total, votes = np.zeros((n_rows, forest.value.shape[1])), np.zeros((n_rows, 1))
    step = max(1, _LEAVES_AT_ONCE // n_rows)
    for first in range(0, forest.n_trees, step):
        some = forest.trees(first, min(first + step, forest.n_trees))
        for t, leaves in enumerate(training.backend.apply(some, training.X).T):
            out = np.ones(n_rows, bool)
            out[training.order] = (
                times_drawn(training.table, plan, first + t)[training.table.place] == 0
            )
            rows = np.flatnonzero(out)
            total[rows] += some.value[some.start[t] + leaves[rows]]
            votes[rows] += 1
    if not votes.all():
        warnings.warn(
            f"{np.count_nonzero(votes == 0)} rows were drawn by every tree, so they have no "
            "out-of-bag prediction and oob_score_ leaves them out. Raise n_estimators.",
            stacklevel=2,
        )
    return np.divide(total, votes, out=np.full_like(total, np.nan), where=votes > 0)
