"""Count a node's rows into histograms, a block of features at a time.

`w.histogram` has a plane for each channel, and in it ROW cells for each *place*: first the block's
features, then the slots'. Regression interleaves its two planes, so that one addition serves both.

A *slot* keeps the histograms of every feature after a node's search. Only a split's smaller child
is then counted, and the larger is the parent minus that. This pays where nodes are large and try
many of the features. In a penalised booster a slot may keep each environment's histograms apart, so
that candidates are scored across the environments without a pass over the rows.
"""

from typing import Any

from gpuirf._backends.host.jit import compiled, inline, specialised
from gpuirf._backends.host.sampling import class_of, draws_of, env_of, row_of, u64
from gpuirf._backends.protocol import MISSING_CODE, MISSING_LEFT, TARGET, WEIGHT
from gpuirf._types import Array, Record

from .intrinsics import (
    HAS_AVX2,
    PICKED,
    add_eight,
    add_pair,
    clear_eight,
    copy_bytes,
    local_words,
    one_at_a_time,
    peek,
    pick_of_32,
    pick_of_64,
    pick_of_128,
    prefetch,
    subtract_eight,
)
from .rows import end_of_environment
from .workspace import (
    AHEAD,
    ALL_GATHERED,
    BLOCK,
    CLASSES,
    FAR_AHEAD,
    GENERAL,
    LONGEST_PICKED,
    NONE_GATHERED,
    PACKED_ROWS,
    PAIRED_BLOCK,
    ROW,
    WEIGHING,
    Workspace,
)

# A node with at most this many codes is taken to be in the level-2 cache, after its parent's pass.
_CACHED_BYTES = 1 << 18
_LARGE_TABLE = 1 << 20  # a table of more codes does not fit that cache
# Rows up to this many bytes are prefetched, in three requests. Wider ones gain nothing by it.
_NARROW_ROW = 192


@inline
def _ask_for_row(entry: int, codes: Array) -> None:
    n_features = codes.shape[1]
    prefetch(codes, row_of(entry) * n_features)
    if n_features > 64:
        prefetch(codes, row_of(entry) * n_features + (n_features >> 1))
    prefetch(codes, row_of(entry) * n_features + (n_features - 1))


@inline
def _ask_for_rows(rows: Array, first: int, stop: int, codes: Array) -> None:
    """Start loading those rows' codes, where that helps. They may lie past the end of `rows`."""
    if codes.size > _LARGE_TABLE and codes.shape[1] <= _NARROW_ROW:
        for i in range(first, stop):
            _ask_for_row(peek(rows, i), codes)


@inline
def _note_features(features: Any, width: int, s: Record) -> None:
    for j in range(width):
        features[j] = s.block.feature[j]


@inline
def _count(width: int, one_plane: bool, gathered: bool, buffers: Any, s: Record) -> None:
    """The hottest loop. Its first three arguments are constants in each copy of it."""
    rows, codes, amount, cells, kept, pitch, cold = buffers
    features, pack, plane = local_words(), s.fit.pack, s.fit.plane
    _note_features(features, width, s)
    for i in range(len(rows)):
        one_at_a_time()
        if cold:
            _ask_for_row(peek(rows, i + (FAR_AHEAD if gathered else AHEAD)), codes)
        entry = rows[u64(i)]
        if CLASSES:
            weight, channel = amount[u64(i)], 0 if one_plane else (class_of(entry) >> pack) * plane
        else:
            weight, target = amount[u64(2 * i)], amount[u64(2 * i + 1)]
        for j in range(width):
            code = kept[u64(i * pitch + j)] if gathered else codes[row_of(entry), u64(features[j])]
            if CLASSES:
                cells[u64(channel + j * ROW + code)] += weight
            else:
                add_pair(cells, 2 * (j * ROW + code), weight, target)


@specialised(range(1, BLOCK + 1))
def _count_of_width(width: int, buffers: Any, s: Record) -> None:
    if CLASSES and s.fit.n_channels == 1:
        _count(width, True, True, buffers, s)
    else:
        _count(width, False, True, buffers, s)


@compiled
def _count_gathered(width: int, buffers: Any, s: Record) -> None:
    _count_of_width(width, buffers, s)


@specialised(range(1, BLOCK + 1))
def _copy_of_width(
    width: int, rows: Array, codes: Array, kept: Array, pitch: int, s: Record
) -> None:
    features = local_words()
    _note_features(features, width, s)
    for i in range(len(rows)):
        one_at_a_time()
        row = row_of(rows[i]) * codes.shape[1]
        for j in range(width):
            kept[u64(i * pitch + j)] = peek(codes, row + features[j])


@compiled
def _copy_codes(width: int, rows: Array, codes: Array, kept: Array, pitch: int, s: Record) -> None:
    _copy_of_width(width, rows, codes, kept, pitch, s)


@specialised(range(1, BLOCK + 1))
def _copy_adjacent(width: int, rows: Array, codes: Array, first: int, kept: Array) -> None:
    for i in range(len(rows)):
        copy_bytes(codes, row_of(rows[i]) * codes.shape[1] + first, kept, i * width, width)


@inline
def _pack_block(rows: Array, codes: Array, features: Array, packed: Array, s: Record) -> None:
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
    if not (HAS_AVX2 and PICKED <= n_features <= LONGEST_PICKED):
        _copy_codes(block.width, rows, codes, kept, pitch, s)
        return
    # A row's two ends are loaded, which overlap in its middle.
    half = 16 if n_features <= 32 else 32 if n_features <= 64 else 64
    for i in range(LONGEST_PICKED):
        block.place_in_row[i] = 128
    for j in range(block.width):
        one_at_a_time()
        at = block.feature[j] + (2 * half - n_features if block.feature[j] >= half else 0)
        block.place_in_row[u64((at & -PICKED) + j)] = at & (PICKED - 1)
    # A shuffle overruns its row, and what lies past `kept` may be another thread's.
    n_shuffled = min(len(rows), max(len(kept) - PICKED, 0) // pitch)
    for i in range(n_shuffled):
        one_at_a_time()
        if half == 16:
            pick_of_32(codes, row_of(rows[i]), block.place_in_row, kept, i * pitch)
        elif half == 32:
            pick_of_64(codes, row_of(rows[i]), block.place_in_row, kept, i * pitch)
        else:
            pick_of_128(codes, row_of(rows[i]), block.place_in_row, kept, i * pitch)
    for i in range(n_shuffled, len(rows)):
        for j in range(block.width):
            one_at_a_time()
            kept[u64(i * pitch + j)] = codes[row_of(rows[u64(i)]), u64(block.feature[j])]


@compiled
def _count_only_block(buffers: Any, s: Record) -> None:
    """Gather some rows' codes and then count them, so that no addition waits for memory."""
    rows, codes, amount, cells, kept, pitch, cold = buffers
    for first in range(0, len(rows), FAR_AHEAD):
        some, own = rows[first : first + FAR_AHEAD], kept[first * pitch :]
        _gather_block(some, codes, own, s)
        amounts = amount[first if CLASSES else 2 * first :]
        _count_gathered(s.block.width, (some, codes, amounts, cells, own, pitch, cold), s)


# These two are for a node that tries more than BLOCK features, which `even_width` shares evenly.
# Width 1 is for the further features that are drawn while none has varied.
@specialised([1, *range(BLOCK // 2, BLOCK + 1)])
def _count_classes(width: int, buffers: Any, s: Record) -> None:
    _count(width, False, False, buffers, s)


@specialised([1, *range(PAIRED_BLOCK // 2 + 1, PAIRED_BLOCK + 1)])
def _count_targets(width: int, buffers: Any, s: Record) -> None:
    _count(width, False, False, buffers, s)


@inline
def first_cell(place: int, s: Record) -> int:
    return place * (ROW if CLASSES else 2 * ROW)


@inline
def keeps_codes(s: Record) -> bool:
    """Whether counting leaves the block's codes in `w.gathered`. It does if there is one block."""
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
    elif CLASSES:
        _count_classes(block.width, buffers, s)
    else:
        _count_targets(block.width, buffers, s)
    if GENERAL and fit.count_channel >= 0:
        for j in range(block.width):
            cells, feature = fit.count_channel * fit.plane + j * ROW, block.feature[j]
            for i in range(len(rows)):
                histogram[u64(cells + codes[row_of(rows[i]), u64(feature)])] += draws_of(rows[i])


@inline
def _count_packed(
    rows: Array,
    codes: Array,
    amount: Array,
    packed: Array,
    width: int,
    place: int,
    histogram: Array,
    s: Record,
) -> None:
    """Add the rows to the histograms from `place` on, by the codes that `_pack_block` wrote."""
    cells, fit = histogram[first_cell(place, s) :], s.fit
    _count_gathered(width, (rows, codes, amount, cells, packed, width, False), s)
    if GENERAL and fit.count_channel >= 0:
        for j in range(width):
            counts = histogram[fit.count_channel * fit.plane + (place + j) * ROW :]
            for i in range(len(rows)):
                counts[packed[u64(i * width + j)]] += draws_of(rows[i])


@inline
def is_cold(rows: Array, codes: Array) -> bool:
    return len(rows) * codes.shape[1] > _CACHED_BYTES


@inline
def missing_codes(j: int, s: Record) -> int:
    """What to gather so that `w.gathered` has the block's feature j, which is noted as done.

    The first feature that is asked for is gathered alone, and the second brings all the rest.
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


_TILE_ROWS = 64  # that stay in the level-1 cache while they are packed


@inline
def first_place(slot: int, s: Record) -> int:
    return BLOCK + slot * s.fit.slot_envs * s.fit.n_usable


@inline
def _cells_per_code(channel: int, s: Record) -> int:
    """Regression's WEIGHT and TARGET are both in channel 0."""
    return 1 if CLASSES or channel > TARGET else 0 if channel else 2


@compiled
def clear_slot(slot: int, histogram: Array, used_cells: Array, s: Record) -> None:
    for channel in range(s.fit.n_channels):
        width = _cells_per_code(channel, s)
        first = channel * s.fit.plane + first_place(slot, s) * ROW * width
        for i in range(len(used_cells) if width else 0):
            one_at_a_time()
            clear_eight(histogram, first + width * used_cells[i])
            if width == 2:
                clear_eight(histogram, first + width * used_cells[i] + 8)


@compiled
def subtract_slot(
    slot: int, counted_right: bool, histogram: Array, used_cells: Array, s: Record
) -> None:
    """Take the child in the next slot from its parent. The right child ends up in the parent's."""
    for channel in range(s.fit.n_channels):
        width = _cells_per_code(channel, s)
        first = channel * s.fit.plane + first_place(slot, s) * ROW * width
        to_next = s.fit.slot_envs * s.fit.n_usable * ROW * width
        for i in range(len(used_cells) if width else 0):
            one_at_a_time()
            at = first + width * used_cells[i]
            subtract_eight(histogram, at, at + to_next, counted_right)
            if width == 2:
                subtract_eight(histogram, at + 8, at + 8 + to_next, counted_right)


@compiled
def move_cells(source: Array, first: int, target: Array, to: int, cells: Array, s: Record) -> None:
    """Add one thread's histograms to another's, and clear them. `first` and `to` are places.

    `cells` lists the first of each 8 that may hold a row.
    """
    for channel in range(s.fit.n_channels):
        width, plane = _cells_per_code(channel, s), channel * s.fit.plane
        for i in range(len(cells)):
            for at in range(plane + width * cells[i], plane + width * (cells[i] + 8), 8):
                one_at_a_time()
                add_eight(source, at + first * ROW * width, target, at + to * ROW * width)
                clear_eight(source, at + first * ROW * width)


@inline
def _pack_blocks(rows: Array, codes: Array, w: Workspace, s: Record) -> None:
    """Fill `w.packed` with one block of features after another, reading each row only once."""
    for first in range(0, len(rows), _TILE_ROWS):
        tile, done = rows[first : first + _TILE_ROWS], 0
        _ask_for_rows(tile, _TILE_ROWS, _TILE_ROWS + len(tile), codes)
        while done < s.fit.n_usable:
            width = even_width(s.fit.n_usable - done, BLOCK)
            packed = w.packed[done * len(rows) + first * width :]
            _pack_block(tile, codes, w.features[done : done + width], packed, s)
            done += width


@compiled
def add_to_slot(
    rows: Array, codes: Array, amount: Array, slot: int, w: Workspace, s: Record
) -> None:
    """Count every feature of some weighed rows, a cacheful of rows at a time.

    Counting straight from the table would fetch a cache line for every row and block, and those
    would push the block's histograms out.
    """
    fit, first = s.fit, 0
    while first < len(rows):
        some, place = rows[first : first + PACKED_ROWS], first_place(slot, s)
        if not CLASSES and fit.slot_envs > 1:
            some = some[: end_of_environment(some, 0)]
            place += w.env_in_slot[u64(env_of(some[0]))] * fit.n_usable
        _pack_blocks(some, codes, w, s)
        own, done = amount[first if CLASSES else 2 * first :], 0
        while done < fit.n_usable:
            width = even_width(fit.n_usable - done, BLOCK)
            packed = w.packed[done * len(some) :]
            _count_packed(some, codes, own, packed, width, place + done, w.histogram, s)
            done += width
        first += len(some)


@compiled
def pool_environments(histogram: Array, place: int, n_codes: int, s: Record) -> None:
    """Add up in place 0 the environments of the feature whose first is at `place`."""
    for env in range(s.fit.slot_envs):
        first = first_cell(place + env * s.fit.n_usable, s)
        for cell in range(0, 2 * n_codes, 8):
            add_eight(histogram, first + cell, histogram, cell)
        if 2 * n_codes <= 2 * MISSING_CODE & -8:
            add_eight(histogram, first + (2 * MISSING_CODE & -8), histogram, 2 * MISSING_CODE & -8)


@compiled
def sum_environment(cells: Array, j: int, side: int, n: int, left: Array, s: Record) -> None:
    """Fill `left` for the n lanes of the block's feature j, from one environment's histogram."""
    bins, lane_of = s.block.bin[u64(j)], s.lanes.of_code
    missing_weight, missing_total = cells[2 * MISSING_CODE], cells[2 * MISSING_CODE + 1]
    weight, total = (missing_weight, missing_total) if side == MISSING_LEFT else (0, 0)
    for c in range(s.block.n_bins[u64(j)]):
        code, lane = bins[c], lane_of[bins[c]]
        weight += cells[u64(2 * code)]
        total += cells[u64(2 * code + 1)]
        left[u64(WEIGHT * ROW + lane)], left[u64(TARGET * ROW + lane)] = weight, total
    if side != MISSING_LEFT:
        weight, total = weight + missing_weight, total + missing_total
    left[u64(WEIGHT * ROW + n)], left[u64(TARGET * ROW + n)] = weight, total


@compiled
def counted_left(split: Record, histogram: Array, place: int, s: Record) -> tuple[int, int]:
    """The WEIGHT and TARGET that a split sends left, from its feature's first place in a slot."""
    weight = total = 0
    for env in range(s.fit.slot_envs):
        cells = histogram[first_cell(place + env * s.fit.n_usable, s) :]
        for code in range(split.bin + 1):
            one_at_a_time()
            weight += cells[u64(2 * code)]
            total += cells[u64(2 * code + 1)]
        if split.missing == MISSING_LEFT:
            weight += cells[2 * MISSING_CODE]
            total += cells[2 * MISSING_CODE + 1]
    return weight, total


@inline
def slot_saves(n_rows: int, n_counted: int, s: Record) -> int:
    """The additions that two children are spared, if `n_counted` of their rows go into a slot."""
    fit = s.fit
    weighed_anyway = CLASSES or (s.node.penalised != 0 and fit.slot_envs == 1)
    spared = n_rows * (fit.row_cost - WEIGHING * weighed_anyway)
    return spared - n_counted * (fit.n_usable + WEIGHING) - fit.slot_cost


@inline
def is_worth_a_slot(n_rows: int, levels_below: int, s: Record) -> bool:
    """Whether counting all of a node's features pays, if a smaller child gets a third of it."""
    later = min(levels_below, 3) * slot_saves(n_rows, n_rows // 3, s)
    return slot_saves(n_rows, n_rows, s) + max(later, 0) > 0
