"""Weights and targets as integers, whose sums do not depend on the order of addition."""

import math

import numpy as np

from gpuirf._backends.protocol import LEVEL, MAX_DRAWS, SQUARE, TARGET, WEIGHT, Units
from gpuirf._types import Array
from gpuirf._warnings import warn

# Any tree's total weight stays under 2**52, so it is exact as a float64 too.
_WEIGHT_BITS = 51
# Any tree's total of weight * target stays under 2**62, at 32 draws of each row.
_TARGET_BITS = 56
_COARSEST_TARGET, _FINEST_TARGET = 30, 44
# A typical weight should span this many steps, or the user is told.
_FEWEST_STEPS = 16
_GLANCE = 10_007


def to_sums(
    n_rows: int, weight: Array | None, y: Array | None, check_y: bool = True
) -> tuple[Array, Units]:
    """`Table.sums` and its units, for positive weights (or none) and regression targets (or none).

    Every scale is a power of two, and y's resolution depends only on its range and the total
    weight. So a row of weight 3 gives the very scores that three copies of it give.
    """
    sums = np.empty((n_rows, 4 if y is not None else int(weight is not None)), np.int64)
    one = 1.0
    if weight is not None:
        one = weight_unit(weight)
        sums[:, WEIGHT] = np.maximum(np.rint(weight * one), 1)
        _check_huge_weight(weight, 1 / one)
    elif y is not None:
        sums[:, WEIGHT] = 1
    if y is None:
        return sums, Units(one)

    weight = sums[:, WEIGHT] / one
    spare_bits = _TARGET_BITS - _bits(weight.sum())
    level_bits = min(max(spare_bits, _COARSEST_TARGET), _FINEST_TARGET)
    origin = float(y.min())
    span_bits = _bits(float(y.max()) - origin)
    level = np.rint(np.ldexp(y - origin, level_bits - span_bits))
    scale = math.ldexp(1.0, spare_bits - level_bits)
    sums[:, LEVEL] = level
    sums[:, TARGET] = np.rint(weight * level * scale)
    sums[:, SQUARE] = np.rint(weight * np.rint(np.ldexp(level * level, -level_bits)) * scale)
    # A square is rounded as finely as a level, so a spread shows in it only from the root of that.
    bits = min(level_bits, spare_bits + _bits(_typical(weight)))
    if check_y:
        check_huge_target(y, math.ldexp(math.sqrt(math.ldexp(1.0, -bits)), span_bits))
    per_level = one / scale
    return sums, Units(
        one,
        origin,
        target=math.ldexp(per_level, span_bits - level_bits),
        square=math.ldexp(1.0 / per_level, level_bits),
    )


def weight_unit(weight: Array) -> float:
    """The integer that stands for a weight of 1."""
    largest_total = max((MAX_DRAWS + 1) * weight.sum(), len(weight) * weight.max())
    return math.ldexp(1.0, _WEIGHT_BITS - _bits(largest_total))


def _typical(values: Array) -> float:
    return float(np.median(values[:: 1 + len(values) // _GLANCE]))


def _check_huge_weight(weight: Array, step: float) -> None:
    if (typical := _typical(weight)) < _FEWEST_STEPS * step:
        _refuse_or_warn(
            weight.clip(min=typical),
            f"The largest weight is {weight.max() / typical:.3g} times a typical one, so most rows "
            "count for nothing and their weights are lost to rounding. Check sample_weight and "
            "class_weight for a fill value, or clip the weights.",
        )


def check_huge_target(y: Array, least_spread: float) -> None:
    """Object if half of y's values lie within `least_spread`, which is small beside its range.

    Distinct values count, since a fill value, or zero, may be in most of the rows.
    """
    values = np.unique(y[:: 1 + len(y) // _GLANCE])
    if len(values) < 3:
        values = np.unique(y)
    if len(values) < 3:
        return
    half = len(values) // 2
    widths = values[half:] - values[:-half]
    low, high = values[widths.argmin()], values[widths.argmin() + half]
    if 4 * np.spacing(abs(high)) < high - low < least_spread:  # less is the fuzz of arithmetic
        far = max(y.min(), y.max(), key=lambda value: abs(value - low))
        _refuse_or_warn(
            np.maximum(abs(y - low), high - low),
            f"y reaches {far:g}, while half of its values lie between {low:g} and {high:g}. "
            "Their differences are lost beside it. If "
            f"{far:g} marks a missing value, drop its rows; otherwise clip y or fit its logarithm.",
        )


def _refuse_or_warn(sizes: Array, message: str) -> None:
    """A long tail is the data as they are. Outliers, past one leap over most of it, are a fault."""
    magnitudes = np.log(np.unique(sizes))
    if np.diff(magnitudes).max(initial=0) > np.ptp(magnitudes) / 2:
        raise ValueError(message)
    warn(message)


def _bits(value: float) -> int:
    """The least b with value < 2**b."""
    return math.frexp(value)[1]
