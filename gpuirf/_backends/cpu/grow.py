"""Grow one tree depth first, for all penalties at once, forking where their splits differ."""

import math

from gpuirf._backends.host.jit import compiled, entry_point, inline
from gpuirf._backends.host.sampling import ROOT, child_key, env_of, tree_key, u64
from gpuirf._types import Array, Record

from .counting import NONE_GATHERED, count_slot, gather, subtract_slot
from .rows import has_rows, part, weigh, weight_of
from .search import search_node
from .workspace import Output, Workspace

FULL = -1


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
def _record_splits(best: Array, splits: Array, bounds: Array, n_splits: int, s: Record) -> int:
    """Append a split for each run of penalties that agree, and return the new number of splits."""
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
            if s.fit.constrained:
                _bound_children(own, bounds, 2 * n_splits, s.node)
            n_splits += 1
        splits[u64(n_splits - 1)].until = p + 1
    return n_splits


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
def _part_rows(
    task: Record, split: Record, searched: bool, codes: Array, w: Workspace, s: Record
) -> int:
    """Part a split's rows, and count the left. The node that was last `searched` has its block."""
    block, rows = s.block, w.sample[task.begin : task.end]
    j = 0
    while j < block.width and block.feature[j] != split.feature:
        j += 1
    if not searched or j == block.width or block.gathered >= 0:
        j, block.width, block.feature[0], block.gathered = 0, 1, split.feature, NONE_GATHERED
    gather(rows, codes, j, w.gathered, s)
    return part(rows, w.gathered[j:], s.fit.pitch, split, w.sample[task.to :], w.gone_right)


@inline
def _hand_down_slot(
    left: Record, right: Record, codes: Array, sums: Array, totals: Array, w: Workspace, s: Record
) -> None:
    """Give two children their histograms, from the parent's in the right one's slot, if it pays."""
    fit = s.fit
    right_is_smaller = right.end - right.begin < left.end - left.begin
    small, large = (right, left) if right_is_smaller else (left, right)
    searched = left.depth < fit.max_depth
    if searched and left.slot < fit.n_slots and large.end - large.begin >= fit.least_for_slot:
        rows = w.sample[small.begin : small.end]
        weigh(rows, sums, totals[u64(small.node)], w, s)
        count_slot(rows, codes, left.slot, w, s)
        subtract_slot(right.slot, right_is_smaller, w.histogram, s)
    else:
        left.counted = right.counted = False


@entry_point
def grow_tree(
    codes: Array,
    sums: Array,
    seed: int,
    tree: int,
    size: int,
    penalties: Array,
    w: Workspace,
    out: Output,
    cancelled: Array,
) -> int:
    """Grow from the `size` entries in `w.sample`. Return the number of splits, or FULL."""
    s, tasks = w.state[0], out.tasks
    fit, node = s.fit, s.node
    node.hedges = tree % 4 >= 2
    if fit.min_decrease > 0.0:
        _weigh_root(w.sample[:size], sums, w.class_scale, w.root_weight, s)
    if fit.constrained:
        out.bounds[0, 0], out.bounds[0, 1] = -math.inf, math.inf
    task = tasks[0]
    task.node, task.split, task.depth, task.key = 0, -1, 0, tree_key(seed, tree, ROOT)
    task.begin, task.end, task.top, task.slot, task.counted = 0, size, size, 0, False
    task.first_penalty, task.stop_penalty = 0, len(penalties)
    n_tasks = n_splits = 1
    searched = -1  # the node that `s.block` describes

    while n_tasks and not cancelled[0]:
        n_tasks -= 1
        task = tasks[u64(n_tasks)]
        if task.split >= 0:
            split = out.splits[u64(task.split)]
            n_left, searched = _part_rows(task, split, searched == task.node, codes, w, s), -1
            _push_children(tasks, n_tasks, n_left)
            if task.counted:
                _hand_down_slot(tasks[u64(n_tasks + 1)], task, codes, sums, out.totals, w, s)
            n_tasks += 2
            continue

        rows, totals = w.sample[task.begin : task.end], out.totals[u64(task.node)]
        mixed = weigh(rows, sums, totals, w, s)
        out.first[u64(task.node)] = -1
        if not mixed or task.depth >= fit.max_depth or not has_rows(rows, fit.min_samples_split):
            continue
        node.first_penalty, node.stop_penalty = task.first_penalty, task.stop_penalty
        if fit.constrained:
            node.lower, node.upper = out.bounds[u64(task.node), 0], out.bounds[u64(task.node), 1]
        if task.depth:
            task.key = child_key(task.key, task.weight, node.weight, task.node & 1)
        searched, task.weight = task.node, node.weight
        if not task.counted and task.slot + 1 < fit.n_slots and len(rows) >= 2 * fit.least_for_slot:
            count_slot(rows, codes, task.slot, w, s)
            task.counted = True
        node.slot = task.slot if task.counted else -1
        if not search_node(rows, codes, sums, totals, task.key, penalties, w, s):
            continue
        if n_splits + node.stop_penalty - node.first_penalty > len(out.splits):
            return FULL
        first = out.first[u64(task.node)] = n_splits
        n_splits = _record_splits(w.best, out.splits, out.bounds, first, s)
        _push_splits(tasks, n_tasks, out.splits, first, n_splits)
        n_tasks += n_splits - first
    return n_splits
