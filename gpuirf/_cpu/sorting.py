"""A radix sort of floats, with their weights.

NumPy's sort is as fast on some processors, but five times slower on others, and carries no weights.
"""

import numpy as np

from .._types import Array
from .jit import entry_point
from .sampling import u64

# Digits are counted from the top, so that the 29 zeros which end a float32 fill whole digits.
_BITS, _DIGITS = 12, 6
_VALUES = 1 << _BITS
_MAGNITUDE = 2**63 - 1


class ColumnSorter:
    """Sorts one column after another in the same memory."""

    def __init__(self, n_rows: int, weight: Array | None) -> None:
        self._weight = weight
        self._keys = np.empty((2, n_rows), np.int64)
        self._weights = np.empty((2, 0 if weight is None else n_rows), np.int64)
        self._counts = np.empty(_VALUES, np.uint32)

    def sort(self, column: Array) -> tuple[Array, Array]:
        """The values in order, NaN at either end, and their weights; good until the next call."""
        self._keys[0].view(np.float64)[:] = column
        if self._weight is not None:
            self._weights[0] = self._weight
        side = _sort(self._keys, self._weights, self._counts)
        values = self._keys[side].view(np.float64)
        if self._weight is not None:
            return values, self._weights[side]
        self._keys[1 - side] = 1
        return values, self._keys[1 - side]


@entry_point
def _sort(keys: Array, weights: Array, place: Array) -> int:
    """Sort the floats whose bits are in `keys[0]`. Return the row that holds the result."""
    n = keys.shape[1]
    varying = 0
    for i in range(n):
        bits = keys[0, i]
        keys[0, i] = (-(bits & _MAGNITUDE) if bits < 0 else bits) ^ ~_MAGNITUDE
        varying |= keys[0, i] ^ keys[0, 0]

    side = 0
    for digit in range(_DIGITS - 1, -1, -1):
        shift = 64 - _BITS * (digit + 1) if digit < _DIGITS - 1 else 0
        if not (varying >> shift) & (_VALUES - 1):
            continue
        source, to = keys[u64(side)], keys[u64(1 - side)]
        for value in range(_VALUES):
            place[value] = 0
        for i in range(n):
            place[(source[i] >> shift) & (_VALUES - 1)] += 1
        total = 0
        for value in range(_VALUES):
            total += place[value]
            place[value] = total - place[value]
        for i in range(n):
            value = (source[i] >> shift) & (_VALUES - 1)
            at = place[value]
            place[value], to[at] = at + 1, source[i]
            if weights.shape[1]:
                weights[u64(1 - side), at] = weights[u64(side), i]
        side = 1 - side

    for i in range(n):
        signed = keys[u64(side), i] ^ ~_MAGNITUDE
        keys[u64(side), i] = -signed | ~_MAGNITUDE if signed < 0 else signed
    return side
