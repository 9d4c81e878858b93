"""Shapes of table on which the use of the environments could do harm."""

import numpy as np
import pytest

import gpuirf
from benchmarks import structures
from tests.helpers import smooth

SUMS = pytest.mark.parametrize("family", ["StableEnsemble", "StableBoosting"])


def summing(family, kind="Regressor", **parameters):
    return getattr(gpuirf, family + kind)(n_jobs=1, random_state=0, **parameters)


@pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")
def test_random_structures_leave_the_ensemble_near_lightgbm():
    found = [row for seed in range(10, 30) for row in structures.measure(seed, ["ensemble"])]
    leads = np.array(
        [row["score"] - row["lightgbm"] for row in found if "slopes" not in row["traits"]]
    )
    assert np.count_nonzero(leads < -structures.FAR_BEHIND) <= 1
    assert np.median(leads) > 0 and len(leads) > 10


@SUMS
def test_a_target_that_is_constant_within_environments_is_learnt(family):
    rng, env = np.random.default_rng(0), np.repeat(np.arange(120), 30)
    y = rng.normal(size=120)[env]
    X = 0.5 * rng.normal(size=(len(env), 5)) + np.outer(y, [1, 1, 1, 0, 0])
    model = summing(family).fit(X[env < 60], y[env < 60], env=env[env < 60])
    assert model.score(X[env >= 60], y[env >= 60]) > 0.85


@SUMS
@pytest.mark.parametrize("last_rows", [25, 300], ids=["partial", "a shock"])
def test_an_odd_last_period_does_not_set_the_level(family, last_rows):
    month = np.repeat(np.arange(12), [300] * 11 + [last_rows])
    X, y = smooth(len(month))
    model = summing(family, ordered=True).fit(X, y - 5 * (month == 11), env=month)
    assert abs(np.mean(model.predict(X) - y)) < 0.6


@SUMS
def test_periods_whose_outcomes_are_not_in_yet_do_not_set_the_level(family):
    (X, y), month = smooth(3600), np.arange(3600) // 300
    with pytest.warns(gpuirf.GpuirfWarning, match="last 3 period"):
        model = summing(family, "Classifier", ordered=True).fit(X, (y > 0) & (month < 9), env=month)
    assert model.predict_proba(X)[:, 1].mean() > 0.3


@SUMS
def test_a_gap_keeps_overlapping_targets_from_flattering_the_folds(family):
    rng = np.random.default_rng(0)
    slow = rng.normal(size=(300, 4)) + 0.05 * rng.normal(size=(60, 300, 4)).cumsum(axis=0)
    steps = rng.normal(size=(72, 300)).cumsum(axis=0)
    X, y, period = slow.reshape(-1, 4), (steps[12:] - steps[:-12]).ravel(), np.arange(18000) // 300
    train, test = period < 36, period >= 48
    with_gap, without = (
        summing(family, ordered=gap == 0 or "auto", gap=gap).fit(
            X[train], y[train], env=period[train]
        )
        for gap in (12, 0)
    )
    assert with_gap.score(X[test], y[test]) > max(-0.03, without.score(X[test], y[test]))
    with pytest.raises(ValueError, match="gap=40 leaves too few of the 36 periods"):
        with_gap.set_params(gap=40).fit(X[train], y[train], env=period[train])


@SUMS
@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_under_a_log_link_predictions_add_up_and_stay_near_the_targets(family, loss):
    rng, env = np.random.default_rng(7), np.arange(2000) % 6
    X = rng.normal(size=(2000, 4))
    X[:, 0] = np.exp(X[:, 0] + 3 * (env == 0))
    y = rng.poisson(X[:, 0] * np.exp(0.3 * X[:, 1]))
    model = summing(family, loss=loss).fit(X, y, env=env)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-6)
    assert model.predict(100 * X).max() < 5 * y.max()


def test_a_booster_finds_the_few_columns_of_a_wide_table():
    X = np.random.default_rng(0).normal(size=(700, 1000))
    y = 2 * X[:, 0] + 2 * (X[:, 1] > 0) > 1
    model = summing("StableBoosting", "Classifier").fit(X[:200], y[:200], env=np.arange(200) % 4)
    assert model.score(X[200:], y[200:]) > 0.85


def test_a_trend_never_turns_a_constraint_round():
    (X, y), month = smooth(2400), np.arange(2400) % 12
    model = summing("StableEnsemble", ordered=True, monotonic_cst=[1, 0, 0, 0, 0, 0])
    assert min(model.fit(X, y + month, env=month).weights_.values()) >= 0


def test_the_ensemble_takes_max_instability():
    train, _ = gpuirf.datasets.make_classification_task(1500, 5, random_state=0)
    model = summing("StableEnsemble", "Classifier", max_instability=None)
    assert model.fit(*train[:2], env=train.env).features_kept_.all()
