"""A stunted or ruined model is warned of or refused, and an ordinary one is not."""

import numpy as np
import pytest

import gpuirf
from tests.helpers import FORESTS, REGRESSORS, make_table, table_for

pytestmark = pytest.mark.filterwarnings("error")
PUBLISHED = [own for own in FORESTS if own().min_samples_env]


@pytest.mark.parametrize("forest_class", PUBLISHED)
@pytest.mark.parametrize("size", [2, 6])
def test_a_small_environment_that_stunts_the_trees_is_named(forest_class, size):
    X, y, env = table_for(forest_class, n_rows=3000)
    env[:size] = 9
    with pytest.warns(UserWarning, match=rf"min_samples_env=1.* 9 \({size} rows\).*0 turns it off"):
        forest_class(10, random_state=0).fit(X, y, env=env)
    assert forest_class(2, min_samples_env=0, random_state=0).fit(X, y, env=env).n_nodes_.min() > 50


@pytest.mark.parametrize(("drift", "cost"), [(0.4, "leaves"), (0.25, "variation in y")])
def test_periods_whose_features_barely_overlap_are_blamed_too(drift, cost):
    rng = np.random.default_rng(0)
    month = np.arange(3000) // 250
    X = rng.normal(size=(3000, 3)) + np.outer(month, [drift, drift, 0])
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 2] > 0
    with pytest.warns(UserWarning, match=f"min_samples_env=1 stunts.*{cost}.*overlap"):
        gpuirf.InvariantRandomForestClassifier(
            10, invariance_penalty=1, min_samples_env=1, random_state=0
        ).fit(X, y, env=month)
    # The defaults leave them room, and give no warning.
    model = gpuirf.InvariantRandomForestClassifier(10, random_state=0).fit(X, y, env=month)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("forest_class", PUBLISHED)
@pytest.mark.parametrize(("n_rows", "n_envs"), [(60, 3), (500, 5), (4000, 20)])
def test_an_ordinary_fit_is_not_called_stunted(forest_class, n_rows, n_envs):
    X, y, env = table_for(forest_class, n_rows=n_rows, n_envs=n_envs)
    assert forest_class(5, random_state=0).fit(X, y, env=env).n_nodes_.mean() > 3


def test_small_trees_may_be_all_that_the_target_needs():
    X, _, env = make_table(n_rows=3000)
    forest = gpuirf.InvariantRandomForestClassifier(
        5, max_features=None, invariance_penalty=0, random_state=0
    )
    assert forest.fit(X, X[:, 1] > 0, env=env).n_nodes_.max() == 3


@pytest.mark.parametrize("forest_class", REGRESSORS)
@pytest.mark.parametrize(("value", "n_rows"), [(1e14, 1), (9.97e36, 120), (-3.4e38, 5)])
@pytest.mark.parametrize("whole", [False, True])
def test_a_huge_target_is_named(forest_class, value, n_rows, whole):
    X, y, env = make_table(n_classes=2 * whole)
    y = np.where(np.arange(200) < n_rows, value, y)
    with pytest.raises(ValueError) as told:
        forest_class(2, min_samples_env=0, random_state=0).fit(X, y, env=env)
    assert f"y reaches {value:g}" in str(told.value)


@pytest.mark.parametrize("kind", [gpuirf.StableBoostingRegressor, gpuirf.StableEnsembleRegressor])
def test_a_booster_refuses_a_nearer_one(kind):
    X, y, env = make_table(n_classes=0)
    with pytest.raises(ValueError, match=r"y reaches 99999.*drop its rows"):
        kind().fit(X, [99999, *y[1:]], env=env)


def test_a_very_long_tail_is_fitted_with_advice():
    X, _, env = make_table(n_classes=0)
    with pytest.warns(UserWarning, match="fit its logarithm"):
        gpuirf.StableBoostingRegressor(2).fit(X, np.geomspace(1, 1e9, 200), env=env)


def test_a_huge_weight_is_refused():
    X, y, env = make_table()
    forest = gpuirf.InvariantRandomForestClassifier(2, min_samples_env=0, bootstrap=False)
    with pytest.raises(ValueError, match=r"largest weight is 1e\+20 times.*clip"):
        forest.fit(X, y, [1e20, *np.ones(199)], env=env)


@pytest.mark.parametrize(
    "change", [lambda y: y + 1e12, lambda y: np.exp(1.5 * y), lambda y: 1e9 * y * (y > 2)]
)
def test_an_offset_a_long_tail_or_many_zeros_are_no_cause_for_alarm(change):
    X, y, env = make_table(n_classes=0)
    forest = gpuirf.InvariantRandomForestRegressor(5, min_samples_env=0, random_state=0)
    assert forest.fit(X, change(y), env=env).score(X, change(y)) > 0.1
