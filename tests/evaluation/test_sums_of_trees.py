"""Boosters and ensembles in scores, sweeps, searches and comparisons."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import gpuirf
from gpuirf import (
    StableBoostingRegressor,
    StableEnsembleClassifier,
    StableEnsembleRegressor,
    penalty_path,
    penalty_sweep,
)
from gpuirf.model_selection import EnvGridSearchCV, WalkForward, score_by_env
from tests.helpers import assert_same_forest, make_table

pytestmark = pytest.mark.filterwarnings("error")
X, y, env = make_table(n_rows=240, n_envs=4, n_classes=0)
y, past = np.exp(y / 3 + env / 4), env < 3
LAST = WalkForward(n_splits=1)
LOSSES = {
    "squared_error": ({}, metrics.mean_squared_error),
    "absolute_error": ({}, metrics.mean_absolute_error),
    "poisson": ({}, metrics.mean_poisson_deviance),
    "gamma": ({}, metrics.mean_gamma_deviance),
    "tweedie": ({"tweedie_power": 1.3}, lambda *a: metrics.mean_tweedie_deviance(*a, power=1.3)),
    "quantile": ({"quantile": 0.9}, lambda *a: metrics.mean_pinball_loss(*a, alpha=0.9)),
}


def booster(**settings):
    fixed = {"invariance_penalty": 1, "env_intercepts": False, "max_instability": None}
    return StableBoostingRegressor(4, max_depth=2, random_state=0, **fixed | settings)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_default_score_is_the_loss_everywhere(loss):
    settings, metric = LOSSES[loss]
    model = booster(loss=loss, **settings)
    fitted = clone(model).fit(X[past], y[past], env=env[past])
    sweep = penalty_sweep(model, X, y, env=env, penalties=[1], cv=LAST)
    search = EnvGridSearchCV(make_pipeline(model), {}, cv=LAST, refit=False).fit(X, y, env=env)
    compared = gpuirf.compare(X, y, env=env, models={"ours": model}, cv=LAST)
    found = [
        score_by_env(fitted, X, y, env=env)[3],
        sweep.summary()["mean"].iloc[1],
        pickle.loads(pickle.dumps(search)).best_score_,
        compared.scores["score"].item(),
    ]
    np.testing.assert_allclose(found, -metric(y[~past], fitted.predict(X[~past])))
    assert sweep.scoring == compared.scoring
    assert sweep.scoring.startswith("neg_mean_")


def test_models_of_several_losses_get_a_score_that_all_can_have():
    def scoring(*models):
        return gpuirf.compare(X, y, env=env, models=dict(enumerate(models)), cv=LAST).scoring

    median = booster(loss="quantile", quantile=0.5)
    assert scoring(LinearRegression(), median) == "neg_mean_pinball_loss"
    assert scoring(LinearRegression(), booster(loss="poisson")) == "neg_mean_squared_error"
    search = EnvGridSearchCV(booster(), {"loss": ["poisson", "gamma"]}, cv=LAST, refit=False)
    assert search.fit(X, y, env=env).scoring_ == "neg_mean_squared_error"
    with pytest.raises(ValueError, match=r"different quantiles.*Pass scoring"):
        scoring(*(booster(loss="quantile", quantile=q) for q in (0.1, 0.9)))


def test_each_folds_fit_keeps_a_declared_order():
    seasons = pd.Categorical.from_codes(env, ["spring", "summer", "autumn", "winter"], ordered=True)
    model = booster(ordered="auto")
    named, numbered = (
        EnvGridSearchCV(own, {"max_depth": [1, 2]}, cv=LAST).fit(X, y, env=labels)
        for own, labels in ((model, seasons), (booster(ordered=True), env))
    )
    assert named.best_estimator_.ordered_
    assert named.best_score_ == numbered.best_score_
    assert_same_forest(named.best_estimator_, numbered.best_estimator_)
    sweep = penalty_sweep(model, X, y, env=seasons, penalties=[1], cv=LAST)
    assert sweep.summary()["mean"][1] == named.cv_results_["mean_test_score"][1]
    assert sweep.plot(Figure().add_subplot()).get_title() == "The booster against a plain one"


@pytest.mark.parametrize(
    ("kind", "target", "grid", "scoring"),
    [
        (StableEnsembleClassifier, y > 1.5, {"ordered": [False, True]}, "roc_auc"),
        (StableEnsembleRegressor, y, {"loss": ["poisson"]}, "neg_mean_poisson_deviance"),
    ],
)
def test_a_search_of_an_ensemble_equals_its_own_fits(kind, target, grid, scoring):
    search = EnvGridSearchCV(kind(random_state=0), grid, cv=LAST, refit=False)
    search.fit(X, target, env=env)
    model = kind(random_state=0, **search.best_params_).fit(X[past], target[past], env=env[past])
    expected = metrics.get_scorer(scoring)(model, X[~past], target[~past])
    assert search.scoring_ == scoring
    assert search.best_score_ == pytest.approx(expected)
    scores = score_by_env(model, X, target, env=env)
    assert scores[3] == pytest.approx(expected)
    ax = gpuirf.plots.scores_by_env({"ensemble": scores}, Figure().add_subplot())
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), scores)
    table = gpuirf.inspection.tree_table(model, X, target, env=env)
    assert gpuirf.plots.tree(table, Figure().add_subplot()).texts


def test_what_an_ensemble_cannot_do_is_refused_with_what_it_can():
    model = StableEnsembleRegressor()
    for function in penalty_path, penalty_sweep:
        with pytest.raises(TypeError, match=r"no penalty to vary.*gpuirf\.compare"):
            function(model, X, y, env=env, penalties=[1])
