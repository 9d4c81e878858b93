"""From one feature's histogram to the pooled impurity G of each of its candidates."""

import math

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import MISSING_CODE, MISSING_LEFT, MISSING_RIGHT, N_CODES
from gpuirf._types import Array, Record

from .criteria import in_order
from .intrinsics import lower, lowest_bit, nonzero_bits
from .lanes import class_impurities, class_weight, smaller_children, target_impurities, target_sums
from .workspace import BLOCK, ROW


@inline
def _list_bins(histogram: Array, j: int, s: Record) -> int:
    """List the codes that hold a row. Small nodes pay for these alone, not for all 256."""
    n = 0
    for first in range(0, N_CODES, 64):
        occupied = 0
        for channel in range(s.fit.n_channels if s.fit.n_classes else 1):
            occupied |= nonzero_bits(histogram, (channel * BLOCK + j) * N_CODES + first)
        while occupied:
            s.block.bin[u64(j), u64(n)] = u64(first) + lowest_bit(occupied)
            occupied &= occupied - 1
            n += 1
    return n


@compiled
def _strike_small(
    left: Array, n: int, count_channel: int, least: float, pooled: Array, s: Record
) -> None:
    smaller_children(left, n, count_channel, s)
    for c in range(n):
        pooled[c] = pooled[c] if s.scratch.smaller_child[c] >= least else math.inf


@compiled
def _strike_unordered(left: Array, n: int, j: int, side: int, s: Record) -> None:
    """Apply feature j's monotonic constraint. Parting the missing rows from the rest is exempt."""
    node, block, pack = s.node, s.block, s.fit.pack
    for c in range(block.n_bins[u64(j)] - 1):
        if s.fit.n_classes:
            sl = class_weight(left, 1, c, pack)
            wl = sl + class_weight(left, 0, c, pack)
            sr, wr = class_weight(left, 1, n, pack) - sl, node.weight - wl
        else:
            sl, wl, sr, wr = target_sums(left, c, n)
        block.middle[u64(j), u64(side), c] = 0.5 * (sl / wl + sr / wr)
        if not in_order(block.direction[u64(j)], sl / wl, sr / wr, node.lower, node.upper):
            block.pooled[u64(j), u64(side), c] = math.inf


@compiled
def score_pooled(histogram: Array, left: Array, j: int, s: Record) -> bool:
    """Fill the block's fields for its feature j, and clear its histogram. Return if it varies.

    Candidate c sends the first c + 1 occupied bins left. Missing values come last in that list,
    so where there are any, the last candidate parts them from the rest.
    """
    fit, block = s.fit, s.block
    n_codes = _list_bins(histogram, j, s)
    n = n_codes - 1
    has_missing = block.bin[u64(j), u64(n)] == MISSING_CODE
    block.n_bins[u64(j)], block.has_missing[u64(j)] = n_codes - has_missing, has_missing
    for channel in range(fit.n_channels):
        cells, running = (channel * BLOCK + j) * N_CODES, 0
        for c in range(n_codes):
            cell = u64(cells + block.bin[u64(j), c])
            running += histogram[cell]
            histogram[cell] = 0
            left[u64(channel * ROW + c)] = running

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
        if fit.n_classes:
            class_impurities(left, n, pooled, s)
        else:
            target_impurities(left, n, s.node.impurity, pooled)
        if fit.min_samples_leaf > 1:
            _strike_small(left, n, fit.count_channel, float(fit.min_samples_leaf), pooled, s)
        if fit.min_weight_leaf > 0.0:
            _strike_small(left, n, -1, fit.min_weight_leaf, pooled, s)
        if block.direction[u64(j)]:
            _strike_unordered(left, n, j, side, s)
        # The last bin leaves no right child, unless missing values go there.
        pooled[u64(n - (side == MISSING_LEFT))] = math.inf
        lowest = math.inf
        for c in range(n):
            lowest = lower(lowest, pooled[c])
        block.lowest[u64(j), u64(side)] = lowest
    return n > 0
