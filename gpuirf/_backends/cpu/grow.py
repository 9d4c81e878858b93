"""Grow trees depth first, for all penalties at once, forking where their splits differ."""

import math
from collections.abc import Callable

import numpy as np

from gpuirf._backends.host.jit import compiled, entry_point, frozen, inline, variant
from gpuirf._backends.host.sampling import (
    ROOT,
    child_key,
    draw_start,
    env_of,
    row_of,
    tree_key,
    u64,
)
from gpuirf._backends.protocol import (
    MISSING_LEFT,
    SQUARE,
    TARGET,
    WEIGHT,
    Plan,
    Table,
)
from gpuirf._backends.rules import Base, Criterion, look_up
from gpuirf._types import Array, Record

from .counting import (
    add_to_slot,
    clear_slot,
    counted_left,
    first_place,
    gather,
    is_worth_a_slot,
    missing_codes,
    slot_saves,
    subtract_slot,
)
from .criteria import variance
from .intrinsics import exchange, fetch_add, read
from .rows import (
    Draws,
    has_rows,
    is_mixed,
    list_entries,
    part,
    send_to_leaves,
    test_of,
    weigh_classes,
    weigh_left,
    weigh_targets,
    weight_of,
)
from .search import needs_environments, search_node
from .sharing import (
    COUNT_SLOT,
    TO_LEAVES,
    WEIGH,
    WEIGH_LEAVES,
    find_work,
    is_shared,
    offer,
    share,
    share_parting,
    take_back,
)
from .workspace import (
    CLASSES,
    FULL,
    GENERAL,
    N_SPLITS,
    NEXT_TREE,
    NONE_GATHERED,
    STOP,
    UNFINISHED,
    Output,
    Team,
    Workspace,
)


@compiled
def _weigh_root(rows: Array, sums: Array, class_scale: Array, weights: Array, s: Record) -> None:
    for env in range(len(weights)):
        weights[env] = 0.0
    for i in range(len(rows)):
        weights[env_of(rows[i])] += weight_of(rows[i], sums, class_scale, s)


@inline
def _bound_children(best: Record, bounds: Array, left: int, node: Record) -> None:
    """Children take their parent's bounds. A constrained split parts them at its middle."""
    for side in range(2):
        toward = best.direction * (2 * side - 1)  # 1 for the child of higher values
        bounds[u64(left + side), 0] = best.middle if toward > 0 else node.lower
        bounds[u64(left + side), 1] = best.middle if toward < 0 else node.upper


@inline
def _count_runs(best: Array, s: Record) -> int:
    """How many runs of penalties agree on their split."""
    n_runs = 1
    for p in range(s.node.first_penalty + 1, s.node.stop_penalty):
        n_runs += best[u64(p)].order != best[u64(p - 1)].order
    return n_runs


@inline
def _record_splits(best: Array, splits: Array, bounds: Array, n_splits: int, s: Record) -> None:
    """Write a split for each run of penalties that agree, from `splits[n_splits]` on."""
    node = s.node
    for p in range(node.first_penalty, node.stop_penalty):
        own = best[u64(p)]
        if p == node.first_penalty or own.order != best[u64(p - 1)].order:
            split = splits[u64(n_splits)]
            split.feature, split.bin, split.missing = own.feature, own.bin, own.missing
            split.next_bin, split.base, split.disagreement = (
                own.next_bin,
                own.base,
                own.disagreement,
            )
            if GENERAL and s.fit.constrained:
                _bound_children(own, bounds, 2 * n_splits, s.node)
            n_splits += 1
        splits[u64(n_splits - 1)].until = p + 1


@inline
def _push_splits(tasks: Array, at: int, splits: Array, first: int, stop: int) -> None:
    """Replace the opened node `tasks[at]` with a task for each of the splits `first:stop`.

    The split that most penalties share goes lowest. So it runs last, and may part the node's rows
    in place, while the others part copies of them.
    """
    begin = tasks[u64(at)].first_penalty
    widest = most = 0
    for i in range(stop - first):
        task = tasks[u64(at + i)]
        if i:
            tasks[u64(at + i)] = tasks[u64(at)]
        task.split, task.to = first + i, task.top
        task.first_penalty, task.stop_penalty = begin, splits[u64(first + i)].until
        if task.stop_penalty - begin > most:
            widest, most = i, task.stop_penalty - begin
        begin = task.stop_penalty
    a, b = tasks[u64(at)], tasks[u64(at + widest)]
    a.split, b.split = b.split, a.split
    a.first_penalty, b.first_penalty = b.first_penalty, a.first_penalty
    a.stop_penalty, b.stop_penalty = b.stop_penalty, a.stop_penalty
    a.to = a.begin


@inline
def _push_children(tasks: Array, at: int, n_left: int) -> None:
    """Replace the split `tasks[at]` with its right child, and put its left child on top."""
    right = tasks[u64(at)]
    size = right.end - right.begin
    if right.to != right.begin:
        right.top += size
        right.slot, right.counted = right.slot + 1, False  # its other splits need the parent's
    right.node, right.split = 2 * right.split + 1, -1
    right.begin, right.end = right.to + n_left, right.to + size
    right.depth += 1
    tasks[u64(at + 1)] = right
    left = tasks[u64(at + 1)]
    left.node, left.begin, left.end = right.node - 1, right.to, right.begin
    left.slot += right.counted


@inline
def _turn_to(task: Record, s: Record) -> slice:
    """Point `s.node` at the task's rows, for shared passes, and return their slice."""
    s.node.begin, s.node.end = task.begin, task.end
    return slice(task.begin, task.end)


@inline
def _weigh(rows: Array, totals: Array, w: Workspace, team: Team, s: Record) -> int:
    """Fill `w.amount` and `totals`. In regression, return the sum of SQUARE."""
    sums, squares = team.sums[u64(s.node.output)], 0
    if CLASSES:
        weigh_classes(rows, sums, w.class_scale, w.amount, totals, s)
    elif is_shared(len(rows), team, s):
        share(WEIGH, 0, w, team, s)
        found = s.job.signals
        totals[WEIGHT], totals[TARGET], squares = found[WEIGHT], found[TARGET], found[SQUARE]
    else:
        totals[WEIGHT], totals[TARGET], squares = weigh_targets(rows, sums, w.amount, s)
    return squares


@inline
def _count_slot(rows: Array, slot: int, w: Workspace, team: Team, s: Record) -> None:
    clear_slot(slot, w.histogram, w.used_cells, s)
    is_long = len(rows) * s.fit.n_usable > 4 * s.fit.slot_cost
    if not CLASSES and is_long and is_shared(len(rows), team, s):
        share(COUNT_SLOT, slot, w, team, s)
    else:
        add_to_slot(rows, team.codes, w.amount, slot, w, s)


@inline
def _set_test(split: Record, searched: bool, s: Record) -> int:
    """Make the split the job's test, and return the codes to gather for it.

    If its node was the last one `searched`, its feature's codes may have been gathered already.
    """
    block, job, j = s.block, s.job, 0
    while j < block.width and block.feature[j] != split.feature:
        j += 1
    if not searched or j == block.width or (block.gathered >= 0 and block.gathered != j):
        j, block.width, block.feature[0], block.gathered = 0, 1, split.feature, NONE_GATHERED
    job.j = j
    job.turn, job.limit = test_of(split.bin, split.missing == MISSING_LEFT)
    return missing_codes(j, s)


@inline
def _part_rows(task: Record, to_gather: int, w: Workspace, team: Team, s: Record) -> int:
    """Part the task's rows by the job's test, and count the left."""
    rows, job = w.sample[_turn_to(task, s)], s.job
    if not CLASSES and is_shared(len(rows), team, s):
        job.to_gather = to_gather
        return share_parting(w, team, s)
    gather(rows, team.codes, to_gather, w.gathered, s)
    tested, to = w.gathered[job.j :], w.sample[task.to :]
    return part(rows, tested, s.fit.pitch, job.turn, job.limit, to, w.gone_right)


@inline
def _make_leaves(
    task: Record, to_gather: int, w: Workspace, team: Team, out: Output, s: Record
) -> None:
    """End a regression node that was just searched in two leaves, without parting its rows."""
    rows, job, left, pitch = w.sample[_turn_to(task, s)], s.job, 2 * task.split, s.fit.pitch
    leaf_of, weight, total = team.leaf_of[u64(s.node.tree)], 0, 0
    if is_shared(len(rows), team, s):
        job.to_gather = to_gather
        share(TO_LEAVES if task.counted else WEIGH_LEAVES, left, w, team, s)
        weight, total = job.signals[WEIGHT], job.signals[TARGET]
    elif len(leaf_of) or not task.counted:
        gather(rows, team.codes, to_gather, w.gathered, s)
        tested = w.gathered[job.j :]
        if len(leaf_of):
            send_to_leaves(rows, tested, pitch, job.turn, job.limit, left, leaf_of)
        if not task.counted:
            weight, total = weigh_left(len(rows), tested, pitch, job.turn, job.limit, w.amount)
    if task.counted:
        split = out.splits[u64(task.split)]
        place = first_place(task.slot, s) + w.place_in_slot[u64(split.feature)]
        weight, total = counted_left(split, w.histogram, place, s)
    out.totals[u64(left), WEIGHT], out.totals[u64(left), TARGET] = weight, total
    _subtract_totals(out.totals, task.node, left)
    out.first[u64(left)] = out.first[u64(left + 1)] = -1


@inline
def _subtract_totals(totals: Array, parent: int, child: int) -> None:
    """Set the totals of the child's sibling to the parent's minus the child's."""
    for k in range(totals.shape[1]):
        totals[u64(child ^ 1), k] = totals[u64(parent), k] - totals[u64(child), k]


@inline
def _hand_down_slot(
    parent: int, left: Record, right: Record, totals: Array, w: Workspace, team: Team, s: Record
) -> None:
    """If it pays, count the smaller child, and get the larger's histograms by subtraction.

    The parent's histograms are in the right child's slot.
    """
    right_is_smaller = right.end - right.begin < left.end - left.begin
    small, large = (right, left) if right_is_smaller else (left, right)
    rows = w.sample[_turn_to(small, s)]
    possible = left.depth < s.fit.max_depth and left.slot < s.fit.n_slots
    if possible and slot_saves(right.end - left.begin, len(rows), s) > 0:
        small.squares = _weigh(rows, totals[u64(small.node)], w, team, s)
        large.squares -= small.squares
        _subtract_totals(totals, parent, small.node)
        _count_slot(rows, left.slot, w, team, s)
        subtract_slot(right.slot, right_is_smaller, w.histogram, w.used_cells, s)
    else:
        left.counted = right.counted = False


@inline
def _open_node(
    task: Record, penalties: Array, w: Workspace, team: Team, out: Output, s: Record
) -> bool:
    """Fill the node's totals and, unless it is a leaf, `w.best`. Return whether it splits."""
    fit, node, sums = s.fit, s.node, team.sums[u64(s.node.output)]
    rows, totals = w.sample[_turn_to(task, s)], out.totals[u64(task.node)]
    node.first_penalty, node.stop_penalty = task.first_penalty, task.stop_penalty
    node.penalised = fit.has_disagreement != 0 and penalties[u64(node.stop_penalty - 1)] > 0.0
    if CLASSES or not task.counted or (needs_environments(s) and fit.slot_envs == 1):
        task.squares = _weigh(rows, totals, w, team, s)
    if not CLASSES:
        node.weight = totals[WEIGHT]
        total, squares = float(totals[TARGET]), float(task.squares)
        node.impurity = variance(node.weight, total, squares, fit.square_unit)
    if task.depth >= fit.max_depth or node.weight < 2.0 * fit.min_weight_leaf:
        return False
    if not is_mixed(rows, sums, s) or not has_rows(rows, fit.min_samples_split):
        return False
    if GENERAL and fit.constrained:
        node.lower, node.upper = out.bounds[u64(task.node), 0], out.bounds[u64(task.node), 1]
    if task.depth:
        task.key = child_key(task.key, task.weight, node.weight, task.node & 1)
    task.weight = node.weight
    has_slot = not task.counted and task.slot + 1 < fit.n_slots
    if has_slot and is_worth_a_slot(len(rows), fit.max_depth - task.depth - 1, s):
        _count_slot(rows, task.slot, w, team, s)
        task.counted = True
    node.slot = task.slot if task.counted else -1
    return search_node(rows, sums, totals, task.key, penalties, w, team, s)


@inline
def _grow_subtree(penalties: Array, w: Workspace, team: Team, out: Output, s: Record) -> None:
    """Grow the node in `w.tasks[0]`, but for the subtrees that other threads take."""
    tasks, n_tasks, leaf_of = w.tasks, 1, team.leaf_of[u64(s.node.tree)]
    searched = -1  # the node that `s.block` and `w.amount` describe
    while n_tasks:
        n_tasks -= 1
        task = tasks[u64(n_tasks)]
        if not CLASSES and task.offered and not take_back(n_tasks, s):
            continue
        task.offered = False
        if read(team.progress, STOP):
            continue

        if task.split >= 0:
            parent, is_fresh, searched = task.node, searched == task.node, -1
            to_gather = _set_test(out.splits[u64(task.split)], is_fresh, s)
            if not CLASSES and is_fresh and task.depth + 1 == s.fit.max_depth:
                _make_leaves(task, to_gather, w, team, out, s)
                continue
            _push_children(tasks, n_tasks, _part_rows(task, to_gather, w, team, s))
            if task.counted:
                _hand_down_slot(parent, tasks[u64(n_tasks + 1)], task, out.totals, w, team, s)
            if not CLASSES:
                offer(n_tasks, task, s)
            n_tasks += 2
        elif _open_node(task, penalties, w, team, out, s):
            searched, n_runs = task.node, _count_runs(w.best, s) if GENERAL else 1
            first = out.first[u64(task.node)] = fetch_add(team.progress, N_SPLITS, n_runs)
            if first + n_runs > len(out.splits):
                exchange(team.progress, STOP, FULL)
                continue
            _record_splits(w.best, out.splits, out.bounds, first, s)
            if GENERAL:
                _push_splits(tasks, n_tasks, out.splits, first, first + n_runs)
            else:
                task.split, task.to = first, task.begin
            n_tasks += n_runs
        else:
            out.first[u64(task.node)] = -1
            for i in range(task.begin, task.end if len(leaf_of) else 0):
                leaf_of[row_of(w.sample[u64(i)])] = task.node


@inline
def _plant(draws: Draws, number: int, w: Workspace, team: Team, out: Output, s: Record) -> None:
    """Draw the sample of the tree with this number, and make its root the first task."""
    size, root = list_entries(draws, number, w.gathered, w.sample), 2 * s.node.tree
    if GENERAL and s.fit.min_decrease > 0.0:
        _weigh_root(w.sample[:size], team.sums[s.node.output], w.class_scale, w.root_weight, s)
    if GENERAL and s.fit.constrained:
        out.bounds[root, 0], out.bounds[root, 1] = -math.inf, math.inf
    out.first[root + 1] = -1
    task = w.tasks[0]
    task.node, task.split, task.depth, task.key = root, -1, 0, tree_key(draws.seed, number, ROOT)
    task.begin, task.end, task.top, task.slot = 0, size, size, 0
    task.counted = task.offered = False


@compiled
def _take_work(
    draws: Draws,
    first_tree: int,
    penalties: Array,
    min_weight_leaf: Array,
    w: Workspace,
    team: Team,
    out: Output,
) -> None:
    s, progress, n_trees = w.state[0], team.progress, len(team.leaf_of)
    while read(progress, UNFINISHED) and not read(progress, STOP):
        # Only the first `n_trees` threads take a root. The rest then touch little of their memory.
        plants = s.fit.thread < n_trees and read(progress, NEXT_TREE) < n_trees
        tree = fetch_add(progress, NEXT_TREE, 1) if plants else n_trees
        if tree < n_trees:
            s.node.tree, s.node.output = tree, tree * len(team.sums) // n_trees
            _plant(draws, first_tree + tree, w, team, out, s)
            w.tasks[0].first_penalty, w.tasks[0].stop_penalty = 0, len(penalties)
        elif CLASSES or not find_work(w, team, s):
            continue
        s.node.hedges = (first_tree + s.node.tree) % 4 >= 2
        s.fit.min_weight_leaf = min_weight_leaf[s.node.output]
        _grow_subtree(penalties, w, team, out, s)
        fetch_add(progress, UNFINISHED, -1)


@entry_point
def _grow_trees(
    draws: Draws,
    first_tree: int,
    penalties: Array,
    min_weight_leaf: Array,
    w: Workspace,
    team: Team,
    out: Output,
) -> None:
    """Grow a tree for each row of `team.leaf_of`, as many for one output as for the next.

    Call `begin` first. Then any of the team's threads may call this, and the first is enough.
    """
    _take_work(draws, first_tree, penalties, min_weight_leaf, w, team, out)


_grow_classes = variant(_grow_trees, CLASSES=True, GENERAL=True)
_grow_targets = variant(_grow_trees, CLASSES=False, GENERAL=True)
_grow_stable_targets = variant(_grow_trees, CLASSES=False, GENERAL=False)


def grower_for(table: Table, plan: Plan, penalties: Array) -> Callable[..., None]:
    """The least variant of `_grow_trees` that will do, since each is compiled at its first use."""
    rule = plan.rule
    if table.n_classes:
        return _grow_classes
    unpenalised = look_up(rule.criterion).base == Base.POOLED and not penalties.any()
    limited = rule.min_samples_leaf > 1 or rule.min_samples_env > 0 or rule.min_decrease > 0
    general = len(penalties) > 1 or limited or plan.monotonic is not None
    stable = unpenalised or rule.criterion == Criterion.STABLE
    return _grow_stable_targets if stable and not general else _grow_targets


def begin(team: Team) -> None:
    """Make the team ready for its next trees. A team that was cancelled stays so."""
    progress = team.progress
    progress[NEXT_TREE] = 0
    progress[N_SPLITS] = progress[UNFINISHED] = len(team.leaf_of)
    if progress[STOP] == FULL:
        progress[STOP] = 0


def draws_for(table: Table, plan: Plan, tree: int) -> Draws:
    arrays = table.entries.view(np.int64), table.place, table.env_start, draw_start(plan, tree)
    entries, place, env_start, starts = map(frozen, arrays)
    return Draws(entries, place, env_start, starts, plan.seed, plan.bootstrap)
