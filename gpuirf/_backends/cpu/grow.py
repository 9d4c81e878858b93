"""Grow one tree depth first, for all penalties at once, forking where their splits differ."""

import math

from gpuirf._backends.host.jit import compiled, entry_point, inline
from gpuirf._backends.host.sampling import ROOT, child_key, env_of, tree_key, u64
from gpuirf._types import Array, Record

from .rows import gather_feature, has_rows, part, weigh_classes, weigh_targets, weight_of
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
            split.next_bin, split.base, split.loss = own.next_bin, own.base, own.loss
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
    right.node, right.split = 2 * right.split + 1, -1
    right.begin, right.end = right.to + n_left, right.to + size
    right.depth += 1
    tasks[u64(at + 1)] = right
    left = tasks[u64(at + 1)]
    left.node, left.begin, left.end = right.node - 1, right.to, right.begin


@inline
def _place_in_block(feature: int, block: Record) -> int:
    for j in range(block.width):
        if block.feature[j] == feature:
            return j
    return -1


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
    if fit.min_decrease > 0.0:
        _weigh_root(w.sample[:size], sums, w.class_scale, w.root_weight, s)
    if fit.constrained:
        out.bounds[0, 0], out.bounds[0, 1] = -math.inf, math.inf
    task = tasks[0]
    task.node, task.split, task.depth, task.key = 0, -1, 0, tree_key(seed, tree, ROOT)
    task.begin, task.end, task.top = 0, size, size
    task.first_penalty, task.stop_penalty = 0, len(penalties)
    n_tasks = n_splits = 1
    searched = -1  # the node whose codes are in `w.gathered`

    while n_tasks and not cancelled[0]:
        n_tasks -= 1
        task = tasks[u64(n_tasks)]
        rows = w.sample[task.begin : task.end]
        if task.split >= 0:
            split = out.splits[u64(task.split)]
            j = _place_in_block(split.feature, s.block) if searched == task.node else -1
            if j < 0:
                j, searched = 0, -1
                gather_feature(rows, codes, split.feature, w.gathered)
            gathered = w.gathered[j * fit.stride :]
            n_left = part(rows, gathered, split, w.sample[task.to :], w.gone_right)
            _push_children(tasks, n_tasks, n_left)
            n_tasks += 2
            continue

        totals = out.totals[u64(task.node)]
        if fit.n_classes:
            mixed = weigh_classes(rows, sums, w.class_scale, w.amount, totals, s)
        else:
            mixed = weigh_targets(rows, sums, w.amount, w.target, totals, s)
        out.first[u64(task.node)] = -1
        if not mixed or task.depth >= fit.max_depth or not has_rows(rows, fit.min_samples_split):
            continue
        node.first_penalty, node.stop_penalty = task.first_penalty, task.stop_penalty
        if fit.constrained:
            node.lower, node.upper = out.bounds[u64(task.node), 0], out.bounds[u64(task.node), 1]
        if task.depth:
            task.key = child_key(task.key, task.weight, node.weight, task.node & 1)
        searched, task.weight = task.node, node.weight
        if not search_node(rows, codes, sums, totals, task.key, penalties, w, s):
            continue
        if n_splits + node.stop_penalty - node.first_penalty > len(out.splits):
            return FULL
        first = out.first[u64(task.node)] = n_splits
        n_splits = _record_splits(w.best, out.splits, out.bounds, first, s)
        _push_splits(tasks, n_tasks, out.splits, first, n_splits)
        n_tasks += n_splits - first
    return n_splits
