"""Walk blocks of rows down each tree, a level at a time and with no branch on the data."""

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen, in_threads, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._model.forest import Forest
from gpuirf._types import Array

_BLOCK_ROWS = 256
# A thread takes its rows through trees of about so many nodes before it turns to the next ones, so
# that they stay in the cache. A task has enough rows to be worth loading them for.
_GROUP_NODES = 1 << 14
_TASK_BYTES = 4 << 20
_LEAST_TASK_STEPS = 1 << 17  # rows × trees that are worth a thread


@inline
def _child(routes: Array, node: int, X: Array, row: int) -> int:
    route = routes[node]
    x = X[row, route.column >> 1]
    return route.left + np.uint32((x > route.threshold) | ((x != x) & route.column))


@inline
def _descend(routes: Array, X: Array, scratch: Array) -> None:
    """Leave in `scratch[0]` the leaf of each row."""
    leaf, node, row, n = scratch[0], scratch[1], scratch[2], len(X)
    for i in range(n):
        node[i], row[i] = 0, i
    # A few levels for all rows still on their way, then drop those that have arrived.
    levels = 7
    while n:
        for _ in range(levels):
            for m in range(n):
                node[m] = _child(routes, node[m], X, row[m])
        still = 0
        for m in range(n):
            i = row[m]
            to = _child(routes, node[m], X, i)
            leaf[i], node[u64(still)], row[u64(still)] = to, to, i
            still += routes[u64(to)].left != to
        n, levels = still, 1


@entry_point
def _walk(
    X: Array, routes: Array, start: Array, value: Array, scratch: Array, total: Array, leaves: Array
) -> None:
    """Add the leaf values to `total` and write the leaves to `leaves`; either may be empty."""
    first_tree, leaf = 0, scratch[0]
    while first_tree < len(start) - 1:
        stop_tree = first_tree + 1
        while (
            stop_tree < len(start) - 1 and start[stop_tree + 1] - start[first_tree] < _GROUP_NODES
        ):
            stop_tree += 1
        for first in range(0, len(X), _BLOCK_ROWS):
            block = X[first : first + _BLOCK_ROWS]
            for tree in range(first_tree, stop_tree):
                root = u64(start[tree])
                _descend(routes[start[tree] :], block, scratch)
                for k in range(total.shape[1]):
                    for i in range(len(block)):
                        total[u64(first + i), k] += value[root + leaf[i], k]
                for i in range(len(block) if leaves.shape[1] else 0):
                    leaves[u64(first + i), tree] = leaf[i]
        first_tree = stop_tree


def walk(forest: Forest, X: Array, total: Array, leaves: Array, threads: int) -> None:
    n_rows, n_features = X.shape
    most = max(_BLOCK_ROWS, _TASK_BYTES // (X.itemsize * n_features))
    n_tasks = threads * -(-n_rows // (most * threads))
    step = min(most, max(1, _LEAST_TASK_STEPS // forest.n_trees, -(-n_rows // max(n_tasks, 1))))
    model = frozen(forest.routes), frozen(forest.start), frozen(forest.value)

    def run(first: int) -> None:
        rows, scratch = slice(first, first + step), np.empty((3, _BLOCK_ROWS), np.uint32)
        _walk(frozen(X[rows]), *model, scratch, total[rows], leaves[rows])

    list(in_threads(run, range(0, n_rows, step), threads))
