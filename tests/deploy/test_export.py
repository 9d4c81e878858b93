"""Exported forests, run by the real Treelite, SHAP and onnxruntime."""

import itertools
import math
import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import onnxruntime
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


def scores(model, X):
    """What the leaves add up to."""
    if hasattr(model, "decision_function"):
        return model.decision_function(X).reshape(len(X), -1)
    under_log_link = getattr(model, "loss", None) in ("poisson", "gamma", "tweedie")
    return np.log(outputs(model, X)) if under_log_link else outputs(model, X)


def explained(explainer, matrix):
    values = explainer.shap_values(matrix).reshape(*matrix.shape, -1)
    return values.sum(axis=1) + explainer.expected_value


def onnx_session(model, raw=False):
    exported = gpuirf.to_onnx(model, raw=raw)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def run_onnx(model, X):
    session = onnx_session(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"X": model.encode(X)}), strict=True))


def assert_exports_agree(model, X):
    matrix, expected = model.encode(X), outputs(model, X)
    methods = {"label": "predict", "probabilities": "predict_proba", "prediction": "predict"}
    for name, predicted in run_onnx(model, X).items():
        np.testing.assert_array_equal(predicted, getattr(model, methods[name])(X), strict=True)
    exported = treelite.Model.deserialize_bytes(gpuirf.to_treelite(model).serialize_bytes())
    predicted = treelite.gtil.predict(exported, matrix, nthread=1)
    np.testing.assert_array_equal(predicted, expected[:, None], strict=True)
    leaves = treelite.gtil.predict_leaf(exported, matrix, nthread=1)
    np.testing.assert_array_equal(leaves, model.apply(X))
    total = explained(shap.TreeExplainer(gpuirf.to_shap(model)), matrix)
    np.testing.assert_allclose(total, expected, rtol=0, atol=1e-12)


def assert_exports_are_close(model, X):
    """For a sum of trees, which each library adds up in its own order."""
    close = partial(np.testing.assert_allclose, rtol=1e-12, atol=1e-12)
    methods = {"label": "predict", "probabilities": "predict_proba", "prediction": "predict"}
    for name, predicted in run_onnx(model, X).items():
        close(predicted, getattr(model, methods[name])(X))
    matrix, exported, expected = model.encode(X), gpuirf.to_treelite(model), scores(model, X)
    # Treelite's softmax is in float32, but the scores under it are not.
    close(treelite.gtil.predict(exported, matrix, nthread=1)[:, 0], outputs(model, X), atol=2e-7)
    margins = treelite.gtil.predict(exported, matrix, nthread=1, pred_margin=True)[:, 0]
    close(margins[:, -expected.shape[1] :], expected)
    leaves = treelite.gtil.predict_leaf(exported, matrix, nthread=1)
    np.testing.assert_array_equal(leaves, model.apply(X))
    close(explained(shap.TreeExplainer(gpuirf.to_shap(model)), matrix), expected)
    for background, atol in (None, 1e-12), (X[:3], 1e-4):
        explanation = gpuirf.inspection.shap_explanation(model, X[:5], background=background)
        total = explanation.values.sum(axis=1) + explanation.base_values
        close(total.reshape(5, -1), expected[:5], atol=atol)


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


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "U5", "O", "M8[D]"])
def test_onnx_gives_labels_of_any_dtype(dtype):
    X, y, env = make_table()
    y = np.array(["nö", "yes"], object)[y] if dtype == "O" else y.astype(dtype)
    model = gpuirf.InvariantRandomForestClassifier(3, max_depth=3).fit(X, y, env=env)
    expected = model.predict(X)
    expected = expected if y.dtype.kind in "biuf" else expected.astype(str).astype(object)
    np.testing.assert_array_equal(run_onnx(model, X)["label"], expected, strict=True)


def test_a_model_too_large_for_onnx_is_refused(monkeypatch):
    monkeypatch.setattr("gpuirf._deploy.onnx_graph._MAX_NODES", 10)
    with pytest.raises(ValueError, match="fewer or shallower trees"):
        gpuirf.to_onnx(fit(*make_table()))


@pytest.mark.filterwarnings("error::gpuirf.GpuirfWarning")
def test_shap_adds_up_on_deep_trees_or_tells_of_the_depth():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 100)) * (rng.random((1000, 100)) < 0.04)
    plain = {"invariance_penalty": 0, "min_samples_env": 0, "max_features": "sqrt"}
    y, env = rng.normal(size=1000), np.arange(1000) % 2
    with pytest.raises(ValueError, match=r"a depth of \d+.*max_depth=32"):
        gpuirf.to_shap(fit(X, y, env, max_depth=None, **plain))
    # The mend works; and depth alone does no harm, where a path has few features.
    chain = np.arange(200.0)[:, None], (-2.0) ** (np.arange(200) % 2), env[:200]
    for rows, depth in ((X, y, env), 32), (chain, None):
        model = fit(*rows, max_depth=depth, bootstrap=False, **plain)
        assert model._forest.ancestry()[1].max() >= 32
        total = explained(shap.TreeExplainer(gpuirf.to_shap(model)), rows[0][:50])
        np.testing.assert_allclose(total, outputs(model, rows[0][:50]), rtol=0, atol=1e-6)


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


@pytest.mark.parametrize("export", [gpuirf.to_treelite, gpuirf.to_shap, gpuirf.to_onnx])
def test_only_fitted_forests_export(export):
    with pytest.raises(NotFittedError):
        export(gpuirf.StableForestClassifier())
    with pytest.raises(TypeError, match="Expected a gpuirf forest"):
        export(make_pipeline(gpuirf.StableForestClassifier()))


def test_without_the_extra(monkeypatch):
    model = fit(*make_table())
    for name in "treelite", "shap", "onnx":
        monkeypatch.setitem(sys.modules, name, None)
    for export in gpuirf.to_treelite, gpuirf.to_onnx:
        with pytest.raises(ImportError, match=r"gpuirf\[export\]"):
            export(model)
    assert len(gpuirf.to_shap(model)["trees"]) == 3


def test_importing_gpuirf_imports_none_of_the_libraries():
    code = "import gpuirf, sys; assert not {'onnx', 'shap', 'treelite'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
