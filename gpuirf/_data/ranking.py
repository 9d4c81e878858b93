"""Rank categories by their target, without showing any training row its own.

A threshold can part categories once they are ranked by mean target. But the mean of a rare one is
largely the targets of its own few rows, and trees that saw that rank would learn them by heart. So
the rows are dealt into folds, and a rare category's row is binned at the rank that the category
would have had without that row's fold. Predictions use the ranks from all the rows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy import sparse

from gpuirf._model.limits import FEWEST_ROWS
from gpuirf._types import Array, Matrix

from .columns import Columns, count_labels, learn_labels, read_columns
from .values import without_backing

# So few categories, or one of so many observations, have too little freedom to memorise with. They
# keep their one rank, which lets the trees tell apart those whose means are alike.
FEW_CATEGORIES, MANY_OBSERVATIONS = 12, 100
N_FOLDS = 5
# The most observations that the overall mean may count for, in a category's mean.
_MAX_PRIOR = 100.0
_NORMAL_KURTOSIS = 3.0
# With fewer combinations of the other columns, equal rows are a matter of course, and not copies.
_FEW_CONTEXTS = 32


class Encoded(NamedTuple):
    columns: Columns
    X: Matrix  # as `columns.encode` gives it
    to_bin: Matrix  # the same object, unless some category is rare


class Ranked(NamedTuple):
    """Of one column."""

    order: Array  # its categories' numbers, from the lowest rank
    moved: Array  # the rows, ascending, that are binned at another rank than their category's
    stand_ins: Array  # those ranks


class _Rows(NamedTuple):
    """The training rows that have a value in one column."""

    category: Array
    y: Array
    weight: Array
    key: Array  # uint64: a hash that picks the fold. Rows that share one are one observation.


def encode_for_fit(
    X: Matrix | pd.DataFrame,
    rows: Array | slice,
    y: Array,
    n_classes: int,
    weight: Array | None,
    kept: Columns | None = None,
) -> Encoded:
    """Learn from `X[rows]`, whose class indices or targets are `y`.

    Columns that are `kept` from an earlier fit stay as they are, but for those with no labels.
    """
    columns = kept or read_columns(X, rows)
    fresh = [j for j in columns.categories if not (kept and kept.categories[j])]
    for j in fresh if kept and isinstance(X, pd.DataFrame) else ():
        columns = learn_labels(columns, j, count_labels(j, without_backing(X.iloc[rows, j])))
    matrix = columns.encode(X, quiet=kept is None)
    if not (to_rank := unordered(columns)):
        return Encoded(columns, matrix, matrix)
    rows = np.arange(len(matrix))[rows]
    keys, ranked, rankings = row_keys(matrix, rows, columns), columns, {}
    for j in to_rank:
        rankings[j] = rank_column(
            columns, j, matrix[rows, j], keys, y, n_classes, weight, fresh=j in fresh
        )
        ranked = ranked.reordered(j, rankings[j].order.tolist())
        rank = np.append(np.argsort(rankings[j].order), np.nan)
        matrix[:, j] = rank[np.nan_to_num(matrix[:, j], nan=-1).astype(int)]
    to_bin = matrix.copy(order="F") if any(len(own.moved) for own in rankings.values()) else matrix
    for j, own in rankings.items():
        to_bin[rows[own.moved], j] = own.stand_ins
    return Encoded(ranked, matrix, to_bin)


def unordered(columns: Columns) -> list[int]:
    """The features that are to be ranked."""
    return [j for j, labels in columns.categories.items() if labels and j not in columns.ordered]


def row_keys(matrix: Array, rows: Array, columns: Columns) -> Array:
    """A hash of each of these rows, if some column has enough categories to need it."""
    keys = np.zeros(len(rows), np.uint64)
    if any(len(columns.categories[j]) > FEW_CATEGORIES for j in unordered(columns)):
        for j in range(matrix.shape[1]):
            keys += _hash_column(matrix[rows, j], j, columns)
    return keys


def rank_column(
    columns: Columns,
    j: int,
    numbers: Array,
    keys: Array,
    y: Array,
    n_classes: int,
    weight: Array | None,
    fresh: bool = True,
) -> Ranked:
    """From each training row's category in feature `j`. Unless `fresh`, they keep their order."""
    n, present = len(columns.categories[j]), np.flatnonzero(~np.isnan(numbers))
    if not len(present):
        return Ranked(np.arange(n), present, np.empty(0))
    weight = np.ones(len(present)) if weight is None else weight[present] / weight.max()
    own = _Rows(numbers[present].astype(np.intp), y[present], weight, keys[present])
    observations = np.full(n, np.inf)
    if n > FEW_CATEGORIES:
        context = own.key - _hash_column(numbers[present], j, columns)
        own, observations = _observe(own, context, n)
    statistic, held_out, enough = _statistics(own, observations, n_classes)
    order = np.argsort(statistic, kind="stable") if fresh else np.arange(n)
    rank = np.argsort(order)
    if not fresh and statistic @ (rank - rank.mean()) < 0:
        statistic, held_out = -statistic, -held_out
    rare = (observations > 0) & (observations < enough)
    if not len(moved := np.flatnonzero(rare[own.category])):
        return Ranked(order, moved, np.empty(0))
    place = _nearest(np.sort(statistic[rare]), held_out[moved], own.key[moved])
    # A category that no other fold holds is missing, as an unseen one is at prediction.
    ranks = np.where(np.isnan(held_out[moved]), np.nan, np.sort(rank[rare])[place])
    if j in columns.pools:  # and one that needs this very row to be listed is pooled
        barely = np.bincount(own.category)[own.category[moved]] == FEWEST_ROWS
        ranks[barely] = rank[columns.pools[j][0]]
    return Ranked(order, present[moved], ranks)


def _hash_column(numbers: Array, j: int, columns: Columns) -> Array:
    """Of the values alone, so that no fold depends on a dtype or on the order of the rows."""
    if j in columns.categories:
        labels = hash_array(np.array([*columns.categories[j], ""], object), categorize=False)
        bits = labels[np.nan_to_num(numbers, nan=-1).astype(int)]
    else:
        bits = np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)
    return hash_array(bits + np.uint64(j))


def _observe(rows: _Rows, context: Array, n: int) -> tuple[_Rows, Array]:
    """The rows with their final keys, and how many observations each category is worth.

    Equal rows are one observation, so copies count as a weight does. That fails where `context`,
    the hash of the other columns, cannot tell a category's rows apart. Then each row counts.
    """
    cell, keys = pd.factorize(rows.key)
    one_row = np.empty(len(keys), np.intp)
    one_row[cell] = np.arange(len(cell))
    category, weight = rows.category[one_row], np.bincount(cell, rows.weight)
    implied = len(keys) <= n and (rows.y != rows.y[one_row[cell]]).any()
    if implied or len(pd.unique(context)) < _FEW_CONTEXTS:
        key = hash_array(rows.key + hash_array(rows.y + 0.0)) + hash_array(rows.weight)
        repeat = pd.Series(key).groupby(key, sort=False).cumcount().to_numpy(np.uint64)
        if not repeat.any() and np.ptp(rows.weight):
            return rows, np.full(n, np.inf)  # a table of counts, whose rows cannot be dealt out
        rows = rows._replace(key=hash_array(key + repeat))
        category, weight = rows.category, rows.weight
    size = np.bincount(category, weight, n)
    return rows, _ratio(1.0, np.bincount(category, (weight / size[category]) ** 2, n)).round(9)


def _statistics(rows: _Rows, observations: Array, n_classes: int) -> tuple[Array, Array, float]:
    """Each category's shrunken mean target, and each row's category's from the other folds.

    The third is the number of observations from which a category needs no cross-fitting.
    """
    n = len(observations)
    size = np.bincount(rows.category, rows.weight, n)
    share = size / size.sum()
    # The share of the target's variance that chance alone would put between the categories.
    chance = float(_ratio(share, observations).sum())
    if n_classes > 2:
        z = _first_component(rows, size, n_classes, chance)[rows.y]
    else:
        z = (rows.y - rows.y.min()) / (np.ptp(rows.y) or 1.0)
    z = z - np.average(z, weights=rows.weight)
    total = np.bincount(rows.category, rows.weight * z, n)
    variance = np.average(z * z, weights=rows.weight)
    # Where a class has a share p of the rows, the kurtosis is near 1 / p, and a mean rests on that
    # class's few rows. It is the same for a target that is mostly zero.
    kurtosis = np.average(z**4, weights=rows.weight) / variance**2 if variance > 1e-100 else 0.0
    scarcity = max(kurtosis / _NORMAL_KURTOSIS, 1.0)
    # A mean is shrunk as if by `prior` average observations: the ratio of the variance within
    # categories to the real variance between them.
    between = share @ _ratio(total, size) ** 2
    real = between - chance * variance
    most = _MAX_PRIOR * scarcity
    prior = min(max(variance - between, 0) / real, most) if real > 1e-12 else most
    padded = size + prior * (share @ _ratio(size, observations))

    slot = rows.category * N_FOLDS + (rows.key % N_FOLDS).astype(np.intp)
    other_total = total[rows.category] - np.bincount(slot, rows.weight * z)[slot]
    other_size = padded[rows.category] - np.bincount(slot, rows.weight)[slot]
    alone = np.bincount(rows.category)[rows.category] == np.bincount(slot)[slot]
    held_out = np.where(alone, np.nan, _ratio(other_total, other_size))
    # Rounding lets equal means tie, whatever the order in which they were summed.
    return _ratio(total, padded).round(12), held_out.round(12), MANY_OBSERVATIONS * scarcity


def _first_component(rows: _Rows, size: Array, n_classes: int, chance: float) -> Array:
    """The direction in which the categories' class shares vary most, beyond chance."""
    cells = (rows.weight / size[rows.category], (rows.category, rows.y))
    shares, weight = sparse.csr_array(cells, (len(size), n_classes)), size / size.sum()
    mean = shares.T @ weight
    covariance = (shares.T @ shares.multiply(weight[:, None])).toarray() - np.outer(mean, mean)
    if chance < 1 - 1e-9:
        covariance -= chance * (np.diag(mean) - np.outer(mean, mean))
    direction = np.linalg.eigh(covariance - 1.0)[1][:, -1]  # less 1, to rule out the constant one
    return direction * np.sign(direction[np.argmax(np.abs(direction).round(9))])


def _nearest(levels: Array, values: Array, key: Array) -> Array:
    """The index of the sorted level that is nearest to each value. The key picks among equals."""
    distinct, first, width = np.unique(levels, return_index=True, return_counts=True)
    # Just off the middle, where values would fall either way with the last bit of a sum.
    which = np.searchsorted(distinct[:-1] + 0.4999 * np.diff(distinct), values)
    return first[which] + (key >> np.uint64(32)).astype(np.intp) % width[which]


def _ratio(above: Array | float, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros(len(below)), where=below > 0)
