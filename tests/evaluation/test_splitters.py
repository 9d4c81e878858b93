"""`EnvKFold` and `WalkForward`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

from gpuirf import InvariantRandomForestClassifier, penalty_sweep
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold, WalkForward
from tests.helpers import make_table

X, y, env = make_table(n_rows=150)


@pytest.mark.parametrize("seed", range(8))
def test_folds_share_out_each_environment_and_class(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_splits = rng.integers(20, 200), rng.integers(2, 7)
    env, y = rng.geometric(0.4, n_rows), rng.geometric(0.7, n_rows)
    splitter = (
        EnvKFold(n_splits, shuffle=True, random_state=seed) if seed % 2 else EnvKFold(n_splits)
    )
    fold = np.full(n_rows, -1)
    for k, (train, test) in enumerate(splitter.split(np.zeros((n_rows, 1)), y, env)):
        assert sorted([*train, *test]) == list(range(n_rows))
        assert (fold[test] == -1).all()
        fold[test] = k
    assert set(fold) == set(range(splitter.get_n_splits()))
    for strata in ([0 * env], [env], [env, y]):
        assert np.ptp(pd.crosstab(strata, fold).to_numpy(), axis=1).max() <= 1


def test_a_shuffle_follows_its_seed():
    first, again, other = (
        next(EnvKFold(shuffle=True, random_state=seed).split(X, env=env))[1].tolist()
        for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"n_splits": 1}, env, "n_splits=1"),
        ({"n_splits": 151}, env, "more than the 150 rows"),
        ({"random_state": 0}, env, "shuffle=True"),
        ({}, None, "needs the environments"),
        ({}, env[1:], "149 values"),
    ],
)
def test_bad_folds_are_refused(options, groups, message):
    with pytest.raises(ValueError, match=message):
        list(EnvKFold(**options).split(X, y, groups))


def walk(labels, **options):
    """The environments that each fold trains and tests on."""
    folds = WalkForward(**options).split(np.zeros((len(labels), 1)), groups=labels)
    return [tuple(set(np.asarray(labels, object)[rows]) for rows in fold) for fold in folds]


@pytest.mark.parametrize("seed", range(20))
def test_a_walk_trains_on_just_the_environments_before_its_gap(seed):
    rng = np.random.default_rng(seed)
    years = np.sort(rng.choice(3000, 10, replace=False)).tolist()
    labels = rng.permutation(np.repeat(years, rng.integers(1, 5, 10)))
    gap, least = rng.integers(3), rng.integers(1, 4)
    most, n_splits = [None, least + rng.integers(3)][seed % 2], [None, 3][seed // 2 % 2]
    options = {"gap": gap, "min_train_envs": least, "max_train_envs": most, "n_splits": n_splits}
    expected = [
        (set(years[: i - gap][-(most or 10) :]), {years[i]}) for i in range(least + gap, 10)
    ][-(n_splits or 10) :]
    assert walk(labels, **options) == expected
    assert WalkForward(**options).get_n_splits(groups=labels) == len(expected)


def test_a_walk_can_score_several_periods_ahead():
    assert walk(range(8), test_size=2, gap=1) == [({0, 1, 2}, {4, 5}), ({0, 1, 2, 3, 4}, {6, 7})]
    assert walk(range(8), test_size=3, n_splits=1, max_train_envs=2) == [({3, 4}, {5, 6, 7})]


@pytest.mark.parametrize(
    "labels",
    [
        ["2019-12", "2020-01", "2020-10"],
        ["2019Q4", "2020Q1", "2020Q2"],
        ["Q1 2020", "Q2 2020", "Q3 2021"],
        ["week 1", "week 2", "week 10"],
        ["Q4 19", "Q1 20", "Q2 20"],
        ["15/01/2020", "14/02/2020", "13/03/2020"],
        pd.period_range("2019-11", periods=3, freq="M"),
        pd.date_range("2019-12-31", periods=3, tz="UTC"),
        pd.Categorical(["Jan", "Feb", "Mar"], ["Jan", "Feb", "unused", "Mar"], ordered=True),
    ],
)
def test_a_walk_follows_time(labels):
    assert walk(labels[::-1]) == [(set(labels[:2]), {labels[2]})]


@pytest.mark.parametrize(
    "labels",
    [
        ["Jan", "Feb", "March"],
        ["spring", "summer", "autumn"],
        [11, 12, 1],
        ["11/19", "12/19", "01/20"],
        ["112019", "122019", "012020"],
        [112019, 122019, 12020],
    ],
)
def test_labels_that_leave_time_in_doubt_are_refused(labels):
    with pytest.raises(ValueError, match="how time runs"):
        walk(labels)
    with pytest.raises(ValueError, match="how time runs"):
        EnvGridSearchCV(LogisticRegression(), {}, cv=WalkForward()).fit(
            X, y, env=np.take(labels, env)
        )


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"gap": -1}, env, "gap=-1"),
        ({"gap": 0.5}, env, "gap=0.5"),
        ({"min_train_envs": 0}, env, "min_train_envs=0"),
        ({"max_train_envs": 1}, env, "less than min_train_envs=2"),
        ({"n_splits": 0}, env, "n_splits=0"),
        ({"n_splits": 2}, env, "needs 4 environments, and there are 3"),
        ({"test_size": 0}, env, "test_size=0"),
        ({"test_size": 2}, env, "needs 4 environments"),
        ({"gap": 1}, env, "needs 4 environments"),
        ({}, None, "needs the environments"),
        ({}, X[:, 0], "nearly all distinct"),
    ],
)
def test_a_bad_walk_is_refused(options, groups, message):
    with pytest.raises(ValueError, match=message):
        list(WalkForward(**options).split(X, y, groups))


def test_a_sweep_walks_in_a_categorys_order_and_past_rows_of_no_weight():
    X, y, env = make_table(n_envs=5)
    months = pd.Series(pd.Categorical.from_codes(env, ["Jan", "Feb", "Mar", "Apr", "May"], True))
    forest = InvariantRandomForestClassifier(2, max_depth=2)
    options = {"penalties": [1], "cv": WalkForward(), "sample_weight": env != 1}
    scores = penalty_sweep(forest, X, y, env=months, **options).scores
    assert scores.groupby(["fold", "split"])["env"].agg(set).to_dict() == {
        (0, "train"): {"Jan", "Mar"},
        (0, "holdout"): {"Apr"},
        (1, "train"): {"Jan", "Mar", "Apr"},
        (1, "holdout"): {"May"},
    }


def test_scikit_learn_walks_with_and_without_routing():
    X, y, env = make_table(n_envs=4)
    forest, cv = InvariantRandomForestClassifier(2, max_depth=2, random_state=0), WalkForward()
    expected = [
        forest.fit(X[env < e], y[env < e], env=env[env < e]).score(X[env == e], y[env == e])
        for e in (2, 3)
    ]
    found = cross_validate(forest, X, y, groups=env, cv=cv, params={"env": env})
    assert found["test_score"].tolist() == expected
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(forest, {}, cv=cv).fit(X, y, env=env)
    assert search.best_score_ == np.mean(expected)


@pytest.mark.parametrize("backing", ["polars", "arrow", "pandas on arrow"])
def test_a_declared_order_holds_in_any_backing(backing):
    seasons = ["spring", "summer", "autumn", "winter"]
    ordered = pd.Categorical(seasons * 3, seasons, ordered=True)
    given = {
        "polars": pl.Series(seasons * 3, dtype=pl.Enum(seasons)),
        "arrow": pa.array(ordered),
        "pandas on arrow": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ordered))),
    }[backing]
    tested = [test.tolist() for _, test in WalkForward().split(X[:12], groups=given)]
    assert tested == [[2, 6, 10], [3, 7, 11]]
