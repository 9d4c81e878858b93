"""A booster's running scores, which stay on the device with their table."""

from dataclasses import replace
from typing import Any

from gpuirf._backends.protocol import Objective, Table
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .device import Launcher, pack
from .table import table_record, trees_record


class CudaScores:
    def __init__(self, gpu: Launcher, table: Table, objective: Objective) -> None:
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
        self._records = {
            "table": table_record(gpu, self._table),
            "running": pack("Running", running),
        }

    def measure(self, intercepts: Array) -> Array:
        totals = self._gpu.zeros("i64", *intercepts.shape, 3)
        self._launch("measure", intercepts=self._gpu.upload("f64", intercepts), totals=totals)
        return self._gpu.download(totals)

    def table(self, output: int) -> Table:
        self._launch("write_sums", output=output, sums=self._sums)
        return self._table

    def add(self, output: int, forest: Forest) -> None:
        self._launch("add_leaves", output=output, trees=trees_record(self._gpu, forest))

    def _launch(self, kernel: str, **args: Any) -> None:
        self._gpu.launch("boost.cu", kernel, self._n_rows, **self._records, **args)
