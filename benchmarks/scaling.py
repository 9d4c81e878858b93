"""Start-up, one-row latency, and how time grows with the input.

python -m benchmarks.scaling [--out FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from .clock import seconds
from .contenders import CONTENDERS, KINDS, Settings
from .reporting import Table, markdown
from .workloads import synthetic

_FIRST_FIT = """
import gpuirf
train, holdout = gpuirf.datasets.make_classification_task(1000, random_state=0)
gpuirf.StableForestClassifier(backend="cpu").fit(train.X, train.y, env=train.env).predict(holdout.X)
"""
_TEN_TIMES = {
    "rows": {"n_rows": 1_000_000},
    "trees": {"n_trees": 1000},
    "environments": {"n_envs": 80},
}


def start_up() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}

        def process() -> None:
            subprocess.run([sys.executable, "-c", _FIRST_FIT], env=env, check=True)

        return {"first process": seconds(process, 1), "later process": seconds(process)}


def _forest(kind: str, n_trees: int = 100) -> Any:
    return CONTENDERS[f"gpuirf {kind}"].make(Settings(n_trees, 10, 7, 50, 2, False, 1e-3))


def one_row() -> dict[str, float]:
    train, _ = synthetic(200_000, 50)
    model = _forest("plain").fit(train.X, train.y, env=train.env)
    return {"one row": seconds(lambda: model.predict_proba(train.X[:1]), repeats=1000)}


def _fit_seconds(kind: str, n_rows: int = 100_000, n_trees: int = 100, n_envs: int = 8) -> float:
    train, _ = synthetic(n_rows, 50, n_envs)
    return seconds(lambda: _forest(kind, n_trees).fit(train.X, train.y, env=train.env), budget=5)


def growth() -> dict[str, float]:
    sizes = {"base": {}, **_TEN_TIMES}
    return {f"{k}, {name}": _fit_seconds(k, **size) for k in KINDS for name, size in sizes.items()}


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' tables, from a results file."""
    taken = dict(zip(results["what"], results["seconds"], strict=True))
    times = {
        "a process that imports, fits and predicts, with nothing compiled": (
            f"{taken['first process']:.1f} s"
        ),
        "the same later; most of it is importing scikit-learn, pandas and Numba": (
            f"{taken['later process']:.1f} s"
        ),
        "predicting one row from 100 trees": f"{1000 * taken['one row']:.2f} ms",
    }
    factors = [
        [k, *(f"{taken[f'{k}, {name}'] / taken[f'{k}, base']:.1f}" for name in _TEN_TIMES)]
        for k in KINDS
    ]
    return {
        "start-up": (["what", "time"], [list(pair) for pair in times.items()]),
        "growth": (["forest", *_TEN_TIMES], factors),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder for scaling.csv")
    args = parser.parse_args()
    taken = start_up() | one_row() | growth()
    results = pd.DataFrame(taken.items(), columns=["what", "seconds"])
    for table in tables(results).values():
        print(markdown(*table), end="\n\n")
    if args.out:
        results.to_csv(args.out / "scaling.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
