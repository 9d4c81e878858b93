"""Fits, sweeps and predictions on a real cluster of two worker processes, against local ones."""

import os
import signal
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, WorkerPlugin, get_task_stream
from sklearn.base import clone

import gpuirf
from gpuirf._cli import main
from gpuirf._training import cluster as _cluster
from gpuirf._training import merging

from .helpers import FORESTS, assert_same_forest, make_table, table_for


@pytest.fixture(scope="module")
def cluster():
    # Compile here first, so that the workers find the cache filled.
    X, y, env = make_table()
    gpuirf.StableForestClassifier(1).fit(X, y, env=env)
    with (
        # Or the cluster gives up on a worker that happens to be down again 15 s after its death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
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
    """Kills the chosen workers as they start their nth task of a kind."""

    name = "die"

    def __init__(self, pids, nth, folder, kind):
        self.pids, self.nth, self.folder, self.kind, self.started = pids, nth, folder, kind, 0

    def transition(self, key, start, finish, **_):
        if finish == "executing" and str(key).startswith(self.kind) and os.getpid() in self.pids:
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
    tables = [key for key in submitted if str(key).startswith("table")]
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


def mixed_table(n_rows=1500, seed=0):
    """Numbers with gaps, dates, grades, and shops of every size, some of them with one row."""
    rng = np.random.default_rng(seed)
    shop = np.minimum(rng.zipf(1.4, n_rows), 400)
    X = pd.DataFrame(
        {
            "price": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "size": rng.integers(0, 9, n_rows),
            "shop": pd.Series([f"shop {k}" for k in shop]).mask(rng.random(n_rows) < 0.05),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            "grade": pd.Categorical(rng.choice([*"abc"], n_rows), [*"cba"], ordered=True),
        }
    )
    y = X["price"].fillna(0) * np.cos(3 * shop) + np.sin(shop) + 0.3 * rng.normal(size=n_rows)
    site = rng.choice(["north", "south", "west"], n_rows)
    return X.assign(y=y, site=site, weight=rng.integers(0, 4, n_rows))


FEATURES = ["price", "size", "shop", "day", "grade"]


def in_parts(table, cuts):
    """A Dask frame that parts before these rows."""
    return from_frames(table[a:b] for a, b in pairwise([0, *cuts, len(table)]))


def from_frames(frames):
    frames = list(frames)
    return dd.from_delayed([dask.delayed(own) for own in frames], frames[0][:0], verify_meta=False)


def fit_frame(client, model, table):
    arguments = table[FEATURES], table["y"], table["weight"]
    if client is None:
        return clone(model).fit(*arguments, env=table["site"])
    return gpuirf.distributed.fit(client, clone(model), *arguments, env=table["site"])


def assert_same_model(a, b):
    assert_same_forest(a, b)
    assert a._columns == b._columns
    np.testing.assert_equal(vars(a._profile), vars(b._profile))
    np.testing.assert_array_equal(a.envs_, b.envs_)
    np.testing.assert_equal(getattr(a, "base_score_", 0), getattr(b, "base_score_", 0))


@pytest.mark.parametrize(
    "model",
    [
        gpuirf.StableEnsembleRegressor(random_state=0),
        gpuirf.StableBoostingRegressor(8, loss="quantile", quantile=0.8, random_state=0),
        gpuirf.StableEnsembleClassifier(class_weight="balanced", random_state=0),
        gpuirf.InvariantRandomForestClassifier(6, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_partitions_that_the_sample_covers_give_the_local_model(client, model):
    table = mixed_table()
    if model._classifies:
        table["y"] = pd.qcut(table["y"], 3, ["low", "mid", "high"]).astype(str)
    table.loc[:39, "shop"] = None  # which leaves the first partition with no label
    found = fit_frame(client, model, in_parts(table, [40, 40, 700]))
    local = fit_frame(None, model, table)
    assert_same_model(found, local)
    if hasattr(model, "predict_quantiles"):
        quantiles = (own.predict_quantiles(table[FEATURES], [0.1, 0.9]) for own in (found, local))
        np.testing.assert_array_equal(*quantiles)


def test_a_label_is_stored_by_its_weighted_rows_in_all_the_partitions(client):
    table = mixed_table().assign(weight=1)
    table.loc[::300, "shop"] = "one in each partition"
    table.loc[[1, 2, 3, 4, 901], ["shop", "weight"]] = "four count", 1
    table.loc[901, "weight"] = 0
    forest = gpuirf.StableForestRegressor(4, random_state=0)
    labels = fit_frame(client, forest, in_parts(table, range(300, 1500, 300)))._columns.known[2]
    assert "one in each partition" in labels
    assert "four count" not in labels


def test_a_sampled_table_scores_as_a_local_fit_however_it_is_parted(client, monkeypatch):
    monkeypatch.setattr(merging, "_ROWS", (500, 500))
    table, holdout = mixed_table(6000), mixed_table(2000, seed=1)
    model = gpuirf.StableBoostingRegressor(30, random_state=0)
    found = fit_frame(client, model, in_parts(table, [100, 2000, 5999]))
    assert_same_model(found, fit_frame(client, model, in_parts(table, [3000])))
    local = fit_frame(None, model, table)
    assert not np.array_equal(found._forest.threshold, local._forest.threshold)
    np.testing.assert_equal(vars(found._profile), vars(local._profile))
    ours, theirs = (own.score(holdout[FEATURES], holdout["y"]) for own in (found, local))
    assert ours == pytest.approx(theirs, abs=0.02)
    assert ours > 0.6
    assert found._columns.rankings


def test_thresholds_part_the_rows_that_the_sample_missed_as_the_bins_did(client, monkeypatch):
    monkeypatch.setattr(merging, "_ROWS", (20, 20))
    X, y, env = make_table(n_rows=3000, n_classes=0, missing=0.05)
    X[:, 2], X[1234, 2], y[1234] = 0, 1, 50  # a flag in one row
    forest = gpuirf.InvariantRandomForestRegressor(
        1, invariance_penalty=0, min_samples_env=0, bootstrap=False, max_depth=7
    )
    gpuirf.distributed.fit(client, forest, da.from_array(X, (700, 3)), y, env=env)
    trees, leaves = forest._forest, forest.apply(X)[:, 0]
    np.testing.assert_array_equal(np.bincount(leaves)[leaves], trees.weight[leaves])
    assert 2 in trees.feature


def test_out_of_bag_scores_come_from_the_codes(client):
    X, y, env = make_table(n_rows=240)
    forest = gpuirf.StableForestClassifier(30, oob_score=True, random_state=0)
    parts = [da.from_array(own, 100) for own in (X, y, env)]
    local = clone(forest).fit(X, y, env=env)
    gpuirf.distributed.fit(client, forest, *parts[:2], env=parts[2])
    np.testing.assert_array_equal(forest.oob_decision_function_, local.oob_decision_function_)
    with pytest.raises(ValueError, match="set oob_score=False"):
        gpuirf.distributed.fit(client, forest, parts[0], y, np.arange(240) % 2, env=env)


def test_an_ensemble_in_memory_is_the_local_one_and_every_worker_gets_tasks(client):
    table = mixed_table(600)
    model = gpuirf.StableEnsembleRegressor(known_envs=True, align_envs=True, random_state=0)
    with get_task_stream(client) as tasks:
        found = fit_frame(client, model, table)
    assert len({own["worker"] for own in tasks.data if str(own["key"]).startswith("job")}) == 2
    local, X = fit_frame(None, model, table), table[FEATURES]
    assert_same_model(found, local)
    assert_same_forest(gpuirf.adapt(found, X), gpuirf.adapt(local, X))
    parts, options = in_parts(table, [200, 200]), {"quantiles": [0.1, 0.9]}
    lazy = gpuirf.distributed.predict(
        client, found, parts[FEATURES], method="predict_quantiles", env=parts["site"], **options
    )
    expected = local.predict_quantiles(X, env=table["site"], **options)
    pd.testing.assert_frame_equal(lazy.compute(), pd.DataFrame(expected, columns=[0.1, 0.9]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.assign(size="big"), "'size' holds a number in partition 0, but a category in"),
        (lambda t: t.drop(columns="day"), r"partition 2 differ .* partition 0: .* \['day'\]"),
        (lambda t: t[t.columns[::-1]], "partition 2 differ .* another order"),
        (lambda t: t.assign(site=1), "'env' holds a category in partition 0, but a number in"),
        (
            lambda t: t.assign(grade=t["grade"].cat.reorder_categories([*"abc"])),
            r"'grade' .* \['c', 'b', 'a'\] in partition 0, but .* in partition 2",
        ),
        (lambda t: t.drop(columns="site"), "In partition 2: env_column='site' is not a column"),
    ],
)
def test_partitions_that_differ_are_named(client, spoil, message):
    table = mixed_table(300)
    y = table.pop("y")
    X = from_frames([table[:100], table[100:200].astype({"size": float}), spoil(table[200:])])
    with pytest.raises(ValueError, match=message):
        gpuirf.distributed.fit(client, gpuirf.StableForestRegressor(env_column="site"), X, y)


def test_what_partitions_cannot_do_is_refused(client):
    X, y, env = make_table()
    parts, forest = da.from_array(X, 100), gpuirf.StableForestClassifier(2, warm_start=True)

    def refuses(message, model=forest, X=parts, y=y):
        with pytest.raises(ValueError, match=message):
            gpuirf.distributed.fit(client, model, X, y, env=env)

    refuses("X has 2 partitions and y has 4", y=da.from_array(y, 50))
    refuses("In partition .: X and y have inconsistent", y=da.from_array(y, [(150, 50)]))
    refuses("X has no row", X=parts[:0])
    shuffled = parts.map_blocks(lambda own: np.random.default_rng().permutation(own), meta=X[:0])
    refuses("other rows, or another order", X=shuffled)
    refuses("known_envs=True needs the whole", gpuirf.StableEnsembleClassifier(known_envs=True))
    refuses("align_envs=True needs the whole", gpuirf.StableEnsembleClassifier(align_envs=True))
    refuses("warm_start=True needs the whole", forest.fit(X, y, env=env))


def test_predictions_are_lazy_and_are_the_local_ones(client):
    table = mixed_table(300).set_axis(range(1000, 1300))
    table["y"] = np.where(table["y"] > 0, "up", "down")
    model, X = fit_frame(None, gpuirf.StableForestClassifier(5), table), table[FEATURES]
    parts = in_parts(X, [100, 100])
    labelled = parts.assign(guess=gpuirf.distributed.predict(client, model, parts)).compute()
    assert labelled["guess"].tolist() == model.predict(X).tolist()
    shares = gpuirf.distributed.predict(client, model, parts, method="predict_proba")
    expected = pd.DataFrame(model.predict_proba(X), X.index, model.classes_)
    pd.testing.assert_frame_equal(shares.compute(), expected)

    lazy = gpuirf.distributed.predict(client, model, from_frames([X, X.drop(columns="day")]))
    assert len(lazy.partitions[0].compute()) == 300
    with pytest.raises(ValueError, match="day"):
        lazy.compute()
    with pytest.raises(ValueError, match=r"Choose from \['predict', 'predict_proba'"):
        gpuirf.distributed.predict(client, model, parts, method="fit")
    with pytest.raises(TypeError, match=r"call model\.predict\(X\)"):
        gpuirf.distributed.predict(client, model, X)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_an_arrays_predictions_are_an_array(client, method):
    X, y, env = make_table(n_classes=3)
    model = gpuirf.StableBoostingClassifier(3).fit(X, y, env=env)
    lazy = gpuirf.distributed.predict(client, model, da.from_array(X, (70, 3)), method=method)
    assert lazy.chunks[0] == (70, 70, 60)
    np.testing.assert_array_equal(lazy.compute(), getattr(model, method)(X), strict=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The table as one file, and as a folder in which only the paths name the sites."""
    monkeypatch.chdir(tmp_path)
    table = mixed_table(900).drop(columns="grade").sort_values("site", ignore_index=True)
    table.loc[[5, 700], "y"] = np.nan
    table.loc[table["site"] == "north", "price"] = np.nan
    table.to_parquet("all.parquet")
    table.to_parquet("sales", partition_cols=["site"], index=False)
    table[:0].to_parquet("sales/empty.parquet")
    Path("sales/_SUCCESS").touch()
    return table


TRAINING = "--target y --env site --sample-weight weight --forest boosting --n-estimators 4"


@pytest.mark.parametrize("local", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_shell_fits_and_predicts_a_folder_as_it_does_a_file(client, folder, capsys, local):
    where = "" if local else f"--scheduler {client.scheduler.address}"
    assert main(f"fit sales {TRAINING} --out a.gpuirf --verbose {where}".split()) == 0
    said = capsys.readouterr()
    assert "Rows: 898" in said.out
    assert "Left out 2 rows with no 'y'" in said.err
    assert "Binning:" in said.err
    assert main(f"fit all.parquet {TRAINING} --out b.gpuirf".split()) == 0
    assert_same_model(gpuirf.load("a.gpuirf"), gpuirf.load("b.gpuirf"))

    assert main(f"predict a.gpuirf sales --out new/found {where}".split()) == 0
    assert main(["predict", "a.gpuirf", "all.parquet", "--out", "expected.parquet"]) == 0
    found, expected = pd.read_parquet("new/found"), pd.read_parquet("expected.parquet")
    pd.testing.assert_frame_equal(found.astype({"site": str}), expected, check_like=True)


def test_the_shell_names_the_files_that_differ_and_leaves_no_output(client, folder, capsys):
    def fails(line, message):
        assert main(f"{line} --scheduler {client.scheduler.address}".split()) == 1
        assert message in capsys.readouterr().err

    assert main(f"fit all.parquet {TRAINING} --out a.gpuirf".split()) == 0
    odd = Path("sales", "site=west", "z.parquet")
    folder.drop(columns="site").assign(size="big").to_parquet(odd)
    before = sorted(Path().iterdir())
    fails(f"fit sales {TRAINING} --out b.gpuirf", f"but a category in {odd}")
    fails("predict a.gpuirf sales --out found", f"In {odd}: Column 'size'")
    fails("predict a.gpuirf sales --out sales/found", "does not exist yet")
    fails("predict a.gpuirf all.parquet", "is for a folder")
    assert sorted(Path().iterdir()) == before


def doom(client, n_workers, nth, folder, kind="job"):
    pids = sorted(client.run(os.getpid).values())[:n_workers]
    client.register_plugin(Die(pids, nth, folder, kind))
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


@pytest.mark.slow
@pytest.mark.parametrize(("n_workers", "kind"), [(1, "_reopen"), (1, "_fill"), (2, "job")])
def test_a_fit_from_partitions_survives_killed_workers(client, tmp_path, n_workers, kind):
    doomed = doom(client, n_workers, nth=2, folder=tmp_path, kind=kind)
    table, model = mixed_table(600), gpuirf.StableEnsembleRegressor(random_state=0)
    found = fit_frame(client, model, in_parts(table, range(100, 600, 100)))
    assert {path.name for path in tmp_path.iterdir()} == doomed
    assert_same_model(found, fit_frame(None, model, table))
