"""Let trees see the period, and then fix it at the last one.

Every split on the period then has a known side. Without those splits, the trees are ordinary ones
on the user's columns.
"""

from dataclasses import replace

import numpy as np

from gpuirf._backends.protocol import MISSING_CODE, N_CODES, WEIGHT, Bins
from gpuirf._model.forest import Forest

from .training import Training


def with_period(training: Training) -> Training:
    """The training set with one more column of codes, after the user's: each row's period."""
    table, n_envs = training.table, len(training.envs)
    n_bins = min(n_envs, MISSING_CODE)
    codes = np.repeat((np.arange(n_envs) * n_bins // n_envs), np.diff(table.env_start))
    values = np.where(np.arange(MISSING_CODE) < n_bins, np.arange(MISSING_CODE), np.inf)
    held = np.bincount(codes, table.sums[:, WEIGHT] if table.weighted else None, N_CODES)
    bins = Bins(
        np.column_stack([training.backend.host_codes(table.bins), codes.astype(np.uint8)]),
        np.vstack([table.bins.low, values]),
        np.vstack([table.bins.high, values]),
        np.vstack([table.bins.weight, held.astype(np.int64)]),
    )
    return replace(training, table=replace(table, bins=bins))


def at_last_period(forest: Forest, column: int) -> Forest:
    """The trees with each split on `column` replaced by its right child.

    That child's subtree is scaled up to the split's weight, and inner nodes' values are the means
    of their children again, as SHAP and the importances need.
    """
    root = np.repeat(forest.start[:-1], forest.n_nodes)
    left = np.where(forest.left < 0, -1, root + forest.left)
    weight, value = forest.weight.copy(), forest.value.copy()

    def skip_period(nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        while (on_period := forest.feature[nodes] == column).any():
            nodes = np.where(on_period, left[nodes] + 1, nodes)
        weight[nodes] = weights
        return nodes

    levels = [skip_period(forest.start[:-1], forest.weight[forest.start[:-1]])]
    parents = []
    while len(inner := levels[-1][left[levels[-1]] >= 0]):
        children = left[inner, None] + [0, 1]
        shares = forest.weight[children] / forest.weight[inner, None]
        levels.append(skip_period(children.ravel(), (shares * weight[inner, None]).ravel()))
        parents.append(inner)
    for inner, below in zip(parents[::-1], levels[:0:-1], strict=True):
        sums = (weight[below, None] * value[below]).reshape(len(inner), 2, -1).sum(axis=1)
        value[inner], left[inner] = sums / weight[inner, None], below[::2]

    kept = np.concatenate(levels)
    kept = kept[np.argsort(root[kept], kind="stable")]
    start = np.append(np.searchsorted(root[kept], forest.start[:-1]), len(kept))
    number = np.empty(len(root), np.int32)
    number[kept] = np.arange(len(kept)) - np.repeat(start[:-1], np.diff(start))
    return Forest(
        start=start,
        feature=forest.feature[kept],
        threshold=forest.threshold[kept],
        missing_left=forest.missing_left[kept],
        left=np.where(left[kept] < 0, np.int32(-1), number[left[kept]]),
        score=forest.score[kept],
        weight=weight[kept],
        value=value[kept],
    )
