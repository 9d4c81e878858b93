"""A `Table` or a `Forest` on the device, and the variant of the kernels that a plan needs."""

import numpy as np

from gpuirf._backends.protocol import Plan, Table
from gpuirf._backends.rules import Base, look_up
from gpuirf._model.forest import Forest

from . import source
from .device import Buffer, Launcher, Packed, pack

_BASE_ONLY = -1


def variant_of(table: Table, plan: Plan) -> source.Variant:
    """The macros of `sums.cuh`."""
    rule, classes = look_up(plan.rule.criterion), table.n_classes
    usual = classes in (0, 2) and not table.weighted and rule.base == Base.POOLED
    return (
        ("VARIANT_CLASSES", classes if classes in (0, 2) else 3),
        ("VARIANT_WEIGHTED", int(table.weighted)),
        ("VARIANT_RULE", int(plan.rule.criterion) if rule.has_disagreement else _BASE_ONLY),
        ("VARIANT_POOLED", int(rule.base == Base.POOLED)),
        ("VARIANT_LEAN", int(usual and not plan.rule.min_decrease and plan.monotonic is None)),
    )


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
