"""Adapt a forest of class shares, whose every node must keep shares that add up to 1.

The odds of each class are multiplied in every node. Then trees grown on the new rows join the
forest, as many as give them the share of the vote that they earn.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .line_search import LEVEL, SHAPE, for_each_of, shrunk_step
from .new_trees import MIN_ROWS, N_TREES, NewRows, TreeGrower

# In log odds. A leaf of one class does not move, so the step that would fit may be endless.
_MAX_STEP = 4.0
_MOST_OF_THE_VOTE = 0.8


def adapt_shares(
    forest: Forest, predict: Callable[[Forest], Array], rows: NewRows, grower: TreeGrower
) -> Forest:
    """`predict` gives any forest's class shares for the rows."""
    n_classes, weight = forest.value.shape[1], rows.weight
    observed = rows.y[:, None] == np.arange(n_classes)

    def gradients(forest: Forest, k: int, step: float) -> Array:
        return weight * (predict(_with_odds_raised(forest, k, step)) - observed)[:, k]

    classes = range(n_classes) if n_classes > 2 else range(1, n_classes)
    for k in classes:
        share, chance = predict(forest)[:, k], for_each_of(len(classes), LEVEL)
        variance = (weight**2 * share * (1 - share)).sum()
        step = shrunk_step(partial(gradients, forest, k), variance, chance, (-_MAX_STEP, _MAX_STEP))
        forest = _with_odds_raised(forest, k, step)
    if len(weight) < MIN_ROWS:
        return forest

    shares = predict(forest)
    change = np.nan_to_num(grower.grow(rows.y, weight, N_TREES, n_classes)[1] - shares)
    spread = (shares * change**2).sum(axis=1) - (shares * change).sum(axis=1) ** 2
    vote = shrunk_step(
        lambda step: weight * ((shares + step * change - observed) * change).sum(axis=1),
        (weight**2 * spread).sum(),
        SHAPE,
        (0.0, _MOST_OF_THE_VOTE),
    )
    if n_trees := round(forest.n_trees * vote / (1 - vote)):
        return Forest.join([forest, grower.grow(rows.y, weight, n_trees, n_classes)[0]])
    return forest


def _with_odds_raised(forest: Forest, k: int, log_factor: float) -> Forest:
    if not log_factor:
        return forest
    value = forest.value.copy()
    value[:, k] *= np.exp(log_factor)
    return replace(forest, value=value / value.sum(axis=1, keepdims=True))
