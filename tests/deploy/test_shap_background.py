"""SHAP values add up with background rows too, though SHAP then rounds thresholds to float32."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shap

import gpuirf
from gpuirf import inspection
from tests.helpers import make_table

from .test_export import explained, fit, outputs

START = pd.Timestamp("2024-01-01")
# Each turns whole numbers from 0 to 9 into a column.
ROUND = {
    "whole": lambda k: k,
    "about zero": lambda k: k - 4,
    "categories": lambda k: np.array(list("jihgfedcba"))[k],
    "tenths": lambda k: k / 10,
    "prices": lambda k: np.round(1234.5 + k / 100, 2),
    "float32": lambda k: (k / 10).astype(np.float32),
    "millions": lambda k: 16_000_000 + k,
    "round billions": lambda k: 10**9 + 1000 * k,
    "days": lambda k: START + pd.to_timedelta(k, "D"),
    "hours": lambda k: START + pd.to_timedelta(k, "h"),
}
BEYOND_FLOAT32 = {
    "billions": lambda k: 10**9 + k,
    "seconds": lambda k: START + pd.to_timedelta(k, "s"),
    "thirds": lambda k: k / 3,
    "close": lambda k: 1 + 1e-12 * k,
    "huge": lambda k: 1e300 * k,
}
COLUMNS = ROUND | BEYOND_FLOAT32


def fitted_on(name):
    """Deep nodes hold few values, so many thresholds lie on a value that other rows have."""
    rng = np.random.default_rng(0)
    whole = rng.integers(0, 10, (150, 3))
    X = pd.DataFrame({f"c{j}": COLUMNS[name](k) for j, k in enumerate(whole.T)})
    plain = {"invariance_penalty": 0, "min_samples_env": 0, "max_depth": 10, "n_estimators": 4}
    return fit(X, rng.normal(size=150), np.arange(150) % 2, **plain), X


@pytest.mark.parametrize("name", COLUMNS)
def test_the_export_adds_up(name):
    model, X = fitted_on(name)
    matrix = model.encode(X)
    total = explained(shap.TreeExplainer(gpuirf.to_shap(model)), matrix)
    np.testing.assert_allclose(total, outputs(model, X), atol=1e-12)
    if name in ROUND:
        total = explained(shap.TreeExplainer(gpuirf.to_shap(model), matrix[:10]), matrix)
        np.testing.assert_allclose(total, outputs(model, X), atol=1e-5)


@pytest.mark.parametrize("name", COLUMNS)
def test_an_explanation_adds_up_on_any_column(name):
    model, X = fitted_on(name)
    X["c0"] = X["c0"].mask(X.index % 7 == 0)
    explanation = inspection.shap_explanation(model, X[:40], background=X[40:])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict(X[:40]), atol=1e-5)
    np.testing.assert_allclose(explanation.base_values, model.predict(X[40:]).mean())
    np.testing.assert_array_equal(explanation.data, model.encode(X[:40]))


@pytest.mark.parametrize("name", ["v1/classifier", "v2/regressor", "release-0.2.0/shell"])
def test_models_of_earlier_releases(name):
    model = gpuirf.load(Path(__file__).parents[1] / "fixtures" / f"{name}.gpuirf")
    forest, rng = model._forest, np.random.default_rng(0)
    on_a_threshold = [
        rng.choice(np.append(forest.threshold[forest.feature == j].round(), 0), 300)
        for j in range(model.n_features_in_)
    ]
    matrix, trees = np.column_stack(on_a_threshold), gpuirf.to_shap(model)
    total = explained(shap.TreeExplainer(trees, matrix[:5]), matrix)
    np.testing.assert_allclose(total, model._predict_encoded(matrix), atol=1e-5)


def test_trees_too_large_for_background_rows_are_refused(monkeypatch):
    monkeypatch.setattr(inspection, "_MOST_NODES_WITH_BACKGROUND", 5)
    X, y, env = make_table()
    with pytest.raises(ValueError, match="Leave background out"):
        inspection.shap_explanation(fit(X, y, env), X, background=X)
