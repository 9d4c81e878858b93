"""Predict each training row from the trees that did not draw it."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from gpuirf._backends.host.bootstrap import times_drawn
from gpuirf._backends.protocol import Plan
from gpuirf._model.fitted import OutOfBag
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._warnings import warn

from .training import Training

_LEAVES_AT_ONCE = 1 << 25


def score_out_of_bag(
    forest: Forest, training: Training, plan: Plan, metric: Callable[[Array, Array], float] | None
) -> OutOfBag:
    """By `metric(y_true, y_pred)` or, with none, by accuracy or R²."""
    values = predict_out_of_bag(forest, training, plan)
    if n_unknown := np.count_nonzero(np.isnan(values[:, 0])):
        warn(
            f"{n_unknown} rows were drawn by every tree, so they have no "
            "out-of-bag prediction and oob_score_ leaves them out. Raise n_estimators."
        )
    known = ~np.isnan(values[training.order, 0])
    y, predicted = training.y[known], values[training.order[known]]
    if training.classes is None:
        values, predicted, metric = values[:, 0], predicted[:, 0], metric or r2_score
    else:
        y, predicted = training.classes[y], training.classes[predicted.argmax(axis=1)]
        metric = metric or accuracy_score
    return OutOfBag(float(metric(y, predicted)) if known.any() else np.nan, values)


def predict_out_of_bag(forest: Forest, training: Training, plan: Plan) -> Array:
    """Mean leaf values for the caller's rows; NaN for a row that every tree drew."""
    n_rows = training.X_binned.shape[0]
    total, votes = np.zeros((n_rows, forest.value.shape[1])), np.zeros((n_rows, 1))
    step = max(1, _LEAVES_AT_ONCE // n_rows)
    for first in range(0, forest.n_trees, step):
        some = forest.trees(first, min(first + step, forest.n_trees))
        for t, leaves in enumerate(training.backend.apply(some, training.X_binned).T):
            out = np.ones(n_rows, bool)
            out[training.order] = (
                times_drawn(training.table, plan, first + t)[training.table.place] == 0
            )
            rows = np.flatnonzero(out)
            total[rows] += some.value[some.start[t] + leaves[rows]]
            votes[rows] += 1
    return np.divide(total, votes, out=np.full_like(total, np.nan), where=votes > 0)
