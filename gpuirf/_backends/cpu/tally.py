"""Sums by run of rows over a few buckets of each feature. The twin of `kernels/tally.cu`."""

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import N_BUCKETS, TARGET, WEIGHT, Table
from gpuirf._backends.threads import in_threads
from gpuirf._types import Array


@entry_point
def _tally(
    codes: Array, run_start: Array, sums: Array, buckets: Array, first: int, out: Array
) -> None:
    for run in range(len(run_start) - 1):
        for row in range(u64(run_start[run]), u64(run_start[run + 1])):
            weight = sums[row, WEIGHT] if sums.shape[1] else 1
            for j in range(len(out)):
                bucket = buckets[u64(first + j), codes[row, u64(first + j)]]
                out[j, run, WEIGHT, bucket] += weight
                if sums.shape[1] > TARGET:
                    out[j, run, TARGET, bucket] += sums[row, TARGET]


def tally(table: Table, run_start: Array, buckets: Array, features: range, threads: int) -> Array:
    shape = len(features), len(run_start) - 1, 1 if table.n_classes else 2, N_BUCKETS
    out = np.zeros(shape, np.int64)
    step = -(-len(features) // threads)
    inputs = [frozen(a) for a in (table.bins.codes, run_start, table.sums, buckets)]

    def count(j: int) -> None:
        _tally(inputs[0], inputs[1], inputs[2], inputs[3], features[j], out[j : j + step])

    list(in_threads(count, range(0, len(features), step), threads))
    return out
