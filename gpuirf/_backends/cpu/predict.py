"""Walk blocks of rows down each tree, a level at a time and with no branch on the data."""

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen, specialised
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.threads import in_threads
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .intrinsics import prefetch

_BLOCK_ROWS = 256
# A thread takes its rows through trees of about so many nodes before it turns to the next ones, so
# that they stay in the cache. A task has enough rows to be worth loading them for.
_GROUP_NODES = 1 << 14
_TASK_BYTES = 4 << 20
_LEAST_TASK_STEPS = 1 << 17  # rows × trees that are worth a thread


@specialised([False, True])
def _descend(has_missing: int, routes: Array, X: Array, scratch: Array) -> None:
    """Leave in `scratch[0]` the leaf of each row of X, for the tree whose nodes are `routes`."""
    leaf, node, row, n = scratch[0], scratch[1], scratch[2], len(X)
    for i in range(n):
        node[i], row[i] = 0, i
    # As many levels as a balanced tree of this size has, and then a few at a time. Between them,
    # drop the rows that have arrived.
    levels = 0
    while len(routes) >> levels > 1:
        levels += 1
    while n:
        for _ in range(levels):
            for m in range(n):
                route = routes[node[m]]
                x = X[row[m], route.column >> 1]
                goes_right = x > route.threshold
                if has_missing:
                    goes_right |= (x != x) & (route.column & 1 == 1)
                node[m] = route.left + np.uint32(goes_right)
                prefetch(routes, node[m])
        still = 0
        for m in range(n):
            i, at = row[m], node[m]
            leaf[i], node[u64(still)], row[u64(still)] = at, at, i
            still += routes[at].left != at
        n, levels = still, 3


@entry_point
def _walk(
    X: Array, routes: Array, start: Array, value: Array, scratch: Array, total: Array, leaves: Array
) -> None:
    """Add the leaf values to `total` and write the leaves to `leaves`; either may be empty."""
    first_tree, leaf, has_missing = 0, scratch[0], 0
    for i in range(len(X)):
        for feature in range(X.shape[1]):
            has_missing |= X[i, feature] != X[i, feature]
    while first_tree < len(start) - 1:
        stop_tree = first_tree + 1
        while (
            stop_tree < len(start) - 1 and start[stop_tree + 1] - start[first_tree] < _GROUP_NODES
        ):
            stop_tree += 1
        for first in range(0, len(X), _BLOCK_ROWS):
            block = X[first : first + _BLOCK_ROWS]
            for cell in range(0, block.size, 64 // X.itemsize):
                prefetch(block, block.size + cell)  # the next block
            for tree in range(first_tree, stop_tree):
                root = u64(start[tree])
                _descend(has_missing, routes[start[tree] : start[tree + 1]], block, scratch)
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
