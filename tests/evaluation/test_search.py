"""`score_by_env` and `EnvGridSearchCV`, against scikit-learn's metrics."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneGroupOut, ParameterGrid, RepeatedKFold, TimeSeriesSplit

from gpuirf import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
    StableForestRegressor,
    TimeRobustForestClassifier,
)
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold, score_by_env
from tests.helpers import assert_same_forest, make_table

from . import slow_on_cuda

X, y, env = make_table(n_rows=150)


def small(forest_class=InvariantRandomForestClassifier, **parameters):
    return forest_class(**{"n_estimators": 3, "max_depth": 3, "random_state": 0} | parameters)


def naive_scores(model, X, y, env, scoring, weight):
    return {
        e: get_scorer(scoring)(model, X[env == e], y[env == e], sample_weight=weight[env == e])
        for e in np.unique(env)
    }


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "n_classes", "scoring", "name"),
    [
        (small(), 2, None, "roc_auc"),
        (small(), 2, "neg_log_loss", "neg_log_loss"),
        (small(), 3, None, "accuracy"),
        (small(), 3, get_scorer("f1_macro"), "f1_macro"),
        (small(InvariantRandomForestRegressor), 0, None, "neg_mean_squared_error"),
        (small(InvariantRandomForestRegressor), 0, "r2", "r2"),
        (LogisticRegression(), 2, None, "roc_auc"),
    ],
)
def test_score_by_env_equals_scikit_learns_metrics(model, n_classes, scoring, name, weighted):
    X, y, env = make_table(n_classes=n_classes)
    y = np.array(["no", "yes", "maybe"])[y] if n_classes else y
    model = clone(model).fit(X, y, **({"env": env} if hasattr(model, "env_column") else {}))
    weight = np.arange(200) % 5 / 2 if weighted else np.ones(200)
    scores = score_by_env(
        model, X, y, env=env, scoring=scoring, sample_weight=weight if weighted else None
    )
    assert scores.to_dict() == pytest.approx(naive_scores(model, X, y, env, name, weight))


def test_score_by_env_reads_env_column_or_another_grouping():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=np.array(list("uvw"))[env])
    model = small(env_column="site").fit(frame, y)
    assert score_by_env(model, frame, y).index.tolist() == list("uvw")
    assert score_by_env(model, frame, y, env=env > 0).index.tolist() == [False, True]


@pytest.mark.parametrize("scoring", [None, "roc_auc_ovr"])
def test_a_one_class_environment_is_left_out_with_one_warning(scoring):
    model = small().fit(X, y, env=env)
    with pytest.warns(UserWarning, match="undefined.*environments 0,") as caught:
        scores = score_by_env(model, X, y * (env > 0), env=env, scoring=scoring)
    assert len(caught) == 1
    assert scores.index.tolist() == [1, 2]


def test_booleans_and_zero_or_one_are_the_same_labels():
    model = small().fit(X, y == 1, env=env)
    assert score_by_env(model, X, y, env=env).equals(score_by_env(model, X, y == 1, env=env))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (y.astype(str), "none of the classes"),
        (env % 2, "undefined in every environment"),
    ],
)
def test_labels_that_cannot_be_scored_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        score_by_env(small().fit(X, y, env=env), X, labels, env=env)


def test_weights_are_never_kept_from_a_scorer():
    model = small().fit(X, y, env=env)
    with pytest.raises(TypeError, match="sample_weight"):
        score_by_env(model, X, y, env=env, sample_weight=1 + y, scoring=lambda model, X, y: 0)


SEARCHES = {
    "shared axes": (
        InvariantRandomForestClassifier,
        {"invariance_penalty": [10, 0], "max_depth": [1, None], "n_estimators": [1, 3]},
        EnvKFold(2),
        "roc_auc",
    ),
    "other axes": (
        InvariantRandomForestClassifier,
        [
            {"max_features": [1, 1.0], "max_bins": [4, 255]},
            {"class_weight": [{0: 3}], "random_state": [1, 2]},
        ],
        EnvKFold(2),
        "neg_brier_score",
    ),
    "time-robust": (
        TimeRobustForestClassifier,
        {"env_criterion": ["max", "mean"], "max_depth": [1, 3]},
        LeaveOneGroupOut(),
        "accuracy",
    ),
    "regression": (
        StableForestRegressor,
        {"invariance_penalty": [0, 100], "min_samples_env": [0, 5]},
        LeaveOneGroupOut(),
        "neg_mean_squared_error",
    ),
}


@pytest.mark.parametrize("name", SEARCHES)
@slow_on_cuda
def test_a_search_equals_a_naive_loop(name, backend):
    forest_class, grid, cv, scoring = SEARCHES[name]
    X, y, env = make_table(n_rows=150, n_classes=0 if name == "regression" else 2)
    X, weight = pd.DataFrame(X).assign(word=list("abcde") * 30), 1 + np.arange(150) % 3
    search = EnvGridSearchCV(small(forest_class, backend=backend), grid, cv=cv, scoring=scoring)
    results = search.fit(X, y, weight, env=env).cv_results_

    folds, table = list(cv.split(X, y, env)), []
    for params in ParameterGrid(grid):
        model, scores = small(forest_class, backend="cpu", **params), []
        for a, b in folds:
            model.fit(X.iloc[a], y[a], weight[a], env=env[a])
            scores.append(naive_scores(model, X.iloc[b], y[b], env[b], scoring, weight[b]))
        table.append(pd.DataFrame(scores).mean().sort_index())
    table = np.array(table)
    np.testing.assert_allclose([results[f"env_{e}_test_score"] for e in range(3)], table.T)
    np.testing.assert_allclose(results["mean_test_score"], table.mean(axis=1))
    np.testing.assert_allclose(results["worst_test_score"], table.min(axis=1))
    assert search.best_score_ == pytest.approx(table.min(axis=1).max())
    assert search.best_params_ == list(ParameterGrid(grid))[search.best_index_]
    assert results["rank_test_score"][search.best_index_] == 1
    assert search.n_splits_ == len(folds)
    winner = small(forest_class, backend="cpu", **search.best_params_).fit(X, y, weight, env=env)
    assert_same_forest(search.best_estimator_, winner)
    np.testing.assert_array_equal(search.predict(X), winner.predict(X))


@pytest.mark.filterwarnings("ignore:.*have no split")
def test_the_other_environments_pick_the_winner_when_one_has_a_single_class():
    search = EnvGridSearchCV(small(), {"min_samples_leaf": [1000, 1]}, cv=LeaveOneGroupOut())
    X, y, env = make_table(n_rows=400, n_envs=4)
    with pytest.warns(UserWarning, match="undefined.*environments 3,"):
        search.fit(X, y * (env < 3), env=env)
    assert search.best_params_ == {"min_samples_leaf": 1}
    assert "env_3_test_score" not in search.cv_results_


@pytest.mark.filterwarnings("ignore:.*have no split", "ignore:F-score is ill-defined")
def test_an_environment_in_which_all_score_zero_does_not_pick_the_winner():
    grid = {"min_samples_leaf": [1000, 1, 1]}
    search = EnvGridSearchCV(small(), grid, cv=EnvKFold(2), scoring="f1")
    X, y, env = make_table(n_rows=400, n_envs=4)
    search.fit(X, y * (env < 3), env=env)
    assert search.cv_results_["worst_test_score"].tolist() == [0, 0, 0]
    assert search.cv_results_["rank_test_score"].tolist() == [3, 1, 1]
    assert search.best_index_ == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cv", "n_splits"),
    [
        (None, 3),
        (RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), 4),
        (TimeSeriesSplit(2), 2),
        ([(np.arange(90), np.arange(90, 150))], 1),
    ],
)
def test_a_search_takes_any_splitter_quietly(cv, n_splits):
    search = EnvGridSearchCV(small(), {}, cv=cv, scoring="accuracy").fit(X, y, env=env)
    assert search.n_splits_ == n_splits


def test_a_search_draws_one_seed_for_all_candidates():
    search = EnvGridSearchCV(
        small(random_state=None), {"min_samples_leaf": [1, 0.001]}, cv=EnvKFold(2)
    )
    first, second = search.fit(X, y, env=env).cv_results_["mean_test_score"]
    assert first == second


def test_a_search_acts_as_its_winner(capsys):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=env)
    search = EnvGridSearchCV(
        small(env_column="site"), {"max_depth": [1, 2]}, cv=EnvKFold(2), verbose=1
    )
    winner = search.fit(frame, y).best_estimator_
    assert "4/4" in capsys.readouterr().err
    assert is_classifier(search)
    assert search.classes_.tolist() == [0, 1]
    assert search.n_features_in_ == 4
    assert search.feature_names_in_.tolist() == list("abcd")
    np.testing.assert_array_equal(search.predict_proba(frame), winner.predict_proba(frame))
    assert search.score(frame, y) == score_by_env(winner, frame, y).min()
    pooled = get_scorer("roc_auc")(winner, frame, y)
    assert search.score(frame.drop(columns="site"), y) == pytest.approx(pooled)
    assert not hasattr(EnvGridSearchCV(StableForestRegressor(), {}), "predict_proba")
    with pytest.raises(NotFittedError, match="refit=True"):
        search.set_params(refit=False).fit(frame, y).predict(frame)


@pytest.mark.parametrize(
    ("estimator", "grid", "error", "message"),
    [
        ("forest", {}, TypeError, "does not seem to be a scikit-learn estimator"),
        (small(), [], ValueError, "param_grid is empty"),
        (small(), {"depth": [1]}, ValueError, "Invalid parameter 'depth'"),
        (small(), {"max_depth": [1, 0]}, ValueError, "max_depth=0"),
    ],
)
def test_a_bad_search_is_refused_before_the_data_is_read(estimator, grid, error, message):
    with pytest.raises(error, match=message):
        EnvGridSearchCV(estimator, grid).fit(None, None)
