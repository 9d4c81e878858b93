"""`error_report`, on environments that each differ in one known way."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import gpuirf
from gpuirf import error_report
from gpuirf.model_selection import score_by_env

pytestmark = pytest.mark.filterwarnings("error")
BOOSTED = {"invariance_penalty": 0, "env_intercepts": False, "max_depth": 3}
KINDS = {
    "number": lambda: gpuirf.StableForestRegressor(20),
    "counts": lambda: gpuirf.StableBoostingRegressor(40, loss="poisson", **BOOSTED),
    "two classes": lambda: gpuirf.StableBoostingClassifier(40, **BOOSTED),
    "three classes": lambda: gpuirf.StableForestClassifier(20),
}


def draw(kind, n_rows, seed, level=0.0, a=1.5, b=1.0):
    """The column `twin` goes with `a`, and has no effect of its own."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["a", "b", "twin", "noise"])
    X["twin"] = 0.8 * X["a"] + 0.6 * X["twin"]
    score = level + a * X["a"] + b * X["b"]
    y = {
        "number": score + rng.normal(size=n_rows),
        "counts": rng.poisson(np.exp(1 + score / 3)),
        "two classes": np.where(score + rng.logistic(size=n_rows) > 0, "yes", "no"),
        "three classes": np.digitize(score + rng.normal(size=n_rows), [-1, 1]),
    }
    return X, np.asarray(y[kind])


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    model = KINDS[request.param]().set_params(random_state=0)
    return request.param, model.fit(*draw(request.param, 3000, 0), env=np.arange(3000) % 3)


def test_each_kind_of_change_gets_its_advice(fitted):
    kind, model = fitted
    sites = {"same": {}, "level": {"level": 2}, "reversed": {"a": -1.5}, "gone": {"b": 0}}
    parts = {site: draw(kind, 1000, 1, **change) for site, change in sites.items()}
    parts["units"] = parts["same"][0].assign(a=lambda X: 1000 * X["a"]), parts["same"][1]
    X, y = pd.concat(X for X, _ in parts.values()), np.concatenate([y for _, y in parts.values()])
    env = np.repeat([*parts], 1000)
    with warnings.catch_warnings(action="ignore"):  # of the other units
        report, scores = error_report(model, X, y, env=env), score_by_env(model, X, y, env=env)
    assert list(report) == ["score", "bias", "level_share", "changed_columns", "advice"]
    assert report["score"].to_dict() == scores.to_dict()
    assert report["changed_columns"][[*sites]].tolist() == [[], [], ["a"], ["b"]]
    advice = report["advice"][[*parts]].str.split(r"\W", regex=True).str[0]
    assert advice.tolist() == ["nothing", "adapt", "refit", "refit", "mend"]
    assert "'a'" in report["advice"]["units"]


@pytest.mark.parametrize(("n_envs", "n_rows"), [(60, 30), (40, 400), (2, 10_000)])
def test_unchanged_environments_seldom_name_a_column(fitted, n_envs, n_rows):
    kind, model = fitted
    X, y = draw(kind, n_envs * n_rows, 2)
    report = error_report(model, X, y, env=np.arange(n_envs).repeat(n_rows))
    assert (report["changed_columns"].map(len) > 0).mean() < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_the_level_is_the_weighted_mean_error_and_its_share_of_the_squared_one(seed):
    X, y = draw("number", 400, seed)
    env, weight = np.arange(400) % 2, np.random.default_rng(seed).integers(3, size=400)
    model = gpuirf.StableForestRegressor(3, random_state=0).fit(X, y, env=env)
    report = error_report(model, X, y + 3 * env, env=env, sample_weight=weight)
    errors = (model.predict(X) - y - 3)[env == 1].repeat(weight[env == 1])
    expected = errors.mean(), 1 - errors.var() / np.mean(errors**2)
    assert report.loc[1, ["bias", "level_share"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("number", gpuirf.StableBoostingRegressor(40, loss="quantile", quantile=0.8, **BOOSTED)),
        ("two classes", gpuirf.StableBoostingClassifier(40, class_weight={"yes": 5}, **BOOSTED)),
    ],
)
def test_a_level_that_the_model_was_asked_for_is_no_bias(kind, model):
    model.set_params(random_state=0).fit(*draw(kind, 3000, 0), env=np.arange(3000) % 3)
    report = error_report(model, *draw(kind, 1000, 1), env=np.zeros(1000))
    assert report["advice"].item() == "nothing"


def test_an_environment_of_one_class_or_one_row_keeps_its_place():
    (X, y), env = draw("two classes", 301, 0), np.arange(301) // 100
    model = gpuirf.StableForestClassifier(5, random_state=0).fit(X, y, env=env % 2)
    report = error_report(model, X, np.where(env == 2, "no", y), env=env)
    assert report["score"].isna().tolist() == [False, False, True, True]
    assert report["advice"][2].startswith("adapt: the probabilities of 'yes' are 0.")
    assert report["changed_columns"][2] == [] and report["level_share"][2] > 0.99
    assert report["advice"][3] == "nothing yet: the rows are too few to tell"


def test_the_level_of_a_log_link_is_a_factor():
    X, y = draw("counts", 600, 0)
    model = KINDS["counts"]().set_params(random_state=0).fit(X, y, env=np.arange(600) % 3)
    report = error_report(model, X, 3 * model.predict(X), env=np.zeros(600))
    assert report["level_share"].item() == pytest.approx(1)


def test_of_many_classes_the_advice_names_the_one_that_is_furthest_off():
    model = KINDS["three classes"]().set_params(n_estimators=5, random_state=0)
    model.fit(*draw("three classes", 900, 0), env=np.arange(900) % 3)
    report = error_report(model, *draw("three classes", 300, 1, level=-2), env=np.zeros(300))
    assert report["advice"].item().startswith("adapt: the probabilities of 0 are")
    assert report["bias"].item() < 0


def test_what_cannot_be_diagnosed_is_refused():
    (X, y), env = draw("two classes", 90, 0), np.arange(90) % 3
    model = gpuirf.StableForestClassifier(2).fit(X, y, env=env)
    with pytest.raises(TypeError, match="Expected a gpuirf"):
        error_report(LinearRegression(), X, y, env=env)
    with pytest.raises(ValueError, match="pass env="):
        error_report(model, X, y)
    with pytest.raises(ValueError, match="none of the classes"):
        error_report(model, X, y == "yes", env=env)
