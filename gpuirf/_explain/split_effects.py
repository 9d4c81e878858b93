"""What each split of one tree does to y, inside each environment."""

from typing import NamedTuple

import numpy as np

from gpuirf._types import Array


class SplitEffects(NamedTuple):
    """NaN at a leaf, and where a side of the split has no rows."""

    pooled: Array  # (nodes,): the mean on the left, less the mean on the right
    effect: Array  # (nodes, environments): the same
    error: Array  # (nodes, environments): its standard error, were the split to do nothing


def measure_splits(
    parent: Array, leaf: Array, env: Array, y: Array, weight: Array, followed: Array | None
) -> SplitEffects:
    """`parent` is by node, in breadth-first order; `leaf`, `env`, `y` and `weight` are by row.

    For classes, `y` holds their indices, and a node measures the share of its `followed` class.
    """
    weight = weight / weight.max()
    if followed is None:
        y = y - np.median(y)
    # By side of the split, node and environment: the sums of w, w², w·y and w·y².
    sums = np.zeros((4, 2, len(parent), env.max() + 1))
    rows, child = np.arange(len(y)), leaf
    while (below_root := child > 0).any():
        rows, child = rows[below_root], child[below_root]
        node, w = parent[child], weight[rows]
        value = y[rows] if followed is None else y[rows] == followed[node]
        cell = np.ravel_multi_index((1 - child % 2, node, env[rows]), sums.shape[1:])
        for total, terms in zip(sums, (w, w * w, w * value, w * value * value), strict=True):
            np.add.at(total.reshape(-1), cell, terms)
        child = node

    size, size_squared, first, second = sums
    with np.errstate(invalid="ignore"):
        means, pooled = first / size, first.sum(axis=2) / size.sum(axis=2)
        in_node = size.sum(axis=0)
        variance = second.sum(axis=0) / in_node - (first.sum(axis=0) / in_node) ** 2
        error = np.sqrt(np.maximum(variance, 0) * (size_squared / size**2).sum(axis=0))
    return SplitEffects(pooled[0] - pooled[1], means[0] - means[1], error)
