"""A tree's sample, on the host: for the CPU grower, out-of-bag rows and class balancing."""

import numpy as np

from gpuirf._backends.protocol import CLASS_SHIFT, MOST_SHARE, Plan, Table
from gpuirf._model.limits import MAX_CLASSES
from gpuirf._types import Array

from .jit import entry_point, frozen
from .sampling import draw_places, draw_uniform


def draw_start(plan: Plan, tree: int) -> Array:
    """The tree's cumulative number of draws, by environment.

    A resampled environment's rows are each drawn in proportion to a squared uniform number. That
    varies about as much as a bootstrap of whole environments, but seldom leaves one out.
    """
    if not plan.resample_envs:
        return plan.draw_start
    usual, uniform = np.diff(plan.draw_start), np.empty(len(plan.draw_start) - 1)
    draw_uniform(plan.seed, tree, uniform)
    ends = np.cumsum(uniform * uniform * usual)
    ends = np.rint(ends / ends[-1] * plan.draw_start[-1]).astype(np.int64)
    draws = np.minimum(np.diff(ends, prepend=0), MOST_SHARE * usual)
    return np.concatenate([[0], np.cumsum(draws)])


@entry_point
def _draw_places(
    seed: int, tree: int, bootstrap: bool, env_start: Array, draw_start: Array, drawn: Array
) -> None:
    draw_places(seed, tree, bootstrap, env_start, draw_start, drawn)


def times_drawn(table: Table, plan: Plan, tree: int) -> Array:
    """How often the tree draws each place."""
    drawn = np.empty(len(table.entries), np.uint8)
    starts = frozen(table.env_start), frozen(draw_start(plan, tree))
    _draw_places(plan.seed, tree, plan.bootstrap, *starts, drawn)
    return drawn


def class_scale(table: Table, plan: Plan, tree: int) -> Array:
    """What the tree multiplies each class's weights by."""
    if not plan.balance_classes:
        return np.ones(table.n_totals)
    classes = (table.entries.view(np.int64) >> CLASS_SHIFT) & (MAX_CLASSES - 1)
    counts = np.bincount(classes, times_drawn(table, plan, tree)[table.place], table.n_classes)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
