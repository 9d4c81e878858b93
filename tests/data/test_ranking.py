"""Categories are ranked by their target, and do not memorise it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import gpuirf
from gpuirf import InvariantRandomForestClassifier, InvariantRandomForestRegressor
from tests.helpers import FORESTS, assert_same_forest, table_for

N = 2400
ENV = np.arange(N) % 3
pytestmark = pytest.mark.filterwarnings("ignore:.*(identifier|never saw)")


def make(n_values, effect, n_classes=2):
    """Four weak signals and a text column: N rows to train on, and 6,000 to score."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N + 6000, 4)), columns=list("abcd"))
    word = rng.integers(n_values, size=len(X))
    y = X.sum(axis=1).to_numpy() / 2 + effect * rng.normal(size=n_values)[word]
    y += rng.normal(size=len(X))
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
    return X.assign(word=[f"w{i}" for i in word]), y


def score(model, X, y, weight=None):
    return model.fit(X[:N], y[:N], weight, env=ENV).score(X[N:], y[N:])


def forest(n_classes=2, **parameters):
    kind = "Classifier" if n_classes else "Regressor"
    return getattr(gpuirf, f"InvariantRandomForest{kind}")(
        30, invariance_penalty=0, min_samples_env=0, oob_score=True, random_state=0, **parameters
    )


@pytest.mark.parametrize(
    ("n_values", "n_classes"), [(400, 2), (400, 0), (400, 4), (40, 2), (2000, 2), (10**6, 2)]
)
def test_a_useless_column_costs_next_to_nothing(n_values, n_classes):
    X, y = make(n_values, 0, n_classes)
    model, without = forest(n_classes), forest(n_classes)
    assert score(model, X, y) > score(without, X.drop(columns="word"), y) - 0.02
    assert model.oob_score_ < without.oob_score_ + 0.02


@pytest.mark.parametrize("n_classes", [2, 0, 4])
def test_a_useful_column_keeps_its_gain(n_classes):
    X, y = make(400, 1.5, n_classes)
    model = forest(n_classes)
    held_out = score(model, X, y)
    assert held_out > score(forest(n_classes), X.drop(columns="word"), y) + 0.08
    assert model.oob_score_ < held_out + 0.02


@pytest.mark.parametrize(("effect", "least_gain"), [(0, -0.02), (1.5, 0.08)])
def test_boosting_does_not_memorise_either(effect, least_gain):
    X, y = make(400, effect)
    booster = gpuirf.StableBoostingClassifier(
        20, invariance_penalty=0, max_instability=None, env_intercepts=False, random_state=0
    )
    assert score(booster, X, y) > score(booster, X.drop(columns="word"), y) + least_gain


@pytest.mark.parametrize(
    ("weight", "class_weight"), [(1000 * (1 + ENV), None), (0.1 + ENV, None), (None, {1: 9})]
)
def test_weights_do_not_let_a_row_see_its_own_target(weight, class_weight):
    X, y = make(400, 0)
    model = forest(class_weight=class_weight).fit(X[:N], y[:N], weight, env=ENV)
    assert model.feature_importances_.argmin() == 4


@pytest.mark.parametrize(("effect", "least"), [(0, 0.47), (2, 0.66)])
@pytest.mark.parametrize("twice", [False, True])
def test_a_column_alone_is_judged_fairly_too(effect, least, twice):
    X, y = make(400, effect)
    X, model = X[["word"]], forest()
    held_out = score(model, X.assign(name=X["word"] + "!") if twice else X, y)
    assert held_out > least
    assert model.oob_score_ < held_out + 0.04


def test_a_useless_column_costs_little_where_a_class_is_rare():
    rng, n = np.random.default_rng(0), 6600
    X = pd.DataFrame({"score": rng.normal(size=6 * n), "agent": rng.integers(60, size=6 * n)})
    X, y = X.astype({"agent": "category"}), rng.random(6 * n) < expit(X["score"].to_numpy() - 5)

    def auc(columns):
        booster = gpuirf.StableBoostingClassifier(20, invariance_penalty=0, random_state=0)
        booster.fit(X[columns][:n], y[:n], env=np.arange(n) % 3)
        return roc_auc_score(y[n:], booster.decision_function(X[columns][n:]))

    assert auc(["score", "agent"]) > auc(["score"]) - 0.03


def test_a_table_of_counts_keeps_what_it_counts():
    X = pd.DataFrame({"word": [f"w{i // 6}" for i in range(180)], "size": np.arange(180) % 3})
    mostly, y = np.arange(180) // 6 % 2, np.arange(180) % 2
    model = forest(bootstrap=False).set_params(oob_score=False).fit(X, y, 1 + 8 * (y == mostly))
    np.testing.assert_array_equal(model.predict(X), mostly)


def with_words(forest_class):
    X, y, env = table_for(forest_class, missing=0.05)
    words = [f"w{i}" for i in np.random.default_rng(0).permutation(len(y)) % 15]
    return pd.DataFrame(X).assign(word=words), y, env


@pytest.mark.parametrize("forest_class", FORESTS)
def test_rare_categories_take_weights_as_copies_in_any_order(forest_class):
    X, y, env = with_words(forest_class)
    rng = np.random.default_rng(1)
    weight = rng.integers(0, 4, len(y))
    copies = rng.permutation(np.repeat(np.arange(len(y)), weight))
    first, second = (
        forest_class(3, max_depth=4, max_features=None, bootstrap=False, random_state=0)
        for _ in range(2)
    )
    first.fit(X, y, weight, env=env)
    assert_same_forest(first, second.fit(X.iloc[copies], y[copies], env=env[copies]))
    assert first._columns == second._columns


def test_a_warm_start_and_either_backend_rank_alike(backend):
    X, y, env = with_words(gpuirf.InvariantRandomForestClassifier)
    warm = gpuirf.InvariantRandomForestClassifier(
        1,
        invariance_penalty=0,
        max_depth=3,
        max_features=None,
        warm_start=True,
        backend=backend,
        random_state=0,
    )
    warm.fit(X, y, env=env).set_params(n_estimators=3).fit(X, y, env=env)
    whole = type(warm)(
        3, invariance_penalty=0, max_depth=3, max_features=None, backend="cpu", random_state=0
    )
    assert_same_forest(warm, whole.fit(X, y, env=env))
    assert 4 in whole._forest.feature
    np.testing.assert_array_equal(whole._predict_encoded(whole.encode(X)), whole.predict_proba(X))


def plain(forest_class=InvariantRandomForestClassifier, **parameters):
    return forest_class(
        1, invariance_penalty=0, min_samples_env=0, bootstrap=False, random_state=0, **parameters
    )


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_categories_are_ordered_so_that_few_splits_part_them(n_classes, backend):
    rng = np.random.default_rng(0)
    word = rng.integers(30, size=300)
    target = rng.integers(n_classes or 2, size=30)[word]
    frame = pd.DataFrame({"word": [f"w{i}" for i in word]})
    forest_class = InvariantRandomForestClassifier if n_classes else InvariantRandomForestRegressor
    forest = plain(forest_class, backend=backend).fit(frame, target)
    assert forest.n_nodes_[0] == 2 * (n_classes or 2) - 1
    np.testing.assert_allclose(forest.predict(frame), target, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_category_order_does_not_depend_on_row_order(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"word": [f"w{i}" for i in rng.integers(40, size=120)]})
    target, weight, order = rng.integers(2 + seed, size=120), rng.random(120), rng.permutation(120)
    first = plain().fit(frame, target, weight)
    second = plain().fit(frame.iloc[order], target[order], weight[order])
    np.testing.assert_array_equal(first.encode(frame), second.encode(frame))
