"""A tree's sample, on the host: for the CPU grower, out-of-bag rows and class balancing."""

import numpy as np

from gpuirf._backends.protocol import CLASS_SHIFT, Plan, Table
from gpuirf._model.limits import MAX_CLASSES
from gpuirf._types import Array

from .jit import frozen
from .sampling import draw_places


def times_drawn(table: Table, plan: Plan, tree: int) -> Array:
    """How often the tree draws each place."""
    drawn = np.empty(len(table.entries), np.uint8)
    starts = frozen(table.env_start), frozen(plan.draw_start)
    draw_places(plan.seed, tree, plan.bootstrap, *starts, drawn)
    return drawn


def class_scale(table: Table, plan: Plan, tree: int) -> Array:
    """What the tree multiplies each class's weights by."""
    if not plan.balance_classes:
        return np.ones(table.n_totals)
    classes = (table.entries.view(np.int64) >> CLASS_SHIFT) & (MAX_CLASSES - 1)
    counts = np.bincount(classes, times_drawn(table, plan, tree)[table.place], table.n_classes)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
