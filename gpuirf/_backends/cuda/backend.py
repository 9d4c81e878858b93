"""The CUDA side of the protocol."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from gpuirf._backends.host.score import score_branches
from gpuirf._backends.protocol import N_BUCKETS, Bins, Branches, Plan, Sample, Scores, Table, Wanted
from gpuirf._model.forest import Forest
from gpuirf._types import Array, Matrix, on_device

from . import source
from .binning import bin_matrix
from .device import Device, Launcher
from .wave import Tuning, WaveGrower, table_record

TUNING = Tuning()


class CudaBackend:
    name: ClassVar[str] = "cuda"

    def __init__(self, device: Device) -> None:
        self._gpu = Launcher(device)

    def send(self, X: Matrix) -> Callable[[], Matrix]:
        return lambda: X

    def bin(self, X: Matrix, order: Array, weight: Array | None, max_bins: int) -> Bins:
        return bin_matrix(self._gpu, X, order, weight, max_bins)

    def host_codes(self, bins: Bins) -> Array:
        return self._gpu.download(bins.codes)

    def tally(self, table: Table, buckets: Array, features: range) -> Array:
        gpu = self._gpu
        out = gpu.zeros("i64", len(features), len(table.env_start) - 1, table.n_totals, N_BUCKETS)
        gpu.launch(
            "tally.cu",
            "tally",
            -(-len(table.entries) // source.constant("tally.cu", "TALLY_ROWS")) * len(features),
            table=table_record(gpu, table),
            buckets=gpu.upload("u8", buckets),
            first_feature=features.start,
            n_features=len(features),
            out=out,
        )
        return gpu.download(out)

    def grow(self, table: Table, plan: Plan, trees: range, penalties: Array) -> Iterator[Branches]:
        """Grow in waves. One that runs out of memory is halved: its trees, then its penalties."""
        grower = WaveGrower(self._gpu, TUNING, table, plan)
        budget = min(TUNING.wave_bytes, self._gpu.device.free_bytes() // 2)
        n_trees = max(1, budget // grower.bytes_per_tree(penalties))
        n_penalties, left = len(penalties), range(len(penalties))
        while trees:
            wave, which = trees[:n_trees], left[:n_penalties]
            try:
                part = grower.grow(wave, penalties, which)
            except MemoryError as error:
                if len(wave) > 1:
                    n_trees = len(wave) // 2
                elif len(which) > 1:
                    n_trees, n_penalties = 1, len(which) // 2
                else:
                    needed = grower.bytes_per_tree(penalties[which])
                    raise MemoryError(
                        f"Even one tree at a time does not fit: it needs about {needed:,} bytes "
                        f"beside the binned table. {error}"
                    ) from None
                continue
            yield part
            left = left[n_penalties:]
            if not left:
                trees, left = trees[n_trees:], range(len(penalties))

    def score(
        self,
        table: Table,
        plan: Plan,
        penalties: Array,
        wanted: Sequence[Wanted],
        samples: Sequence[Sample],
    ) -> Scores:
        parts = self.grow(table, plan, range(max(own.n_trees for own in wanted)), penalties)
        return score_branches(parts, table, wanted, samples, 1)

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
        trees = {
            "routes": gpu.upload("Route", forest.routes),
            "start": gpu.upload("i64", forest.start),
            "value": gpu.upload("f64", forest.value),
            "n_trees": forest.n_trees,
            "n_outputs": forest.value.shape[1],
        }
        # Two batches are alive at a time, and a device array may need converting to float64.
        row_bytes = out_bytes + (8 if on_device(X) else X.itemsize) * X.shape[1]
        step = max(1, gpu.device.free_bytes() // (3 * row_bytes))
        for first in range(0, X.shape[0], step):
            rows = X[first : first + step]
            yield rows.shape[0], {"X": gpu.matrix(rows), "trees": trees}
