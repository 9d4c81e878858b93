"""The stages of `benchmarks.gpu`. Each yields (name, finding) pairs, and exits if a check fails."""

import dataclasses
import json
import platform
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import joblib
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import gpuirf
from gpuirf._backends.cuda import backend, runtime
from gpuirf._backends.cuda.device import Device
from gpuirf._backends.cuda.wave import Tuning
from tests import helpers
from tests import parity as random_fits
from tests.harness.device import DeviceArray, HostDevice

from .gpu_timing import breakdown, timed
from .workloads import WORKLOADS, synthetic

Findings = Iterator[tuple[str, Any]]


@dataclasses.dataclass(frozen=True)
class Size:
    rehearsal: bool = False
    n_rows: int = 1_000_000
    n_columns: int = 100
    n_trees: int = 100
    max_depth: int = 10
    repeats: int = 5
    many_cells: tuple[int, int] = (2_400_000, 1000)  # a tenth of the rows lie past cell 2**31
    tests: str = ""  # which parity tests to run, as for pytest's -k


SIZES = {
    "full": Size(),
    "rehearsal": Size(
        rehearsal=True,
        n_rows=400,
        n_columns=4,
        n_trees=2,
        max_depth=2,
        repeats=1,
        many_cells=(2400, 5),
        tests="three_paths or a_sweep_takes",
    ),
}

# Each is tried with the other settings at their defaults.
TRIALS: list[dict[str, int]] = [
    *({"tiny_rows": n} for n in (0, 16)),
    *({"large_rows": n, "large_rows_per_env": n // 8} for n in (2048, 8192, 131072, 2**24)),
    *({"large_tile": n} for n in (2048, 4096, 32768)),
    *({"cut_tile": n} for n in (256, 4096)),
    *({"wave_bytes": n << 30} for n in (1, 32)),
]


def device(size: Size) -> Findings:
    gpu = _device(size)
    yield "gpu", gpu.name
    yield "free_bytes", gpu.free_bytes()
    yield "cpu_cores", joblib.cpu_count()
    versions = {name: import_module(name).__version__ for name in ("numpy", "numba", "sklearn")}
    if not size.rehearsal:
        cupy = import_module("cupy")
        versions["cupy"] = cupy.__version__
        versions["driver"] = cupy.cuda.runtime.driverGetVersion()
        versions["nvrtc"] = cupy.cuda.nvrtc.getVersion()
    yield "versions", versions | {"python": platform.python_version()}


class _TestsOnTheGpu:
    """A pytest plugin that keeps the tests which use the GPU, and lists their outcomes."""

    def __init__(self) -> None:
        self.outcomes: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if "cuda" in item.fixturenames]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome].append(report.nodeid)


def parity(size: Size) -> Findings:
    if not size.rehearsal:
        _device(size)  # with none, the tests would quietly pass on the harness
    plugin = _TestsOnTheGpu()
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-k", size.tests]
    code = pytest.main([*options, "tests/backends"], [plugin])
    yield "passed", len(plugin.outcomes["passed"])
    yield "not_passed", plugin.outcomes["failed"] + plugin.outcomes["skipped"]
    if code or plugin.outcomes["skipped"]:
        raise SystemExit("Some parity tests did not pass.")


def timings(size: Size) -> Findings:
    gpu = _device(size)
    train, holdout = synthetic(size.n_rows, size.n_columns)
    yield "size", {"shape": train.X.shape, "trees": size.n_trees, "depth": size.max_depth}

    def fit(forest: Any, X: Any = train.X) -> Any:
        return forest.fit(X, train.y, env=train.env)

    def fit_figures(forest: Any, X: Any = train.X, repeats: int = size.repeats) -> dict[str, Any]:
        figures, _ = timed(partial(fit, forest, X), repeats)
        auc = roc_auc_score(holdout.y, forest.predict_proba(holdout.X)[:, 1])
        return figures | {"nodes_per_tree": forest.n_nodes_.mean(), "holdout_auc": auc}

    invariant = _invariant(size)
    yield "fit_invariant", fit_figures(invariant)
    yield "fit_breakdown", breakdown(partial(fit, invariant), gpu)

    penalties = np.geomspace(1e-4, 10, 32)
    sweep = partial(
        gpuirf.penalty_sweep,
        _invariant(size),
        train.X,
        train.y,
        env=train.env,
        penalties=penalties,
        holdout=holdout,
    )
    yield "sweep_32", timed(sweep, 1)[0] | {"penalties": penalties[[0, -1]].tolist()}

    on_gpu = (DeviceArray if size.rehearsal else import_module("cupy").asarray)(train.X)
    yield "predict_from_device", timed(partial(invariant.predict_proba, on_gpu), size.repeats)[0]
    yield "fit_from_device", fit_figures(_invariant(size), on_gpu)

    on_cpu = _invariant(size).set_params(backend="cpu")
    yield "fit_on_cpu", fit_figures(on_cpu, repeats=1)
    same = _same_forest(invariant, on_cpu)
    yield "same_forest_as_cpu", same

    yield "fit_plain", fit_figures(_invariant(size).set_params(invariance_penalty=0))
    stable = gpuirf.StableForestClassifier(
        size.n_trees, max_depth=size.max_depth, backend="cuda", random_state=0
    )
    yield "fit_stable", fit_figures(stable, repeats=min(size.repeats, 3))
    yield "predict_breakdown", breakdown(partial(invariant.predict_proba, on_gpu), gpu)
    yield "sweep_breakdown", breakdown(sweep, gpu)
    if not same:
        raise SystemExit("The GPU and the CPU grew different forests.")


def many_cells(size: Size) -> Findings:
    """The last column gives the class away, so one split must part the classes exactly."""
    _device(size)
    (n_rows, n_columns), rng = size.many_cells, np.random.default_rng(0)
    X = np.tile(rng.random((1200, n_columns), np.float32), (n_rows // 1200, 1))
    X[:, -1] = rng.integers(100, size=n_rows)
    y, env = X[:, -1] >= 30, np.arange(n_rows) % 8
    forest = _invariant(size).set_params(n_estimators=1, max_features=None, bootstrap=False)
    tree = forest.fit(X, y, env=env)._forest
    checks = {
        "one_split_on_the_last_column": tree.feature.tolist() == [n_columns - 1, -1, -1],
        "every_row_counted": tree.weight.tolist() == [n_rows, n_rows - y.sum(), y.sum()],
        "every_row_predicted": np.array_equal(forest.predict(X), y),
    }
    yield "cells", X.size
    yield from checks.items()
    if not all(checks.values()):
        raise SystemExit(f"The signal in the last column was lost: {checks}")


def memcheck(size: Size) -> Findings:
    _device(size)
    if not size.rehearsal:
        import_module("cupy").cuda.set_allocator(None)  # inside a pool, an overrun goes unseen
    yield from _small_fits()


def racecheck(size: Size) -> Findings:
    _device(size, find_races=True)
    yield from _small_fits()


def tuning(size: Size) -> Findings:
    """The fit under other cut-offs. The default comes first and last, which shows the noise."""
    gpu = _device(size)
    train, _ = synthetic(size.n_rows, size.n_columns)
    first = _invariant(size).fit(train.X, train.y, env=train.env)
    fit = partial(_invariant(size).fit, train.X, train.y, env=train.env)
    trials = {", ".join(f"{k}={v}" for k, v in changes.items()): changes for changes in TRIALS}
    for name, changes in {"default": {}, **trials, "default again": {}}.items():
        with mock.patch.object(backend, "TUNING", Tuning(**changes)):
            figures, forest = timed(fit, min(size.repeats, 3))
            parts = breakdown(fit, gpu)
        yield name, figures | {"parts": {part: parts[part]["seconds"] for part in parts}}
        if not _same_forest(forest, first):
            raise SystemExit(f"The forest changed with {name}.")


def _small_fits() -> Findings:
    """Counts, and 64-bit sums, down all three paths and through every kernel."""
    for forest, n_classes in [
        (gpuirf.StableForestClassifier, 2),
        (gpuirf.TimeRobustForestRegressor, 0),
    ]:
        X, y, env = helpers.make_table(n_rows=400, n_envs=5, n_classes=n_classes, missing=0.1)
        data = {"X": X, "y": y, "env": env, "sample_weight": None if n_classes else 1 + env / 3}
        model = forest(2, max_depth=4, max_features=2, min_samples_env=0, random_state=0)
        if n_classes:
            model.set_params(max_instability=1e9)  # screens the features, and spares their trial
        with random_fits.nodes_by_path() as nodes:
            random_fits.assert_backends_agree(model, data, [0, 0.1], random_fits.SMALL_CUTOFFS)
        yield forest.__name__, nodes
        if not all(nodes[path] for path in ("tiny", "middle", "large")):
            raise SystemExit(f"The fit left a path untried: {nodes}")


def _device(size: Size, find_races: bool = False) -> Device:
    if size.rehearsal:
        harness = HostDevice(find_races=find_races)
        mock.patch.object(runtime, "find_device", lambda: (harness, "")).start()
    gpu, problem = runtime.find_device()
    if gpu is None:
        raise SystemExit(f"{problem} To try this script with no GPU, pass --rehearse.")
    return gpu


def _invariant(size: Size) -> Any:
    return gpuirf.InvariantRandomForestClassifier(
        size.n_trees,
        max_depth=size.max_depth,
        invariance_penalty=WORKLOADS["large"].penalty,
        min_samples_env=0,
        backend="cuda",
        random_state=0,
    )


def _same_forest(a: Any, b: Any) -> bool:
    pairs = zip(a._forest.arrays().values(), b._forest.arrays().values(), strict=True)
    return all(x.tobytes() == y.tobytes() for x, y in pairs)


STAGES: dict[str, Callable[[Size], Findings]] = {
    stage.__name__: stage
    for stage in (device, parity, timings, many_cells, memcheck, racecheck, tuning)
}


def main(stage: str, size: str, out: str) -> None:
    """Write a line for each finding at once, so that a stage which is cut short keeps them."""
    with open(out, "w") as file:
        for finding in STAGES[stage](SIZES[size]):
            print(json.dumps(finding), file=file, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
