"""The regressors' losses: counts, amounts and quantiles."""

import numpy as np
import pytest
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.metrics import mean_tweedie_deviance

from gpuirf import GpuirfWarning, StableBoostingRegressor, StableEnsembleRegressor
from tests.helpers import smooth

BOTH = pytest.mark.parametrize("kind", [StableBoostingRegressor, StableEnsembleRegressor])
FIXED = {"n_jobs": 1, "random_state": 0, "backend": "cpu"}
ENV = np.arange(3000) % 6


def amounts(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 3))
    mean = np.exp(0.8 * X[:, 0] + 0.5 * (X[:, 1] > 0))
    if loss == "gamma":
        return X, rng.gamma(3, mean / 3), mean
    counts = rng.poisson(mean)
    return X, counts if loss == "poisson" else rng.gamma(2 * counts + 1e-300, 0.5), mean


@BOTH
@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_a_log_link_comes_near_the_true_mean(kind, loss, power):
    (X, y, _), (new, new_y, mean) = amounts(loss, 0), amounts(loss, 1)
    predicted = kind(loss=loss, **FIXED).fit(X, y, env=ENV).predict(new)
    found, best = (mean_tweedie_deviance(new_y, own, power=power) for own in (predicted, mean))
    assert predicted.min() > 0 and found < 1.12 * best


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma", "absolute_error"])
def test_the_unit_of_y_does_not_matter(loss):
    X, y, _ = amounts("gamma", 0)
    model = StableBoostingRegressor(10, loss=loss, invariance_penalty=1, **FIXED)
    expected = model.fit(X, y, env=ENV).predict(X)
    for scale in 2.0**-70, 2.0**70:
        np.testing.assert_allclose(model.fit(X, scale * y, env=ENV).predict(X) / scale, expected)


@BOTH
def test_exposure_is_the_weight_of_a_rate(kind):
    rng = np.random.default_rng(0)
    X, exposure = rng.integers(2, size=(3000, 2)), rng.lognormal(sigma=1.5, size=3000)
    rate = rng.poisson(exposure * np.where(X[:, 0], 0.6, 0.1)) / exposure
    model = kind(loss="poisson", **FIXED).fit(X, rate, exposure, env=ENV)
    assert model.predict([[0, 0], [1, 0]]) == pytest.approx([0.1, 0.6], rel=0.2)


@pytest.mark.filterwarnings("ignore:y reaches")
def test_the_absolute_error_ignores_far_values():
    X, y = smooth(3000)
    y[::50] = 1e9
    model = StableBoostingRegressor(loss="absolute_error", **FIXED).fit(X, y, env=ENV)
    assert model.score(*smooth(2000, seed=1, noise=0)) > 0.95


@pytest.mark.parametrize("level", [0.05, 0.3, 0.5, 0.9])
def test_a_quantile_follows_the_spread_and_covers_its_share(level):
    def table(seed):
        X, y = smooth(3000, seed, noise=0)
        return X, y + np.random.default_rng(seed + 9).normal(size=3000) * np.where(
            X[:, 2] > 0, 2, 0.5
        )

    model = StableBoostingRegressor(loss="quantile", quantile=level, **FIXED)
    X, y = table(1)
    below = y < model.fit(*table(0), env=ENV).predict(X)
    assert below.mean() == pytest.approx(level, abs=0.04)
    assert below[X[:, 2] > 0].mean() == pytest.approx(level, abs=0.06)


def test_an_interval_is_widened_for_environments_with_new_levels(monkeypatch):
    rng, env = np.random.default_rng(0), np.arange(1200) % 24
    (X, y), (new, new_y) = smooth(1200), smooth(2000, seed=1)
    X[:, 5] = env + rng.random(1200)  # it gives the training environments' levels away
    new[:, 5] = rng.uniform(0, 24, 2000)
    y, new_y = y + rng.normal(size=24)[env], new_y + rng.normal(size=2000)

    def coverage():
        model = StableBoostingRegressor(60, loss="quantile", invariance_penalty=0, **FIXED)
        low, high = (
            model.set_params(quantile=q).fit(X, y, env=env).predict(new) for q in (0.1, 0.9)
        )
        return np.mean((low <= new_y) & (new_y <= high))

    assert 0.75 < coverage() < 0.95
    monkeypatch.setattr("gpuirf._training.booster._widening", lambda *args: 0.0)
    assert coverage() < 0.65


@pytest.mark.parametrize("level", [0.001, 0.01, 0.99])
def test_an_outer_quantile_stays_near_a_value_that_most_rows_share(level):
    X, y, _ = amounts("tweedie", 0)
    y = np.sign(0.5 - level) * y * (X[:, 2] > 1)
    model = StableBoostingRegressor(40, loss="quantile", quantile=level, **FIXED)
    assert np.abs(model.fit(X, y, env=ENV).predict(X[X[:, 2] < 0])).max() < 0.2 * y.std()


@pytest.mark.filterwarnings("error")
def test_counts_in_one_environment_alone_overflow_nothing():
    X, y, _ = amounts("poisson", 0)
    model = StableBoostingRegressor(loss="poisson", **FIXED).fit(X, y * (ENV == 5), env=ENV)
    assert 0 < model.predict(X).mean() < y.mean()


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1 + 1e-15), ("gamma", 2 - 1e-15)])
def test_a_power_within_rounding_of_an_end_is_that_end(loss, power):
    X, y, _ = amounts("gamma", 0)
    near, exact = (
        StableBoostingRegressor(loss=own, tweedie_power=power, **FIXED).fit(X, y, env=ENV)
        for own in ("tweedie", loss)
    )
    np.testing.assert_array_equal(near.predict(X), exact.predict(X))


def test_a_small_table_grows_a_quantile():
    X, y = smooth(200)
    model = StableBoostingRegressor(3, loss="quantile", quantile=0.9, **FIXED)
    assert model.fit(X, y, env=ENV[:200]).n_nodes_.min() > 1
    with pytest.warns(GpuirfWarning, match="60 rows are too few to calibrate"):
        model.fit(X[:60], y[:60], env=ENV[:60])


def test_mapie_takes_fitted_quantiles():
    (X, y), new = smooth(3000), smooth(1000, seed=2)
    models = [
        StableBoostingRegressor(20, loss="quantile", quantile=q, **FIXED).fit(X, y, env=ENV)
        for q in (0.1, 0.9, 0.5)
    ]
    wrapper = ConformalizedQuantileRegressor(models, confidence_level=0.8, prefit=True)
    _, bounds = wrapper.conformalize(*smooth(1000, seed=1)).predict_interval(new[0])
    inside = (bounds[:, 0, 0] <= new[1]) & (new[1] <= bounds[:, 1, 0])
    assert inside.mean() == pytest.approx(0.8, abs=0.05)


@BOTH
@pytest.mark.parametrize(
    ("loss", "change", "words"),
    [
        ("poisson", lambda y: y - 1, "y holds -1.*squared_error"),
        ("tweedie", lambda y: y - 1, "below 0"),
        ("gamma", lambda y: y, "y is 0 in .* rows.*tweedie"),
        ("poisson", lambda y: 0 * y, "0 in every row"),
    ],
)
def test_a_target_outside_the_range_is_refused(kind, loss, change, words):
    X, y, _ = amounts("poisson", 0)
    with pytest.raises(ValueError, match=words):
        kind(loss=loss).fit(X, change(y), env=ENV)


@pytest.mark.filterwarnings("error")
def test_negative_predictions_are_told_only_if_y_had_none():
    X, y, _ = amounts("poisson", 0)
    y = y * (X[:, 2] > 0)
    model = StableBoostingRegressor(40, invariance_penalty=0, max_instability=None, **FIXED)
    with pytest.warns(GpuirfWarning, match='negative.*loss="poisson"'):
        assert model.fit(X, y, env=ENV).predict(X).min() < 0
    assert model.fit(X, y - 1, env=ENV).predict(X).min() < 0


def test_a_quantile_and_its_loss_go_together():
    X, y = smooth(3000)
    with pytest.raises(ValueError, match="needs its level"):
        StableBoostingRegressor(loss="quantile").fit(X, y, env=ENV)
    with pytest.raises(ValueError, match="has no effect"):
        StableBoostingRegressor(1, quantile=0.9).fit(X, y, env=ENV)
