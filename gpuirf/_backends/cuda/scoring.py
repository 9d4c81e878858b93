"""Score forests on the device as their waves are grown. Only the scores come back."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpuirf._backends.host.score import divisors
from gpuirf._backends.protocol import SUM_RUN, Metric, Sample, Scores, Table, Wanted
from gpuirf._types import Array

from . import source
from .device import Buffer, Launcher, Packed, pack
from .wave import Grown

CELLS_AT_ONCE = 1 << 24  # forests × rows whose metric is found together
_BYTES_PER_CELL = 64


def held_bytes(table: Table, samples: Sequence[Sample]) -> int:
    """What each wanted forest's predictions take while the trees grow."""
    return 8 * len(_outputs(table, samples)) * sum(len(sample.rows) for sample in samples)


def score_waves(
    gpu: Launcher,
    waves: Iterable[Grown],
    table: Table,
    wanted: Sequence[Wanted],
    samples: Sequence[Sample],
) -> Scores:
    outputs, all_trees = _outputs(table, samples), max(own.n_trees for own in wanted)
    forests = gpu.upload("Wanted", np.array(list(map(tuple, wanted)), source.dtype_of("Wanted")))
    totals = [gpu.zeros("f64", len(own.rows), len(wanted), len(outputs)) for own in samples]
    n_nodes = gpu.zeros("i32", len(wanted), all_trees)
    for wave in waves:
        trees = _link(gpu, wave, table, forests, outputs, n_nodes)
        for sample, total in zip(samples, totals, strict=True):
            rows = {"rows": gpu.resident("i64", sample.rows), "n_rows": len(sample.rows)}
            args = {"X": gpu.matrix(sample.X), **rows, "trees": trees, "total": total}
            gpu.launch("shared_trees.cu", "add_leaves", len(sample.rows) * len(wanted), **args)
        del wave, trees, args  # before the next wave grows
    counts = 1 + gpu.download(n_nodes).astype(np.int64)
    return Scores(
        [_measure(gpu, *pair, forests) for pair in zip(samples, totals, strict=True)],
        [row[: own.n_trees] for row, own in zip(counts, wanted, strict=True)],
    )


def _outputs(table: Table, samples: Sequence[Sample]) -> range:
    """The columns of a prediction that the samples' metric reads."""
    [metric] = {sample.metric for sample in samples}
    return range(table.n_classes or 1)[-1 if metric == Metric.AUC else 0 :]


def _link(
    gpu: Launcher, wave: Grown, table: Table, forests: Buffer, outputs: range, n_nodes: Buffer
) -> Packed:
    """Join a wave's levels into `SharedTrees`, and add its nodes to each forest's count."""
    n_splits = sum(level.n_splits for level in wave.levels)
    fields = {
        "forks": gpu.empty("Fork", n_splits),
        "owners": gpu.empty("Owner", n_splits),
        "first": gpu.empty("i32", 2 * n_splits),
        "value": gpu.empty("f64", 2 * n_splits, len(outputs)),
        "wanted": forests,
        "n_wanted": forests.shape[0],
        "first_output": outputs.start,
        "n_outputs": len(outputs),
        "first_tree": wave.trees.start,
        "n_trees": len(wave.trees),
        "all_trees": n_nodes.shape[1],
        "first_penalty": wave.penalties.start,
        "n_penalties": len(wave.penalties),
    }
    trees = pack("SharedTrees", fields)
    bins = {
        "low": gpu.resident("f64", table.bins.low),
        "high": gpu.resident("f64", table.bins.high),
        "weight": gpu.resident("i64", table.bins.weight),
    }
    later = [*(level.splits for level in wave.levels[1:]), None]
    for level, following in zip(wave.levels, later, strict=True):
        args = {"level": level.record(table), "bins": bins, "next": following, "n_nodes": n_nodes}
        gpu.launch("shared_trees.cu", "link_level", level.n_splits, **args, trees=trees)
    return trees


def _measure(gpu: Launcher, sample: Sample, total: Buffer, forests: Buffer) -> Array:
    """The metric of each forest in each environment, from the sums of its leaves."""
    (n_rows, n_wanted, n_outputs), n_envs = total.shape, len(sample.env_start) - 1
    run_start = np.concatenate([[0], np.cumsum(-(-np.diff(sample.env_start) // SUM_RUN))])
    n_runs = int(run_start[-1])
    rows = {
        "y": gpu.resident("f64", sample.y),
        "weight": gpu.resident("i64", sample.weight),
        "env_start": gpu.resident("i64", sample.env_start),
        "run_start": gpu.upload("i64", run_start),
        "n_rows": n_rows,
        "n_envs": n_envs,
        "metric": sample.metric,
    }

    def measure(first: int, n: int) -> Array:
        ranked = sample.metric == Metric.AUC
        j: dict[str, Any] = rows | {"n_forests": n, "judged": gpu.empty("u64", n, n_rows)}
        for name, kind in ("rank", "i64"), ("ordered", "u64"), ("through", "i64"):
            j[name] = gpu.empty(kind, n, n_rows) if ranked else None
        j["run_weight"] = gpu.empty("i64", n, n_runs) if ranked else None
        shape = {"n_wanted": n_wanted, "n_outputs": n_outputs, "first": first}
        gpu.launch(
            "metrics.cu", "judge_rows", n * n_rows, j=j, total=total, wanted=forests, **shape
        )
        if ranked:
            gpu.sort(j["judged"], j["rank"])  # a share is not negative, so its bits sort as it does
            gpu.launch("metrics.cu", "group_ranks", n * n_rows, j=j)
            gpu.sort(j["ordered"], None, as_one=True)
            gpu.launch("metrics.cu", "weigh_negatives", n * n_runs, j=j)
            gpu.launch("metrics.cu", "scan_runs", n * n_envs, j=j)
        sums, totals = gpu.empty("f64", n, n_runs), gpu.empty("f64", n, n_envs)
        gpu.launch("metrics.cu", "sum_runs", n * n_runs, j=j, sums=sums)
        gpu.launch("metrics.cu", "sum_environments", n * n_envs, j=j, sums=sums, totals=totals)
        return gpu.download(totals)

    step = max(1, min(CELLS_AT_ONCE, gpu.device.free_bytes() // _BYTES_PER_CELL) // n_rows)
    totals = [measure(first, min(step, n_wanted - first)) for first in range(0, n_wanted, step)]
    with np.errstate(invalid="ignore"):
        return np.concatenate(totals) / divisors(sample)
