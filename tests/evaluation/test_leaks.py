"""Sweeps and searches name a column that gives the target away."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import gpuirf
from gpuirf import GpuirfWarning, penalty_sweep
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*are pooled")
X, y, env = make_table(n_rows=300)
X, noise = pd.DataFrame(X, columns=list("abcd")), np.random.default_rng(1).random(300)
LEAKS = {
    "a copy": y,
    "a threshold": (2 * y - 1) * noise,
    "a status": pd.Categorical(20 * y + (10 * noise).astype(int)).rename_categories("s{}".format),
    "a gap": np.where(y, np.nan, noise),
    "a date": pd.Timestamp("2020") + pd.to_timedelta(400 * (y + noise), "D"),
}


def sweep(X, y, kind=gpuirf.InvariantRandomForestClassifier, **options):
    forest = kind(3, max_depth=6, min_samples_leaf=10, max_features=1.0, random_state=0)
    return penalty_sweep(forest, X, y, env=env, penalties=[0], cv=EnvKFold(2), **options)


@pytest.mark.parametrize("leak", LEAKS)
def test_a_sweep_that_scores_one_names_the_column(leak):
    with pytest.warns(GpuirfWarning, match="give the target away: 'outcome' tells"):
        assert sweep(X.assign(outcome=LEAKS[leak]), y).summary()["mean"].max() > 0.98


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", lambda m, X, y: m.score(X, y)])
def test_any_scoring_names_every_such_column(scoring):
    with pytest.warns(GpuirfWarning, match="away: each of 'first', 'second' tells"):
        sweep(X.assign(first=y, second=LEAKS["a gap"]), y, scoring=scoring)


def test_a_quantity_in_other_units_is_named():
    amount = np.exp(X["a"] + noise)
    with pytest.warns(GpuirfWarning, match="away: 'tax' tells"):
        sweep(X.assign(tax=-0.2 * amount), np.log(amount), gpuirf.InvariantRandomForestRegressor)


def test_a_search_names_the_column_of_an_array_by_its_position():
    with pytest.warns(GpuirfWarning, match="away: 4 tells"):
        EnvGridSearchCV(LogisticRegression(), {}, cv=EnvKFold(2)).fit(np.c_[X, y], y, env=env)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_columns_that_give_it_away_together_are_named(scoring):
    search = EnvGridSearchCV(LinearRegression(), {}, cv=EnvKFold(2), scoring=scoring)
    with pytest.warns(GpuirfWarning, match="all but perfect.*first at 'a', 'c'"):
        search.fit(X, 1.5 * X["a"] + X["c"], env=env)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_good_column_and_labels_that_seldom_recur_are_no_leak(scoring):
    labels = pd.Categorical(np.random.default_rng(0).permutation(300) // 15)
    result = sweep(X.assign(good=y + 1.25 * noise, label=labels), y, scoring=scoring)
    assert result.summary()["mean"].max() > (-0.69 if scoring else 0.9)


def test_the_accuracy_of_a_rare_class_is_no_leak():
    X, _, env = make_table(n_rows=6000)
    search = EnvGridSearchCV(LogisticRegression(), {}, cv=EnvKFold(2), scoring="accuracy")
    assert search.fit(X, np.arange(6000) < 4, env=env).best_score_ > 0.997
