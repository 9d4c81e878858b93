"""A booster whose rounds stay on the device.

A round's trees grow as one wave, whatever their outputs, or as a few if memory is short. Shallow
trees need no read-back, so their wave is recorded once and replayed in every round.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuirf._backends.boosting import Objective, RoundPlan
from gpuirf._backends.host.extract import extract_rounds
from gpuirf._backends.protocol import SPLIT, Branches, Plan, Table
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .device import Launcher, Packed, Recording, pack
from .sizing import Sizing
from .wave import WaveGrower

# Room for every node of a deeper tree would mostly go unused, so its levels are read back.
MOST_RECORDED_DEPTH = 8
# Trees come to the host when so many splits wait on the device, which few fits reach.
STORE_SPLITS = 1 << 18
_BYTES_PER_SPLIT = 112


class _Store:
    """The waves' `Branches`. A recorded wave's have gaps, which no node points to."""

    def __init__(self, gpu: Launcher, table: Table, plan: Plan, rounds: RoundPlan) -> None:
        self._gpu, self._keep = gpu, rounds.keep_trees
        self._bounded = plan.monotonic is not None
        self._values = {"origin": table.units.origin, "unit": table.units.target}
        self._values["shrinkage"] = rounds.shrinkage
        self._waiting: list[tuple[range, int, int]] = []  # trees, and where their splits lie
        self._fetched: list[Branches] = []
        self._used = self._capacity = 0

    def make_room(self, n_splits: int) -> Packed:
        """The `Store` for the next wave. It is the same record for as long as the waves fit."""
        gpu = self._gpu
        if self._used + n_splits > self._capacity:
            self.branches()
        if n_splits > self._capacity:
            roomy = min(STORE_SPLITS, gpu.device.free_bytes() // (8 * _BYTES_PER_SPLIT))
            n = max(n_splits, roomy * self._keep)
            buffers = {
                "splits": gpu.empty("Split", n),
                "first": gpu.empty("i32", 2 * n),
                "totals": gpu.empty("i64", 2 * n, 2),
                "bounds": gpu.empty("f64", 2 * n, 2) if self._bounded else None,
            }
            self._record, self._capacity = pack("Store", buffers | self._values | {"at": 0}), n
        self._record.set(at=self._used)
        return self._record

    def add(self, trees: range, n_splits: int) -> None:
        if self._keep:
            self._waiting.append((trees, self._used, self._used + n_splits))
            self._used += n_splits

    def branches(self) -> list[Branches]:
        if self._waiting:
            gpu, buffers, n = self._gpu, self._record.fields, self._used
            splits = gpu.download(buffers["splits"], n).view(SPLIT)
            first, totals = (gpu.download(buffers[name], 2 * n) for name in ("first", "totals"))
            bounds = gpu.download(buffers["bounds"], 2 * n) if self._bounded else np.empty((0, 2))
            for trees, begin, end in self._waiting:
                nodes = (array[2 * begin : 2 * end] for array in (first, totals, bounds))
                self._fetched.append(Branches(trees, range(1), splits[begin:end], *nodes))
            self._waiting, self._used = [], 0
        return self._fetched


class _Totals:
    """An evaluation's totals, which are summed and read back only if they are asked for."""

    def __init__(self, measure: Callable[[], Array]) -> None:
        self._measure = cache(measure)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._measure(), dtype, copy=copy)


class CudaBooster:
    def __init__(
        self,
        gpu: Launcher,
        sizing: Sizing,
        table: Table,
        objective: Objective,
        plan: Plan,
        rounds: RoundPlan,
    ) -> None:
        self._gpu, self._table, self._rounds = gpu, table, rounds
        self._n_rows, self._n_outputs = len(table.entries), objective.n_outputs
        self._penalties, self._n_trees = np.array([rounds.penalty], np.float64), 0
        self._recorded = plan.rule.max_depth <= MOST_RECORDED_DEPTH
        self._recording: tuple[Recording, Packed, int] | None = None
        self._store = _Store(gpu, table, plan, rounds)

        running = objective._asdict() | {
            "y": gpu.upload("f64", objective.y),
            "weight": gpu.upload("f64", objective.weight),
            "scores": gpu.zeros("f64", self._n_outputs, self._n_rows),
            "expected": gpu.empty("f64", self._n_outputs, self._n_rows),
            "smoothing": 0.0,
        }
        self._running = pack("Running", running)
        self._offsets = np.zeros((self._n_outputs, len(table.env_start) - 1))
        self._intercepts = gpu.zeros("f64", *self._offsets.shape)
        self._totals = gpu.empty("i64", *self._offsets.shape, 3)

        budget = min(sizing.tuning.wave_bytes, gpu.device.free_bytes() // 2)
        per_tree = sizing.bytes_per_tree(self._penalties) + 36 * self._n_rows  # sums and leaves
        self._wave_trees = max(1, budget // per_tree)
        most_outputs = 1 + -(-(self._wave_trees - 1) // rounds.trees_per_output)
        self._sums = gpu.empty("i64", min(most_outputs, self._n_outputs) * self._n_rows, 4)
        self._grower = WaveGrower(gpu, sizing, table, plan, rounds, self._sums)
        self._records = {"table": self._grower.table, "running": self._running}

    def evaluate(self, offsets: Array, smoothing: float) -> _Totals:
        gpu = self._gpu
        if not np.array_equal(offsets, self._offsets):
            self._offsets = offsets.copy()
            gpu.write(self._intercepts, offsets)
        self._running.set(smoothing=smoothing)
        gpu.launch("boost.cu", "expect", self._n_rows, **self._records, intercepts=self._intercepts)
        return _Totals(self._measure)

    def _measure(self) -> Array:
        gpu = self._gpu
        gpu.clear(self._totals)
        gpu.launch("boost.cu", "measure", self._n_rows, **self._records, totals=self._totals)
        return gpu.download(self._totals)

    def grow_round(self) -> None:
        stop = self._n_trees + self._n_outputs * self._rounds.trees_per_output
        while self._n_trees < stop:
            trees = range(self._n_trees, stop)[: self._wave_trees]
            try:
                n_splits = (
                    self._replay(trees) if self._recorded else self._grow(self._gpu, trees)[1]
                )
            except MemoryError:  # it comes before any score is changed
                if len(trees) == 1:
                    raise
                self._wave_trees = len(trees) // 2
                continue
            self._store.add(trees, n_splits)
            self._n_trees = trees.stop

    def _replay(self, trees: range) -> int:
        """The first wave is the largest, so its launches have room for every other."""
        if self._recording is None:
            recording = Recording(self._gpu)
            self._recording = recording, *self._grow(recording, trees)
        recording, wave, n_splits = self._recording
        wave.set(first_tree=trees.start, n_trees=len(trees))
        self._store.make_room(n_splits)
        recording.replay()
        return n_splits

    def _grow(self, gpu: Launcher, trees: range) -> tuple[Packed, int]:
        """Grow, store and add the trees. Return their `Wave`, and their room in the store."""
        wave, n_threads = self._grower.start(gpu, trees, self._penalties), self._sums.shape[0]
        gpu.launch("boost.cu", "write_sums", n_threads, **self._records, wave=wave, sums=self._sums)
        levels, leaf_of = self._grower.grow_levels(gpu, wave)
        n_splits = levels[-1].first_split + levels[-1].n_splits
        store = self._store.make_room(n_splits)
        for level in levels:
            args = {"level": level.record(self._table), "store": store}
            gpu.launch("boost.cu", "store_level", 2 * level.n_splits, **args)
        leaves = {"store": store, "leaf_of": leaf_of, "last_level": 2 * levels[-1].first_split}
        gpu.launch("boost.cu", "add_leaves", n_threads, **self._records, wave=wave, **leaves)
        return wave, n_splits

    def scores(self) -> Array:
        return self._gpu.download(self._running.fields["scores"])

    def trees(self) -> Forest:
        return extract_rounds(self._store.branches(), self._rounds, self._table)

    def close(self) -> None:
        vars(self).clear()
