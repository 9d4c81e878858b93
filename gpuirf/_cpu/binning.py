"""Quantile bins. The twin of `kernels/bin.cu`.

A value that outweighs a bin's fair share counts as exactly one share, and the rest divide the other
bins evenly. Each distinct value then goes to the bin that holds the middle of its weight. With four
bins and weights 90, 2, 2, 2, 2, 2, 2 the share is 4, and the values go to bins 0, 1, 1, 2, 2, 3, 3.
"""

import math

import numpy as np

from .._seam import MISSING_CODE, N_CODES, Bins
from .._types import Array
from .jit import entry_point, frozen, in_threads, inline
from .sampling import u64

_COLUMN_BYTES = 8 << 20  # of the columns that one thread copies out at a time
_BLOCK_CELLS = 1 << 17


@inline
def threshold_between(low: float, high: float) -> float:
    middle = 0.5 * low + 0.5 * high
    return middle if low <= middle and middle < high and middle > -math.inf else low + 0.0


@entry_point
def _find_edges(values: Array, weights: Array, max_bins: int, edges: Array, held: Array) -> None:
    """Fill one feature's edges and weights from its sorted values. Overwrites its first inputs."""
    n = total = 0
    for i in range(len(values)):
        value, weight = values[i], weights[i]
        if value != value:
            held[MISSING_CODE] += weight
            continue
        total += weight
        if n and value == values[u64(n - 1)]:
            weights[u64(n - 1)] += weight
        else:
            values[u64(n)], weights[u64(n)] = value, weight
            n += 1

    share, n_heavy = 0.0, -1  # with a share of 0 every value is heavy, and gets its own bin
    if n > max_bins:
        light, found = total, 0
        while found > n_heavy:
            n_heavy, share = found, light / (max_bins - found)
            light = found = 0
            for i in range(n):
                heavy = weights[i] > share
                found += heavy
                light += 0 if heavy else weights[i]

    light = n_heavy = code = 0
    for i in range(n):
        heavy = weights[i] > share
        before = code
        if n <= max_bins:
            code = i
        else:
            middle = light + (0.0 if heavy else 0.5 * weights[i])
            code = int(middle / share + (n_heavy + (0.5 if heavy else 0.0)))
            code = code if code < max_bins else max_bins - 1
        for skipped in range(before, code):
            edges[u64(skipped)] = threshold_between(values[u64(i - 1)], values[i])
        held[u64(code)] += weights[i]
        n_heavy += heavy
        light += 0 if heavy else weights[i]


@entry_point
def _assign_codes(block: Array, edges: Array, codes: Array) -> None:
    for feature in range(block.shape[1]):
        own = edges[feature]
        for row in range(block.shape[0]):
            value, code = block[row, feature], 0
            for shift in range(7, -1, -1):
                code += (own[u64(code + (1 << shift) - 1)] < value) << shift
            codes[row, feature] = code if value == value else MISSING_CODE


def bin_matrix(X: Array, order: Array, weight: Array | None, max_bins: int, threads: int) -> Bins:
    n_rows, n_features = len(order), X.shape[1]
    edges = np.full((n_features, N_CODES - 1), np.inf)
    held = np.zeros((n_features, N_CODES), np.int64)
    codes = np.empty((n_rows, n_features), np.uint8)
    group = max(1, min(_COLUMN_BYTES // (X.itemsize * len(X)), -(-n_features // threads), 16))
    block = max(1, _BLOCK_CELLS // n_features)

    def find(first: int) -> None:
        columns = np.ascontiguousarray(X[:, first : first + group].T)
        for feature, column in enumerate(columns, first):
            if weight is None:
                values = np.sort(column if n_rows == len(X) else column[order])
                weights = np.ones(n_rows, np.int64)
            else:
                values = column[order]
                rank = np.argsort(values)
                values, weights = values[rank], weight[rank]
            values = values.astype(np.float64, copy=False)
            _find_edges(values, weights, max_bins, edges[feature], held[feature])

    def assign(first: int) -> None:
        rows = slice(first, first + block)
        _assign_codes(frozen(X[order[rows]], np.float64), edges, codes[rows])

    list(in_threads(find, range(0, n_features, group), threads))
    list(in_threads(assign, range(0, n_rows, block), threads))
    return Bins(codes, edges, held)
