"""Count a node's rows into histograms: a block of features at a time.

`w.histogram` has a plane for each channel, and in it ROW cells for each *place*: first the block's
features, then the slots'. Regression interleaves its two planes, so that one addition serves both.
"""

from typing import Any

from gpuirf._backends.host.jit import compiled, inline, specialised
from gpuirf._backends.host.sampling import class_of, draws_of, row_of, u64
from gpuirf._types import Array, Record

from .intrinsics import add_pair, copy_bytes, peek, prefetch, private_copy
from .shuffles import NARROWEST, WIDEST, has_shuffles, pick_of_32, pick_of_64, pick_of_128
from .workspace import (
    AHEAD,
    ALL_GATHERED,
    BLOCK,
    FAR_AHEAD,
    NONE_GATHERED,
    ROW,
)

# How a histogram is laid out: for two packed classes, for any classes, and for regression.
_ONE_PLANE, _PLANES, _PAIRS = range(3)

# So many codes are taken to be in the level-2 cache, where their parent's pass left them.
_CACHED_BYTES = 1 << 18
_LARGE_TABLE = 1 << 20  # more codes than this do not all stay there
# Three requests fetch most of a row this wide. A wider one keeps memory busy without any.
_NARROW_ROW = 192


@inline
def _ask_for_row(entry: int, codes: Array) -> None:
    n_features = codes.shape[1]
    prefetch(codes, row_of(entry) * n_features)
    if n_features > 64:
        prefetch(codes, row_of(entry) * n_features + (n_features >> 1))
    prefetch(codes, row_of(entry) * n_features + (n_features - 1))


@inline
def ask_for_rows(rows: Array, first: int, stop: int, codes: Array) -> None:
    """Start loading those rows' codes, where that helps. They may lie past the end of `rows`."""
    if codes.size > _LARGE_TABLE and codes.shape[1] <= _NARROW_ROW:
        for i in range(first, stop):
            _ask_for_row(peek(rows, i), codes)


@inline
def _count(width: int, layout: int, gathered: bool, buffers: Any, s: Record) -> None:
    """The hottest loop. Its first three arguments are constants in each copy of it."""
    rows, codes, amount, cells, kept, pitch, cold = buffers
    features, pack, plane = private_copy(s.block.feature), s.fit.pack, s.fit.plane
    paired = layout == _PAIRS
    for i in range(len(rows)):
        if cold:
            _ask_for_row(peek(rows, i + (FAR_AHEAD if gathered else AHEAD)), codes)
        entry = rows[u64(i)]
        weight = amount[u64(2 * i if paired else i)]
        target = amount[u64(2 * i + 1)] if paired else 0
        channel = (class_of(entry) >> pack) * plane if layout == _PLANES else 0
        for j in range(width):
            code = kept[u64(i * pitch + j)] if gathered else codes[row_of(entry), u64(features[j])]
            if paired:
                add_pair(cells, 2 * (j * ROW + code), weight, target)
            else:
                cells[u64(channel + j * ROW + code)] += weight


@specialised(range(1, BLOCK + 1))
def _count_gathered(width: int, buffers: Any, s: Record) -> None:
    if s.fit.n_classes == 0:
        _count(width, _PAIRS, True, buffers, s)
    elif s.fit.n_channels == 1:
        _count(width, _ONE_PLANE, True, buffers, s)
    else:
        _count(width, _PLANES, True, buffers, s)


@specialised(range(1, BLOCK + 1))
def _copy_codes(width: int, rows: Array, codes: Array, kept: Array, pitch: int, s: Record) -> None:
    features = private_copy(s.block.feature)
    for i in range(len(rows)):
        row = row_of(rows[i])
        for j in range(width):
            kept[u64(i * pitch + j)] = codes[row, u64(features[j])]


@specialised(range(1, BLOCK + 1))
def _copy_adjacent(width: int, rows: Array, codes: Array, first: int, kept: Array) -> None:
    for i in range(len(rows)):
        copy_bytes(codes, row_of(rows[i]) * codes.shape[1] + first, kept, i * width, width)


@inline
def pack_block(rows: Array, codes: Array, features: Array, packed: Array, s: Record) -> None:
    """Write the rows' codes for some features to `packed`, with no room between rows."""
    width, adjacent = len(features), True
    for j in range(width):
        s.block.feature[j] = features[j]
        adjacent &= features[j] == features[0] + j
    if adjacent:
        _copy_adjacent(width, rows, codes, features[0], packed)
    else:
        _copy_codes(width, rows, codes, packed, width, s)


@compiled
def _gather_block(rows: Array, codes: Array, kept: Array, s: Record) -> None:
    """Write the rows' codes for all the block's features to `kept`."""
    block, pitch, n_features = s.block, s.fit.pitch, codes.shape[1]
    if not (has_shuffles() and NARROWEST <= n_features <= 2 * WIDEST):
        _copy_codes(block.width, rows, codes, kept, pitch, s)
        return
    # Two vectors hold a row's two ends, and overlap in its middle.
    half = 16 if n_features <= 32 else 32 if n_features <= 64 else 64
    for j in range(block.width):
        overlap = 2 * half - n_features if block.feature[j] >= half else 0
        block.place_in_row[j] = block.feature[j] + overlap
    # A shuffle overruns its row, and what lies past `kept` may be another thread's.
    n_shuffled = min(len(rows), max(len(kept) - NARROWEST, 0) // pitch)
    for i in range(n_shuffled):
        if half == 16:
            pick_of_32(codes, row_of(rows[i]), block.place_in_row, kept, i * pitch)
        elif half == 32:
            pick_of_64(codes, row_of(rows[i]), block.place_in_row, kept, i * pitch)
        else:
            pick_of_128(codes, row_of(rows[i]), block.place_in_row, kept, i * pitch)
    for i in range(n_shuffled, len(rows)):
        for j in range(block.width):
            kept[u64(i * pitch + j)] = codes[row_of(rows[u64(i)]), u64(block.feature[j])]


@compiled
def _count_only_block(buffers: Any, s: Record) -> None:
    """Gather some rows' codes and then count them, so that no addition waits for memory."""
    rows, codes, amount, cells, kept, pitch, cold = buffers
    for first in range(0, len(rows), FAR_AHEAD):
        some, own = rows[first : first + FAR_AHEAD], kept[first * pitch :]
        _gather_block(some, codes, own, s)
        amounts = amount[first if s.fit.n_classes else 2 * first :]
        _count_gathered(s.block.width, (some, codes, amounts, cells, own, pitch, cold), s)


# The widths that `even_width` gives to more than BLOCK features, and a late draw's.
@specialised([1, *range(BLOCK // 2, BLOCK + 1)])
def _count_classes(width: int, buffers: Any, s: Record) -> None:
    _count(width, _PLANES, False, buffers, s)


@specialised(range(1, BLOCK + 1))
def _count_targets(width: int, buffers: Any, s: Record) -> None:
    _count(width, _PAIRS, False, buffers, s)


@inline
def first_cell(place: int, s: Record) -> int:
    return place * (ROW if s.fit.n_classes else 2 * ROW)


@inline
def keeps_codes(s: Record) -> bool:
    """Whether counting the block gathers it too, as it does for a node's only one."""
    return s.fit.max_features <= BLOCK


@compiled
def count_block(
    rows: Array,
    codes: Array,
    amount: Array,
    histogram: Array,
    gathered: Array,
    cold: bool,
    s: Record,
) -> None:
    """Add the rows to the block's histograms. `cold` rows are not expected in the cache."""
    fit, block = s.fit, s.block
    cold &= codes.shape[1] <= _NARROW_ROW
    buffers = rows, codes, amount, histogram, gathered, fit.pitch, cold
    if keeps_codes(s):
        _count_only_block(buffers, s)
    elif fit.n_classes:
        _count_classes(block.width, buffers, s)
    else:
        _count_targets(block.width, buffers, s)
    for j in range(block.width if fit.count_channel >= 0 else 0):
        cells, feature = fit.count_channel * fit.plane + j * ROW, block.feature[j]
        for i in range(len(rows)):
            histogram[u64(cells + codes[row_of(rows[i]), u64(feature)])] += draws_of(rows[i])


@inline
def count_packed(
    rows: Array,
    codes: Array,
    amount: Array,
    packed: Array,
    width: int,
    place: int,
    histogram: Array,
    s: Record,
) -> None:
    """Add the rows to the histograms from `place` on, by the codes that `pack_block` wrote."""
    cells, fit = histogram[first_cell(place, s) :], s.fit
    _count_gathered(width, (rows, codes, amount, cells, packed, width, False), s)
    for j in range(width if fit.count_channel >= 0 else 0):
        counts = histogram[fit.count_channel * fit.plane + (place + j) * ROW :]
        for i in range(len(rows)):
            counts[packed[u64(i * width + j)]] += draws_of(rows[i])


@inline
def is_cold(rows: Array, codes: Array) -> bool:
    return len(rows) * codes.shape[1] > _CACHED_BYTES


@inline
def missing_codes(j: int, s: Record) -> int:
    """What to gather for the block's feature j: j, none or, as it is the second, all of them.

    The block then takes that as done.
    """
    block = s.block
    if block.gathered == j or block.gathered == ALL_GATHERED:
        return NONE_GATHERED
    block.gathered = j if block.gathered == NONE_GATHERED else ALL_GATHERED
    return block.gathered


@compiled
def gather(rows: Array, codes: Array, which: int, gathered: Array, s: Record) -> None:
    """Write the rows' codes to `gathered`, for what `missing_codes` returned."""
    if which == ALL_GATHERED:
        _gather_block(rows, codes, gathered, s)
    elif which != NONE_GATHERED:
        feature, pitch, cold = s.block.feature[u64(which)], s.fit.pitch, codes.size > _LARGE_TABLE
        for i in range(len(rows)):
            if cold:
                prefetch(codes, row_of(peek(rows, i + FAR_AHEAD)) * codes.shape[1] + feature)
            gathered[u64(i * pitch + which)] = codes[row_of(rows[i]), u64(feature)]


@inline
def even_width(n_features: int, widest: int) -> int:
    """The width of the first of the fewest, and most even, blocks that hold so many features."""
    n_blocks = (n_features + widest - 1) // widest
    return (n_features + n_blocks - 1) // n_blocks
