"""Add a round's trees to a booster's scores."""

import numpy as np

from gpuirf._backends.host.jit import compiled
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import (
    MISSING_CODE,
    MISSING_LEFT,
    MISSING_UNSEEN,
    TARGET,
    WEIGHT,
    Units,
)
from gpuirf._types import Array

from .criteria import larger, smaller
from .rows import test_of
from .workspace import Output

# A leaf's `left` is itself, and no code is above its `limit`.
NODE = np.dtype(
    [("value", "f8"), ("left", "u4"), ("feature", "u4"), ("turn", "u1"), ("limit", "u1")],
    align=True,
)


@compiled
def list_nodes(
    out: Output, n_trees: int, n_splits: int, units: Units, shrinkage: float, nodes: Array
) -> None:
    for i in range(2 * n_splits):
        node, first = nodes[i], out.first[i]
        if first >= 0:
            split = out.splits[u64(first)]
            missing_left = split.missing == MISSING_LEFT
            if split.missing == MISSING_UNSEEN:
                missing_left = out.totals[2 * first, WEIGHT] >= out.totals[2 * first + 1, WEIGHT]
            node.left, node.feature = 2 * first, split.feature
            node.turn, node.limit = test_of((split.bin + split.next_bin) >> 1, missing_left)
        elif i >= 2 * n_trees or i & 1 == 0:  # a root has no sibling
            mean = out.totals[i, TARGET] / out.totals[i, WEIGHT]
            if len(out.bounds):
                mean = smaller(larger(mean, out.bounds[i, 0]), out.bounds[i, 1])
            node.value = shrinkage * (units.origin + units.target * mean)
            node.left, node.feature, node.turn, node.limit = i, 0, 0, MISSING_CODE


@compiled
def add_leaves(
    nodes: Array,
    root: int,
    max_depth: int,
    codes: Array,
    leaf_of: Array,
    walking: Array,
    scores: Array,
) -> None:
    """Add one tree to some rows' scores, and clear `leaf_of`.

    Rows that have no leaf there descend together, a level at a time, with no branch on the data.
    """
    row, at, n = walking[0], walking[1], 0
    for i in range(len(leaf_of)):
        n += leaf_of[i] == 0
    if n:
        n = 0
        for i in range(len(leaf_of)):
            row[u64(n)], at[i] = i, root
            n += leaf_of[i] == 0
    moved, depth = n, 0
    while moved and depth < max_depth:
        moved, depth = 0, depth + 1
        for i in range(n):
            node = nodes[at[i]]
            code = np.uint8(codes[row[i], node.feature] + node.turn)
            moved |= node.left ^ at[i]
            at[i] = node.left + np.uint32(code > node.limit)
    for i in range(n):
        leaf_of[row[i]] = at[i]
    for i in range(len(leaf_of)):
        scores[i] += nodes[np.uint32(leaf_of[i])].value
        leaf_of[i] = 0
