"""Let trees see the period, and then fix it at the last one.

Every split on the period then has a known side. Without those splits, the trees are ordinary ones
on the user's columns.
"""

from functools import partial

import numpy as np
from scipy import special

from gpuirf._backends.protocol import MISSING_CODE, N_CODES, WEIGHT, Bins
from gpuirf._model.forest import Forest
from gpuirf._warnings import warn

from .sampling import with_columns
from .training import Training

# A last period is small if it has less than this share of a typical one's weight. It is odd if a
# jump in level as large as its own has less than this chance, to judge by the earlier ones.
_SMALL, _ODD = 0.2, 0.01


def count_usual_periods(training: Training) -> int:
    """How many periods there are, without any at the end that should not set the level.

    The last may be partial, or hold a passing shock. And in the last few, y may be constant only
    because their outcomes are not known yet.
    """
    return training.once("usual periods", partial(_count_usual, training))


def _count_usual(training: Training) -> int:
    y, weight, start = training.y, training.row_weights(), training.table.env_start[:-1]
    n_envs, sizes, env = len(start), np.add.reduceat(weight, start), training.env_of_rows()
    if n_envs < 3 or y.min() == y.max():
        return n_envs
    others = np.add.reduceat(weight * (y != y[-1]), start)
    n_varied = int(np.flatnonzero(others)[-1]) + 1
    expected = np.median((others / sizes)[:n_varied]) * sizes[n_varied:].sum()
    # Where y is constant within earlier periods too, it is no surprise in the last.
    mixed = np.mean(np.maximum.reduceat(y, start) > np.minimum.reduceat(y, start)) > 0.5
    if mixed and np.exp(-expected) < _ODD:
        warn(
            f"y is the same in every row of the last {n_envs - n_varied} period(s), which chance "
            "cannot explain, so they do not set the level of the predictions. If their outcomes "
            "are not known yet, leave them out."
        )
        return n_varied
    if n_classes := training.table.n_classes:
        sums = np.bincount(env * n_classes + y, weight, n_envs * n_classes).reshape(n_envs, -1)
    else:
        sums = np.bincount(env, weight * (y - y[0]) / (np.ptp(y) or 1.0))[:, None]
    jumps = (np.diff(sums / sizes[:, None], axis=0) ** 2).sum(axis=1)
    odd = jumps[-1] > special.fdtri(1, n_envs - 2, 1 - _ODD) * jumps[:-1].mean()
    return n_envs - int(odd or sizes[-1] < _SMALL * np.median(sizes))


def with_period(training: Training, n_usual: int) -> Training:
    """The training set with one more column of codes, after the user's: each row's period.

    The periods after the usual ones count as the earliest, so that the last usual one is the last.
    """
    table, n_envs = training.table, len(training.envs)
    n_bins, place = min(n_envs, MISSING_CODE), (np.arange(n_envs) - n_usual) % n_envs
    codes = np.repeat(place * n_bins // n_envs, np.diff(table.env_start))
    values = np.where(np.arange(MISSING_CODE) < n_bins, np.arange(MISSING_CODE), np.inf)
    held = np.bincount(codes, table.sums[:, WEIGHT] if table.weighted else None, N_CODES)
    bins = Bins(
        codes.astype(np.uint8)[:, None], values[None], values[None], held.astype(np.int64)[None]
    )
    return with_columns(training, bins)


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
