"""Boosters and ensembles in the model file, in every export and under inspection."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpuirf
from gpuirf import inspection, plots
from gpuirf._deploy import storage
from tests.helpers import make_table

from .files import assert_refused, assert_same_model, pack, reload
from .test_export import assert_exports_are_close, outputs, scores
from .test_onnx_raw import assert_served_alike
from .test_pickles import modules_named_in

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")


def fit(X, y, env, weight=None, **parameters):
    kind = (
        gpuirf.StableBoostingRegressor if y.dtype.kind == "f" else gpuirf.StableBoostingClassifier
    )
    defaults = {"n_estimators": 3, "trees_per_round": 2, "max_depth": 3, "random_state": 0}
    defaults |= {"invariance_penalty": 0.0, "env_intercepts": False, "min_samples_leaf": 5}
    return kind(**defaults | parameters).fit(X, y, weight, env=env)


# The number of classes, and the parameters of a booster or of an ensemble.
KINDS = {
    "regression": (0, {}),
    "1 class": (1, {}),
    "2 classes": (2, {}),
    "3 classes": (3, {}),
    "poisson": (0, {"loss": "poisson"}),
    "quantile": (0, {"loss": "quantile", "quantile": 0.9, "min_child_weight": 1.0}),
    "ordered": (0, {"ordered": True}),
    "ensemble of tweedie": (0, {"loss": "tweedie", "ordered": True}),
    "ensemble of 2 classes": (2, {}),
    "ensemble of 3 classes": (3, {}),
}


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    n_classes, parameters = KINDS[request.param]
    X, y, env = make_table(n_classes=n_classes, missing=0.1)
    y = y if n_classes else np.exp(y / 2)
    if not request.param.startswith("ensemble"):
        return fit(X, y, env, **parameters), X, y, env
    kind = gpuirf.StableEnsembleClassifier if n_classes else gpuirf.StableEnsembleRegressor
    return kind(random_state=0, **parameters).fit(X, y, env=env), X, y, env


def test_it_comes_back_whole(fitted, tmp_path):
    model, X, _, _ = fitted
    for loaded in reload(model, tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_same_model(model, loaded)
        np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X))
    assert modules_named_in(model) == {"gpuirf"}


@pytest.mark.parametrize("seed", range(9))
def test_whatever_fit_grows_passes_the_checks(seed, tmp_path):
    rng = np.random.default_rng(seed)
    X, y, env = make_table(seed, n_classes=[0, 2, 4][seed % 3], missing=0.2)
    weight = [None, rng.random(len(y)), 10 ** rng.uniform(-9, 9, len(y))][seed // 3]
    model = fit(X, y, env, weight, n_estimators=20, learning_rate=1.0, env_intercepts=seed % 2 == 0)
    assert_same_model(model, reload(model, tmp_path / "model"))


@pytest.mark.parametrize(
    ("base", "cause"), [(np.zeros(2), "base_score_ has the shape"), (np.full(3, np.nan), "finite")]
)
def test_a_bad_base_score_is_refused(base, cause, tmp_path):
    manifest, arrays = storage._take_apart(fit(*make_table(n_classes=3)))
    pack(tmp_path / "model", manifest, arrays | {"base_score_": base})
    assert_refused(tmp_path / "model", cause)


def test_the_exports_agree(fitted):
    model, X, _, _ = fitted
    X = np.vstack([X, [[np.inf] * 4, [-np.inf] * 4, [np.nan] * 4]])
    assert_exports_are_close(model, X)
    assert_served_alike(model, X)


def test_the_steps_in_the_tables_add_up_to_the_score(fitted):
    model, X, y, env = fitted
    total = np.tile(model.base_score_, (len(X), 1))
    for tree, leaves in enumerate(model.apply(X).T):
        table = inspection.tree_table(model, tree=tree)
        output = table["class"][0] if total.shape[1] > 1 else 0
        total[:, output] += table["step"].to_numpy()[leaves]
    np.testing.assert_allclose(total, scores(model, X), rtol=0, atol=1e-12)
    for tree in 0, len(model.n_nodes_) - 1:
        table = inspection.tree_table(model, X, y, env=env, tree=tree, max_depth=2)
        assert table["effect"].notna().sum() == table["rule"].notna().sum()
        assert "of weight" in plots.tree(table, Figure().subplots()).texts[-1].get_text()


def test_importances_find_the_cause(fitted):
    model, X, y, env = fitted
    if len(np.unique(y)) > 1:
        falls = inspection.importances_by_env(model, X, y, env=env, n_repeats=1).mean(axis=1)
        assert falls["x0"] > max(0, falls["x2"])
