"""Sort floats, with their weights.

NumPy's sort is the faster with AVX-512. But it can be five times slower than a radix sort without,
and it carries no weights.
"""

import numpy as np

from gpuirf._backends.host.jit import FEATURES, entry_point
from gpuirf._backends.host.sampling import u64
from gpuirf._types import Array

_BITS = 11
_VALUES = 1 << _BITS


def sort_column(column: Array, weight: Array | None, room: Array) -> tuple[Array, Array]:
    """The values in order, NaN at either end, and their weights, as views of `room`.

    `room` is flat int64, with three items for each row, or four with weights.
    """
    n, width = len(column), column.itemsize
    keys = room[: 2 * n].view(f"i{width}")[: 2 * n].reshape(2, n)
    weights = room[2 * n : 4 * n].reshape(2, n) if weight is not None else room[:0].reshape(2, 0)
    keys[0].view(column.dtype)[:] = column
    if weight is not None:
        weights[0] = weight
    if weight is None and "+avx512vl" in FEATURES:
        side = 0
        keys[0].view(column.dtype).sort()
    else:
        side = _sort(keys, weights, np.zeros((-(-8 * width // _BITS), _VALUES), np.uint32))
    if weight is None:
        room[2 * n : 3 * n] = 1
    return keys[side].view(column.dtype), room[2 * n : 3 * n] if weight is None else weights[side]


@entry_point
def _sort(keys: Array, weights: Array, places: Array) -> int:
    """Sort the floats whose bits are in `keys[0]`. Return the row that holds the result."""
    n, bits = keys.shape[1], np.iinfo(keys.dtype).bits
    sign = -1 << (bits - 1)
    for i in range(n):  # to integers whose unsigned order is the floats'
        keys[0, i] = -keys[0, i] if keys[0, i] < 0 else keys[0, i] ^ sign
    n_digits = (bits + _BITS - 1) // _BITS
    for i in range(n):
        for digit in range(n_digits):
            places[digit, (keys[0, i] >> (digit * _BITS)) & (_VALUES - 1)] += 1

    side = 0
    for digit in range(n_digits):
        place, shift = places[digit], digit * _BITS
        source, to = keys[u64(side)], keys[u64(1 - side)]
        if place[(source[0] >> shift) & (_VALUES - 1)] == n:
            continue
        total = 0
        for value in range(_VALUES):
            total += place[value]
            place[value] = total - place[value]
        for i in range(n):
            key = source[i]
            at = place[(key >> shift) & (_VALUES - 1)]
            place[(key >> shift) & (_VALUES - 1)], to[at] = at + 1, key
            if weights.shape[1]:
                weights[u64(1 - side), at] = weights[u64(side), i]
        side = 1 - side

    done = keys[u64(side)]
    for i in range(n):
        done[i] = done[i] ^ sign if done[i] < 0 else -done[i]
    return side
