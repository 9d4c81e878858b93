"""A linear model of the binned columns, which is stored as one small tree for each column.

It is flat beyond the training range, as a tree is.
"""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor

from gpuirf._backends.boosting import LossKind
from gpuirf._backends.host.thresholds import threshold_between
from gpuirf._backends.protocol import MISSING_CODE, N_CODES, Bins
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .boosting import row_weights
from .losses import Loss
from .training import Training

# The weight of the ridge penalty, in rows, on columns of variance 1.
_RIDGE = 10.0
# A label, or a column's gaps, get a term of their own if they hold this share of the weight.
_LEAST_SHARE = 0.01


class Terms(NamedTuple):
    """The inputs of the linear model. Each is a function of one column's code."""

    column: Array
    values: Array  # float64 (terms, 256)
    direction: Array  # 1 or -1 where the coefficient must have that sign, or else 0


class Linear(NamedTuple):
    base: Array  # (outputs,)
    effects: Array  # (columns, 256, outputs): what each code adds to the score

    def scores(self, codes: Array) -> Array:
        total = np.tile(self.base, (len(codes), 1))
        for j, effect in enumerate(self.effects):
            total += effect[codes[:, j]]
        return total


def make_terms(training: Training, features: Array, monotonic: Array | None) -> Terms:
    bins, columns = training.table.bins, training.columns
    terms: list[tuple[int, Array, int]] = []
    for j in features.tolist():
        share = bins.weight[j] / bins.weight[j].sum()
        own_term = (share >= _LEAST_SHARE) & (share < 1)
        if j not in columns.categories or j in columns.ordered:
            own_term[:MISSING_CODE] = False
            if (values := _standardised(bins, j)).any():
                terms.append((j, values, 0 if monotonic is None else monotonic[j]))
        terms += [(j, (np.arange(N_CODES) == c) - share[c], 0) for c in np.flatnonzero(own_term)]
    column, values, direction = zip(*terms, strict=True) if terms else ((), (), ())
    return Terms(np.array(column, int), np.reshape(values, (-1, N_CODES)), np.array(direction, int))


def _standardised(bins: Bins, j: int) -> Array:
    """Each code's value, with mean 0 and variance 1. A gap has the mean."""
    n_bins, values = np.count_nonzero(bins.weight[j, :MISSING_CODE]), np.zeros(N_CODES)
    low, high, weight = bins.low[j, :n_bins], bins.high[j, :n_bins], bins.weight[j, :n_bins]
    if n_bins < 2:
        return values
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    # An outer bin may hold far values, so it stands at its inner edge.
    middle[0], middle[-1] = high[0], low[-1]
    finite = middle[np.isfinite(middle)]
    if len(finite) < 2:
        return values
    middle = middle.clip(finite[0], finite[-1]) / np.abs(finite).max()
    middle -= np.average(middle, weights=weight)
    values[:n_bins] = middle / np.sqrt(np.average(middle**2, weights=weight))
    return values


def fit_linear(sample: Training, rows: Array, terms: Terms, loss: Loss) -> Linear:
    """Fit to the marked rows of a sample. A term that breaks its constraint is left out."""
    codes, y, weight = sample.table.bins.codes[rows], sample.y[rows], row_weights(sample)[rows]
    base = loss.best_constant(y.astype(np.float64), weight)
    effects = np.zeros((codes.shape[1], N_CODES, loss.n_outputs))
    used = np.arange(len(terms.column))
    while len(used) and y.min() < y.max():
        design = np.empty((len(y), len(used)), order="F")
        for i, term in enumerate(used):
            terms.values[term].take(codes[:, terms.column[term]], out=design[:, i], mode="clip")
        intercept, coefficients = _solve(design, y, weight, loss, base)
        wrong = terms.direction[used] * coefficients[:, 0] < 0
        if not wrong.any():
            np.add.at(effects, terms.column[used], terms.values[used, :, None] * coefficients[:, None])
            return Linear(intercept, effects)
        used = used[~wrong]
    return Linear(base, effects)


def _solve(design: Array, y: Array, weight: Array, loss: Loss, base: Array) -> tuple[Array, Array]:
    """The intercepts, and the coefficients (terms, outputs). `base` is the best constant."""
    weight = weight / weight.mean()
    model: Any
    if loss.kind == LossKind.SQUARED_ERROR:
        model = Ridge(_RIDGE, copy_X=False).fit(design, y - base, weight)
        return base + model.intercept_, model.coef_[:, None]
    if loss.kind == LossKind.TWEEDIE:
        model = TweedieRegressor(power=loss.parameter, link="log", alpha=_RIDGE / len(y), tol=1e-3)
        model.fit(design, y / np.exp(base), weight)
        return base + model.intercept_, model.coef_[:, None]
    model = LogisticRegression(C=1 / _RIDGE, tol=1e-3).fit(design, y, weight)
    intercept, coefficients = model.intercept_, model.coef_.T
    if loss.kind == LossKind.LOGISTIC:
        return intercept, coefficients
    # A fold may lack classes. They keep the best constant's score, which is far below the rest.
    seen, halves = model.classes_, [-0.5, 0.5] if len(model.classes_) == 2 else 1.0
    base, full = base.copy(), np.zeros((design.shape[1], loss.n_outputs))
    base[seen], full[:, seen] = intercept * halves, coefficients * halves
    return base, full
