"""A booster's running scores, which stay on the device with their table."""

from dataclasses import replace
from typing import Any

from gpuirf._backends.boosting import Objective, RoundPlan
from gpuirf._backends.host.rounds import Rounds
from gpuirf._backends.protocol import Backend, Plan, Table
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .device import Launcher, pack
from .table import table_record, trees_record


class CudaBooster(Rounds):
    def __init__(
        self,
        backend: Backend,
        gpu: Launcher,
        table: Table,
        objective: Objective,
        plan: Plan,
        rounds: RoundPlan,
    ) -> None:
        super().__init__(backend, plan, rounds)
        self._gpu, self._n_rows = gpu, len(table.entries)
        sums: Any = gpu.empty("i64", self._n_rows, 4)
        self._table, self._sums = replace(table, sums=sums), sums
        running = {
            **objective._asdict(),
            "y": gpu.upload("f64", objective.y),
            "weight": gpu.upload("f64", objective.weight),
            "scores": gpu.zeros("f64", objective.n_outputs, self._n_rows),
            "expected": gpu.empty("f64", objective.n_outputs, self._n_rows),
        }
        self._scores = running["scores"]
        self._records = {
            "table": table_record(gpu, self._table),
            "running": pack("Running", running),
        }

    def evaluate(self, offsets: Array, smoothing: float) -> Array:
        totals, self._smoothing = self._gpu.zeros("i64", *offsets.shape, 3), smoothing
        intercepts = self._gpu.upload("f64", offsets)
        self._launch("measure", intercepts=intercepts, smoothing=smoothing, totals=totals)
        return self._gpu.download(totals)

    def scores(self) -> Array:
        return self._gpu.download(self._scores)

    def _steps(self, output: int) -> Table:
        self._launch("write_sums", output=output, smoothing=self._smoothing, sums=self._sums)
        return self._table

    def _add(self, output: int, forest: Forest) -> None:
        self._launch("add_leaves", output=output, trees=trees_record(self._gpu, forest))

    def _launch(self, kernel: str, **args: Any) -> None:
        self._gpu.launch("boost.cu", kernel, self._n_rows, **self._records, **args)
