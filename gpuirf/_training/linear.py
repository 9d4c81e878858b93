"""A linear model of the binned columns, which is stored as one small tree for each column.

It is flat beyond the training range, as a tree is.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from threadpoolctl import ThreadpoolController

from gpuirf._backends.boosting import LossKind
from gpuirf._backends.host.extract import thresholds
from gpuirf._backends.protocol import ALL_VALUES, MISSING_CODE, N_CODES, SPLIT, Bins, Table
from gpuirf._model.forest import Forest
from gpuirf._model.links import LOG
from gpuirf._types import Array

from .boosting import TreeSum
from .losses import Loss
from .training import Training

# The weight of the ridge penalty, in rows, on columns of variance 1.
_RIDGE = 10.0
# A label, or a column's gaps, get a term of their own if they hold this share of the weight.
_LEAST_SHARE = 0.01
# Rows times terms. With no bound, a wide table takes gigabytes, in calls that Ctrl-C cannot end.
_MOST_CELLS = 20_000_000


class Terms(NamedTuple):
    """The inputs of the linear model. Each is a function of one column's code."""

    column: Array
    values: Array  # float64 (terms, 256)
    direction: Array  # 1 or -1 where the coefficient must have that sign, or else 0

    def of(self, term: np.integer, codes: Array) -> Array:
        """One term's value in each row."""
        return self.values[term].take(codes[:, self.column[term]], mode="clip")


class Linear(NamedTuple):
    base: Array  # (outputs,)
    effects: Array  # (columns, 256, outputs): what each code adds to the score

    def scores(self, codes: Array) -> Array:
        total = np.tile(self.base, (len(codes), 1))
        for j, effect in enumerate(self.effects):
            total += effect[codes[:, j]]
        return total

    def as_trees(self, table: Table) -> TreeSum:
        """A tree for each output, and each column that has an effect."""
        columns = np.flatnonzero(self.effects.any(axis=(1, 2))).tolist() or [0]
        trees = [_column_trees(j, self.effects[j], table) for j in columns]
        return TreeSum(
            self.base, Forest.join(tree for own in zip(*trees, strict=True) for tree in own)
        )


def make_terms(training: Training, features: Array, monotonic: Array | None, loss: Loss) -> Terms:
    bins, columns = training.table.bins, training.columns
    terms: list[tuple[int, Array, int]] = []
    for j in features.tolist():
        share = bins.weight[j] / bins.weight[j].sum()
        own_term = (share >= _LEAST_SHARE) & (share < 1)
        if j not in columns.categories or j in columns.ordered:
            own_term[:MISSING_CODE] = False
            if (values := _standardised(bins, j, by_rank=loss.link == LOG)).any():
                terms.append((j, values, 0 if monotonic is None else monotonic[j]))
        terms += [(j, (np.arange(N_CODES) == c) - share[c], 0) for c in np.flatnonzero(own_term)]
    column, by_code, direction = zip(*terms, strict=True) if terms else ((), (), ())
    return Terms(
        np.array(column, int), np.reshape(by_code, (-1, N_CODES)), np.array(direction, int)
    )


def _standardised(bins: Bins, j: int, by_rank: bool) -> Array:
    """Each code's value, with mean 0 and variance 1. A missing value has the mean.

    `by_rank` takes normal scores. Under a log link, a skewed column's far values would otherwise
    predict the exponential of a large number.
    """
    n_bins, values = np.count_nonzero(bins.weight[j, :MISSING_CODE]), np.zeros(N_CODES)
    low, high, weight = bins.low[j, :n_bins], bins.high[j, :n_bins], bins.weight[j, :n_bins]
    if n_bins < 2:
        return values
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    # An outer bin may hold far values, so it stands at its inner edge.
    middle[0], middle[-1] = high[0], low[-1]
    if by_rank:
        middle = special.ndtri((np.cumsum(weight) - weight / 2) / weight.sum())
    finite = middle[np.isfinite(middle)]
    if len(finite) < 2:
        return values
    middle = middle.clip(finite[0], finite[-1]) / np.abs(finite).max()
    middle -= np.average(middle, weights=weight)
    values[:n_bins] = middle / np.sqrt(np.average(middle**2, weights=weight))
    return values


def fit_linear(sample: Training, rows: Array, terms: Terms, loss: Loss) -> Linear:
    """Fit to the marked rows of a sample. A term that breaks its constraint is left out.

    Of too many terms, those are taken along which the loss falls fastest.
    """
    codes, y, weight = sample.table.bins.codes[rows], sample.y[rows], sample.row_weights()[rows]
    base = loss.best_constant(y.astype(np.float64), weight)
    effects = np.zeros((codes.shape[1], N_CODES, loss.n_outputs))
    used = np.arange(len(terms.column))
    if len(used) > (most := max(_MOST_CELLS // len(y), 1)):
        gradient = weight[:, None] * loss.derivatives(y, np.tile(base, (len(y), 1)))[0]
        slopes = [np.abs(terms.of(term, codes) @ gradient).max() for term in used]
        used = np.sort(np.argsort(slopes, kind="stable")[-most:])
    while len(used) and y.min() < y.max():
        design = np.empty((len(y), len(used)), order="F")
        for i, term in enumerate(used):
            design[:, i] = terms.of(term, codes)
        intercept, coefficients = _solve(design, y, weight, loss, base)
        wrong = terms.direction[used] * coefficients[:, 0] < 0
        if not wrong.any():
            np.add.at(
                effects, terms.column[used], terms.values[used, :, None] * coefficients[:, None]
            )
            return Linear(intercept, effects)
        used = used[~wrong]
    return Linear(base, effects)


def _solve(design: Array, y: Array, weight: Array, loss: Loss, base: Array) -> tuple[Array, Array]:
    """The intercepts, and the coefficients (terms, outputs). `base` is the best constant."""
    model: Any
    if loss.kind == LossKind.SQUARED_ERROR:
        model = Ridge(_RIDGE, copy_X=False).fit(design, y - base, weight)
        return base + model.intercept_, model.coef_[:, None]
    if loss.kind == LossKind.TWEEDIE:
        model = TweedieRegressor(
            power=loss.parameter, link="log", alpha=_RIDGE / weight.sum(), tol=1e-3
        )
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


def _column_trees(j: int, effect: Array, table: Table) -> list[Forest]:
    """For each output, a balanced tree with a leaf for each run of codes with one effect."""
    held = table.bins.weight[j]
    n_bins = np.count_nonzero(held[:MISSING_CODE])
    changes = np.flatnonzero(np.diff(effect[:n_bins], axis=0).any(axis=1)) + 1
    # Gaps and unseen labels get the last leaf, even if no training row has one.
    first_code = np.array([0, *changes, MISSING_CODE] if effect.any() else [0])
    weight = np.maximum(np.add.reduceat(held, first_code), 1)
    first, stop = _leaf_ranges(len(first_code))
    n_inner = len(first_code) - 1

    splits = np.zeros(n_inner, SPLIT)
    splits["feature"], splits["next_bin"] = j, first_code[first[2::2]]
    splits["bin"] = np.minimum(splits["next_bin"] - 1, ALL_VALUES)
    sums = np.cumsum(np.vstack([0 * effect[:1], weight[:, None] * effect[first_code]]), axis=0)
    weight = np.append(0, np.cumsum(weight))
    weight = weight[stop] - weight[first]
    value = (sums[stop] - sums[first]) / weight[:, None]
    value[n_inner:] = effect[first_code[first[n_inner:]]]
    inner = np.arange(len(first)) < n_inner
    shape = Forest(
        start=np.array([0, len(first)], np.int64),
        feature=np.where(inner, j, -1).astype(np.int32),
        threshold=np.pad(thresholds(splits, table.bins), (0, n_inner + 1)),
        missing_left=np.zeros(len(first), bool),
        left=np.where(inner, 2 * np.arange(len(first)) + 1, -1).astype(np.int32),
        score=np.zeros(len(first)),
        weight=weight / table.units.one,
        value=value,
    )
    return [replace(shape, value=own[:, None]) for own in value.T]


@cache
def _leaf_ranges(n_leaves: int) -> tuple[Array, Array]:
    """The first leaf under each node, and the one after its last. Node i has 2i + 1 and 2i + 2."""
    first, stop = np.empty((2, 2 * n_leaves - 1), np.intp)
    deepest_level = (1 << (n_leaves - 1).bit_length()) - 1
    in_order = np.roll(np.arange(n_leaves - 1, 2 * n_leaves - 1), n_leaves - 1 - deepest_level)
    first[in_order], stop[in_order] = np.arange(n_leaves), np.arange(1, n_leaves + 1)
    for node in range(n_leaves - 2, -1, -1):
        first[node], stop[node] = first[2 * node + 1], stop[2 * node + 2]
    return first, stop


_thread_pools = cache(ThreadpoolController)  # finding them takes longer than a small fit
_lock, _filters, _n_inside = threading.Lock(), ExitStack(), 0


@contextmanager
def solver_settings() -> Iterator[None]:
    """BLAS on one thread, as more would give other bits, and no warning of a rough solution.

    Where fits overlap, one that restored what it had found could restore another's for good. So
    only a fit that changes a limit restores it, and only the last to leave restores the filters.
    """
    global _n_inside
    with ExitStack() as stack:
        with _lock:
            blas = _thread_pools().select(user_api="blas")
            threaded = [own["filepath"] for own in blas.info() if own["num_threads"] != 1]
            stack.enter_context(blas.select(filepath=threaded).limit(limits=1))
            if not _n_inside:
                _filters.enter_context(
                    warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
                )
            _n_inside += 1
        try:
            yield
        finally:
            with _lock:
                _n_inside -= 1
                if not _n_inside:
                    _filters.close()
