"""From one feature's histogram to the pooled impurity G of each of its candidates.

`left` holds `ROW` sums for each channel: what each of `n` lanes sends left, and then the total. The
functions that turn those into row counts and impurities also serve for a single environment.
"""

import math

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import (
    MISSING_CODE,
    MISSING_LEFT,
    MISSING_RIGHT,
    N_CODES,
    TARGET,
    WEIGHT,
)
from gpuirf._types import Array, Record

from .counting import first_cell
from .criteria import gini, in_order, smaller, variance_gain
from .intrinsics import (
    HAS_SHUFFLES,
    clear_eight,
    compress,
    compress_pairs,
    count_bits,
    exact_float,
    list_bits,
    lower,
    lowest_bit,
    nonzero_bits,
    nonzero_pair_bits,
    run_up,
)
from .workspace import BLOCK, CLASSES, GENERAL, ROW

VECTOR = 8  # lanes


@inline
def padded(n: int) -> int:
    """n, rounded up to whole vectors. A few unused lanes cost less than a loop's scalar tail."""
    return n if n <= 2 else (n + VECTOR - 1) & -VECTOR


@inline
def class_weight(left: Array, k: int, lane: int, pack: int) -> float:
    word = left[u64((k >> pack) * ROW + lane)]
    return exact_float((word >> (32 * (k & pack))) & (0xFFFFFFFF if pack else -1))


@inline
def target_sums(left: Array, lane: int, n: int) -> tuple[float, float, float, float]:
    """The sum of targets and the weight that a lane sends left, and then those it sends right."""
    sl, wl = left[u64(TARGET * ROW + lane)], left[u64(WEIGHT * ROW + lane)]
    sr, wr = left[u64(TARGET * ROW + n)] - sl, left[u64(WEIGHT * ROW + n)] - wl
    return float(sl), exact_float(wl), float(sr), exact_float(wr)


@compiled
def smaller_children(left: Array, n: int, count_channel: int, s: Record) -> None:
    """Write to `scratch.smaller_child` the size of each lane's smaller child.

    With no count channel (-1) that is its weight, which also serves for a minimum of 1 row.
    """
    n_classes, pack, size = s.fit.n_classes, s.fit.pack, s.scratch.smaller_child
    if not CLASSES or count_channel >= 0:
        channel = count_channel if count_channel >= 0 else WEIGHT
        for lane in range(padded(n + 1)):
            size[lane] = exact_float(left[u64(channel * ROW + lane)])
    else:
        for lane in range(padded(n + 1)):
            size[lane] = class_weight(left, 0, lane, pack) + class_weight(left, 1, lane, pack)
        for k in range(2, n_classes):
            for lane in range(padded(n + 1)):
                size[lane] += class_weight(left, k, lane, pack)
    total = size[u64(n)]
    for lane in range(padded(n)):
        size[lane] = smaller(total - size[lane], size[lane])


@compiled
def class_impurities(left: Array, n: int, out: Array, s: Record) -> tuple[float, float]:
    """Write each lane's G to `out`. Return the weight and the impurity of all the rows."""
    fit, scratch = s.fit, s.scratch
    pack = fit.pack
    if fit.n_classes == 2:
        n0, n1 = class_weight(left, 0, n, pack), class_weight(left, 1, n, pack)
        for lane in range(padded(n)):
            l0, l1 = class_weight(left, 0, lane, pack), class_weight(left, 1, lane, pack)
            r0, r1 = n0 - l0, n1 - l1
            out[lane] = gini(l0 * l1, l0 + l1, r0 * r1, r0 + r1)
        return n0 + n1, gini(n0 * n1, n0 + n1, 0.0, 0.0)
    for lane in range(n):
        scratch.wl[lane] = scratch.pl[lane] = scratch.wr[lane] = scratch.pr[lane] = 0.0
    w = pairs = 0.0
    for k in range(fit.n_classes):
        total = class_weight(left, k, n, pack)
        if total == 0.0:
            continue
        pairs += total * w
        w += total
        for lane in range(n):
            part = class_weight(left, k, lane, pack)
            scratch.pl[lane] += part * scratch.wl[lane]
            scratch.pr[lane] += (total - part) * scratch.wr[lane]
            scratch.wl[lane] += part
            scratch.wr[lane] += total - part
    for lane in range(n):
        out[lane] = gini(scratch.pl[lane], scratch.wl[lane], scratch.pr[lane], scratch.wr[lane])
    return w, gini(pairs, w, 0.0, 0.0)


@compiled
def target_impurities(left: Array, n: int, impurity: float, least: float, out: Array) -> None:
    """Write each lane's G, given the impurity of all the rows; +inf if a child is too light."""
    for lane in range(padded(n)):
        sl, wl, sr, wr = target_sums(left, lane, n)
        own = impurity - variance_gain(sl, wl, sr, wr)
        out[lane] = own if smaller(wl, wr) >= least else math.inf


# In a node of fewer rows, visiting the occupied cells one by one beats shuffling them all.
_MANY_ROWS = 32


@inline
def _occupied(histogram: Array, first: int, s: Record) -> int:
    """A bit for each of 64 cells, which says whether it holds a row of any class."""
    occupied = nonzero_bits(histogram, first)
    for channel in range(1, s.fit.n_channels):
        occupied |= nonzero_bits(histogram, channel * s.fit.plane + first)
    return occupied


@compiled
def _shuffle_bins(histogram: Array, place: int, left: Array, j: int, s: Record) -> int:
    """As `_sum_bins`, for classes. It passes over all the cells, but eight at a time."""
    fit, n = s.fit, 0
    for first in range(0, N_CODES, 64):
        occupied = _occupied(histogram, place * ROW + first, s)
        for channel in range(fit.n_channels):
            at, to = channel * fit.plane + place * ROW + first, channel * ROW + n
            for eight in range(0, 64, 8):
                to += compress(histogram, at + eight, occupied >> eight, left, to)
            if place < BLOCK:
                for cell in range(64):
                    histogram[u64(at + cell)] = 0
        n += list_bits(occupied, first, s.block.bin[u64(j)], n)
    for channel in range(fit.n_channels):
        running = 0
        for at in range(channel * ROW, channel * ROW + n, VECTOR):
            running = run_up(left, at, left, at, running)
    return n


@compiled
def _shuffle_pairs(cells: Array, clears: bool, n_used: int, left: Array, j: int, s: Record) -> int:
    """The same for regression, with no channel for counts. It passes over the used cells alone."""
    bins, n = s.block.bin[u64(j)], 0
    for first in range(0, n_used, 64):
        occupied, to = 0, n
        for eight in range(0, min(n_used - first, 64), 8):
            at = 2 * (first + eight)
            bits = compress_pairs(cells, at, left, to, TARGET * ROW)
            occupied |= bits << eight
            to += count_bits(bits)
            if clears:
                clear_eight(cells, at)
                clear_eight(cells, at + 8)
        n += list_bits(occupied, first, bins, n)
    if n_used <= MISSING_CODE & -8 and cells[2 * MISSING_CODE]:
        left[u64(n)], left[u64(TARGET * ROW + n)] = (
            cells[2 * MISSING_CODE],
            cells[2 * MISSING_CODE + 1],
        )
        bins[u64(n)] = MISSING_CODE
        n += 1
        if clears:
            cells[2 * MISSING_CODE] = cells[2 * MISSING_CODE + 1] = 0
    weight = total = 0
    for at in range(0, n, VECTOR):
        weight = run_up(left, at, left, at, weight)
        total = run_up(left, TARGET * ROW + at, left, TARGET * ROW + at, total)
    return n


@inline
def _sum_bins(histogram: Array, place: int, n_used: int, left: Array, j: int, s: Record) -> int:
    """List the codes that hold a row, and fill `left` with the running sums over those.

    Small nodes pay for their own codes alone, not for all 256. The block's histograms are cleared
    on the way, and a slot's are kept.
    """
    fit, bins = s.fit, s.block.bin[u64(j)]
    kept = -1 if place >= BLOCK else 0
    cells, n, running, target = histogram[first_cell(place, s) :], 0, 0, 0
    for first in range(0, N_CODES, 64):
        if CLASSES:
            occupied = _occupied(histogram, place * ROW + first, s)
            while occupied:
                code = u64(first) + lowest_bit(occupied)
                running += cells[code]
                cells[code] &= kept
                bins[u64(n)], left[u64(n)] = code, running
                occupied &= occupied - 1
                n += 1
        elif first < n_used or (first + 64 == N_CODES and cells[2 * MISSING_CODE]):
            occupied = nonzero_pair_bits(cells, 2 * first)
            while occupied:
                code = u64(first) + lowest_bit(occupied)
                weight_at, target_at = code + code, code + code + u64(1)
                running += cells[weight_at]
                target += cells[target_at]
                if not kept:
                    cells[weight_at] = cells[target_at] = 0
                bins[u64(n)], left[u64(n)], left[u64(TARGET * ROW + n)] = code, running, target
                occupied &= occupied - 1
                n += 1
    for channel in range(1 if CLASSES else 2, fit.n_channels):
        running = 0
        for c in range(n):
            cell = u64(channel * fit.plane + place * ROW + bins[c])
            running += histogram[cell]
            histogram[cell] &= kept
            left[u64(channel * ROW + c)] = running
    return n


@compiled
def _strike_small(
    left: Array, n: int, count_channel: int, least: float, pooled: Array, s: Record
) -> None:
    smaller_children(left, n, count_channel, s)
    for c in range(padded(n)):
        pooled[c] = pooled[c] if s.scratch.smaller_child[c] >= least else math.inf


@compiled
def _strike_unordered(left: Array, n: int, j: int, side: int, s: Record) -> None:
    """Apply feature j's monotonic constraint. Parting the missing rows from the rest is exempt."""
    node, block, pack = s.node, s.block, s.fit.pack
    for c in range(block.n_bins[u64(j)] - 1):
        if CLASSES:
            sl = class_weight(left, 1, c, pack)
            wl = sl + class_weight(left, 0, c, pack)
            sr, wr = class_weight(left, 1, n, pack) - sl, node.weight - wl
        else:
            sl, wl, sr, wr = target_sums(left, c, n)
        block.middle[u64(j), u64(side), c] = 0.5 * (sl / wl + sr / wr)
        if not in_order(block.direction[u64(j)], sl / wl, sr / wr, node.lower, node.upper):
            block.pooled[u64(j), u64(side), c] = math.inf


@inline
def score_pooled(
    histogram: Array, place: int, n_used: int, left: Array, j: int, n_rows: int, s: Record
) -> bool:
    """Fill the block's fields for its feature j, whose `n_used` codes are counted at `place`.

    Return whether it varies. Missing values come last among the occupied bins, so where there are
    any, the last candidate parts them from the rest.
    """
    fit, block = s.fit, s.block
    if HAS_SHUFFLES and CLASSES and n_rows >= _MANY_ROWS:
        n_codes = _shuffle_bins(histogram, place, left, j, s)
    elif HAS_SHUFFLES and not CLASSES and (not GENERAL or fit.count_channel < 0):
        cells = histogram[first_cell(place, s) :]
        n_codes = _shuffle_pairs(cells, place < BLOCK, n_used, left, j, s)
    else:
        n_codes = _sum_bins(histogram, place, n_used, left, j, s)
    n = n_codes - 1
    has_missing = block.bin[u64(j), u64(n)] == MISSING_CODE
    block.n_bins[u64(j)], block.has_missing[u64(j)] = n_codes - has_missing, has_missing

    block.lowest[u64(j), MISSING_LEFT] = math.inf
    for side in range(MISSING_RIGHT, MISSING_LEFT - has_missing, -1):
        if side == MISSING_LEFT:
            if n == 0:
                break
            for channel in range(fit.n_channels):
                missing = left[u64(channel * ROW + n)] - left[u64(channel * ROW + n - 1)]
                for c in range(n):
                    left[u64(channel * ROW + c)] += missing
        pooled = block.pooled[u64(j), u64(side)]
        if CLASSES:
            class_impurities(left, n, pooled, s)
        else:
            target_impurities(left, n, s.node.impurity, fit.min_weight_leaf, pooled)
        if GENERAL and fit.min_samples_leaf > 1:
            _strike_small(left, n, fit.count_channel, float(fit.min_samples_leaf), pooled, s)
        if CLASSES and fit.min_weight_leaf > 0.0:
            _strike_small(left, n, -1, fit.min_weight_leaf, pooled, s)
        if GENERAL and block.direction[u64(j)]:
            _strike_unordered(left, n, j, side, s)
        # The last bin leaves no right child, unless missing values go there.
        pooled[u64(n - (side == MISSING_LEFT))] = math.inf
        for spare in range(VECTOR):
            pooled[u64(n + spare)] = math.inf
        lowest = math.inf
        for c in range(padded(n)):
            lowest = lower(lowest, pooled[c])
        block.lowest[u64(j), u64(side)] = lowest
    return n > 0
