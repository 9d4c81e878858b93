"""Boosters on environments that are periods."""

import numpy as np
import pandas as pd
import pytest

from gpuirf import StableBoostingRegressor, StableEnsembleRegressor
from gpuirf._training.boosting import BoostingRun
from tests.helpers import assert_same_forest, smooth

FIXED = {"n_jobs": 1, "random_state": 0, "backend": "cpu"}
MONTH = np.arange(2400) % 12
DATES = pd.date_range("2023-06", periods=12, freq="MS")
NAMES = list(DATES.strftime("%B"))


@pytest.mark.parametrize(
    ("labels", "in_time"),
    [
        (DATES, True),
        (DATES.to_period(), True),
        (DATES.strftime("%Y-%m"), True),
        (pd.Categorical(NAMES, NAMES, ordered=True), True),
        (np.arange(12), False),
        (np.array(list("abcdefghijkl")), False),
    ],
)
def test_auto_takes_evident_periods_and_predicts_the_last_level(labels, in_time):
    X, y = smooth(2400)
    model = StableBoostingRegressor(**FIXED).fit(X, y + MONTH, env=labels[MONTH])
    assert model.ordered_ == in_time and model.n_features_in_ == 6
    assert np.mean(model.predict(X) - y) == pytest.approx(11 if in_time else 5.5, abs=0.5)
    said = StableBoostingRegressor(ordered=in_time, **FIXED).fit(X, y + MONTH, env=MONTH)
    assert_same_forest(model, said)


def test_labels_with_no_order_are_refused():
    X, y = smooth(2400)
    with pytest.raises(ValueError, match="ordered=True needs"):
        StableBoostingRegressor(ordered=True).fit(X, y, env=np.array(["north", "south"])[MONTH % 2])


def test_the_period_is_left_out_where_the_last_one_misleads():
    X, y = smooth(2400)
    model = StableBoostingRegressor(ordered=True, **FIXED).fit(X, y + (-1.0) ** MONTH, env=MONTH)
    assert np.mean(model.predict(X) - y) == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("kind", [StableBoostingRegressor, StableEnsembleRegressor])
def test_no_fold_learns_from_the_future(kind, monkeypatch):
    X, y = smooth(2400)
    y += 2 * X[:, 2] * np.where(MONTH % 3, 1, -1)
    seen, start = [], BoostingRun.__init__

    def record(self, training, settings, seed, features, learned=None):
        # The sizes of the errors, which no prediction reads, are fitted to the last periods alone.
        if learned is not None and len(learned) == len(np.unique(MONTH)):
            seen.append(learned)
        start(self, training, settings, seed, features, learned)

    monkeypatch.setattr(BoostingRun, "__init__", record)
    model = kind(ordered=True, **FIXED).fit(X, y, env=MONTH)
    assert not model.features_kept_[2] and len(seen) > 10
    assert all((np.diff(learned.astype(int)) <= 0).all() and not learned[-1] for learned in seen)
