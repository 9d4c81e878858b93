"""Score some lanes of one feature across a node's environments, one environment at a time.

`accumulators` holds an `Accumulator` for each class and lane, as four rows of `ROW` floats for each
class. A class is compared with a reference: class 0 if there are two, and otherwise the node's
commonest, whose own rows then hold the total over the pairs. Regression has one accumulator.
"""

import math

from gpuirf._backends.host.jit import compiled, inline, specialised
from gpuirf._backends.host.sampling import class_of, draws_of, env_of, row_of, u64
from gpuirf._backends.protocol import N_CODES, SQUARE, TARGET, WEIGHT
from gpuirf._backends.rules import RULES, Base, Criterion
from gpuirf._types import Array, Record

from .counting import first_cell, sum_environment
from .criteria import (
    EMPTY,
    Accumulator,
    class_add,
    class_disagreement,
    class_pair,
    larger,
    smaller,
    target_add,
    target_disagreement,
    variance,
)
from .intrinsics import add_pair, one_at_a_time, pair_summer, run_up
from .pooled import (
    VECTOR,
    class_impurities,
    class_weight,
    padded,
    smaller_children,
    target_impurities,
    target_sums,
)
from .workspace import CLASSES, COPIES, FROM_PARTIAL, FROM_ROWS, FROM_SLOT, GENERAL, ROW, Workspace

_POOLED, _WORST, _MEAN = int(Base.POOLED), int(Base.WORST), int(Base.MEAN)
STABLE = int(Criterion.STABLE)

# This many lanes fit one vector, so dropping some of them saves nothing.
FEW_LANES = 8

_PAIRS_APART = 2 * ROW  # from one copy to the next
run_up_pairs = pair_summer(1, _PAIRS_APART, TARGET * ROW)
_run_up_copies = pair_summer(COPIES, _PAIRS_APART, TARGET * ROW)

# A copy of a loop for each rule, so that no lane branches on it.
for_each_rule = specialised([number for number, rule in RULES.items() if rule.has_disagreement])


@inline
def load(accumulators: Array, k: int, lane: int) -> Accumulator:
    at = k * 4 * ROW + lane
    return (
        accumulators[u64(at)],
        accumulators[u64(at + ROW)],
        accumulators[u64(at + 2 * ROW)],
        accumulators[u64(at + 3 * ROW)],
    )


@inline
def store(accumulators: Array, k: int, lane: int, acc: Accumulator) -> None:
    at = k * 4 * ROW + lane
    accumulators[u64(at)] = acc[0]
    accumulators[u64(at + ROW)] = acc[1]
    accumulators[u64(at + 2 * ROW)] = acc[2]
    accumulators[u64(at + 3 * ROW)] = acc[3]


@inline
def _run_end(rows: Array, at: int, end: int, pack: int) -> int:
    """Where one environment's rows leave the class of `rows[at]` or, if packed, its channel."""
    own = class_of(rows[u64(at)]) >> pack
    while at < end and class_of(rows[u64(at)]) >> pack == own:
        at += 1
    return at


@inline
def add_targets(rule: int, left: Array, accumulators: Array, n: int) -> None:
    for lane in range(padded(n)):
        sl, wl, sr, wr = target_sums(left, lane, n)
        store(accumulators, 0, lane, target_add(rule, load(accumulators, 0, lane), sl, wl, sr, wr))


@inline
def add_two_classes(
    rule: int,
    left: Array,
    accumulators: Array,
    k: int,
    reference: int,
    n: int,
    pack: int,
    one: float,
) -> None:
    n1, n0 = class_weight(left, k, n, pack), class_weight(left, reference, n, pack)
    for lane in range(padded(n)):
        l1, l0 = class_weight(left, k, lane, pack), class_weight(left, reference, lane, pack)
        acc = class_add(rule, load(accumulators, k, lane), l1, n1, l0, n0, one)
        store(accumulators, k, lane, acc)


@for_each_rule
def _add(rule: int, rows: Array, left: Array, accumulators: Array, n: int, s: Record) -> None:
    """Take in the environment that has these `rows`, whose sums are in `left`."""
    if not CLASSES:
        add_targets(rule, left, accumulators, n)
        return
    n_classes, pack = s.fit.n_classes, s.fit.pack
    reference, at = 0 if n_classes == 2 else s.node.commonest, 0
    if n_classes > 2 and class_weight(left, reference, n, pack) == 0.0:
        return
    while at < len(rows):
        k = 1 if n_classes == 2 else class_of(rows[u64(at)])
        at = len(rows) if n_classes == 2 else _run_end(rows, at, len(rows), 0)
        if k != reference:
            add_two_classes(rule, left, accumulators, k, reference, n, pack, s.fit.one)


@for_each_rule
def _finish(
    rule: int, accumulators: Array, k: int, share: float, n: int, out: Array, s: Record
) -> None:
    impurity, w, noise = s.node.impurity, s.node.weight, s.fit.noise * s.fit.one
    if CLASSES and s.fit.n_classes > 2:
        for lane in range(n):
            pairs = load(accumulators, s.node.commonest, lane)
            pairs = class_pair(rule, pairs, load(accumulators, k, lane), share, noise)
            store(accumulators, s.node.commonest, lane, pairs)
            out[lane] = class_disagreement(rule, pairs, impurity - s.lanes.pooled[lane], noise)
    elif CLASSES:
        for lane in range(n):
            pairs = class_pair(rule, EMPTY, load(accumulators, k, lane), share, noise)
            out[lane] = class_disagreement(rule, pairs, impurity - s.lanes.pooled[lane], noise)
    else:
        for lane in range(n):
            gain = impurity - s.lanes.pooled[lane]
            out[lane] = target_disagreement(
                rule, load(accumulators, k, lane), impurity, w, gain, noise
            )


@compiled
def add_disagreement(
    accumulators: Array, k: int, share: float, n: int, out: Array, s: Record
) -> None:
    """Take in class k as it stands, and write to `out` the disagreement of the classes so far."""
    _finish(s.fit.criterion if GENERAL else STABLE, accumulators, k, share, n, out, s)


@inline
def finish_disagreements(accumulators: Array, totals: Array, n: int, s: Record) -> None:
    """Write `lanes.disagreement`, and clear the accumulators for their next use."""
    n_classes, node = s.fit.n_classes, s.node
    for k in range(1 if n_classes == 2 else 0, n_classes if n_classes else 1):
        share = 1.0
        if CLASSES and n_classes > 2:
            if totals[k] == 0 or k == node.commonest:
                continue
            share = totals[k] / (node.weight - totals[u64(node.commonest)])
        add_disagreement(accumulators, k, share, n, s.lanes.disagreement, s)
        for lane in range(padded(n)):
            store(accumulators, k, lane, EMPTY)
    if CLASSES and n_classes > 2:
        for lane in range(n):
            store(accumulators, node.commonest, lane, EMPTY)


@inline
def is_pooled(s: Record) -> bool:
    """Whether the rule's base is the pooled G, which no score is then below."""
    return s.fit.base == _POOLED if GENERAL else True


@inline
def needs_only_disagreement(s: Record) -> bool:
    """Whether nothing else about a candidate depends on the environments."""
    return is_pooled(s) and s.fit.min_samples_env + s.fit.min_decrease == 0 if GENERAL else True


@compiled
def _spread_rows(
    rows: Array, codes: Array, amount: Array, cells: Array, low: int, high: int, n: int, s: Record
) -> None:
    """Add many rows to the cells of a few lanes, taking turns among copies of those cells.

    The rows' classes lie in the channels `low:high`.
    """
    fit, lane_of = s.fit, s.lanes.of_code
    pack, pitch, per_copy, at = fit.pack, fit.pitch, fit.n_channels * ROW, 0
    for first in range(0, len(rows), COPIES):
        for copy in range(COPIES):
            i, lane = first + copy, lane_of[codes[u64(at)]]
            if fit.n_channels == 1:
                cells[u64(copy * per_copy + lane)] += amount[u64(i)]
            else:
                channel = class_of(rows[u64(i)]) >> pack
                cells[u64(copy * per_copy + channel * ROW + lane)] += amount[u64(i)]
            at += pitch
    for channel in range(low, high):
        for cell in range(channel * ROW, channel * ROW + n + 1):
            for copy in range(1, COPIES):
                cells[u64(cell)] += cells[u64(copy * per_copy + cell)]
                cells[u64(copy * per_copy + cell)] = 0


@inline
def _sum_targets(
    codes: Array, amount: Array, begin: int, end: int, n: int, w: Workspace, s: Record
) -> None:
    """Fill WEIGHT and TARGET of `w.left`. Their cells are pairs."""
    lane_of, pitch, cells = s.lanes.of_code, s.fit.pitch, w.cells
    takes_turns = end - begin > COPIES + (n >> 1)
    rest = end - (end - begin) % COPIES if takes_turns else begin
    for first in range(begin, rest, COPIES):
        for copy in range(COPIES):
            i = first + copy
            cell = copy * _PAIRS_APART + 2 * lane_of[codes[u64(i * pitch)]]
            add_pair(cells, cell, amount[u64(2 * i)], amount[u64(2 * i + 1)])
    for i in range(rest, end):
        cell = 2 * lane_of[codes[u64(i * pitch)]]
        add_pair(cells, cell, amount[u64(2 * i)], amount[u64(2 * i + 1)])
    totals = 0, 0
    for lane in range(0, n + 1, VECTOR):
        if takes_turns:
            totals = _run_up_copies(cells, lane, w.left, lane, totals)
        else:
            totals = run_up_pairs(cells, lane, w.left, lane, totals)


@inline
def _run_up(cells: Array, n: int, left: Array, channel: int) -> None:
    """Turn one channel's cells into its running sums, and clear them."""
    running, first = 0, channel * ROW
    if n > 2:
        for lane in range(first, first + n + 1, VECTOR):
            running = run_up(cells, lane, left, lane, running)
        return
    for lane in range(first, first + n + 1):
        running += cells[u64(lane)]
        cells[u64(lane)], left[u64(lane)] = 0, running


@inline
def sum_left(
    rows: Array,
    codes: Array,
    amount: Array,
    begin: int,
    end: int,
    only: int,
    n: int,
    w: Workspace,
    s: Record,
) -> None:
    """Fill `w.left` from the rows `begin:end`: every channel, or `only` one if that is not -1."""
    fit, lane_of, cells = s.fit, s.lanes.of_code, w.cells
    pack, pitch, rest = fit.pack, fit.pitch, begin
    low, high = (only, only + 1) if only >= 0 else (0, fit.n_channels)
    if CLASSES and end - begin > 8 * n + 48:
        rest = end - (end - begin) % COPIES
        own = codes[begin * pitch :]
        _spread_rows(rows[begin:rest], own, amount[begin:], cells, low, high, n, s)
    if CLASSES and fit.n_channels == 1:
        for i in range(rest, end):
            cells[lane_of[codes[u64(i * pitch)]]] += amount[u64(i)]
    elif CLASSES:
        for i in range(rest, end):
            lane = lane_of[codes[u64(i * pitch)]]
            cells[u64((class_of(rows[u64(i)]) >> pack) * ROW + lane)] += amount[u64(i)]
    else:
        _sum_targets(codes, amount, begin, end, n, w, s)
    if GENERAL:
        counts = fit.count_channel * ROW
        for i in range(begin, end if low <= fit.count_channel < high else begin):
            cells[u64(counts + lane_of[codes[u64(i * pitch)]])] += draws_of(rows[u64(i)])
        for channel in range(low if CLASSES else 2, high):
            _run_up(cells, n, w.left, channel)


@compiled
def _add_impurities(rows: Array, sums: Array, left: Array, n: int, root: float, s: Record) -> None:
    """Take one environment's own G into the base, if it is not pooled, and into the decrease."""
    fit, lanes, own = s.fit, s.lanes, s.scratch.own_impurity[:]
    if CLASSES:
        weight, impurity = class_impurities(left, n, own, s)
    else:
        squares = 0
        for i in range(len(rows)):
            squares += draws_of(rows[i]) * sums[row_of(rows[i]), SQUARE]
        weight, total = float(left[u64(WEIGHT * ROW + n)]), float(left[u64(TARGET * ROW + n)])
        impurity = variance(weight, total, float(squares), fit.square_unit)
        target_impurities(left, n, impurity, 0.0, own)
    share = weight / root
    if fit.base == _WORST:
        for lane in range(n):
            lanes.base[lane] = larger(lanes.base[lane], own[lane])
            lanes.decrease[lane] = smaller(lanes.decrease[lane], share * (impurity - own[lane]))
        return
    for lane in range(n):
        lanes.decrease[lane] += share * (impurity - own[lane])
    for lane in range(n if fit.base == _MEAN else 0):
        lanes.base[lane] += own[lane]


@inline
def is_uniform(rows: Array, begin: int, end: int) -> bool:
    """Whether an environment's rows are of one class or, in regression, are one row."""
    if CLASSES:
        return class_of(rows[u64(begin)]) == class_of(rows[u64(end - 1)])
    return end - begin == 1


@inline
def _is_checkpoint(n_done: int, n_envs: int) -> bool:
    """Beaten lanes are dropped after 4, 8, 16... environments, while half or more are to come."""
    is_power_of_two = n_done & (n_done - 1) == 0
    return n_done >= 4 and is_power_of_two and 2 * n_done <= n_envs


@compiled
def drop_beaten(accumulators: Array, penalties: Array, best: Array, n: int, s: Record) -> int:
    """Close up the lanes of two classes that can still win, and return their number.

    A pooled or a worst base never falls as environments are added, and some disagreements never do.
    So a lane that is behind for every penalty part of the way through has lost.
    """
    fit, node, lanes, scratch = s.fit, s.node, s.lanes, s.scratch
    for lane in range(n):
        scratch.least_disagreement[lane], scratch.can_win[lane] = 0.0, 0
    if node.penalised and fit.only_grows:
        add_disagreement(accumulators, 1, 1.0, n, scratch.least_disagreement, s)
    for p in range(node.first_penalty, node.stop_penalty):
        penalty, to_beat = penalties[u64(p)], best[u64(p)].score
        for lane in range(n):
            scratch.can_win[lane] |= (
                lanes.base[lane] + penalty * scratch.least_disagreement[lane] <= to_beat
            )
    kept = 0
    for lane in range(n):
        scratch.can_win[lane] &= lanes.fewest[lane] >= fit.min_samples_env
        kept += scratch.can_win[lane]
    # Closing up costs more than a few lanes do.
    return n if kept > n - VECTOR and kept > 2 else close_up(accumulators, n, s)


@inline
def close_up(accumulators: Array, n: int, s: Record) -> int:
    """Keep only the lanes marked in `scratch.can_win`, and return their number."""
    lanes, scratch, kept = s.lanes, s.scratch, 0
    for lane in range(n):
        one_at_a_time()
        scratch.new_lane[lane], at = kept, u64(kept)
        if scratch.can_win[lane]:
            lanes.candidate[at], lanes.pooled[at] = lanes.candidate[lane], lanes.pooled[lane]
            lanes.fewest[at], lanes.decrease[at] = lanes.fewest[lane], lanes.decrease[lane]
            lanes.base[at] = lanes.base[lane]
            if CLASSES:
                store(accumulators, 1, kept, load(accumulators, 1, lane))
            kept += 1
    if CLASSES:
        for lane in range(kept, padded(n)):
            store(accumulators, 1, lane, EMPTY)
    scratch.new_lane[u64(n)] = kept
    for code in range(N_CODES if kept else 0):
        lanes.of_code[code] = scratch.new_lane[lanes.of_code[code]]
    return kept


@compiled
def score_across(
    rows: Array,
    codes: Array,
    sums: Array,
    totals: Array,
    penalties: Array,
    n: int,
    w: Workspace,
    s: Record,
) -> int:
    """Fill `base`, `disagreement`, `fewest` and `decrease` for n lanes.

    Lanes may drop out on the way. Return how many are left.
    """
    fit, node, lanes = s.fit, s.node, s.lanes
    may_drop = fit.n_classes == 2 and fit.base != _MEAN
    may_drop &= fit.only_grows != 0 or fit.base == _WORST or fit.min_samples_env > 0
    only_disagreement = needs_only_disagreement(s)
    # The disagreement reads only the classes that an environment holds, which may be few of many.
    by_channel = fit.n_classes > 2 and only_disagreement
    for lane in range(n):
        lanes.base[lane] = lanes.pooled[lane] if is_pooled(s) else 0.0
        lanes.disagreement[lane], lanes.fewest[lane] = 0.0, math.inf
        lanes.decrease[lane] = math.inf if fit.base == _WORST else 0.0
    begin = 0
    for env in range(node.n_envs):
        end = w.env_end[env]
        if only_disagreement and fit.needs_contrast and is_uniform(rows, begin, end):
            begin = end
            continue
        if CLASSES and by_channel:
            w.left[u64((node.commonest >> fit.pack) * ROW + n)] = 0
        at = begin if node.left_from == FROM_ROWS else end
        if not CLASSES and node.left_from == FROM_SLOT:
            place = lanes.place + w.env_in_slot[u64(env_of(rows[u64(begin)]))] * fit.n_usable
            sum_environment(w.histogram[first_cell(place, s) :], lanes.j, lanes.side, n, w.left, s)
        elif not CLASSES and node.left_from == FROM_PARTIAL:
            own = w.partial[env_of(rows[u64(begin)]) * fit.n_channels * ROW :]
            for channel in range(fit.n_channels):
                for lane in range(channel * ROW, channel * ROW + n + 1):
                    w.left[u64(lane)] = own[u64(lane)]
        while at < end:
            only = class_of(rows[u64(at)]) >> fit.pack if CLASSES and by_channel else -1
            stop = _run_end(rows, at, end, fit.pack) if CLASSES and by_channel else end
            sum_left(rows, codes, w.amount, at, stop, only, n, w, s)
            at = stop
        if GENERAL and fit.min_samples_env > 0:
            smaller_children(w.left, n, fit.count_channel, s)
            for lane in range(padded(n)):
                lanes.fewest[lane] = smaller(lanes.fewest[lane], s.scratch.smaller_child[lane])
        if GENERAL and (not is_pooled(s) or fit.min_decrease > 0.0):
            root = w.root_weight[env_of(rows[u64(begin)])]
            _add_impurities(rows[begin:end], sums, w.left, n, root, s)
        if node.penalised:
            _add(
                fit.criterion if GENERAL else STABLE, rows[begin:end], w.left, w.accumulators, n, s
            )
        begin = end
        if CLASSES and may_drop and n > FEW_LANES and _is_checkpoint(env + 1, node.n_envs):
            n = drop_beaten(w.accumulators, penalties, w.best, n, s)
            if n == 0:
                return 0
    if node.penalised:
        finish_disagreements(w.accumulators, totals, n, s)
    if GENERAL:
        for lane in range(n if fit.base == _MEAN else 0):
            lanes.base[lane] /= node.n_envs
        for lane in range(n if fit.base != _WORST and fit.min_decrease > 0.0 else 0):
            lanes.decrease[lane] /= node.n_envs
    return n
