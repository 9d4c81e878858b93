"""The scoring loop: what candidates share, and its tasks on a cluster of two processes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import gpuirf
from gpuirf._evaluation import folds
from gpuirf.model_selection import EnvGridSearchCV
from tests.helpers import assert_same_forest, make_table

X, y, env = make_table(n_rows=240, n_envs=4)
X = pd.DataFrame(X, columns=list("abcd"))
BOOSTER = gpuirf.StableBoostingClassifier(3, max_depth=2, random_state=0)
FOREST = gpuirf.StableForestClassifier(6, max_depth=3, random_state=0)


@pytest.fixture(scope="module")
def client():
    for model in FOREST, BOOSTER:  # so that the workers find the compiled code
        clone(model).fit(X, y, env=env)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_boosters_share_each_folds_training_set(monkeypatch):
    prepared, prepare = [], folds.prepare
    monkeypatch.setattr(folds, "prepare", lambda *given: prepared.append(1) or prepare(*given))
    grid = {"max_depth": [1, 2], "max_bins": [8, 255]}
    EnvGridSearchCV(BOOSTER, grid, cv=2, refit=False).fit(X, y, env=env)
    assert len(prepared) == 4


def test_a_comparison_on_a_cluster_is_the_local_one(client):
    models = {"forest": FOREST, "booster": BOOSTER, "linear": LogisticRegression()}
    models["ensemble"] = gpuirf.StableEnsembleClassifier(random_state=0)
    given = {"env": env, "models": models, "baseline": X["a"], "cv": 2}
    with get_task_stream(client) as tasks:
        found = gpuirf.compare(X, y, **given, client=client)
    pd.testing.assert_frame_equal(
        found.scores, gpuirf.compare(X, y, **given).scores, check_exact=True
    )
    assert sum(task["key"].startswith("fold") for task in tasks.data) == 10


@pytest.mark.parametrize(
    ("model", "given", "kind"),
    [
        (FOREST, {}, "fold"),
        (FOREST, {"holdout": (X, y, env + 4), "scoring": "neg_log_loss"}, "job"),
        (BOOSTER, {"holdout": (X, y, env + 4)}, "fold"),
    ],
)
def test_a_sweep_on_a_cluster_is_the_local_one(client, model, given, kind):
    given = given | {"env": env, "penalties": [0.1, 1]}
    with get_task_stream(client) as tasks:
        found = gpuirf.penalty_sweep(model, X, y, **given, client=client)
    local = gpuirf.penalty_sweep(model, X, y, **given)
    for name in "scores", "block_scores":
        pd.testing.assert_frame_equal(getattr(found, name), getattr(local, name), check_exact=True)
    assert {task["key"].split("-")[0] for task in tasks.data} == {"table", kind}


def test_a_search_on_a_cluster_is_the_local_one_and_can_be_cloned_and_stored(client):
    local = EnvGridSearchCV(FOREST, {"max_depth": [1, 3], "min_samples_leaf": [1, 9]})
    search = clone(clone(local).set_params(client=client))
    assert search.client is client
    stored = pickle.loads(pickle.dumps(search.fit(X, y, env=env)))
    assert stored.client is None
    scores = (own.cv_results_["worst_test_score"] for own in (stored, local.fit(X, y, env=env)))
    np.testing.assert_array_equal(*scores)
    assert_same_forest(stored.best_estimator_, local.best_estimator_)


def test_a_workers_warnings_and_errors_reach_the_user(client):
    stunted = gpuirf.InvariantRandomForestClassifier(2, invariance_penalty=1, min_samples_env=99)
    with pytest.warns(gpuirf.GpuirfWarning, match="have no split"):
        gpuirf.compare(X, y, env=env, models={"stunted": stunted}, client=client)
    if not gpuirf.cuda_status()[0]:
        models = {"ours": clone(BOOSTER).set_params(backend="cuda")}
        with pytest.raises(ValueError, match=r"'ours'.*backend=.cuda. cannot be used"):
            gpuirf.compare(X, y, env=env, models=models, client=client)
