"""Fits and sweeps on a real cluster of two worker processes, against local ones."""

import os
import signal
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, WorkerPlugin
from sklearn.base import clone

import gpuirf
from gpuirf._training import cluster as _cluster

from .helpers import FORESTS, assert_same_forest, make_table, table_for


@pytest.fixture(scope="module")
def cluster():
    # Compile here first, so that the workers find the cache filled.
    X, y, env = make_table()
    gpuirf.StableForestClassifier(1).fit(X, y, env=env)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.amm.stop()
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=120)
    return cluster


class Die(WorkerPlugin):
    """Kills the chosen workers as they start their nth range of trees."""

    name = "die"

    def __init__(self, pids, nth, folder):
        self.pids, self.nth, self.folder, self.started = pids, nth, folder, 0

    def transition(self, key, start, finish, **_):
        if finish == "executing" and key.startswith("grow") and os.getpid() in self.pids:
            self.started += 1
            if self.started == self.nth:
                (self.folder / str(os.getpid())).write_text(key)
                os.kill(os.getpid(), signal.SIGKILL)


class Arrivals(SchedulerPlugin):
    """Lists the keys that clients submit."""

    name = "arrivals"

    def __init__(self):
        self.keys = []

    def update_graph(self, scheduler, *, keys, **_):
        self.keys += keys


class Copies(WorkerPlugin):
    """Lists the keys that come into a worker's memory, computed or fetched."""

    name = "copies"

    def __init__(self):
        self.keys = []

    def transition(self, key, start, finish, **_):
        if finish == "memory" and start != "memory":
            self.keys.append(key)


@pytest.mark.parametrize("forest_class", FORESTS)
def test_the_forest_is_the_local_one(client, forest_class):
    X, y, env = table_for(forest_class, missing=0.1)
    weight = np.arange(len(y)) % 3
    forest = forest_class(23, random_state=4, oob_score=True)
    local = clone(forest).fit(X, y, weight, env=env)
    assert gpuirf.distributed.fit(client, forest, X, y, weight, env=env) is forest
    assert_same_forest(forest, local)
    assert forest.get_params() == local.get_params()
    assert forest.oob_score_ == local.oob_score_


def test_a_warm_start_adds_a_single_tree_to_a_frame_of_categories(client):
    X, y, env = make_table()
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b"), "site": env})
    forest = gpuirf.StableForestClassifier(4, env_column="site", warm_start=True, random_state=0)
    forest.fit(frame, y).set_params(n_estimators=5)
    gpuirf.distributed.fit(client, forest, frame, y)
    assert_same_forest(forest, clone(forest).fit(frame, y))


def sweep(**options):
    X, y, env = make_table(n_rows=300)
    forest = gpuirf.InvariantRandomForestClassifier(12, max_depth=5, random_state=1)
    return gpuirf.penalty_sweep(
        forest, X, y, env=env, penalties=[0, 1, 1e21], n_repeats=2, holdout=(X, y, env), **options
    ).scores


def test_the_sweep_is_the_local_one_and_sends_its_training_set_once(client):
    client.register_plugin(Arrivals())
    client.register_plugin(Copies())
    pd.testing.assert_frame_equal(sweep(client=client), sweep(), check_exact=True)

    submitted = client.run_on_scheduler(
        lambda dask_scheduler: dask_scheduler.plugins["arrivals"].keys
    )
    tables = [key for key in submitted if key.startswith("table")]
    assert len(tables) == 1
    held = client.run(lambda dask_worker: dask_worker.plugins["copies"].keys)
    assert len(held) == 2
    for keys in held.values():
        assert Counter(key for key in keys if key.startswith("table")) == Counter(tables)


def test_nothing_stays_on_the_cluster(client):
    sweep(client=client)
    deadline = time.monotonic() + 30
    while left := client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks)):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


@pytest.mark.slow
def test_a_large_table_goes_without_a_warning(client, recwarn):
    X, y, env = make_table(n_rows=600_000, n_features=8)
    forest = gpuirf.InvariantRandomForestClassifier(2, max_depth=1, random_state=0)
    gpuirf.distributed.fit(client, forest, X, y, env=env)
    assert_same_forest(forest, clone(forest).fit(X, y, env=env))
    assert not [w for w in recwarn if "large graph" in str(w.message)]


def test_a_worker_without_a_gpu_refuses_cuda(client):
    if gpuirf.cuda_status()[0]:
        pytest.skip("the workers have a GPU")
    X, y, env = make_table()
    forest = gpuirf.StableForestClassifier(4, backend="cuda")
    with pytest.raises(RuntimeError, match='backend="cuda" cannot be used'):
        gpuirf.distributed.fit(client, forest, X, y, env=env)
    assert forest.backend == "cuda"
    assert not hasattr(forest, "classes_")


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr(_cluster, "__version__", "0.0.0")
    X, y, env = make_table()
    with pytest.raises(RuntimeError, match="Install the same version"):
        gpuirf.distributed.fit(client, gpuirf.StableForestClassifier(4), X, y, env=env)


def test_the_client_and_the_estimator_are_checked():
    X, y, env = make_table()
    with pytest.raises(TypeError, match=r"must be a dask\.distributed\.Client"):
        gpuirf.distributed.fit("a cluster", gpuirf.StableForestClassifier(), X, y, env=env)
    with pytest.raises(TypeError, match="Expected a gpuirf forest"):
        gpuirf.distributed.fit(None, "a forest", X, y, env=env)


def doom(client, n_workers, nth, folder):
    pids = sorted(client.run(os.getpid).values())[:n_workers]
    client.register_plugin(Die(pids, nth, folder))
    return {str(pid) for pid in pids}


@pytest.mark.slow
def test_the_sweep_survives_a_killed_worker(client, tmp_path):
    doomed = doom(client, n_workers=1, nth=3, folder=tmp_path)
    scores = sweep(client=client)
    assert {path.name for path in tmp_path.iterdir()} == doomed
    pd.testing.assert_frame_equal(scores, sweep(), check_exact=True)


@pytest.mark.slow
def test_the_fit_survives_losing_every_copy_of_the_table(client, tmp_path):
    doomed = doom(client, n_workers=2, nth=1, folder=tmp_path)
    X, y, env = make_table()
    forest = gpuirf.StableForestClassifier(24, random_state=0)
    gpuirf.distributed.fit(client, forest, X, y, env=env)
    assert {path.name for path in tmp_path.iterdir()} == doomed
    assert_same_forest(forest, clone(forest).fit(X, y, env=env))
