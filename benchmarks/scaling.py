"""Start-up, one-row latency, and how time grows with the input: python -m benchmarks.scaling."""

import os
import subprocess
import sys
import tempfile
from typing import Any

from .clock import seconds
from .contenders import CONTENDERS, KINDS, Settings
from .workloads import synthetic

_FIRST_FIT = """
import gpuirf
train, holdout = gpuirf.datasets.make_classification_task(1000, random_state=0)
gpuirf.StableForestClassifier(backend="cpu").fit(train.X, train.y, env=train.env).predict(holdout.X)
"""


def start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}

        def process() -> None:
            subprocess.run([sys.executable, "-c", _FIRST_FIT], env=env, check=True)

        print(f"import, fit and predict, with nothing compiled: {seconds(process, 1):.1f} s")
        print(f"the same in a later process: {seconds(process):.1f} s")


def _forest(kind: str, n_trees: int = 100) -> Any:
    return CONTENDERS[f"gpuirf {kind}"].make(Settings(n_trees, 10, 7, 50, 2, False, 1e-3))


def one_row() -> None:
    train, _ = synthetic(200_000, 50)
    model = _forest("plain").fit(train.X, train.y, env=train.env)
    taken = seconds(lambda: model.predict_proba(train.X[:1]), repeats=1000)
    print(f"predicting one row: {1000 * taken:.2f} ms")


def _fit_seconds(kind: str, n_rows: int = 100_000, n_trees: int = 100, n_envs: int = 8) -> float:
    train, _ = synthetic(n_rows, 50, n_envs)
    return seconds(lambda: _forest(kind, n_trees).fit(train.X, train.y, env=train.env), budget=10)


def growth() -> None:
    print("time at ten times the input, over the time at 100,000 × 50, 100 trees, 8 environments:")
    for kind in KINDS:
        base = _fit_seconds(kind)
        rows = _fit_seconds(kind, n_rows=1_000_000) / base
        trees = _fit_seconds(kind, n_trees=1000) / base
        envs = _fit_seconds(kind, n_envs=80) / base
        print(
            f"  {kind:9}  rows {rows:.1f}  trees {trees:.1f}  environments {envs:.1f}", flush=True
        )


if __name__ == "__main__":
    start_up()
    one_row()
    growth()
