"""What a boosting round asks of the host, and how much of a GPU a level fills. No GPU is needed.

    python -m benchmarks.gpu_rounds    # writes benchmarks/results/gpu_rounds.csv

The kernels run on the host harness, which needs g++ on Linux. Their time is left out, and so is the
time that CuPy and the driver would take for each call. No figure here is a time on a GPU.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import gpuirf
from gpuirf._backends.cuda import backend, runtime
from gpuirf._backends.cuda.device import Buffer, Launcher
from gpuirf._backends.cuda.sizing import Tuning
from tests.harness.device import HostDevice

from .reporting import Table, markdown
from .workloads import synthetic

RESULTS = Path(__file__).parent / "results" / "gpu_rounds.csv"
CASES: dict[str, dict[str, Any]] = {
    "the defaults": {},
    "with intercepts": {"env_intercepts": True},
    "10 classes": {"n_classes": 10},
    "depth 12": {"max_depth": 12},
}
TUNINGS = {
    "fixed cut-offs": Tuning(least_large_rows=2**31, least_large_tile=2**31),
    "lowered for 132 multiprocessors": Tuning(),
}
_COUNTED = {
    "synchronisations": "waits for the device",
    "launches": "launches",
    "clears": "memsets",
    "allocations": "allocations",
    "host_ms": "host time, ms",
}


class _ClockedHarness(HostDevice):
    """Knows how much of this thread's time went on playing the device."""

    seconds = 0.0

    def _clocked(self, work: Callable[..., Any], *args: Any) -> Any:
        began = time.thread_time()
        result = work(*args)
        self.seconds += time.thread_time() - began
        return result

    def allocate(self, n_bytes: int) -> Any:
        return self._clocked(super().allocate, n_bytes)

    def clear(self, *args: Any) -> None:
        self._clocked(super().clear, *args)

    def launch(self, *args: Any) -> None:
        for argument in args[-1]:
            argument.__array_interface__  # noqa: B018 (as CuPy does)
        self._clocked(super().launch, *args)


def round_costs(n_rows: int, n_rounds: int, n_classes: int = 2, **params: Any) -> dict[str, float]:
    """What each of `n_rounds` more rounds adds to a fit, with its share of fetching the trees.

    Every upload and every download waits for the device.
    """
    train, _ = synthetic(n_rows, 16)
    y = train.y if n_classes == 2 else np.argsort(np.argsort(train.X[:, 0])) * n_classes // n_rows
    booster = gpuirf.StableBoostingClassifier(
        invariance_penalty=1, env_intercepts=False, max_instability=None, backend="cuda"
    ).set_params(random_state=0, **params)

    def costs(n_estimators: int) -> Counter[str]:
        device, began = _ClockedHarness(), time.thread_time()
        with mock.patch.object(runtime, "find_device", lambda: (device, "")):
            booster.set_params(n_estimators=n_estimators).fit(train.X, y, env=train.env)
        found = device.traffic
        found["host_ms"] = 1000 * (time.thread_time() - began - device.seconds)
        found["synchronisations"] = found["uploads"] + found["downloads"]
        found["launches"] = device.launches.total()
        return found

    costs(1)  # compiles
    few, many = costs(2), costs(2 + n_rounds)
    return {name: (many[name] - few[name]) / n_rounds for name in _COUNTED}


def counting_blocks(n_rows: int, tuning: Tuning) -> list[int]:
    """For each level of two trees of depth 6, the blocks that count rows."""
    train, _ = synthetic(n_rows, 4)
    device, download, blocks = HostDevice(), Launcher.download, []

    def spy(gpu: Launcher, buffer: Buffer, length: int | None = None) -> Any:
        found = download(gpu, buffer, length)
        if buffer.kind == "Counters":
            n_large, n_tiles = divmod(int(found["large_and_tiles"][0]), 2**32)
            blocks.append(n_tiles + int(found["block_nodes"][0]) - n_large)
        return found

    forest = gpuirf.InvariantRandomForestClassifier(
        2, max_depth=6, invariance_penalty=1e-6, bootstrap=False, backend="cuda", random_state=0
    )
    with (
        mock.patch.object(runtime, "find_device", lambda: (device, "")),
        mock.patch.object(Launcher, "download", spy),
        mock.patch.object(backend, "TUNING", tuning),
    ):
        forest.fit(train.X, train.y, env=train.env)
    return blocks


def _measure(repeats: int) -> Iterator[tuple[str, str, str, float]]:
    for case, params in CASES.items():
        runs = [
            round_costs(1000, 4 if "n_classes" in params else 20, **params) for _ in range(repeats)
        ]
        for name in _COUNTED:
            yield "round", case, name, round(statistics.median(run[name] for run in runs), 2)
    for case, tuning in TUNINGS.items():
        for depth, n_blocks in enumerate(counting_blocks(200_000, tuning)):
            yield "blocks", case, f"depth {depth}", n_blocks


def tables(results: pd.DataFrame) -> dict[str, Table]:
    def table(kind: str, title: str) -> Table:
        own = results[results["kind"] == kind]
        header = [_COUNTED.get(name, name) for name in own["name"].unique()]
        cases = own.groupby("case", sort=False)["value"]
        return [title, *header], [[case, *(f"{n:g}" for n in values)] for case, values in cases]

    return {
        "gpu round": table("round", "each round"),
        "gpu blocks": table("blocks", "blocks that count rows"),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_rounds", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args(arguments)
    results = pd.DataFrame(_measure(options.repeats), columns=["kind", "case", "name", "value"])
    results.to_csv(options.out, index=False)
    print(*(markdown(*table) for table in tables(results).values()), sep="\n\n")


if __name__ == "__main__":
    main()
