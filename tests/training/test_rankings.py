"""Further rankings of labels: what they learn, what they must not, and models that hold them."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import shap
import treelite

import gpuirf
from gpuirf._training.losses import SquaredError
from gpuirf._training.rankings import Ranker
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import prepare
from gpuirf._training.validation import InnerCV
from gpuirf.inspection import shap_explanation, tree_table
from tests.deploy.files import reload
from tests.deploy.test_export import explained, outputs, run_onnx, scores
from tests.deploy.test_onnx_raw import assert_served_alike
from tests.helpers import assert_same_forest

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")

OPTIONS = {"backend": "cpu", "n_jobs": 1, "random_state": 0}
SLOPES = np.random.default_rng(0).normal(0, 1.5, 10_000)


def products(n_rows=1200, n_labels=20, seed=1):
    """Each product has its own slope on the price. The first stands as a missing label."""
    rng = np.random.default_rng(seed)
    product, x = rng.integers(n_labels, size=n_rows), rng.normal(size=(n_rows, 2))
    labels = pd.Series(product).map("p{}".format).where(product > 0)
    X = pd.DataFrame({"price": x[:, 0], "product": labels, "size": x[:, 1]})
    y = SLOPES[product] * x[:, 0] + x[:, 1] + 0.5 * rng.normal(size=n_rows)
    return X, y, np.arange(n_rows) % 4


def ranker_of(X, y, env, weight=None):
    training = prepare(DataSettings(False, backend="cpu", n_jobs=1), X, y, weight, env)
    return Ranker(training, SquaredError(), np.ones(X.shape[1], bool)), training


def agreement_with_the_slopes(ranker, training):
    known = training.columns.known[1]
    true = pd.Series([SLOPES[int(label[1:])] for label in known])
    ranks = (pd.Series(np.take(own, list(known.values()))) for _, own in ranker.rankings)
    return max(own.corr(true, method="spearman") for own in ranks)


@cache
def fitted(name):
    X, y, env = products()
    X.loc[:7, "product"] = [f"rare{i}" for i in range(8)]
    model, y = {
        "ensemble": (gpuirf.StableEnsembleRegressor(align_envs=True, known_envs=True), y),
        "booster": (gpuirf.StableBoostingRegressor(40, invariance_penalty=0), y),
        "classes": (gpuirf.StableEnsembleClassifier(), np.digitize(y, [-1, 1])),
    }[name]
    return model.set_params(**OPTIONS).fit(X, y, env=env)


def new_rows():
    X = products(60, seed=2)[0]
    X.loc[:3, "product"] = "unseen", "rare0", None, ""
    return X


@pytest.mark.parametrize("name", ["ensemble", "booster"])
def test_models_learn_each_labels_slope(name, monkeypatch):
    model, (X, y, env), new = fitted(name), products(), products(seed=3)[:2]
    assert model.score(*new) > 0.8
    monkeypatch.setattr("gpuirf._training.rankings._FEWEST_LABELS", np.inf)
    alone = type(model)(**OPTIONS).fit(X, y, env=env)
    assert alone.score(*new) < model.score(*new) - 0.05
    assert alone.encode(X).shape[1] == 3 < model.encode(X).shape[1]


def test_both_backends_give_the_same_model(cuda):
    X, y, env = products()
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = gpuirf.StableBoostingRegressor(6, learning_rate=0.5, max_depth=4, **OPTIONS)
    on_cpu = pickle.loads(pickle.dumps(model.fit(X, y, weight, env=env)))
    model.set_params(backend="cuda").fit(X, y, weight, env=env)
    assert model._columns.rankings == on_cpu._columns.rankings != ()
    assert_same_forest(model, on_cpu)


def test_ten_thousand_labels_are_ranked_from_more_rows_than_the_sample():
    assert agreement_with_the_slopes(*ranker_of(*products(120_000, 10_000))) > 0.9


def test_weights_count_and_the_order_of_the_rows_does_not():
    X, y, env = products(2400)
    light = np.arange(len(y)) // 4 % 2 == 0
    y, weight = np.where(light, -y, y), np.where(light, 0.01, 1.0)
    ranker, training = ranker_of(X, y, env, weight)
    assert agreement_with_the_slopes(ranker, training) > 0.9
    assert ranker_of(X[::-1], y[::-1], env[::-1], weight[::-1])[0].rankings == ranker.rankings


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("copies", [1, 6])
def test_meaningless_labels_get_no_ranking(seed, copies):
    X, y, env = products(600, 40, seed)
    X["product"] = np.random.default_rng(seed).permutation(X["product"])
    rows = np.arange(len(y)).repeat(copies)
    assert not ranker_of(X.iloc[rows], y[rows], env[rows])[0].rankings


def test_slopes_that_differ_in_each_environment_get_no_ranking():
    X, y, env = products(4000)
    own = SLOPES[pd.factorize(X["product"])[0] + 100 * env] * X["price"].to_numpy()
    assert not ranker_of(X, own + 0.1 * y, env)[0].rankings


@pytest.mark.parametrize("n_envs", [1, 4])
def test_a_folds_rankings_ignore_its_validation_rows(n_envs):
    X, y, env = products()
    ranker, training = ranker_of(X, y, env % n_envs)
    cv = InnerCV.of(training)
    held = cv.sample.order[cv.rows_of(cv.folds[0].validation)]
    # Swapping their targets keeps the range, on which the pilot's rounding depends.
    y = y.copy()
    y[held] = y[held[::-1]]
    other = Ranker(replace(training, y=y[training.order]), SquaredError(), np.ones(3, bool))
    assert other.of_fold(cv, cv.folds[0]) == ranker.of_fold(cv, cv.folds[0]) != []
    assert other.of_fold(cv, cv.folds[1]) != ranker.of_fold(cv, cv.folds[1])


def test_forests_and_ordered_categories_get_no_ranking():
    X, y, env = products()
    assert gpuirf.StableForestRegressor(3, **OPTIONS).fit(X, y, env=env).encode(X).shape == X.shape
    X["product"] = pd.Categorical(X["product"], ordered=True)
    assert not ranker_of(X, y, env)[0].rankings


@pytest.mark.parametrize("name", ["ensemble", "booster", "classes"])
def test_files_hold_only_the_rankings_in_use_and_no_rare_label(name, tmp_path):
    model, X = fitted(name), new_rows()
    assert set(model._forest.feature) >= set(range(3, model.encode(X).shape[1])) != set()
    assert b"rare0" not in pickle.dumps(model)
    for copy in reload(model, tmp_path / "model.gpuirf"), pickle.loads(pickle.dumps(model)):
        assert copy._columns == model._columns
        np.testing.assert_array_equal(outputs(copy, X), outputs(model, X))


@pytest.mark.parametrize("name", ["booster", "classes"])
def test_exports_predict_the_same(name):
    model, X = fitted(name), new_rows()
    expected, matrix = outputs(model, X), model.encode(X)
    assert_served_alike(model, X)
    served = list(run_onnx(model, X).values())[-1]
    np.testing.assert_allclose(served.reshape(expected.shape), expected, rtol=1e-12)
    served = treelite.gtil.predict(gpuirf.to_treelite(model), matrix)
    np.testing.assert_allclose(served[:, 0], expected, atol=1e-6)
    total = explained(shap.TreeExplainer(gpuirf.to_shap(model)), matrix)
    np.testing.assert_allclose(total, scores(model, X), atol=1e-9)


@pytest.mark.parametrize("name", ["ensemble", "booster", "classes"])
@pytest.mark.parametrize("background", [None, new_rows()[-5:]], ids=["paths", "background"])
def test_explanations_speak_of_the_users_columns(name, background):
    model, X = fitted(name), new_rows()[:8]
    found = shap_explanation(model, X, background=background)
    assert found.feature_names == list(X) and found.values.shape[:2] == found.data.shape == X.shape
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total.reshape(len(X), -1), scores(model, X), atol=1e-5)
    importances = model.feature_importances_
    assert importances.shape == (3,) and importances.sum() == pytest.approx(1)
    assert sorted(gpuirf.drift_report(model, X).index) == list(X)


def test_a_tree_table_lists_the_labels_that_go_left():
    model, X = fitted("booster"), products(300, seed=4)[0]
    tree = next(t for t in range(99) if model._forest.trees(t, t + 1).feature.max() >= 3)
    table, node = tree_table(model, tree=tree), np.zeros(len(X), int)
    for n, split in table.dropna(subset="left").iterrows():
        cells = X[split["feature"]]
        by_label = split["feature"] == "product"
        left = cells.isin(split["categories"]) if by_label else cells <= split["threshold"]
        left = np.where(cells.isna(), split["missing"] == "left", left)
        node = np.where(node == n, np.where(left, split["left"], split["right"]), node)
    np.testing.assert_array_equal(node, model.apply(X)[:, tree])


def test_adapting_known_sites_and_quantiles_keep_the_slopes():
    model, (X, y, env) = fitted("ensemble"), products(300, seed=5)
    assert model._fitted.known.columns.rankings
    assert np.corrcoef(model.predict(X, env=env), y)[0, 1] > 0.9
    assert gpuirf.adapt(model, X).score(X, y) > 0.75
    assert gpuirf.adapt(model, X, y + 3).score(X, y + 3) > 0.8
    low, high = model.predict_quantiles(X, [0.1, 0.9]).T
    assert 0.7 < np.mean((low < y) & (y < high)) < 0.95
