"""The forests as members of the scikit-learn ecosystem."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from gpuirf import InvariantRandomForestClassifier, datasets
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold
from tests.helpers import FORESTS, assert_same_forest, make_table

WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
X, y, env = make_table()


def small(**parameters):
    return InvariantRandomForestClassifier(3, max_depth=3, random_state=0, **parameters)


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def assert_fitted_on_folds(forests, folds):
    for forest, (train, _) in zip(forests, folds, strict=True):
        assert_same_forest(forest, small().fit(X[train], y[train], env=env[train]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("forest_class", FORESTS)
def test_check_estimator(forest_class):
    results = estimator_checks.check_estimator(
        forest_class(5, backend="cpu", n_jobs=1), on_fail=None
    )
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {name: error for name, error in failed.items() if name not in WEIGHT_CHECKS} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("check", WEIGHT_CHECKS)
@pytest.mark.parametrize("forest_class", FORESTS)
def test_the_weight_checks_pass_without_a_bootstrap(forest_class, check):
    forest = forest_class(5, bootstrap=False, backend="cpu")
    getattr(estimator_checks, check)(forest_class.__name__, forest)


def test_env_reaches_the_forest_through_a_pipeline(routing):
    pipeline = Pipeline([("same", FunctionTransformer()), ("forest", small())])
    pipeline.fit(X, y, **{"env" if routing else "forest__env": env})
    assert_same_forest(pipeline[-1], small().fit(X, y, env=env))


def test_env_reaches_the_forest_through_grid_search(routing):
    def environments_seen(forest, X, y):
        return len(forest.envs_)

    search = GridSearchCV(small(), {"max_depth": [3]}, cv=2, scoring=environments_seen)
    search.fit(X, y, env=env)
    assert search.best_score_ == 3
    assert_same_forest(search.best_estimator_, small().fit(X, y, env=env))


def test_env_reaches_the_forest_through_cross_validate(routing):
    splitter = LeaveOneGroupOut()
    given = {"params": {"env": env, "groups": env}}
    if not routing:
        given = {"params": {"env": env}, "groups": env}
    result = cross_validate(small(), X, y, cv=splitter, return_estimator=True, **given)
    assert_fitted_on_folds(result["estimator"], splitter.split(X, y, env))


def test_env_reaches_the_forest_through_calibration(routing):
    calibrated = CalibratedClassifierCV(small(), cv=KFold(2)).fit(X, y, env=env)
    forests = [pair.estimator for pair in calibrated.calibrated_classifiers_]
    assert_fitted_on_folds(forests, KFold(2).split(X))


def test_env_column_needs_no_routing(routing):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=env)
    result = cross_validate(small(env_column="site"), frame, y, cv=KFold(2), return_estimator=True)
    assert_fitted_on_folds(result["estimator"], KFold(2).split(X))


def test_routing_gives_env_to_the_splitter_and_to_a_nested_search():
    search = EnvGridSearchCV(small(), {"max_depth": [1, 3]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(search, X, y, cv=EnvKFold(2), params={"env": env})
    expected = [
        clone(search).fit(X[a], y[a], env=env[a]).score(X[b], y[b], env=env[b])
        for a, b in EnvKFold(2).split(X, y, env)
    ]
    assert result["test_score"].tolist() == expected


def test_inspection_finds_the_signal():
    frame = pd.DataFrame({"noise": X[:, 2], "word": np.where(y, "up", "down")})
    frame["word"] = frame["word"].mask(np.arange(len(y)) % 5 == 0)
    forest = small(max_features=None).fit(frame, y, env=env)
    noise, word = permutation_importance(forest, frame, y, random_state=0).importances_mean
    assert word > 0.3 > 0.1 > noise


def test_partial_dependence_and_feature_selection():
    forest = small(max_features=None, invariance_penalty=0).fit(X, y, env=env)
    curve = partial_dependence(forest, X, [0], grid_resolution=3)["average"][0]
    assert curve[-1] > curve[0] + 0.3
    selector = SelectFromModel(forest, prefit=True, max_features=1)
    assert selector.get_support(indices=True).tolist() == [0]


def test_a_pickled_forest_predicts_the_same(backend):
    frame = pd.DataFrame({"x": X[:, 0], "word": np.where(X[:, 3] > 0, "up", "down")})
    forest = small(backend=backend).fit(frame, y, env=env)
    expected = forest.predict_proba(frame)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(forest)).predict_proba(frame), expected)


def test_a_subclass_keeps_its_own_fitted_attributes():
    class Centred(InvariantRandomForestClassifier):
        def fit(self, X, y, sample_weight=None, *, env=None):
            self.mean_ = X.mean()
            return super().fit(X - self.mean_, y, sample_weight, env=env)

    assert Centred(2).fit(X, y, env=env).mean_ == X.mean()


def test_a_plain_forest_is_as_accurate_as_scikit_learns():
    train, _ = datasets.make_classification_task(3000, random_state=0)
    test, _ = datasets.make_classification_task(5000, random_state=1)
    same = {"n_estimators": 60, "max_depth": 8, "random_state": 0}
    ours = InvariantRandomForestClassifier(
        invariance_penalty=0, min_samples_env=0, backend="cpu", **same
    ).fit(train.X, train.y, env=train.env)
    theirs = RandomForestClassifier(**same).fit(train.X, train.y)
    auc = [roc_auc_score(test.y, model.predict_proba(test.X)[:, 1]) for model in (ours, theirs)]
    assert auc[0] == pytest.approx(auc[1], abs=0.005)
