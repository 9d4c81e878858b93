"""Histograms of every feature, kept in *slots* that outlive a node's search.

Only a split's smaller child is then counted, and the larger is what remains of the parent. That
pays where nodes are large and try many of the features.

A slot has a place for each feature. In a penalised booster it may have one for each environment and
feature, so that candidates are scored across the environments without a pass over the rows.
"""

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import MISSING_CODE, MISSING_LEFT, TARGET, WEIGHT
from gpuirf._types import Array, Record

from .counting import ask_for_rows, count_packed, even_width, first_cell, pack_block
from .intrinsics import add_eight, clear_eight, subtract_eight
from .rows import end_of_environment
from .workspace import BLOCK, PACKED_ROWS, ROW, WEIGHING, Workspace

_TILE_ROWS = 64  # that stay in the level-1 cache while they are packed


@inline
def first_place(slot: int, s: Record) -> int:
    return BLOCK + slot * s.fit.slot_envs * s.fit.n_usable


@inline
def _cells_per_code(channel: int, s: Record) -> int:
    """Regression's WEIGHT and TARGET are both in channel 0."""
    return 1 if s.fit.n_classes or channel > TARGET else 0 if channel else 2


@compiled
def clear_slot(slot: int, histogram: Array, used_cells: Array, s: Record) -> None:
    for channel in range(s.fit.n_channels):
        width = _cells_per_code(channel, s)
        first = channel * s.fit.plane + first_place(slot, s) * ROW * width
        for i in range(len(used_cells) if width else 0):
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
                add_eight(source, at + first * ROW * width, target, at + to * ROW * width)
                clear_eight(source, at + first * ROW * width)


@inline
def _pack_blocks(rows: Array, codes: Array, w: Workspace, s: Record) -> None:
    """Fill `w.packed` with one block of features after another, reading each row only once."""
    for first in range(0, len(rows), _TILE_ROWS):
        tile, done = rows[first : first + _TILE_ROWS], 0
        ask_for_rows(tile, _TILE_ROWS, _TILE_ROWS + len(tile), codes)
        while done < s.fit.n_usable:
            width = even_width(s.fit.n_usable - done, BLOCK)
            packed = w.packed[done * len(rows) + first * width :]
            pack_block(tile, codes, w.features[done : done + width], packed, s)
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
        if fit.slot_envs > 1:
            some = some[: end_of_environment(some, 0)]
            place += w.env_in_slot[u64(env_of(some[0]))] * fit.n_usable
        _pack_blocks(some, codes, w, s)
        own, done = amount[first if fit.n_classes else 2 * first :], 0
        while done < fit.n_usable:
            width = even_width(fit.n_usable - done, BLOCK)
            packed = w.packed[done * len(some) :]
            count_packed(some, codes, own, packed, width, place + done, w.histogram, s)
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
    weighed_anyway = fit.n_classes > 0 or (s.node.penalised != 0 and fit.slot_envs == 1)
    spared = n_rows * (fit.row_cost - WEIGHING * weighed_anyway)
    return spared - n_counted * (fit.n_usable + WEIGHING) - fit.slot_cost


@inline
def is_worth_a_slot(n_rows: int, levels_below: int, s: Record) -> bool:
    """Whether counting all of a node's features is repaid. A smaller child has a third, say."""
    later = min(levels_below, 3) * slot_saves(n_rows, n_rows // 3, s)
    return slot_saves(n_rows, n_rows, s) + max(later, 0) > 0
