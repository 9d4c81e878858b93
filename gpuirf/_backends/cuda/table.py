"""Bin a matrix on the device, and describe a `Table` or a `Forest` to the kernels."""

import numpy as np

from gpuirf._backends.protocol import N_CODES, Bins, Table
from gpuirf._model.forest import Forest
from gpuirf._types import Array, Matrix

from . import source
from .device import Buffer, Launcher, Packed, pack

# Keys, their order, and distinct values with their weights, and as much again for the sort.
_BYTES_PER_CELL = 64
_CELLS_AT_ONCE = 1 << 25  # enough to fill any GPU
LEAST_TILE_ROWS, _MOST_TILES = 512, 1024  # of a column


def bin_matrix(gpu: Launcher, X: Matrix, order: Array, weight: Array | None, max_bins: int) -> Bins:
    """Some columns at a time."""
    n_rows, n_features = len(order), X.shape[1]
    matrix, rows = gpu.matrix(X), gpu.upload("i32", order.astype(np.int32, copy=False))
    weights = None if weight is None else gpu.upload("i64", weight)
    codes = gpu.empty("u8", n_rows, n_features)
    low, high = (gpu.upload("f64", np.full((n_features, N_CODES - 1), np.inf)) for _ in range(2))
    held, n_distinct = gpu.zeros("i64", n_features, N_CODES), gpu.empty("i32", n_features)
    tile_rows = max(LEAST_TILE_ROWS, -(-n_rows // _MOST_TILES))
    n_tiles = -(-n_rows // tile_rows)

    def find_bins(first: int, count: int) -> None:
        keys = gpu.empty("u64", count, n_rows)
        rank = None if weight is None else gpu.empty("i64", count, n_rows)
        columns = {
            "keys": keys,
            "rank": rank,
            "weight": weights,
            "distinct": None,
            "through": None,
            "tiles": gpu.empty("Mass", count, n_tiles),
            "n_distinct": n_distinct,
            "n_rows": n_rows,
            "first_feature": first,
            "n_features": count,
            "n_tiles": n_tiles,
            "tile_rows": tile_rows,
            "max_bins": max_bins,
            "is_double": matrix["is_double"],
        }
        gpu.launch("bin.cu", "make_keys", n_rows, X=matrix, order=rows, sorted=columns)
        gpu.sort(keys, rank, as_one=not matrix["is_double"])
        columns["distinct"] = gpu.empty("f64", count, n_rows)  # in the sort's scratch memory
        columns["through"] = gpu.empty("i64", count, n_rows)
        n_threads = count * n_tiles * 32
        gpu.launch("bin.cu", "count_distinct", n_threads, sorted=columns, held=held)
        gpu.launch("bin.cu", "list_distinct", n_threads, sorted=columns)
        gpu.launch("bin.cu", "survey_distinct", n_threads, sorted=columns)
        bins = {"low": low, "high": high, "held": held}
        gpu.launch("bin.cu", "find_bins", count * gpu.threads, sorted=columns, **bins)

    cells = min(_CELLS_AT_ONCE, gpu.device.free_bytes() // (2 * _BYTES_PER_CELL))
    step = max(1, cells // n_rows)
    for first in range(0, n_features, step):
        find_bins(first, min(step, n_features - first))
    n_groups = -(-n_features // source.constant("bin.cu", "ASSIGN_FEATURES"))
    gpu.launch(
        "bin.cu",
        "assign_codes",
        n_groups * -(-n_rows // source.constant("bin.cu", "ASSIGN_ROWS")) * gpu.threads,
        X=matrix,
        order=rows,
        n_rows=n_rows,
        width=-(-n_features // n_groups),
        high=high,
        codes=codes,
    )
    return Bins(codes, gpu.download(low), gpu.download(high), gpu.download(held))


def table_record(gpu: Launcher, table: Table, sums: Buffer | None = None) -> Packed:
    """Each array crosses once, however many calls use the table. A booster has its own `sums`."""
    sums = sums or gpu.resident("i64", table.sums)
    codes, held = gpu.resident("u8", table.bins.codes), table.bins.weight
    n_rows, n_features = codes.shape

    def transpose() -> Buffer:
        columns = gpu.empty("u8", n_features, n_rows)
        sizes = {"n_rows": n_rows, "n_features": n_features}
        gpu.launch("bin.cu", "transpose_codes", n_rows, codes=codes, **sizes, columns=columns)
        return columns

    fields = {
        "codes": codes,
        "columns": gpu.once(codes, "columns", transpose),
        "entries": gpu.resident("u64", table.entries),
        "sums": sums,
        "varies": gpu.once(
            held, "varies", lambda: gpu.upload("u8", np.count_nonzero(held, axis=1) > 1)
        ),
        "n_rows": n_rows,
        "n_features": n_features,
        "n_sums": sums.shape[1],
        "n_envs": len(table.env_start) - 1,
        "n_totals": table.n_totals,
        "n_classes": table.n_classes,
        "weighted": table.weighted,
        "one": table.units.one,
        "square_unit": table.units.square,
    }
    return pack("Table", fields)


def trees_record(gpu: Launcher, forest: Forest) -> Packed:
    fields = {
        "routes": gpu.upload("Route", forest.routes),
        "start": gpu.upload("i64", forest.start),
        "value": gpu.upload("f64", forest.value),
        "n_trees": forest.n_trees,
        "n_outputs": forest.value.shape[1],
    }
    return pack("Trees", fields)
