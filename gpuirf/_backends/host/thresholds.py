"""Where a split's threshold lies: midway between the bins that it parts in its node."""

import math

import numpy as np

from gpuirf._backends.protocol import ALL_VALUES, MISSING_CODE, Bins
from gpuirf._types import Array

from .jit import entry_point, frozen, inline
from .sampling import u64


@inline
def threshold_between(low: float, high: float) -> float:
    middle = 0.5 * low + 0.5 * high
    return middle + 0.0 if low <= middle and middle < high and middle > -math.inf else low


@inline
def threshold_of(below: int, above: int, low: Array, high: Array, weight: Array) -> float:
    """The threshold between two codes of a feature, given its rows of `Bins`.

    In a column of whole numbers, the middle of 3 and 5 is itself a value that other rows hold.
    Always sending it left would favour one end of the column. So it goes toward the column's bulk,
    which is the same way if the column is negated.
    """
    if below == ALL_VALUES:
        return math.inf
    middle = threshold_between(high[u64(below)], low[u64(above)])
    for code in range(u64(below + 1), u64(above)):
        if low[code] <= middle and middle <= high[code]:
            lean = 0
            for other in range(u64(above), u64(MISSING_CODE)):
                lean += weight[other]
            for other in range(below + 1):
                lean -= weight[other]
            return np.nextafter(middle, -math.inf) if lean > 0 else middle
    return middle


@entry_point
def _fill(splits: Array, low: Array, high: Array, weight: Array, out: Array) -> None:
    for i in range(len(splits)):
        split = splits[i]
        j = u64(split.feature)
        out[i] = threshold_of(split.bin, split.next_bin, low[j], high[j], weight[j])


def thresholds(splits: Array, bins: Bins) -> Array:
    out = np.empty(len(splits))
    _fill(frozen(splits), frozen(bins.low), frozen(bins.high), frozen(bins.weight), out)
    return out
