"""Walk blocks of rows down each tree, a level at a time and with no branch on the data.

Many rows and shallow trees take a faster way, which needs a copy of both. Each tree is filled out
to a complete one and laid out as a *heap*, in which node i has the children 2i and 2i + 1. Values
and thresholds become *keys*: integers in the same order, with a missing value at either end. A step
down is then three loads and an addition, and eight rows descend side by side, in registers.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.host.jit import compiled, entry_point, frozen, inline, specialised
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.threads import in_threads
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .intrinsics import bits_of, local_words, one_at_a_time, prefetch

_BLOCK_ROWS = 256
# A thread takes its rows through trees of about so many nodes before it turns to the next ones, so
# that they stay in the cache. A task has enough rows to be worth loading them for.
_GROUP_NODES = 1 << 14
_TASK_BYTES = 4 << 20
_LEAST_TASK_STEPS = 1 << 17  # rows × trees that are worth a thread

_HEAP_DEPTH = 10  # at most
_HEAP_FEATURES = 256  # at most; more would take longer to copy than to walk
_HEAP_NODES = 1 << 15  # inner ones in a group of heaps, which stays in the level-2 cache
_TILE_KEYS = 4096  # of the rows that go through that group together, inside the level-1 cache
_ABREAST = 8
_HIGHEST = np.uint64(2**64 - 1)


class _Heaps(NamedTuple):
    """A thread's room for a group of trees, and for a tile of rows."""

    threshold: Array  # uint64 (trees, 2**depth): keys
    # uint32 (trees, 2**(depth + 1)): where an inner node's column is in a row of `keys`, or, in
    # the last level, the leaf's number in its tree.
    column: Array
    # uint64 (rows / _ABREAST, columns * _ABREAST). Where values are missing, each feature has two
    # columns, as in `ROUTE`.
    keys: Array
    leaf: Array  # uint32 for each row of the tile


@specialised([False, True])
def _descend(has_missing: int, routes: Array, X: Array, scratch: Array) -> None:
    """Leave in `scratch[0]` the leaf of each row of X, for the tree whose nodes are `routes`."""
    leaf, node, row, n = scratch[0], scratch[1], scratch[2], len(X)
    for i in range(n):
        node[i], row[i] = 0, i
    # Go down as many levels as a balanced tree of this size has, and then three at a time. After
    # each stretch, drop the rows that have reached a leaf.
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


@inline
def _take_leaves(
    leaf: Array, first: int, tree: int, start: Array, value: Array, total: Array, leaves: Array
) -> None:
    """Take in one tree's `leaf` for each row from `first` on."""
    root = u64(start[tree])
    for k in range(total.shape[1]):
        for i in range(len(leaf)):
            one_at_a_time()
            total[u64(first + i), k] += value[root + leaf[i], k]
    for i in range(len(leaf) if leaves.shape[1] else 0):
        one_at_a_time()
        leaves[u64(first + i), tree] = leaf[i]


@entry_point
def _walk(
    X: Array, routes: Array, start: Array, value: Array, scratch: Array, total: Array, leaves: Array
) -> None:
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
                _descend(has_missing, routes[start[tree] : start[tree + 1]], block, scratch)
                _take_leaves(leaf[: len(block)], first, tree, start, value, total, leaves)
        first_tree = stop_tree


@inline
def _key(value: float) -> Any:
    bits = bits_of(value + 0.0)  # -0.0 becomes 0.0
    return u64(bits) ^ (u64(bits >> 63) | u64(1 << 63))


@compiled
def _lay_out(routes: Array, depth: int, has_missing: bool, threshold: Array, column: Array) -> None:
    """Make a heap of one tree. `column` first gets each node's number, and then its column."""
    column[1] = 0
    for at in range(1, 1 << depth):
        own = column[u64(at)]
        route = routes[own]
        is_inner = route.left != own
        column[u64(2 * at)], column[u64(2 * at + 1)] = route.left, route.left + is_inner
        column[u64(at)] = _ABREAST * (route.column if has_missing else route.column >> 1)
        threshold[u64(at)] = _key(route.threshold)


@compiled
def _write_keys(X: Array, has_missing: bool, keys: Array) -> None:
    for i in range(len(X)):
        to = keys[u64(i // _ABREAST)][i % _ABREAST :]
        for feature in range(X.shape[1]):
            one_at_a_time()
            value = np.float64(X[i, feature])
            key = _key(value)
            if has_missing:
                to[u64(2 * feature * _ABREAST)] = key if value == value else u64(0)
                to[u64((2 * feature + 1) * _ABREAST)] = key if value == value else _HIGHEST
            else:
                to[u64(feature * _ABREAST)] = key


@compiled
def _descend_heap(threshold: Array, column: Array, depth: int, keys: Array, leaf: Array) -> None:
    for first in range(len(keys)):
        own, node = keys[first], local_words()
        for i in range(_ABREAST):
            node[i] = 1
        for _ in range(depth):
            one_at_a_time()
            for i in range(_ABREAST):
                at = u64(node[i])
                node[i] = at + at + u64(threshold[at] < own[u64(column[at]) + u64(i)])
        for i in range(_ABREAST):
            leaf[u64(first * _ABREAST + i)] = column[u64(node[i])]


@entry_point
def _walk_heaps(
    X: Array,
    routes: Array,
    start: Array,
    value: Array,
    depths: Array,
    has_missing: bool,
    heaps: _Heaps,
    total: Array,
    leaves: Array,
) -> None:
    threshold, column, keys, leaf = heaps
    for first_tree in range(0, len(depths), len(column)):
        group = depths[first_tree : first_tree + len(column)]
        for t in range(len(group)):
            own = routes[start[first_tree + t] :]
            _lay_out(own, group[t], has_missing, threshold[t], column[t])
        for first in range(0, len(X), len(leaf)):
            tile = X[first : first + len(leaf)]
            _write_keys(tile, has_missing, keys)
            for t in range(len(group)):
                _descend_heap(threshold[t], column[t], group[t], keys, leaf)
                _take_leaves(leaf[: len(tile)], first, first_tree + t, start, value, total, leaves)


def walk(forest: Forest, X: Array, total: Array, leaves: Array, threads: int) -> None:
    """Add each row's leaf values to `total`, and write its leaves to `leaves`; one may be empty."""
    n_rows, n_features = X.shape
    most = max(_BLOCK_ROWS, _TASK_BYTES // (X.itemsize * n_features))
    n_tasks = threads * -(-n_rows // (most * threads))
    step = min(most, max(1, _LEAST_TASK_STEPS // forest.n_trees, -(-n_rows // max(n_tasks, 1))))
    model = frozen(forest.routes), frozen(forest.start), frozen(forest.value)

    def run(first: int) -> None:
        rows, scratch = slice(first, first + step), np.empty((3, _BLOCK_ROWS), np.uint32)
        _walk(frozen(X[rows]), *model, scratch, total[rows], leaves[rows])

    def run_heaps(first: int) -> None:
        rows, depths = slice(first, first + step), frozen(forest.depths)
        some, size = frozen(X[rows]), 1 << int(depths.max())
        has_missing = bool(np.isnan(some).any())
        width = _ABREAST * n_features * (1 + has_missing)
        group, tile = _HEAP_NODES // size, min(max(_TILE_KEYS // width, 4), 16)
        heaps = _Heaps(
            np.empty((group, size), np.uint64),
            np.empty((group, 2 * size), np.uint32),
            np.zeros((tile, width), np.uint64),
            np.empty(tile * _ABREAST, np.uint32),
        )
        _walk_heaps(some, *model, depths, has_missing, heaps, total[rows], leaves[rows])

    is_large = min(step, n_rows) >= _BLOCK_ROWS and n_features <= _HEAP_FEATURES
    # Counting the nodes rules out most deep forests, at less cost than finding their depths.
    may_fit = is_large and forest.n_nodes.max() < 2 << _HEAP_DEPTH
    fits = may_fit and forest.depths.max() <= _HEAP_DEPTH
    list(in_threads(run_heaps if fits else run, range(0, n_rows, step), threads))
