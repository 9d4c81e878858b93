"""Exported forests, run by the real Treelite and SHAP."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import shap
import treelite
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpuirf
from tests.helpers import FORESTS, make_table, table_for


def fit(X, y, env, sample_weight=None, **parameters):
    kind = gpuirf.InvariantRandomForestClassifier
    if y.dtype.kind == "f":
        kind = gpuirf.InvariantRandomForestRegressor
    defaults = {"n_estimators": 3, "max_depth": 5, "invariance_penalty": 0.01, "random_state": 0}
    return kind(**defaults | parameters).fit(X, y, sample_weight, env=env)


def outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)[:, None]


def explained(explainer, matrix):
    values = explainer.shap_values(matrix).reshape(*matrix.shape, -1)
    return values.sum(axis=1) + explainer.expected_value


def assert_exports_agree(model, X):
    matrix, expected = model.encode(X), outputs(model, X)
    exported = treelite.Model.deserialize_bytes(gpuirf.to_treelite(model).serialize_bytes())
    predicted = treelite.gtil.predict(exported, matrix, nthread=1)
    np.testing.assert_array_equal(predicted, expected[:, None], strict=True)
    leaves = treelite.gtil.predict_leaf(exported, matrix, nthread=1)
    np.testing.assert_array_equal(leaves, model.apply(X))
    total = explained(shap.TreeExplainer(gpuirf.to_shap(model)), matrix)
    np.testing.assert_allclose(total, expected, rtol=0, atol=1e-12)


@pytest.fixture(params=[2, 4, 0], ids=["two classes", "four classes", "regression"])
def n_classes(request):
    return request.param


@pytest.mark.parametrize("forest_class", FORESTS)
def test_every_estimator(forest_class):
    X, y, env = table_for(forest_class)
    assert_exports_agree(forest_class(3, max_depth=4, random_state=0).fit(X, y, env=env), X)


@pytest.mark.parametrize("seed", range(4))
def test_missing_infinite_and_threshold_values(n_classes, seed):
    X, y, env = make_table(seed, n_classes=n_classes, missing=0.15 * (seed % 2))
    rng = np.random.default_rng(seed)
    model = fit(X, y, env, rng.uniform(0.1, 3, len(y)))
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300]
    thresholds = model._forest.threshold
    pool = np.concatenate([special * 10, thresholds, np.nextafter(thresholds, np.inf)])
    assert_exports_agree(model, np.vstack([X, rng.choice(pool, X.shape)]))


@pytest.mark.parametrize(("odd", "threshold"), [(np.nan, np.inf), (-np.inf, -np.inf)])
def test_infinite_thresholds(n_classes, odd, threshold):
    X, y, env = make_table(n_features=1, n_classes=n_classes)
    X[:, 0] = np.where(y >= np.quantile(y, 0.8), odd, 1.0)
    model = fit(X, y, env)
    assert threshold in model._forest.threshold
    largest = np.finfo(float).max
    assert_exports_agree(model, np.c_[[np.nan, -np.inf, -largest, 1, largest, np.inf]])


def test_values_that_float32_cannot_separate(n_classes):
    X, y, env = make_table(n_classes=n_classes)
    X = 1 + 1e-12 * X
    assert len(np.unique(X.astype(np.float32))) == 1
    model = fit(X, y, env)
    assert len(np.unique(outputs(model, X))) > 5
    assert_exports_agree(model, X)


def test_categories_dates_and_the_environment_column(n_classes):
    X, y, env = make_table(n_classes=n_classes, missing=0.1)
    frame = pd.DataFrame(
        {
            "size": pd.cut(X[:, 0], 5, labels=list("cadbe")).astype(object),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 1], "D"),
            "site": env,
            "x": X[:, 3],
        }
    )
    model = fit(frame, y, None, env_column="site", max_features=None)
    assert set(model._forest.feature) == {-1, 0, 1, 2}
    frame.loc[:9, "size"] = "unseen"
    assert_exports_agree(model, frame)


@pytest.mark.filterwarnings("ignore:.*have no split")
def test_trees_of_one_leaf(n_classes):
    X, y, env = make_table(n_classes=n_classes)
    model = fit(X, y, env, min_samples_leaf=150)
    assert model.n_nodes_.tolist() == [1, 1, 1]
    assert_exports_agree(model, X)
    model.set_params(n_estimators=5, min_samples_leaf=1, warm_start=True).fit(X, y, env=env)
    assert model.n_nodes_.max() > 1
    assert_exports_agree(model, X)


def test_one_class():
    X, y, env = make_table()
    assert_exports_agree(fit(X, 0 * y, env), X)


def test_shap_values_are_shapley_values_under_the_training_weights():
    X, y, env = make_table(n_features=3, n_classes=0, missing=0.1)
    model = fit(X, y, env, np.linspace(1, 4, len(y)), n_estimators=1)
    tree = model._forest

    def worth(row, known, node=0):
        left, feature = tree.left[node], tree.feature[node]
        if left < 0:
            return tree.value[node, 0]
        if feature not in known:
            both = [tree.weight[child] * worth(row, known, child) for child in (left, left + 1)]
            return sum(both) / tree.weight[node]
        x = row[feature]
        goes_left = tree.missing_left[node] if np.isnan(x) else x <= tree.threshold[node]
        return worth(row, known, left if goes_left else left + 1)

    expected = np.zeros((10, 3))
    for i, order, k in itertools.product(range(10), itertools.permutations(range(3)), range(3)):
        gain = worth(X[i], order[: k + 1]) - worth(X[i], order[:k])
        expected[i, order[k]] += gain / math.factorial(3)
    values = shap.TreeExplainer(gpuirf.to_shap(model)).shap_values(X[:10])
    np.testing.assert_allclose(values, expected, atol=1e-12)


def test_background_data_works_and_leaves_the_model_alone(n_classes):
    X, y, env = make_table(n_classes=n_classes, missing=0.1)
    model = fit(X, y, env)
    before = {name: array.tobytes() for name, array in model._forest.arrays().items()}
    explainer = shap.TreeExplainer(gpuirf.to_shap(model), X[:30])
    np.testing.assert_allclose(explained(explainer, X), outputs(model, X), atol=1e-5)
    assert before == {name: array.tobytes() for name, array in model._forest.arrays().items()}


@pytest.mark.parametrize("export", [gpuirf.to_treelite, gpuirf.to_shap])
def test_only_fitted_forests_export(export):
    with pytest.raises(NotFittedError):
        export(gpuirf.StableForestClassifier())
    with pytest.raises(TypeError, match="Expected a gpuirf forest"):
        export(make_pipeline(gpuirf.StableForestClassifier()))


def test_without_the_extra(monkeypatch):
    model = fit(*make_table())
    monkeypatch.setitem(sys.modules, "treelite", None)
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match=r"gpuirf\[export\]"):
        gpuirf.to_treelite(model)
    assert len(gpuirf.to_shap(model)["trees"]) == 3


def test_importing_gpuirf_imports_neither_library():
    code = "import gpuirf, sys; assert not {'shap', 'treelite'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
