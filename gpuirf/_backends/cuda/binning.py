"""Bin a matrix on the device, some columns at a time."""

import numpy as np

from gpuirf._backends.protocol import N_CODES, Bins
from gpuirf._types import Array, Matrix

from .device import Launcher

# Keys, their order, and distinct keys with their weights, and as much again for the sort.
_BYTES_PER_CELL = 64


def bin_matrix(gpu: Launcher, X: Matrix, order: Array, weight: Array | None, max_bins: int) -> Bins:
    n_rows, n_features = len(order), X.shape[1]
    matrix, rows = gpu.matrix(X), gpu.upload("i64", order)
    weights = None if weight is None else gpu.upload("i64", weight)
    codes = gpu.empty("u8", n_rows, n_features)
    edges = gpu.upload("f64", np.full((n_features, N_CODES - 1), np.inf))
    held, n_distinct = gpu.zeros("i64", n_features, N_CODES), gpu.empty("i32", n_features)

    def find_edges(first: int, count: int) -> None:
        keys = gpu.empty("u64", count, n_rows)
        rank = None if weight is None else gpu.empty("i64", count, n_rows)
        columns = {
            "keys": keys,
            "rank": rank,
            "weight": weights,
            "distinct": gpu.empty("u64", count, n_rows),
            "through": gpu.empty("i64", count, n_rows),
            "n_rows": n_rows,
            "first_feature": first,
            "n_features": count,
        }
        gpu.launch("bin.cu", "make_keys", n_rows, X=matrix, order=rows, sorted=columns)
        gpu.device.sort(keys.memory, keys.shape, None if rank is None else rank.memory)
        shared = {"sorted": columns, "n_distinct": n_distinct, "held": held}
        gpu.launch("bin.cu", "list_distinct", count * gpu.threads, **shared)
        gpu.launch(
            "bin.cu", "find_edges", count * gpu.threads, **shared, max_bins=max_bins, edges=edges
        )

    step = max(1, gpu.device.free_bytes() // (2 * _BYTES_PER_CELL * n_rows))
    for first in range(0, n_features, step):
        find_edges(first, min(step, n_features - first))
    gpu.launch(
        "bin.cu",
        "assign_codes",
        n_rows * n_features,
        X=matrix,
        order=rows,
        n_rows=n_rows,
        edges=edges,
        codes=codes,
    )
    return Bins(codes, gpu.download(edges), gpu.download(held))
