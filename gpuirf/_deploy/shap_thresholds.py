"""Thresholds that still part the same rows once SHAP has rounded them to float32.

Given background rows, SHAP compares a float64 cell with a float32 threshold. A split just under 4
then lies at 4, and sends that value the wrong way. Without them, it compares in float64.
"""

import math
from dataclasses import replace

import numpy as np

from gpuirf._model.forest import Forest
from gpuirf._types import Array

# Columns are searched for a step, such as 1 or 0.01, within so many digits of their largest split.
_DIGITS = 12
# Tenths, halves, minutes and days all divide this. A step that does not is a coincidence.
_ROUND_STEPS = 2**16 * 3**3 * 5**12
# The middle of two float32 values leaves at least these last bits of a float64 unused.
_SPARE_BITS = 2**12 - 1


def safe_in_float32(forest: Forest) -> Forest:
    """Move the thresholds that lie on a value of their column, if rounding would cross it.

    Each goes to the nearest float32 on its own side of that value, and so passes no other value.
    """
    threshold = forest.threshold.copy()
    in_range = np.abs(threshold) < np.finfo(np.float32).max
    for j in np.unique(forest.feature[forest.left >= 0]):
        nodes = np.flatnonzero((forest.feature == j) & in_range)
        exact = threshold[nodes]
        rounded, value = exact.astype(np.float32), _value_at(exact)
        goes_left = value <= exact
        crossed = goes_left != (value <= rounded)
        back = np.nextafter(rounded, np.where(goes_left, np.inf, -np.inf).astype(np.float32))
        threshold[nodes[crossed]] = back[crossed]
    return replace(forest, threshold=threshold)


def on_ranks(forest: Forest, matrix: Array) -> tuple[Forest, Array]:
    """The same splits of the same rows, in small whole numbers, which float32 holds exactly.

    A cell becomes the number of its column's thresholds that lie under it.
    """
    threshold, ranks = forest.threshold.copy(), np.zeros_like(matrix)
    for j in np.unique(forest.feature[forest.left >= 0]):
        nodes = forest.feature == j
        distinct, threshold[nodes] = np.unique(threshold[nodes], return_inverse=True)
        ranks[:, j] = np.searchsorted(distinct, matrix[:, j])
    return replace(forest, threshold=threshold), np.where(np.isnan(matrix), np.nan, ranks)


def _value_at(thresholds: Array) -> Array:
    """The value that a column may hold at each of its thresholds, or NaN if nothing says which.

    A threshold is the middle of two values, or the float64 just under that. So the thresholds show
    whether the column goes in round steps that float32 can tell apart, or is itself in float32.
    """
    rounded = thresholds.astype(np.float32)
    largest = np.abs(thresholds).max(initial=1e-9)
    scale = 10.0 ** max(_DIGITS - math.ceil(math.log10(largest)), 0)
    whole = np.round(thresholds * scale)
    if largest < 2**53 and (np.abs(thresholds * scale - whole) < 0.01).all():
        step = np.gcd.reduce(whole.astype(np.int64), initial=_ROUND_STEPS) / scale
        in_steps = np.where(step > np.spacing(np.abs(rounded)), whole / scale, np.nan)
    else:
        in_steps = np.full(len(thresholds), np.nan)
    middles = thresholds, np.nextafter(thresholds, np.inf)
    short = np.any([middle.view(np.int64) & _SPARE_BITS == 0 for middle in middles], axis=0)
    # Beyond 2**24, short numbers may as well be whole ones, which float32 cannot tell apart.
    return np.where(short & (np.abs(thresholds) <= 2**24), rounded, in_steps)
