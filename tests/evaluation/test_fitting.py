"""Subclasses, pipelines and other libraries' estimators, which are fitted one by one."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.svm import LinearSVC

from gpuirf import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
    penalty_path,
    penalty_sweep,
)
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold, score_by_env
from tests.helpers import assert_same_forest, make_table

pytestmark = pytest.mark.filterwarnings("error")
X, y, env = make_table(n_rows=150)
weight = 1.0 + np.arange(150) % 3
SMALL = {"n_estimators": 2, "max_depth": 3, "random_state": 0}


class FitsTheOpposite(InvariantRandomForestClassifier):
    def fit(self, X, y, **given):
        return super().fit(X, 1 - y, **given)


class SwapsShares(InvariantRandomForestClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


class SwapsClasses(InvariantRandomForestClassifier):
    def predict(self, X):
        return 1 - super().predict(X)


class PredictsZero(InvariantRandomForestRegressor):
    def predict(self, X):
        return np.zeros(len(X))


def every_score(forest, scoring):
    """By a sweep, a search, and each of a path's forests."""
    data, penalties = {"X": X, "y": y, "env": env, "sample_weight": weight}, [0, 5]
    sweep = penalty_sweep(forest, **data, penalties=penalties, cv=EnvKFold(2), scoring=scoring)
    search = EnvGridSearchCV(
        forest, {"invariance_penalty": penalties}, cv=EnvKFold(2), scoring=scoring
    )
    models = [search.set_params(refit=lambda _: 1).fit(**data).best_estimator_]
    models += penalty_path(forest, **data, penalties=penalties)
    assert {type(model) for model in models} == {type(forest)}
    by_env = [score_by_env(model, **data, scoring=scoring) for model in models]
    return np.concatenate([sweep.scores["score"], search.cv_results_["mean_test_score"], *by_env])


@pytest.mark.parametrize(
    ("subclass", "scoring"),
    [(FitsTheOpposite, "roc_auc"), (SwapsShares, "roc_auc"), (SwapsClasses, "accuracy")],
)
def test_a_subclasss_methods_are_honoured(subclass, scoring):
    small = SMALL | {"n_estimators": 1}  # whose shares tie just where their opposites do
    ordinary = every_score(InvariantRandomForestClassifier(**small), scoring)
    assert ordinary.mean() > 0.6
    np.testing.assert_allclose(every_score(subclass(**small), scoring), 1 - ordinary)


def test_a_regressors_own_predict_is_scored():
    scores = score_by_env(PredictsZero(**SMALL).fit(X, y, env=env), X, y, env=env)
    np.testing.assert_allclose(scores, [-y[env == e].mean() for e in range(3)])


def test_a_subclass_gets_one_seed():
    path = penalty_path(FitsTheOpposite(2), X, y, env=env, penalties=[0, 1])
    assert len({model.seed_ for model in path}) == 1


@pytest.mark.parametrize(
    ("estimator", "grid", "table"),
    [
        (LinearSVC(), [{"C": [0.001, 1]}, {"tol": [0.1]}], X.tolist()),
        (
            make_pipeline(MaxAbsScaler(), LogisticRegression()),
            {"logisticregression": [LogisticRegression(C=0.01), LinearSVC()]},
            sparse.coo_array(X),
        ),
        (
            make_pipeline(CountVectorizer(), LogisticRegression()),
            {"countvectorizer__min_df": [1, 10]},
            [f"w{round(a)}x v{round(b)}x" for a, b in 5 + X[:, :2]],
        ),
    ],
)
def test_a_search_of_any_estimator_has_scikit_learns_results(estimator, grid, table):
    options = {"cv": LeaveOneGroupOut(), "scoring": "roc_auc"}
    theirs = GridSearchCV(estimator, grid, **options).fit(table, y, groups=env)
    best = theirs.best_index_
    ours = EnvGridSearchCV(estimator, grid, refit=lambda _: best, **options).fit(table, y, env=env)
    for name, expected in theirs.cv_results_.items():
        found = ours.cv_results_[name]
        if name.endswith("_time"):
            assert (found > 0).all()
        elif name.startswith("param_"):
            assert found.tolist() == expected.tolist()
        elif name not in ("params", "rank_test_score"):
            np.testing.assert_allclose(found, expected, err_msg=name)
    assert [name for name in vars(theirs) if name.endswith("_") and not hasattr(ours, name)] == []
    assert ours.best_params_ == theirs.best_params_
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")
    np.testing.assert_allclose(ours.decision_function(table), theirs.decision_function(table))
    assert ours.score(table, y) == theirs.score(table, y)


@pytest.mark.parametrize("way", ["by name", "routed", "in a column"])
def test_a_forest_in_a_pipeline_gets_the_environments_and_weights(way):
    forest, grid = InvariantRandomForestClassifier(**SMALL), [0, 5]
    alone = EnvGridSearchCV(forest, {"invariance_penalty": grid}, cv=EnvKFold(2)).fit(
        X, y, weight, env=env
    )
    table, given = X, {"env": env}
    with sklearn.config_context(enable_metadata_routing=way == "routed"):
        if way == "routed":
            forest.set_fit_request(sample_weight=True)
        elif way == "in a column":
            table, given = pd.DataFrame(X).add_prefix("x").assign(site=env), {}
            forest.set_params(env_column="site")
        pipeline = make_pipeline("passthrough", make_pipeline(forest))
        name = "pipeline__invariantrandomforestclassifier__invariance_penalty"
        search = EnvGridSearchCV(pipeline, {name: grid}, cv=EnvKFold(2)).fit(
            table, y, weight, **given
        )
    np.testing.assert_allclose(*(s.cv_results_["worst_test_score"] for s in (search, alone)))
    assert_same_forest(search.best_estimator_[-1][-1], alone.best_estimator_)
    assert search.score(table, y, **given) == pytest.approx(alone.score(X, y, env=env))


def test_a_wrapped_forest_gets_the_environments():
    wrapped = CalibratedClassifierCV(InvariantRandomForestClassifier(**SMALL), cv=2)
    search = EnvGridSearchCV(make_pipeline(StandardScaler(), wrapped), {}, cv=EnvKFold(2)).fit(
        X, y, env=env
    )
    assert search.best_estimator_[-1].calibrated_classifiers_[0].estimator.envs_.tolist() == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("refit", "message"),
    [("roc_auc", "refit='roc_auc'"), (lambda _: 1, "from 0 to 0"), (lambda _: 0.0, "returned 0.0")],
)
def test_a_bad_refit_is_refused(refit, message):
    with pytest.raises(ValueError, match=message):
        EnvGridSearchCV(LogisticRegression(), {}, cv=EnvKFold(2), refit=refit).fit(X, y, env=env)
