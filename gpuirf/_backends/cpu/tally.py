"""Sums by environment over a few buckets of each feature. The twin of `kernels/tally.cu`."""

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen, in_threads
from gpuirf._backends.host.sampling import class_of, env_of, u64
from gpuirf._backends.protocol import N_BUCKETS, TARGET, WEIGHT, Table
from gpuirf._types import Array


@entry_point
def _tally(
    codes: Array, entries: Array, sums: Array, buckets: Array, first: int, out: Array
) -> None:
    for row in range(len(entries)):
        env, k = env_of(entries[row]), class_of(entries[row])
        weight = sums[row, WEIGHT] if sums.shape[1] else 1
        for j in range(len(out)):
            bucket = buckets[u64(first + j), codes[row, u64(first + j)]]
            out[j, env, k, bucket] += weight
            if sums.shape[1] > TARGET:
                out[j, env, TARGET, bucket] += sums[row, TARGET]


def tally(table: Table, buckets: Array, features: range, threads: int) -> Array:
    out = np.zeros((len(features), len(table.env_start) - 1, table.n_totals, N_BUCKETS), np.int64)
    step = -(-len(features) // threads)
    inputs = [frozen(a) for a in (table.bins.codes, table.entries.view("i8"), table.sums, buckets)]

    def count(j: int) -> None:
        _tally(inputs[0], inputs[1], inputs[2], inputs[3], features[j], out[j : j + step])

    list(in_threads(count, range(0, len(features), step), threads))
    return out
