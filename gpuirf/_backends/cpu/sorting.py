"""A radix sort of floats, with their weights.

NumPy's sort is as fast on some processors, but five times slower on others, and carries no weights.
"""

import numpy as np

from gpuirf._backends.host.jit import entry_point
from gpuirf._backends.host.sampling import u64
from gpuirf._types import Array

# Digits are counted from the top, so that the 29 zeros which end a float32 fill whole digits.
_BITS, _DIGITS = 12, 6
_VALUES = 1 << _BITS
_MAGNITUDE = 2**63 - 1


def sort_column(column: Array, weight: Array | None, room: Array) -> tuple[Array, Array]:
    """The values in order, NaN at either end, and their weights, as views of `room`.

    `room` is flat int64, with two items for each row, or four with weights.
    """
    n = len(column)
    keys = room[: 2 * n].reshape(2, n)
    weights = room[2 * n : (2 if weight is None else 4) * n].reshape(2, -1)
    keys[0].view(np.float64)[:] = column
    if weight is not None:
        weights[0] = weight
    side = _sort(keys, weights, np.empty(_VALUES, np.uint32))
    if weight is None:
        keys[1 - side] = 1
    return keys[side].view(np.float64), keys[1 - side] if weight is None else weights[side]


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
