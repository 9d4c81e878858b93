"""What a boosting round asks of the host. No GPU is needed.

    python -m benchmarks.gpu_rounds    # writes benchmarks/results/gpu_rounds.csv

A fit runs on the host harness, which needs g++ on Linux. It is then timed on a device that does no
work, and gives back what the harness did. So the time is this library's own, without the kernels,
CuPy or the driver. No figure here is a time on a GPU.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import gpuirf
from gpuirf._backends.cuda import runtime
from gpuirf._backends.cuda.device import Memory
from tests.harness.device import DeviceArray, HostDevice

from .reporting import Table, markdown
from .workloads import synthetic

RESULTS = Path(__file__).parent / "results" / "gpu_rounds.csv"
CASES: dict[str, dict[str, Any]] = {
    "the defaults": {"n_rounds": 20},
    "with intercepts": {"n_rounds": 20, "env_intercepts": True},
    "10 classes": {"n_rounds": 6, "n_classes": 10},
    "depth 12": {"n_rounds": 6, "max_depth": 12},
}
_COUNTED = {
    "synchronisations": "waits for the device",
    "launches": "launches",
    "clears": "memsets",
    "allocations": "allocations",
    "host_ms": "host time, ms",
}


class _Harness(HostDevice):
    """Keeps what it gives back."""

    def __init__(self) -> None:
        super().__init__()
        self.answers: list[Any] = []

    def download(self, memory: Memory, n_bytes: int) -> Any:
        self.answers.append(super().download(memory, n_bytes))
        return self.answers[-1].copy()


class _Playback(HostDevice):
    def __init__(self, answers: list[Any]) -> None:
        super().__init__()
        self._answers = iter(answers)

    def allocate(self, n_bytes: int) -> Memory:
        return Memory(None, None, 0)

    def upload(self, memory: Memory, data: Any) -> Any:
        return lambda: None

    def as_matrix(self, memory: Memory, like: Any) -> Any:
        return DeviceArray(like)

    def download(self, memory: Memory, n_bytes: int) -> Any:
        return next(self._answers).copy()

    def clear(self, *args: Any) -> None:
        pass

    sort = clear

    def launch(self, *args: Any) -> None:
        for argument in args[-1]:
            argument.__array_interface__  # noqa: B018 (as CuPy does)


def round_costs(
    n_rows: int, n_rounds: int, n_classes: int = 2, repeats: int = 1, **params: Any
) -> dict[str, float]:
    """What each of `n_rounds` more rounds adds to a fit, with its share of fetching the trees.

    Every upload and every download waits for the device.
    """
    train, _ = synthetic(n_rows, 16)
    y = train.y if n_classes == 2 else np.argsort(np.argsort(train.X[:, 0])) * n_classes // n_rows
    booster = gpuirf.StableBoostingClassifier(
        invariance_penalty=1, env_intercepts=False, max_instability=None, backend="cuda"
    ).set_params(random_state=0, **params)

    def milliseconds(n_estimators: int, device: HostDevice) -> float:
        booster.set_params(n_estimators=n_estimators)
        with mock.patch.object(runtime, "find_device", lambda *_: device):
            began = time.thread_time()
            booster.fit(train.X, y, env=train.env)
            return 1000 * (time.thread_time() - began)

    def costs(n_estimators: int, harness: _Harness) -> dict[str, float]:
        return {
            "synchronisations": harness.traffic["uploads"] + harness.traffic["downloads"],
            "launches": harness.launches.total(),
            "clears": harness.traffic["clears"],
            "allocations": harness.traffic["allocations"],
            "host_ms": milliseconds(n_estimators, _Playback(harness.answers)),
        }

    fits = [(2, _Harness()), (2 + n_rounds, _Harness())]
    for fit in fits:
        milliseconds(*fit)
    # The two fits take turns, or a drift in the machine's speed would pass for their difference.
    turns = [[costs(*fit) for fit in fits] for _ in range(repeats)]
    return {
        name: median(many[name] - few[name] for few, many in turns) / n_rounds for name in _COUNTED
    }


def tables(results: pd.DataFrame) -> dict[str, Table]:
    rows = [[case, *(f"{n:g}" for n in costs)] for case, *costs in results.itertuples(index=False)]
    return {"gpu round": (["each round", *_COUNTED.values()], rows)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_rounds", description=__doc__)
    parser.add_argument("--repeats", type=int, default=50, help="the median time is kept")
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args(arguments)
    results = pd.DataFrame(
        {"case": case} | round_costs(1000, repeats=options.repeats, **params)
        for case, params in CASES.items()
    ).round(2)
    results.to_csv(options.out, index=False)
    print(*(markdown(*table) for table in tables(results).values()), sep="\n\n")


if __name__ == "__main__":
    main()
