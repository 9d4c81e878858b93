"""Predict each training row from the trees that did not draw it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from gpuirf._backends.host.extract import extract
from gpuirf._backends.host.sampling import times_drawn
from gpuirf._backends.protocol import Plan
from gpuirf._model.fitted import OutOfBag
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._warnings import warn

from .stand_ins import FromCodes
from .training import Training

_LEAVES_AT_ONCE, _CELLS_AT_ONCE = 1 << 25, 1 << 22


def score_out_of_bag(
    forest: Forest,
    training: Training,
    plan: Plan,
    metric: Callable[[Array, Array], float] | None,
    n_kept: int,
) -> OutOfBag:
    """By `metric(y_true, y_pred)` or, with none, by accuracy or R².

    The first `n_kept` trees are an earlier fit's.
    """
    if isinstance(X := training.X_binned, FromCodes) and len(X) > len(training.y):
        raise ValueError(
            "Rows of weight 0 in a Dask collection are not binned, so they can have no out-of-bag "
            "prediction. Leave those rows out, or set oob_score=False."
        )
    n_unknown_samples = 0 if _drew_by_plan(forest, n_kept, training, plan) else n_kept
    if n_unknown_samples:
        warn(
            f"The {n_kept} trees already grown drew other rows than they would now, as the rows or "
            "the parameters have changed. So the out-of-bag scores use only the new trees. Set "
            "warm_start=False to score them all."
        )
    values = predict_out_of_bag(forest, training, plan, n_unknown_samples)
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


def _drew_by_plan(forest: Forest, n_trees: int, training: Training, plan: Plan) -> bool:
    """Whether the first trees' roots are those of the plan's samples."""
    if not n_trees:
        return True
    only_roots, penalty = replace(plan, rule=plan.rule._replace(max_depth=0)), np.zeros(1)
    parts = training.backend.grow(training.table, only_roots, range(n_trees), penalty)
    roots = extract(parts, penalty, 0, training.table).value
    return np.allclose(roots, forest.value[forest.start[:n_trees]], rtol=1e-9, atol=0)


def predict_out_of_bag(
    forest: Forest, training: Training, plan: Plan, first_tree: int = 0
) -> Array:
    """Mean leaf values for the caller's rows; NaN for a row that every tree drew."""
    n_rows = len(training.X_binned)
    total, votes = np.zeros((n_rows, forest.value.shape[1])), np.zeros((n_rows, 1))
    step = max(1, _LEAVES_AT_ONCE // n_rows)
    for first in range(first_tree, forest.n_trees, step):
        some = forest.trees(first, min(first + step, forest.n_trees))
        for t, leaves in enumerate(_leaves(some, training).T):
            out = np.ones(n_rows, bool)
            out[training.order] = (
                times_drawn(training.table, plan, first + t)[training.table.place] == 0
            )
            rows = np.flatnonzero(out)
            total[rows] += some.value[some.start[t] + leaves[rows]]
            votes[rows] += 1
    return np.divide(total, votes, out=np.full_like(total, np.nan), where=votes > 0)


def _leaves(forest: Forest, training: Training) -> Array:
    X, apply = training.X_binned, training.backend.apply
    if not isinstance(X, FromCodes):
        return apply(forest, X)
    step = max(1, _CELLS_AT_ONCE // len(X.bins.low))
    return np.vstack([apply(forest, X[row : row + step]) for row in range(0, len(X), step)])
