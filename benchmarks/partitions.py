"""Fit a Parquet table of three times the memory limit: python -m benchmarks.partitions.

Two workers of one thread, beside a local fit on two threads. Each fit has a process of its own, and
its time includes reading the files. It needs 6 GB of temporary disk, and 17 GB of memory for the
local fit. Memory is read from /proc.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import gpuirf

from .measure import resident_megabytes
from .reporting import Table, markdown

_RESULTS = Path(__file__).parent / "results" / "partitions.csv"
_LIMIT, _N_NUMBERS, _N_FILES, _ROUNDS = 1_800_000_000, 600, 96, 4
_FILE_ROWS = -(-3 * _LIMIT // (8 * _N_NUMBERS * _N_FILES))


def _file(k: int) -> pd.DataFrame:
    """Of its numbers, four matter."""
    rng = np.random.default_rng(k)
    X = rng.normal(size=(_N_NUMBERS, _FILE_ROWS))
    score = X[0] + X[1] * X[2] + np.sin(2 * X[3]) + rng.normal(size=_FILE_ROWS)
    return pd.DataFrame(X.T).add_prefix("x").assign(site=k % 8, y=score > 0)


def _model(n_jobs: int = -1) -> Any:
    return gpuirf.StableBoostingClassifier(
        _ROUNDS, env_column="site", backend="cpu", n_jobs=n_jobs, random_state=0
    )


def _warm_up() -> None:
    """Compile, or load what was compiled."""
    table = _file(0).iloc[:2000, -8:].assign(site=np.arange(2000) % 3)
    _model(1).fit(table.drop(columns="y"), table["y"])


def _peak() -> float:
    return resident_megabytes("VmHWM")


def _result(way: str, model: Any, started: float, worker_mb: float) -> dict[str, Any]:
    taken, peak, holdout = time.perf_counter() - started, _peak(), _file(_N_FILES)
    auc = roc_auc_score(holdout.pop("y"), model.predict_proba(holdout)[:, 1])
    return {"fit": way, "seconds": taken, "client_mb": peak, "worker_mb": worker_mb, "auc": auc}


def _locally(folder: str) -> dict[str, Any]:
    _warm_up()
    started, X = time.perf_counter(), pd.read_parquet(folder)
    y = X.pop("y")
    return _result("local", _model(2).fit(X, y), started, np.nan)


def _on_a_cluster(folder: str) -> dict[str, Any]:
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    _warm_up()
    options = {"threads_per_worker": 1, "memory_limit": _LIMIT, "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        client.run(_warm_up)
        workers, started, X = client.run(os.getpid), time.perf_counter(), dd.read_parquet(folder)
        model = gpuirf.distributed.fit(client, _model(), X.drop(columns="y"), X["y"])
        assert client.run(os.getpid) == workers, "A worker passed its limit, and was restarted."
        return _result("Dask", model, started, max(client.run(_peak).values()))


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' table, from a results file."""

    def gigabytes(megabytes: float) -> str:
        return "" if np.isnan(megabytes) else f"{megabytes / 1000:.2f}"

    sizes = ["table_mb", "limit_mb", "client_mb", "worker_mb"]
    header = ["fit", "table, GB", "limit", "client's peak", "a worker's peak", "seconds", "AUC"]
    rows = [
        [own["fit"], *map(gigabytes, own[sizes]), f"{own['seconds']:.0f}", f"{own['auc']:.4f}"]
        for _, own in results.iterrows()
    ]
    return {"partitions": (header, rows)}


def main(file: Path = _RESULTS) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for k in range(_N_FILES):
            _file(k).to_parquet(f"{folder}/{k:02}.parquet", compression=None, use_dictionary=False)
        size, found = sum(path.stat().st_size for path in Path(folder).iterdir()), []
        for fit in _on_a_cluster, _locally:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                found.append(process.submit(fit, folder).result())
    results = pd.DataFrame(found).assign(table_mb=size / 1e6, limit_mb=[_LIMIT / 1e6, np.nan])
    results.round(5).to_csv(file, index=False)
    print(markdown(*tables(results)["partitions"]))


if __name__ == "__main__":
    main()
