"""Quantile bins. The twin of `kernels/bin.cu`.

A value that outweighs a bin's fair share counts as exactly one share, and the rest divide the other
bins evenly. Each distinct value then goes to the bin that holds the middle of its weight. With four
bins and weights 90, 2, 2, 2, 2, 2, 2 the share is 4, and the values go to bins 0, 1, 1, 2, 2, 3, 3.
"""

import math
from queue import SimpleQueue

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen, in_threads, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import MISSING_CODE, N_CODES, Bins
from gpuirf._types import Array

from .intrinsics import count_below
from .sorting import sort_column

_COPY_ROWS = 4096  # transposed at a time, inside the cache
_BLOCK_CELLS = 1 << 16  # that a thread gives codes to at a time
_TILE = 64  # rows that stay in the cache while each feature's edges pass through it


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
    """`edges` is each feature's 256 edges, then every 16th of them: a search in two steps of 16."""
    for first in range(0, len(block), _TILE):
        stop = first + _TILE if first + _TILE < len(block) else len(block)
        for feature in range(block.shape[1]):
            own = edges[feature]
            for row in range(u64(first), u64(stop)):
                value = block[row, feature]
                coarse = 16 * count_below(own, N_CODES, value)
                code = coarse + count_below(own, coarse, value)
                codes[row, feature] = code if value == value else MISSING_CODE


def _find_all_edges(
    X: Array, order: Array, weight: Array | None, max_bins: int, threads: int
) -> tuple[Array, Array]:
    n_features = X.shape[1]
    edges = np.full((n_features, N_CODES - 1), np.inf)
    held = np.zeros((n_features, N_CODES), np.int64)
    # Rows in the caller's order, which is the faster to read and serves as well for sorting.
    rows: Array | slice = slice(None) if len(order) == len(X) else np.sort(order)
    if weight is not None:
        by_row = np.empty(len(X), np.int64)
        by_row[order] = weight
        weight = by_row[rows]

    # All threads together copy out about an eighth of the columns at a time. Their room is one
    # allocation, which when large goes back to the system; the threads' own would be held on to.
    threads = min(threads, n_features)
    group = min(max(1, n_features // (8 * threads)), 16)
    for_sorting = (2 if weight is None else 4) * len(order)
    rooms: SimpleQueue[Array] = SimpleQueue()
    for room in np.empty((threads, for_sorting + group * len(X) * X.itemsize // 8 + 1), np.int64):
        rooms.put(room)

    def find(first: int) -> None:
        room, width = rooms.get(), min(group, n_features - first)
        try:
            columns = room[for_sorting:].view(X.dtype)[: width * len(X)].reshape(width, -1)
            for row in range(0, len(X), _COPY_ROWS):
                some = slice(row, row + _COPY_ROWS)
                columns[:, some] = X[some, first : first + width].T
            for feature, column in enumerate(columns, first):
                values, weights = sort_column(column[rows], weight, room)
                _find_edges(values, weights, max_bins, edges[feature], held[feature])
        finally:
            rooms.put(room)

    list(in_threads(find, range(0, n_features, group), threads))
    return edges, held


def bin_matrix(X: Array, order: Array, weight: Array | None, max_bins: int, threads: int) -> Bins:
    n_rows, n_features = len(order), X.shape[1]
    edges, held = _find_all_edges(X, order, weight, max_bins, threads)
    codes = np.empty((n_rows, n_features), np.uint8)
    searched = np.pad(edges, [(0, 0), (0, 1)], constant_values=np.inf)
    searched = np.ascontiguousarray(np.hstack([searched, searched[:, 15::16]]))
    step = max(_TILE, _BLOCK_CELLS // n_features)

    def assign(first: int) -> None:
        block = frozen(X[order[first : first + step]], np.float64)
        _assign_codes(block, searched, codes[first : first + step])

    list(in_threads(assign, range(0, n_rows, step), threads))
    return Bins(codes, edges, held)
