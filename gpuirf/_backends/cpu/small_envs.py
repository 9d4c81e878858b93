"""Score some lanes of one feature in a node that has few rows of each environment.

There, a loop for each environment would spend its time starting and ending. So one pass adds the
rows of many environments to a *grid*, which has a line of cells for each, and a second takes in the
lines. The environments that count are listed once for the node, as its *groups*.

The grid's cost is still groups × lanes. So in regression under the stable rule, one sweep over the
rows first finds every lane's score to within rounding, and only the lanes that could win go on to
the grid. They alone get the exact score, whose sums must run in the order of the environments.
"""

import math

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import N_CODES
from gpuirf._types import Array, Record

from .criteria import EMPTY, contrast_add, larger, target_disagreement
from .environments import (
    FEW_LANES,
    STABLE,
    add_disagreement,
    add_targets,
    add_two_classes,
    close_up,
    drop_beaten,
    finish_disagreements,
    for_each_rule,
    is_uniform,
    load,
    needs_only_disagreement,
    run_up_pairs,
    store,
)
from .intrinsics import add_pair, one_at_a_time, run_up
from .pooled import VECTOR, padded
from .workspace import CLASSES, GENERAL, GRID_CELLS, Workspace

# A sweep takes as long for one row as the grid does for so many of a group's lanes.
_LANES_PER_ROW = 8
# An item of `w.picked` is a row's place in the node, below its group and, in a sweep, its lane.
_GROUP_SHIFT, _LANE_SHIFT = 32, 48
_PLACE, _GROUP = (1 << _GROUP_SHIFT) - 1, (1 << _LANE_SHIFT - _GROUP_SHIFT) - 1


@inline
def suits_a_grid(n_rows: int, s: Record) -> bool:
    """Whether the node's environments are small, and its rows are regression's or two classes'."""
    is_small = n_rows <= s.fit.grid_rows * s.node.n_envs and needs_only_disagreement(s)
    is_packed = s.fit.n_classes == 2 and s.fit.n_channels == 1
    return is_small and (is_packed if CLASSES else s.fit.count_channel < 0)


@inline
def is_worth_a_sweep(n_lanes: int, s: Record) -> bool:
    node = s.node
    if CLASSES or (
        GENERAL and (s.fit.criterion != STABLE or node.stop_penalty - node.first_penalty > 1)
    ):
        return False
    return n_lanes * (node.n_groups - VECTOR) > _LANES_PER_ROW * node.n_picked


@compiled
def list_groups(rows: Array, w: Workspace, s: Record) -> None:
    """Fill `w.groups` and `w.picked` with the environments that can add to a disagreement."""
    groups, picked, group_of, env_end, amount = w.groups, w.picked, w.group_of, w.env_end, w.amount
    needs_contrast, begin, n_groups, n = s.fit.needs_contrast, 0, 0, 0
    for env in range(s.node.n_envs):
        one_at_a_time()
        end = env_end[env]
        counts = 1 - (needs_contrast & is_uniform(rows, begin, end))
        group_of[env_of(rows[u64(begin)])] = n_groups | (counts - 1)  # -1 if it has none
        n += (end - begin) * counts
        groups[u64(n_groups)].end = n
        begin, n_groups = end, n_groups + counts
    s.node.n_groups, s.node.n_picked, n = n_groups, n, 0
    for i in range(len(rows)):
        one_at_a_time()
        group = group_of[env_of(rows[i])]
        picked[u64(n)] = group << _GROUP_SHIFT | i
        n += group >= 0
    if not CLASSES and is_worth_a_sweep(N_CODES, s):
        weight = total = 0
        for i in range(n):
            one_at_a_time()
            own, at = groups[u64(picked[i] >> _GROUP_SHIFT)], 2 * (picked[i] & _PLACE)
            weight, total = weight + amount[u64(at)], total + amount[u64(at + 1)]
            own.weight, own.total = weight, total
        for g in range(n_groups - 1, 0, -1):  # these are running sums, so take differences
            one_at_a_time()
            groups[u64(g)].weight -= groups[u64(g - 1)].weight
            groups[u64(g)].total -= groups[u64(g - 1)].total


@inline
def _sort_by_lane(codes: Array, n: int, w: Workspace, s: Record) -> None:
    """Write the picked rows to `w.gone_right`, and each lane's end to `scratch.lane_end`."""
    picked, ordered, end = w.picked, w.gone_right, s.scratch.lane_end
    lane_of, pitch, n_before = s.lanes.of_code, s.fit.pitch, 0
    for lane in range(n + 1):
        end[lane] = 0
    for i in range(s.node.n_picked):
        one_at_a_time()
        end[lane_of[codes[u64((picked[i] & _PLACE) * pitch)]]] += 1
    for lane in range(n + 1):
        one_at_a_time()
        end[lane], n_before = n_before, n_before + end[lane]
    for i in range(s.node.n_picked):
        one_at_a_time()
        own = u64(lane_of[codes[u64((picked[i] & _PLACE) * pitch)]])
        at = end[own]
        ordered[u64(at)], end[own] = u64(picked[i]) | own << u64(_LANE_SHIFT), at + 1


@inline
def _sweep(n: int, w: Workspace, s: Record) -> tuple[float, float, float]:
    """Move the sorted rows left one by one, and keep the accumulator of each lane that has any.

    Return how far each of the three sums may be from the one that the grid would give. Each row
    adds two roundings here and at most one there, each under 2**-53 of the terms' total size.
    """
    groups, amount, ordered, accumulators = w.groups, w.amount, w.gone_right, w.accumulators
    for g in range(s.node.n_groups):
        one_at_a_time()
        own = groups[g]
        own.wl, own.sl, own.precision, own.moment, own.square = 0, 0, 0.0, 0.0, 0.0
    acc, size = EMPTY, (0.0, 0.0, 0.0)
    for i in range(s.scratch.lane_end[u64(n - 1)]):
        item = ordered[i]
        own, at = groups[u64(item >> _GROUP_SHIFT & _GROUP)], 2 * (item & _PLACE)
        wl, sl = own.wl + amount[u64(at)], own.sl + amount[u64(at + 1)]
        wr, sr = own.weight - wl, own.total - sl
        new = contrast_add(EMPTY, float(sl), float(wl), float(sr), float(wr))
        acc = (
            acc[0] + (new[0] - own.precision),
            acc[1] + (new[1] - own.moment),
            acc[2] + (new[2] - own.square),
            acc[3] + (new[3] - (1.0 if own.precision > 0.0 else 0.0)),
        )
        size = size[0] + new[0], size[1] + abs(new[1]), size[2] + new[2]
        store(accumulators, 0, item >> _LANE_SHIFT, acc)
        own.wl, own.sl, own.precision, own.moment, own.square = wl, sl, new[0], new[1], new[2]
    rounding = s.node.n_picked * 2.0**-50
    return rounding * size[0], rounding * size[1], rounding * size[2]


@compiled
def _keep_contenders(codes: Array, penalty: float, n: int, w: Workspace, s: Record) -> int:
    """Close up the lanes that could win, and return their number.

    The disagreement never falls as the first or third sum rises, or as the second nears 0. That
    holds in floating point too, since rounding keeps the order of numbers.
    """
    node, lanes, scratch, accumulators = s.node, s.lanes, s.scratch, w.accumulators
    _sort_by_lane(codes, n, w, s)
    slack, source = _sweep(n, w, s), 0
    for lane in range(1, n):  # a lane with no picked row is like the one before
        one_at_a_time()
        source += (lane - source) * (scratch.lane_end[u64(lane)] > scratch.lane_end[u64(lane - 1)])
        store(accumulators, 0, lane, load(accumulators, 0, source))
    for lane in range(padded(n)):
        acc = load(accumulators, 0, lane)
        precision = larger(acc[0] - slack[0], 0.5)  # no group that counts has less
        store(accumulators, 0, lane, (precision, abs(acc[1]) + slack[1], acc[2] - slack[2], acc[3]))
    add_disagreement(accumulators, 0, 1.0, n, lanes.disagreement, s)

    least_score, first, lowest = scratch.least_disagreement, 0, math.inf
    for lane in range(n):
        one_at_a_time()
        least_score[lane] = lanes.pooled[lane] + penalty * lanes.disagreement[lane]
        if least_score[lane] < lowest:
            first, lowest = lane, least_score[lane]
    acc, pooled = load(accumulators, 0, first), lanes.pooled[u64(first)]
    acc = acc[0] + 2 * slack[0], larger(acc[1] - 2 * slack[1], 0.0), acc[2] + 2 * slack[2], acc[3]
    gain, noise = node.impurity - pooled, s.fit.noise * s.fit.one
    most = pooled + penalty * target_disagreement(STABLE, acc, node.impurity, 0.0, gain, noise)
    to_beat = w.best[u64(node.first_penalty)].score
    for lane in range(padded(n)):
        scratch.can_win[lane] = (least_score[lane] <= most) & (least_score[lane] <= to_beat)
        store(accumulators, 0, lane, EMPTY)
    return close_up(accumulators, n, s) if lowest <= to_beat else 0


@for_each_rule
def _add_lines(rule: int, n_lines: int, width: int, n: int, w: Workspace, s: Record) -> None:
    """Take in the grid's first lines, and clear them."""
    grid, left, accumulators, one = w.grid, w.left, w.accumulators, s.fit.one
    for line in range(n_lines):
        running, totals = 0, (0, 0)
        for lane in range(0, width, VECTOR):
            if CLASSES:
                running = run_up(grid, line * width + lane, left, lane, running)
            else:
                totals = run_up_pairs(grid, line * width + lane, left, lane, totals)
        if CLASSES:
            add_two_classes(rule, left, accumulators, 1, 0, n, 1, one)
        else:
            add_targets(rule, left, accumulators, n)


@compiled
def score_in_grid(
    codes: Array, totals: Array, penalties: Array, n: int, w: Workspace, s: Record
) -> int:
    """As `score_across`, for a node whose groups are listed."""
    fit, node, lanes, picked, amount, grid = s.fit, s.node, s.lanes, w.picked, w.amount, w.grid
    for lane in range(n):
        lanes.base[lane], lanes.fewest[lane] = lanes.pooled[lane], math.inf
    if not CLASSES and is_worth_a_sweep(n, s):
        n = _keep_contenders(codes, penalties[u64(node.first_penalty)], n, w, s)
    first, begin, pitch = 0, 0, fit.pitch
    while n and first < node.n_groups:
        width = (n + VECTOR) & -VECTOR  # with room for the total
        n_lines = GRID_CELLS // (width if CLASSES else 2 * width)
        may_drop = CLASSES and fit.only_grows != 0 and n >= FEW_LANES
        if may_drop and n_lines > first + 4:  # stop after 4, 12, 28... groups
            n_lines = first + 4
        stop = first + n_lines if first + n_lines < node.n_groups else node.n_groups
        end = w.groups[u64(stop - 1)].end
        for i in range(u64(begin), u64(end)):
            one_at_a_time()
            at, line = picked[i] & _PLACE, (picked[i] >> _GROUP_SHIFT) - first
            cell = line * width + lanes.of_code[codes[u64(at * pitch)]]
            if CLASSES:
                grid[u64(cell)] += amount[u64(at)]
            else:
                add_pair(grid, 2 * cell, amount[u64(2 * at)], amount[u64(2 * at + 1)])
        _add_lines(fit.criterion if GENERAL else STABLE, stop - first, width, n, w, s)
        first, begin = stop, end
        if CLASSES and may_drop and 2 * first <= node.n_groups:
            n = drop_beaten(w.accumulators, penalties, w.best, n, s)
    if n:
        finish_disagreements(w.accumulators, totals, n, s)
    return n
