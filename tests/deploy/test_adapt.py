"""A model meets a new site, of which it gets a few labelled rows."""

import copy
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_tweedie_deviance

import gpuirf
from tests.helpers import FORESTS, assert_same_forest, table_for

from .test_export import assert_exports_are_close, outputs

pytestmark = pytest.mark.filterwarnings("error::gpuirf.GpuirfWarning")

PARAMETERS = {
    "StableForest": {"n_estimators": 20, "min_samples_leaf": 10},
    "StableBoosting": {"n_estimators": 15, "invariance_penalty": 0.0, "env_intercepts": False},
    "StableEnsemble": {},
}


def site(seed, n_rows, task, shift=0.0, twist=0.0):
    """`task` is a number of classes, or a loss. Only a `twist` makes the last column matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    score = X[:, 0] + 0.5 * np.sin(2 * X[:, 1]) + shift + twist * np.sign(X[:, 2])
    if isinstance(task, int):
        return X, np.digitize(2 * score + rng.logistic(size=n_rows), [0, 2][: task - 1])
    mean = np.exp(score / 2)
    targets = {
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(4, mean / 4),
        "tweedie": rng.gamma(rng.poisson(4 * mean), 100),
    }
    return X, targets.get(task, score + 0.5 * rng.normal(size=n_rows)).astype(float)


def unfitted(family, task, **parameters):
    kind = getattr(gpuirf, family + ("Classifier" if isinstance(task, int) else "Regressor"))
    if task not in (2, 3, "squared_error"):
        parameters["loss"] = task
    return kind(**PARAMETERS[family] | {"random_state": 0, "n_jobs": 1} | parameters)


@cache
def fitted(family, task, **parameters):
    return unfitted(family, task, **parameters).fit(*site(0, 1200, task), env=np.arange(1200) % 3)


def error(model, X, y):
    if is_classifier(model):
        return np.square(model.predict_proba(X) - (y[:, None] == model.classes_)).sum(axis=1).mean()
    loss = getattr(model, "loss", "squared_error")
    if loss == "absolute_error":
        return np.abs(model.predict(X) - y).mean()
    power = {"squared_error": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}[loss]
    return mean_tweedie_deviance(y, model.predict(X), power=power)


CASES = [(family, task) for family in PARAMETERS for task in (2, 3, "squared_error")]
CASES += [("StableBoosting", loss) for loss in ("absolute_error", "poisson", "gamma", "tweedie")]
CASES += [("StableEnsemble", "poisson")]
every_case = pytest.mark.parametrize(("family", "task"), CASES)


@every_case
def test_ten_rows_of_a_site_like_the_others_do_no_harm(family, task):
    model, later = fitted(family, task), site(1, 2000, task)
    errors = [error(gpuirf.adapt(model, *site(seed, 10, task)), *later) for seed in range(2, 32)]
    assert np.mean(errors) < 1.04 * error(model, *later)
    assert np.median(errors) == pytest.approx(error(model, *later))


@every_case
def test_fifty_rows_mend_a_shift(family, task):
    model, later = fitted(family, task), site(1, 2000, task, shift=-1.5)
    local = gpuirf.adapt(model, *site(2, 50, task, shift=-1.5))
    assert error(local, *later) < 0.8 * error(model, *later)


@every_case
def test_five_hundred_rows_teach_what_no_intercept_can(family, task, tmp_path):
    model, (X, y) = fitted(family, task), site(1, 2000, task, twist=1.5)
    before = pickle.dumps(model)
    local = gpuirf.adapt(model, *site(2, 500, task, twist=1.5))
    assert error(local, X, y) < 0.75 * error(model, X, y)

    assert pickle.dumps(model) == before
    assert type(local) is type(model) and local.get_params() == model.get_params()
    gpuirf.save(local, tmp_path / "local")  # which checks every node's shares and weights
    np.testing.assert_array_equal(outputs(gpuirf.load(tmp_path / "local"), X), outputs(local, X))
    assert_exports_are_close(local, X[:10])


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("shift", [-3, 0, 3])
def test_a_quantile_stays_that_quantile(quantile, shift):
    model = fitted("StableBoosting", "quantile", quantile=quantile)
    local = gpuirf.adapt(model, *site(2, 500, "quantile", shift, twist=0.5))
    X, y = site(1, 4000, "quantile", shift, twist=0.5)
    assert np.mean(y <= local.predict(X)) == pytest.approx(quantile, abs=0.05)


@pytest.mark.parametrize("family", PARAMETERS)
@pytest.mark.parametrize("task", [2, "squared_error"])
def test_constraints_hold_against_rows_that_say_otherwise(family, task):
    model = fitted(family, task, monotonic_cst=(1, 0, 0))
    X, y = site(2, 400, task, twist=1)
    local = gpuirf.adapt(model, X * [-1, 1, 1], y)
    assert len(local.n_nodes_) > len(model.n_nodes_)
    grid = np.repeat(X[:30], 40, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 40), 30)
    assert np.diff(outputs(local, grid)[:, -1].reshape(30, 40)).min() > -1e-12


@pytest.mark.parametrize("family", ["StableForest", "StableBoosting"])
def test_a_dropped_feature_stays_out(family):
    model = copy.copy(fitted(family, 2))
    model._amend(selection=model._fitted.selection._replace(kept=np.array([False, True, True])))
    X, y = site(2, 400, 2, twist=1)
    local = gpuirf.adapt(model, X, y ^ (X[:, 0] > 1))
    added = local._forest.trees(len(model.n_nodes_), len(local.n_nodes_))
    assert set(added.feature) == {-1, 1, 2}


@pytest.mark.parametrize("forest_class", FORESTS)
def test_out_of_bag_scores_do_not_survive(forest_class):
    X, y, env = table_for(forest_class, missing=0.1)
    model = forest_class(30, oob_score=True, random_state=0).fit(X, y, env=env)
    local = gpuirf.adapt(model, X[:1], y[:1])
    assert {name[:4] for name in vars(model).keys() ^ vars(local).keys()} == {"oob_"}
    assert not any(name.startswith("oob_") and name.endswith("_") for name in vars(local))


@pytest.mark.parametrize("family", ["StableForest", "StableBoosting"])
def test_both_backends_give_the_same_copy(family, cuda):
    rows, copies = site(2, 200, 2, shift=1, twist=1), []
    for backend in "cpu", "cuda":
        model = unfitted(family, 2, n_estimators=3, max_depth=3, max_instability=None)
        model.set_params(backend=backend).fit(*site(0, 200, 2), env=np.arange(200) % 2)
        copies.append(gpuirf.adapt(model, *rows))
    assert_same_forest(*copies)
    np.testing.assert_array_equal(*(local.predict_proba(rows[0]) for local in copies))


@pytest.mark.parametrize("task", ["squared_error", "poisson", 2])
def test_weights_are_relative_and_zero_drops_a_row(task):
    model, (X, y) = fitted("StableBoosting", task), site(2, 100, task, shift=1)
    weight = np.random.default_rng(0).uniform(0.5, 2, 100)
    expected = outputs(gpuirf.adapt(model, X[:60], y[:60], weight[:60]), X)
    assert not np.allclose(expected, outputs(gpuirf.adapt(model, X[:60], y[:60]), X))
    weight[60:], y = 0, np.where(np.arange(100) < 60, y, np.nan)
    for scale in 2.0**-40, 2.0**50:
        np.testing.assert_allclose(outputs(gpuirf.adapt(model, X, y, scale * weight), X), expected)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_of_the_target_does_not_matter(loss, unit):
    (X, y), (new_X, new_y) = site(0, 600, loss), site(2, 300, loss, shift=50, twist=1)
    model = unfitted("StableBoosting", loss).fit(X, unit * y, env=np.arange(600) % 3)
    local = gpuirf.adapt(model, new_X, unit * new_y)
    X, y = site(1, 500, loss, shift=50, twist=1)
    assert np.abs(local.predict(X) / unit - y).mean() < 0.7


@pytest.mark.parametrize("family", ["StableForest", "StableBoosting"])
def test_balanced_classes_stay_balanced(family):
    model = fitted(family, 2, class_weight="balanced")
    X, y = site(2, 2000, 2)
    rare = (y == 0) | (np.arange(2000) % 8 == 0)
    local = gpuirf.adapt(model, X[rare], y[rare])
    assert local.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.05)
    with pytest.warns(gpuirf.GpuirfWarning, match="one class"):
        assert_same_forest(gpuirf.adapt(model, X[y == 0], y[y == 0]), model)


@pytest.mark.parametrize("family", ["StableForest", "StableBoosting"])
def test_a_table_with_labels_that_lacks_a_class(family):
    X, y = site(0, 600, 3)
    frame = pd.DataFrame({"x": X[:, 0], "plan": np.where(X[:, 1] > 0, "free", "paid")})
    frame, y = frame.assign(site=np.arange(600) % 3), np.array(["low", "mid", "top"])[y]
    model = unfitted(family, 3, env_column="site").fit(frame, y)
    local = gpuirf.adapt(model, frame[["plan", "x"]][:100], ["mid"] * 100)
    assert local.classes_.tolist() == ["low", "mid", "top"]
    assert np.mean(local.predict(frame) == "mid") > 0.95
    np.testing.assert_allclose(local.predict_proba(frame).sum(axis=1), 1)
    with pytest.raises(ValueError, match="'odd', which is not one of the model's classes"):
        gpuirf.adapt(model, frame[:2], ["mid", "odd"])


def test_a_run_of_the_common_class_is_no_evidence():
    X, y = site(0, 3000, 2, shift=-2.5)
    model = unfitted("StableBoosting", 2).fit(X, y, env=np.arange(3000) % 3)
    usual = X[np.abs(model.decision_function(X) - special.logit(0.03)) < 0.5][:30]
    local = gpuirf.adapt(model, usual, np.zeros(30))
    np.testing.assert_array_equal(local.predict_proba(X), model.predict_proba(X))


def test_targets_under_the_log_link():
    X = site(2, 10, "poisson")[0]
    model = fitted("StableBoosting", "poisson")
    with pytest.warns(gpuirf.GpuirfWarning, match="0 in every row"):
        np.testing.assert_array_equal(gpuirf.adapt(model, X, [0] * 10).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="loss has been changed"):
        gpuirf.adapt(copy.copy(model).set_params(loss="squared_error"), X, [1] * 10)
    with pytest.raises(ValueError, match="not defined below 0"):
        gpuirf.adapt(model, X, [-1] + [1] * 9)
    with pytest.raises(ValueError, match="gamma loss needs"):
        gpuirf.adapt(fitted("StableBoosting", "gamma"), X, [0] + [1] * 9)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("fixtures/*/*.gpuirf")), ids=lambda p: p.stem
)
@pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")
def test_models_of_earlier_releases(path, tmp_path):
    model = gpuirf.load(path)
    rng, columns = np.random.default_rng(0), model._columns
    as_kind = {"date": "M8[s]", "duration": "m8[s]", "number": float}
    X = pd.DataFrame(
        {
            j: rng.choice(columns.categories[j], 100)
            if kind == "category"
            else rng.integers(-3, 3, 100).astype(as_kind[kind])
            for j, kind in enumerate(columns.kinds)
        }
    )
    X.columns = list(columns.names or X.columns)
    if is_classifier(model):
        y = model.classes_[model.predict_proba(X).argmax(axis=1) - 1]
    else:
        y = model.predict(X) + 10
    gpuirf.save(gpuirf.adapt(model, X, y), tmp_path / "local")
    # A model with constraints cannot turn round, and only falls back to a constant.
    assert error(gpuirf.load(tmp_path / "local"), X, y) < 0.6 * error(model, X, y)


def test_bad_arguments():
    model, (X, y) = fitted("StableForest", "squared_error"), site(2, 10, "squared_error")
    with pytest.raises(NotFittedError):
        gpuirf.adapt(clone(model), X, y)
    with pytest.raises(TypeError, match="Expected a gpuirf"):
        gpuirf.adapt("model", X, y)
    for arguments, cause in [
        ((X, y[:5]), "inconsistent"),
        ((X[:, :2], y), "features"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, np.full(10, np.nan)), "missing"),
        ((X, y, -1), "Negative"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gpuirf.adapt(model, *arguments)
