"""Quantile bins, and sums over them. The twin of `kernels/bin.cu` and `kernels/tally.cu`.

A value that outweighs a bin's fair share counts as exactly one share, and the rest divide the other
bins evenly. Each distinct value then goes to the bin that holds the middle of its weight. With four
bins and weights 90, 2, 2, 2, 2, 2, 2 the share is 4, and the values go to bins 0, 1, 1, 2, 2, 3, 3.

Quantiles ignore distance, and could put the values on both sides of a wide gap in one bin. So a few
of the bins are set aside first, to put an edge in each such gap.
"""

import math
from queue import SimpleQueue
from typing import Any

import numpy as np

from gpuirf._backends.host.jit import FEATURES, compiled, entry_point, frozen, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import MISSING_CODE, N_BUCKETS, N_CODES, TARGET, WEIGHT, Bins, Table
from gpuirf._backends.threads import in_threads
from gpuirf._types import Array

from .criteria import smaller
from .intrinsics import count_below

# A gap is compared with the span of a window of values beside it: a bin's worth, or at least this
# many. Among random values, only one gap in 150,000 is wider than half the span of such a window.
_LEAST_WINDOW = 32
_BINS_PER_GAP = 8  # at most one edge in so many goes to a gap

_BITS = 11  # of a digit in the radix sort
_VALUES = 1 << _BITS
_COPY_ROWS = 4096  # transposed at a time, inside the cache
_BLOCK_CELLS = 1 << 16  # that a thread gives codes to at a time
_TILE = 64  # rows that stay in the cache while each feature's edges pass through it


@inline
def _is_wide(values: Array, i: int, window: int, bar: float) -> bool:
    """Whether the gap after value i is over `bar` times the span of a window beside it."""
    below: Any = np.float64(values[u64(i)])
    above: Any = np.float64(values[u64(i + 1)])
    span = math.inf
    if i + 1 >= window:
        span = below - values[u64(i + 1 - window)]
    if i + window < len(values):
        span = smaller(span, values[u64(i + window)] - above)
    return (above - below > bar * span) & (above - below < math.inf)


@compiled
def _bar_for_gaps(values: Array, window: int, most: int) -> tuple[float, int]:
    """The lowest bar of 1/2, 1, 2, 4... that at most so many gaps pass, and their number."""
    bar = 0.25
    n_wide = most + 1
    while n_wide > most:
        bar, n_wide = 2.0 * bar, 0
        for i in range(len(values) - 1):
            n_wide += _is_wide(values, i, window, bar)
    return bar, n_wide


@entry_point
def _find_bins(
    values: Array, weights: Array, max_bins: int, low: Array, high: Array, held: Array
) -> None:
    """Fill one feature's rows of `Bins` from its sorted values. Overwrites its first inputs."""
    n = total = run = 0
    previous = math.nan
    for i in range(len(values)):  # each distinct value once, with all its weight
        value, weight = values[i] + 0.0, weights[i]
        if value != value:
            held[MISSING_CODE] += weight
            continue
        run = weight + (run if value == previous else 0)
        n += value != previous
        values[u64(n - 1)], weights[u64(n - 1)], previous = value, run, value
        total += weight

    if n <= max_bins:
        for i in range(n):
            low[i], high[i], held[i] = values[i], values[i], weights[i]
        return

    values = values[:n]
    window = n // max_bins if n // max_bins > _LEAST_WINDOW else _LEAST_WINDOW
    bar, n_wide = _bar_for_gaps(values, window, max_bins // _BINS_PER_GAP)
    n_quantiles = max_bins - n_wide
    share, n_heavy, light, found = 0.0, -1, total, 0
    while found > n_heavy:
        n_heavy, share = found, light / (n_quantiles - found)
        light = found = 0
        for i in range(n):
            heavy = weights[i] > share
            found += heavy
            light += 0 if heavy else weights[i]

    light = n_heavy = i = 0
    code = quantile = -1
    while i < n:
        weight, before = weights[u64(i)], quantile
        heavy = weight > share
        middle = light + (0.0 if heavy else 0.5 * weight)
        quantile = int(middle / share + (n_heavy + (0.5 if heavy else 0.0)))
        quantile = quantile if quantile < n_quantiles else n_quantiles - 1
        if quantile != before or (n_wide and _is_wide(values, i - 1, window, bar)):
            code += 1
            low[u64(code)] = values[u64(i)]
        n_heavy += heavy
        light += 0 if heavy else weight
        i += 1
        # Values that end well inside this quantile are light and in its bin, with no division.
        same_below = int(share * (quantile + 1 - n_heavy) * (1 - 1e-9))
        while i < n and light + weights[u64(i)] < same_below and weights[u64(i)] <= share:
            if n_wide and _is_wide(values, i - 1, window, bar):
                break
            light += weights[u64(i)]
            weight += weights[u64(i)]
            i += 1
        high[u64(code)] = values[u64(i - 1)]
        held[u64(code)] += weight


@entry_point
def _assign_codes(block: Array, edges: Array, codes: Array) -> None:
    """`edges` is each feature's 256 `high`, then every 16th: a search in two steps of 16."""
    for first in range(0, len(block), _TILE):
        stop = first + _TILE if first + _TILE < len(block) else len(block)
        for feature in range(block.shape[1]):
            own = edges[feature]
            for row in range(u64(first), u64(stop)):
                value = block[row, feature]
                coarse = 16 * count_below(own, N_CODES, value)
                code = coarse + count_below(own, coarse, value)
                codes[row, feature] = code if value == value else MISSING_CODE


def _find_all_bins(
    X: Array, order: Array, weight: Array | None, max_bins: int, threads: int
) -> tuple[Array, Array, Array]:
    n_features = X.shape[1]
    low, high = np.full((2, n_features, N_CODES - 1), np.inf)
    held = np.zeros((n_features, N_CODES), np.int64)
    # Rows in the caller's order, which is the faster to read and serves as well for sorting.
    rows: Array | slice = slice(None) if len(order) == len(X) else np.sort(order)
    if weight is not None:
        by_row = np.empty(len(X), np.int64)
        by_row[order] = weight
        weight = by_row[rows]

    # Together, the threads' copies of columns take half as many bytes as the codes will. They are
    # one allocation, since malloc returns a large one to the system but keeps each thread's own.
    threads, for_sorting = min(threads, n_features), (3 if weight is None else 4) * len(order)
    group = min(max(1, n_features // (2 * X.itemsize * threads)), 16)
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
                values, weights = _sort_column(column[rows], weight, room)
                _find_bins(values, weights, max_bins, low[feature], high[feature], held[feature])
        finally:
            rooms.put(room)

    list(in_threads(find, range(0, n_features, group), threads))
    return low, high, held


def bin_matrix(X: Array, order: Array, weight: Array | None, max_bins: int, threads: int) -> Bins:
    low, high, held = _find_all_bins(X, order, weight, max_bins, threads)
    return Bins(codes_of(X, order, high, threads), low, high, held)


def codes_of(X: Array, order: Array, high: Array, threads: int) -> Array:
    """The codes of the rows `X[order]`. `high` is as in `Bins`."""
    n_rows, n_features = len(order), X.shape[1]
    codes = np.empty((n_rows, n_features), np.uint8)
    searched = np.pad(high, [(0, 0), (0, 1)], constant_values=np.inf)
    searched = np.ascontiguousarray(np.hstack([searched, searched[:, 15::16]]), X.dtype)
    step = max(_TILE, _BLOCK_CELLS // n_features)

    def assign(first: int) -> None:
        block = frozen(X[order[first : first + step]])
        _assign_codes(block, searched, codes[first : first + step])

    list(in_threads(assign, range(0, n_rows, step), threads))
    return codes


def _sort_column(column: Array, weight: Array | None, room: Array) -> tuple[Array, Array]:
    """The values in order, NaN at either end, and their weights, as views of `room`.

    `room` is flat int64, with three items for each row, or four with weights. NumPy's sort is the
    faster with AVX-512, but can be five times slower than a radix sort without, and has no weights.
    """
    n, width = len(column), column.itemsize
    keys = room[: 2 * n].view(f"i{width}")[: 2 * n].reshape(2, n)
    weights = room[2 * n : 4 * n].reshape(2, n) if weight is not None else room[:0].reshape(2, 0)
    keys[0].view(column.dtype)[:] = column
    if weight is not None:
        weights[0] = weight
    if weight is None and "+avx512vl" in FEATURES:
        side = 0
        keys[0].view(column.dtype).sort()
    else:
        side = _radix_sort(keys, weights, np.zeros((-(-8 * width // _BITS), _VALUES), np.uint32))
    if weight is None:
        room[2 * n : 3 * n] = 1
    return keys[side].view(column.dtype), room[2 * n : 3 * n] if weight is None else weights[side]


@entry_point
def _radix_sort(keys: Array, weights: Array, places: Array) -> int:
    """Sort the floats whose bits are in `keys[0]`. Return the row that holds the result."""
    n, bits = keys.shape[1], np.iinfo(keys.dtype).bits
    sign = -1 << (bits - 1)
    for i in range(n):  # to integers whose unsigned order is the floats'
        keys[0, i] = -keys[0, i] if keys[0, i] < 0 else keys[0, i] ^ sign
    n_digits = (bits + _BITS - 1) // _BITS
    for i in range(n):
        for digit in range(n_digits):
            places[digit, (keys[0, i] >> (digit * _BITS)) & (_VALUES - 1)] += 1

    side = 0
    for digit in range(n_digits):
        place, shift = places[digit], digit * _BITS
        source, to = keys[u64(side)], keys[u64(1 - side)]
        if place[(source[0] >> shift) & (_VALUES - 1)] == n:
            continue
        total = 0
        for value in range(_VALUES):
            total += place[value]
            place[value] = total - place[value]
        for i in range(n):
            key = source[i]
            at = place[(key >> shift) & (_VALUES - 1)]
            place[(key >> shift) & (_VALUES - 1)], to[at] = at + 1, key
            if weights.shape[1]:
                weights[u64(1 - side), at] = weights[u64(side), i]
        side = 1 - side

    done = keys[u64(side)]
    for i in range(n):
        done[i] = done[i] ^ sign if done[i] < 0 else -done[i]
    return side


@entry_point
def _tally(
    codes: Array, run_start: Array, sums: Array, buckets: Array, first: int, out: Array
) -> None:
    for run in range(len(run_start) - 1):
        for row in range(u64(run_start[run]), u64(run_start[run + 1])):
            weight = sums[row, WEIGHT] if sums.shape[1] else 1
            for j in range(len(out)):
                bucket = buckets[u64(first + j), codes[row, u64(first + j)]]
                out[j, run, WEIGHT, bucket] += weight
                if sums.shape[1] > TARGET:
                    out[j, run, TARGET, bucket] += sums[row, TARGET]


def tally(table: Table, run_start: Array, buckets: Array, features: range, threads: int) -> Array:
    shape = len(features), len(run_start) - 1, 1 if table.n_classes else 2, N_BUCKETS
    out = np.zeros(shape, np.int64)
    step = -(-len(features) // threads)
    inputs = [frozen(a) for a in (table.bins.codes, run_start, table.sums, buckets)]

    def count(j: int) -> None:
        _tally(inputs[0], inputs[1], inputs[2], inputs[3], features[j], out[j : j + step])

    list(in_threads(count, range(0, len(features), step), threads))
    return out
