"""Walk blocks of rows down each tree, a level at a time and with no branch on the data."""

import math

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen, in_threads, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._model.forest import Forest
from gpuirf._types import Array

_BLOCK_ROWS = 256
_BLOCK_CELLS = 1 << 15
_TASK_STEPS = 1 << 19  # rows × trees handed to a thread at once


@inline
def _descend(routes: Array, doubled: Array, node: Array, moving: Array, n: int) -> None:
    """Leave in `node` the leaf of each of the first n rows."""
    for i in range(n):
        node[i], moving[i] = 0, i
    # A few levels for all rows still on their way, then drop those that stood still.
    while n:
        for _ in range(3):
            for m in range(n):
                i = moving[m]
                route = routes[node[i]]
                node[i] = route.left + np.uint32(not doubled[i, route.column] <= route.threshold)
        still = 0
        for m in range(n):
            i = moving[m]
            route = routes[node[i]]
            to = route.left + np.uint32(not doubled[i, route.column] <= route.threshold)
            node[i], moving[u64(still)] = to, i
            still += routes[to].left != to
        n = still


@entry_point
def _walk(
    X: Array,
    routes: Array,
    start: Array,
    value: Array,
    doubled: Array,
    scratch: Array,
    total: Array,
    leaves: Array,
) -> None:
    """Add the leaf values to `total` and write the leaves to `leaves`; either may be empty."""
    node, moving = scratch[0], scratch[1]
    for first in range(0, len(X), len(doubled)):
        n = len(doubled) if first + len(doubled) < len(X) else len(X) - first
        # Each feature twice: with NaN as -inf, which goes left, and as NaN, which goes right.
        for i in range(n):
            for feature in range(X.shape[1]):
                x = X[u64(first + i), feature]
                doubled[i, u64(2 * feature)] = x if x == x else -math.inf
                doubled[i, u64(2 * feature + 1)] = x
        for tree in range(len(start) - 1):
            root = u64(start[tree])
            _descend(routes[start[tree] :], doubled, node, moving, n)
            for k in range(total.shape[1]):
                for i in range(n):
                    total[u64(first + i), k] += value[root + node[i], k]
            for i in range(n if leaves.shape[1] else 0):
                leaves[u64(first + i), tree] = node[i]


def walk(forest: Forest, X: Array, total: Array, leaves: Array, threads: int) -> None:
    n_rows, n_features = X.shape
    block = max(1, min(_BLOCK_ROWS, max(16, _BLOCK_CELLS // n_features), n_rows))
    step = block * max(1, min(_TASK_STEPS // (block * forest.n_trees), 32))
    model = frozen(forest.routes), frozen(forest.start), frozen(forest.value)

    def run(first: int) -> None:
        rows = slice(first, first + step)
        doubled, scratch = np.empty((block, 2 * n_features)), np.empty((2, block), np.uint32)
        _walk(frozen(X[rows], np.float64), *model, doubled, scratch, total[rows], leaves[rows])

    list(in_threads(run, range(0, n_rows, step), threads))
