"""Sweeps, searches and comparisons hold out the same rows, and by default never the past."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import LeaveOneGroupOut

import gpuirf
from gpuirf._evaluation.folds import Dataset, plan_folds
from gpuirf.model_selection import EnvGridSearchCV
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("error")
MONTHS = np.array(pd.period_range("2020-10", periods=90, freq="M").strftime("%b %Y"))


def folds_of(labels, cv=None, **options):
    env = np.repeat(labels, 3)
    return plan_folds(Dataset.read(None, np.zeros((len(env), 1)), env, env), cv, **options)


@pytest.mark.parametrize("seed", range(30))
def test_periods_are_scored_once_each_and_only_after_earlier_ones(seed):
    rng = np.random.default_rng(seed)
    n, gap = int(rng.choice([2, 3, 4, 7, 20, 21, 76])), int(rng.choice([0, 0, 3]))
    cv, model = [None, int(rng.integers(2, 30))][seed % 2], DummyRegressor()
    model.gap, years = gap, 1950 + np.arange(n + gap)
    folds = folds_of(rng.permutation(years), cv, models=[model])
    assert len(folds) == max(min(cv or (20 if n + gap <= 20 else 10), n - 2), 1)
    for train, test in folds:
        assert set(train.env) == set(range(1950, test.env.min() - gap))
    scored = np.concatenate([tested for _, tested in folds.envs])
    assert scored.tolist() == years[-len(scored) :].tolist()
    assert (folds.notes, folds.ordered) == ((), True)


def test_sites_are_dealt_into_folds_whatever_their_names():
    forward, backward = (
        folds_of([f"s{i:02}x" for i in own]) for own in (range(30), range(30)[::-1])
    )
    assert len(forward) == 10
    assert [test.tolist() for _, test in forward.rows] == [t.tolist() for _, t in backward.rows]


@pytest.mark.parametrize(
    ("labels", "ordered", "cv", "expected"),
    [
        (np.array(list("abcde")), "auto", None, [["a"], ["b"], ["c"], ["d"], ["e"]]),
        (np.array(list("abcde")), "auto", 9, [["a"], ["b"], ["c"], ["d"], ["e"]]),
        (np.arange(5), True, None, [[2], [3], [4]]),
        (2019 + np.arange(6), False, 2, [[2021, 2022], [2023, 2024]]),
        (MONTHS[:4], "auto", None, [["Dec 2020"], ["Jan 2021"]]),
    ],
)
def test_all_three_make_the_same_folds(labels, ordered, cv, expected):
    X, y, env = make_table(n_rows=180, n_envs=len(labels), n_classes=0)
    fixed = {"invariance_penalty": 1, "env_intercepts": False, "max_instability": None}
    model = gpuirf.StableBoostingRegressor(2, ordered=ordered, random_state=0, **fixed)
    given = {"X": X, "y": y, "env": labels[env]}
    compared = gpuirf.compare(**given, models={"ours": model}, cv=cv)
    assert compared.scores.groupby("fold")["env"].agg(list).tolist() == expected
    swept = gpuirf.penalty_sweep(model, **given, penalties=[1], cv=cv).summary().iloc[1]
    searched = EnvGridSearchCV(model, {}, cv=cv, refit=False).fit(**given).cv_results_
    for label, score in compared.by_env()["ours"].items():
        assert swept[f"env {label}"] == searched[f"env_{label}_test_score"].item() == score


def test_folds_that_were_asked_to_train_on_the_future_say_so():
    X, y, env = make_table(n_envs=4)
    forest, years, held = gpuirf.StableForestClassifier(2), 2019 + env, env == 1
    for given in (
        {"X": X, "y": y, "env": years, "cv": LeaveOneGroupOut()},
        {"X": X[~held], "y": y[~held], "env": years[~held]}
        | {"holdout": (X[held], y[held], years[held])},
    ):
        assert "trained on later ones" in str(gpuirf.penalty_sweep(forest, **given, penalties=[1]))


def test_a_holdout_may_be_named_in_another_way():
    data = folds_of(pd.date_range("2020", periods=3).to_numpy()).data
    folds = plan_folds(data, None, Dataset.read(None, [[0]], [0], ["next"]))
    assert (folds.order.tolist(), folds.notes, folds.ordered) == (["next"], (), "auto")


def test_a_search_of_penalties_is_refused_where_none_can_act():
    X, y, env = make_table(n_envs=2)
    search = EnvGridSearchCV(gpuirf.StableForestClassifier(2), {"invariance_penalty": [0, 1]})
    with pytest.raises(ValueError, match=r"no penalty acts.*cv=EnvKFold\(\)"):
        search.fit(X, y, env=env)
