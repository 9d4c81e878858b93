"""Weights and targets as integers, whose sums do not depend on the order of addition."""

import math

import numpy as np

from gpuirf._backends.protocol import LEVEL, MAX_DRAWS, SQUARE, TARGET, WEIGHT, Units
from gpuirf._types import Array

# Any tree's total weight stays under 2**52, so it is exact as a float64 too.
_WEIGHT_BITS = 51
# Any tree's total of weight * target stays under 2**62, at 32 draws of each row.
_TARGET_BITS = 56
_COARSEST_TARGET, _FINEST_TARGET = 30, 44


def to_sums(n_rows: int, weight: Array | None, y: Array | None) -> tuple[Array, Units]:
    """`Table.sums` and its units, for positive weights (or none) and regression targets (or none).

    Every scale is a power of two, and y's resolution depends only on its range and the total
    weight. So a row of weight 3 gives the very scores that three copies of it give.
    """
    sums = np.empty((n_rows, 4 if y is not None else int(weight is not None)), np.int64)
    one = 1.0
    if weight is not None:
        largest_total = max((MAX_DRAWS + 1) * weight.sum(), n_rows * weight.max())
        one = math.ldexp(1.0, _WEIGHT_BITS - _bits(largest_total))
        sums[:, WEIGHT] = np.maximum(np.rint(weight * one), 1)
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
    per_level = one / scale
    return sums, Units(
        one,
        origin,
        target=math.ldexp(per_level, span_bits - level_bits),
        square=math.ldexp(1.0 / per_level, level_bits),
    )


def _bits(value: float) -> int:
    """The least b with value < 2**b."""
    return math.frexp(value)[1]
