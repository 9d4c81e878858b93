"""The CUDA side of the protocol."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from gpuirf._backends.boosting import Objective, RoundPlan
from gpuirf._backends.protocol import (
    N_BUCKETS,
    Bins,
    Branches,
    Plan,
    Sample,
    Scores,
    Table,
    Wanted,
)
from gpuirf._model.forest import Forest
from gpuirf._types import Array, Matrix, on_device

from . import source
from .boost import CudaBooster
from .device import Buffer, Device, Launcher
from .scoring import held_bytes, score_waves
from .sizing import Sizing, Tuning
from .table import bin_matrix, table_record, trees_record
from .wave import Grown, WaveGrower

TUNING = Tuning()
_FILL = 0.8  # of the budget, as the next trees may fork more than the last


class CudaBackend:
    name: ClassVar[str] = "cuda"

    def __init__(self, device: Device, tuning: Tuning | None = None) -> None:
        self._gpu, self._tuning = Launcher(device), tuning or TUNING

    def send(self, X: Matrix) -> Callable[[], Matrix]:
        return (lambda: X) if on_device(X) else self._gpu.send(X)

    def bin(self, X: Matrix, order: Array, weight: Array | None, max_bins: int) -> Bins:
        return bin_matrix(self._gpu, X, order, weight, max_bins)

    def host_codes(self, bins: Bins) -> Array:
        return self._gpu.download(bins.codes) if isinstance(bins.codes, Buffer) else bins.codes

    def tally(self, table: Table, run_start: Array, buckets: Array, features: range) -> Array:
        gpu = self._gpu
        out = gpu.zeros(
            "i64", len(features), len(run_start) - 1, 1 if table.n_classes else 2, N_BUCKETS
        )
        gpu.launch(
            "tally.cu",
            "tally",
            -(-len(table.entries) // source.constant("tally.cu", "TALLY_ROWS")) * len(features),
            table=table_record(gpu, table),
            run_start=gpu.upload("i64", run_start),
            n_runs=len(run_start) - 1,
            buckets=gpu.upload("u8", buckets),
            first_feature=features.start,
            n_features=len(features),
            out=out,
        )
        return gpu.download(out)

    def grow(self, table: Table, plan: Plan, trees: range, penalties: Array) -> Iterator[Branches]:
        return (wave.download(self._gpu) for wave in self._waves(table, plan, trees, penalties))

    def _sizing(self, table: Table, plan: Plan) -> Sizing:
        return Sizing(self._tuning, table, plan, self._gpu.device.n_processors)

    def _waves(self, table: Table, plan: Plan, trees: range, penalties: Array) -> Iterator[Grown]:
        """Each wave is sized by what the last one took, with the gaps that it left in the pool.

        One that runs out of memory all the same is halved: its trees, then its penalties.
        """
        gpu, sizing = self._gpu, self._sizing(table, plan)
        grower = WaveGrower(gpu, sizing, table, plan)
        budget = min(self._tuning.wave_bytes, gpu.device.free_bytes() // 2)
        n_trees = max(1, budget // sizing.bytes_per_tree(penalties))
        n_penalties, left = len(penalties), range(len(penalties))
        most_trees, most_used, held_at_first = len(trees), 1, gpu.device.held_bytes()
        while trees:
            wave, which = trees[:n_trees], left[:n_penalties]
            before = gpu.peak_bytes = gpu.device.used_bytes()
            try:
                part = grower.grow(gpu, wave, penalties, which)
            except MemoryError as error:
                if len(wave) > 1:
                    n_trees = most_trees = len(wave) // 2
                elif len(which) > 1:
                    n_trees, most_trees, n_penalties = 1, 1, len(which) // 2
                else:
                    needed = sizing.bytes_per_tree(penalties[which])
                    raise MemoryError(
                        f"Even one tree at a time does not fit: it needs about {needed:,} bytes "
                        f"beside the binned table. {error}"
                    ) from None
                continue
            # A wave may fit in blocks that an earlier one left, so the pool's growth is set against
            # the largest wave so far.
            used = max(gpu.peak_bytes - before, 1)
            most_used = max(most_used, used)
            took = used * max(1, (gpu.device.held_bytes() - held_at_first) / most_used)
            yield part
            del part
            left = left[n_penalties:]
            if not left:
                trees, left = trees[n_trees:], range(len(penalties))
                n_trees = min(max(1, int(_FILL * budget * len(wave) / took)), most_trees)

    def score(
        self,
        table: Table,
        plan: Plan,
        penalties: Array,
        wanted: Sequence[Wanted],
        samples: Sequence[Sample],
    ) -> Scores:
        if (
            len(wanted) > 1
            and 4 * len(wanted) * held_bytes(table, samples) > self._gpu.device.free_bytes()
        ):
            halves = wanted[: len(wanted) // 2], wanted[len(wanted) // 2 :]
            a, b = (self.score(table, plan, penalties, half, samples) for half in halves)
            by_env = [np.concatenate(pair) for pair in zip(a.by_env, b.by_env, strict=True)]
            return Scores(by_env, a.n_nodes + b.n_nodes)
        used, index = np.unique([own.penalty for own in wanted], return_inverse=True)
        wanted = [own._replace(penalty=int(i)) for own, i in zip(wanted, index, strict=True)]
        waves = self._waves(table, plan, range(max(own.n_trees for own in wanted)), penalties[used])
        return score_waves(self._gpu, waves, table, wanted, samples)

    def start_boosting(
        self, table: Table, objective: Objective, plan: Plan, rounds: RoundPlan
    ) -> CudaBooster:
        return CudaBooster(self._gpu, self._sizing(table, plan), table, objective, plan, rounds)

    def predict(self, forest: Forest, X: Matrix) -> Array:
        n_outputs, parts = forest.value.shape[1], []
        for n_rows, args in self._batches(forest, X, 8 * n_outputs):
            mean = self._gpu.empty("f64", n_rows, n_outputs)
            self._gpu.launch("predict.cu", "predict", n_rows, **args, mean=mean)
            parts.append(self._gpu.download(mean))
        return np.concatenate(parts)

    def apply(self, forest: Forest, X: Matrix) -> Array:
        parts = []
        for n_rows, args in self._batches(forest, X, 4 * forest.n_trees):
            leaves = self._gpu.empty("i32", forest.n_trees, n_rows)
            self._gpu.launch("predict.cu", "apply", n_rows, **args, leaves=leaves)
            parts.append(self._gpu.download(leaves).T)
        return np.concatenate(parts)

    def _batches(self, forest: Forest, X: Matrix, out_bytes: int) -> Iterator[tuple[int, Any]]:
        """Runs of rows that fit on the device. The forest leaves it afterwards."""
        gpu = self._gpu
        trees = trees_record(gpu, forest)
        # Two batches are alive at a time, and a device array may need converting to float64.
        row_bytes = out_bytes + (8 if on_device(X) else X.itemsize) * X.shape[1]
        step = max(1, gpu.device.free_bytes() // (3 * row_bytes))
        for first in range(0, X.shape[0], step):
            rows = X[first : first + step]
            yield rows.shape[0], {"X": gpu.matrix(rows), "trees": trees}
