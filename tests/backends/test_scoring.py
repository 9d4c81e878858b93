"""Scores from the shared trees, against those of separate fits: equal to the bit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

import gpuirf
from gpuirf._backends.host import score
from gpuirf._training import forest as together
from gpuirf.model_selection import EnvGridSearchCV, score_by_env
from tests.helpers import make_table

TASKS = [(2, "roc_auc"), (2, "accuracy"), (4, "accuracy"), (0, "neg_mean_squared_error")]


def forest_for(n_classes, n_trees=3, **parameters):
    kind = (
        gpuirf.InvariantRandomForestClassifier
        if n_classes
        else gpuirf.InvariantRandomForestRegressor
    )
    return kind(n_trees, random_state=0, **{"invariance_penalty": 1.0} | parameters)


def assert_search_equals_fits(forest, grid, scoring, X, y, env, weight, n_train):
    a, b = np.split(np.arange(len(y)), [n_train])
    search = EnvGridSearchCV(forest, grid, scoring=scoring, cv=[(a, b)], refit=False)
    results = search.fit(X, y, weight, env=env).cv_results_
    train_weight, test_weight = (None, None) if weight is None else (weight[a], weight[b])
    for i, params in enumerate(ParameterGrid(grid)):
        model = clone(forest).set_params(backend="cpu", **params)
        model.fit(X[a], y[a], train_weight, env=env[a])
        alone = score_by_env(
            model, X[b], y[b], env=env[b], scoring=scoring, sample_weight=test_weight
        )
        assert {e: results[f"env_{e}_test_score"][i] for e in alone.index} == alone.to_dict()
    assert len(set(results["mean_test_score"])) > 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_classes", "scoring"), TASKS)
def test_shared_scores_equal_separate_fits(n_classes, scoring, weighted, backend):
    # The scored environments hold more than one run of rows each.
    X, y, env = make_table(n_rows=900, n_envs=2, n_classes=n_classes, missing=0.1)
    weight = np.random.default_rng(0).exponential(size=900).round(1) if weighted else None
    grid = {"invariance_penalty": [0, 0.3, 50], "max_depth": [2, 4], "n_estimators": [1, 3]}
    forest = forest_for(n_classes, backend=backend)
    X = np.asfortranarray(X, np.float32) if weighted else X
    assert_search_equals_fits(forest, grid, scoring, X, y, env, weight, 150)


@pytest.mark.parametrize("seed", range(8))
def test_shared_scores_equal_separate_fits_in_any_pieces(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(together, "GROUP_BYTES", [1, 300_000, 1 << 30][rng.integers(3)])
    monkeypatch.setattr(score, "BLOCK_CELLS", [40, 777, 1 << 20][rng.integers(3)])
    monkeypatch.setattr(score, "HELD_CELLS", [1, 500, 1 << 20][rng.integers(3)])
    n_classes, scoring = TASKS[seed % len(TASKS)]
    X, y, env = make_table(seed, 400, n_envs=rng.integers(2, 5), n_classes=n_classes)
    X[250:][rng.random((150, 4)) < 0.1] = np.nan  # which the trees never saw
    X[rng.random(X.shape) < 0.02] = rng.choice([-np.inf, np.inf])
    grid = [
        {"invariance_penalty": 10 ** rng.uniform(-2, 2, 6), "max_depth": [None]},
        {"invariance_penalty": [0, 1], "max_depth": [3], "n_estimators": [2, 5]},
    ]
    forest = forest_for(n_classes, backend="cpu", n_jobs=1 + seed % 3)
    assert_search_equals_fits(forest, grid, scoring, X, y, env, None, 250)


def test_trees_from_elsewhere_are_scored_alike_in_any_parts(backend, monkeypatch):
    """As a cluster's come: a GPU's hold several trees, and may hold only some penalties."""

    def grow(training, plan, trees, penalties):
        for some in (range(0, 1), range(1, len(penalties)))[: len(penalties)]:
            for part in together.grow_here(training, plan, trees, penalties[some]):
                yield part._replace(penalties=some)

    X, y, env = make_table(n_classes=3, missing=0.1)
    forest = forest_for(3, max_depth=4, backend=backend)
    options = {"env": env, "penalties": [0, 0.3, 3, 50], "holdout": (X[::2], y[::2], env[::2])}
    expected = gpuirf.penalty_sweep(forest, X, y, **options)
    monkeypatch.setattr("gpuirf._evaluation.cross_validation.grow_here", grow)
    monkeypatch.setattr(score, "HELD_CELLS", 600)
    found = gpuirf.penalty_sweep(forest, X, y, **options)
    assert found.scores.equals(expected.scores)
    assert found.block_scores.equals(expected.block_scores)


def test_a_frames_training_scores_are_those_of_its_predictions():
    X, y, env = make_table()
    frame = pd.DataFrame(X).add_prefix("x").assign(rare=[f"w{i % 37}" for i in range(200)])
    forest, shuffled = forest_for(2), frame.iloc[:, ::-1]
    result = gpuirf.penalty_sweep(
        forest, frame, y, env=env, penalties=[1], holdout=(shuffled, y, env)
    )
    expected = score_by_env(forest.fit(frame, y, env=env), frame, y, env=env).tolist()
    assert result.scores.query("model != 'plain'")["score"].tolist() == 2 * expected


def test_a_sweep_extracts_no_forest_and_still_warns_of_stunted_ones(backend, monkeypatch):
    monkeypatch.setattr(together, "extract", None)
    X, y, env = make_table()
    forest = forest_for(2, min_samples_env=40, max_depth=2, backend=backend)
    with pytest.warns(gpuirf.GpuirfWarning, match="min_samples_env=40"):
        gpuirf.penalty_sweep(forest, X, y, env=env, penalties=[0, 1], holdout=(X, y, env))


def test_the_node_counts_are_those_of_separate_fits(backend, monkeypatch):
    counted = []
    monkeypatch.setattr(together, "warn_if_stunted", lambda n, *_: counted.append(n.tolist()))
    X, y, env = make_table()
    grid = {"invariance_penalty": [0, 1, 100], "max_depth": [3, 6], "n_estimators": [1, 3]}
    everything = [(np.arange(200), np.arange(200))]
    EnvGridSearchCV(forest_for(2, backend=backend), grid, cv=everything, refit=False).fit(
        X, y, env=env
    )
    fits = [
        forest_for(2, backend="cpu").set_params(**p).fit(X, y, env=env) for p in ParameterGrid(grid)
    ]
    assert counted[: -len(fits)] == [model.n_nodes_.tolist() for model in fits]
