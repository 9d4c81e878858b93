"""Inputs on which other forest libraries have gone wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

from gpuirf import InvariantRandomForestClassifier, InvariantRandomForestRegressor, datasets
from tests.helpers import FORESTS, REGRESSORS, assert_same_forest, make_table, table_for

PLAIN = {"invariance_penalty": 0, "min_samples_env": 0, "random_state": 0}


def root_features(forest):
    return forest._forest.feature[forest._forest.start[:-1]]


@pytest.mark.parametrize("copies", [False, True], ids=["noise", "copies of one column"])
@pytest.mark.parametrize("max_features", [5, None])
def test_no_column_is_favoured(copies, max_features):
    roots = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(40, 1)).repeat(10, axis=1) if copies else rng.normal(size=(40, 10))
        forest = InvariantRandomForestClassifier(
            1, max_depth=1, max_features=max_features, backend="cpu", n_jobs=1, random_state=seed
        )
        roots.extend(root_features(forest.fit(X, np.arange(40) % 2, env=np.arange(40) // 20)))
    assert chisquare(np.bincount(roots, minlength=10)).pvalue > 0.001


@pytest.mark.parametrize("filler", [0.0, np.nan])
def test_constant_columns_do_not_use_up_max_features(filler, backend):
    X, y = np.full((40, 100), filler), np.arange(40) % 2
    X[:, 57] = y
    forest = InvariantRandomForestClassifier(4, max_features=1, backend=backend, random_state=0)
    assert root_features(forest.fit(X, y, env=np.arange(40) // 20)).tolist() == [57] * 4


@pytest.mark.parametrize("others", ["vary", "are constant"])
@pytest.mark.parametrize("seed", range(4))
def test_missing_exactly_in_one_class_gives_two_pure_leaves(seed, others, backend):
    X, y = np.random.default_rng(seed).normal(size=(60, 2)), np.arange(60) % 2
    X[:, 0] = np.where(y, X[:, 0] if others == "vary" else 1.0, np.nan)
    forest = InvariantRandomForestClassifier(
        2, max_features=None, invariance_penalty=0, backend=backend, random_state=seed
    ).fit(X, y, env=np.arange(60) // 30)
    assert forest.n_nodes_.tolist() == [3, 3]
    np.testing.assert_array_equal(forest.predict_proba(X)[:, 1], y)
    assert forest.predict([[np.inf, 0], [-np.inf, 0]]).tolist() == [1, 1]


@pytest.mark.parametrize("forest_class", FORESTS)
def test_fractional_weights_give_the_same_trees_on_any_threads(forest_class, backend):
    X, y, env = table_for(forest_class, n_rows=100)
    weight = np.random.default_rng(0).uniform(0.1, 3, 100)
    first, *others = (
        forest_class(4, max_depth=3, n_jobs=n_jobs, backend=name, random_state=0).fit(
            X, y, weight, env=env
        )
        for n_jobs, name in [(1, "cpu"), (4, "cpu"), (4, "cpu"), (None, backend), (4, backend)]
    )
    method = "predict" if forest_class in REGRESSORS else "predict_proba"
    for other in others:
        assert_same_forest(first, other)
        np.testing.assert_array_equal(getattr(first, method)(X), getattr(other, method)(X))


STEPS = np.arange(60)


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + STEPS,
        2**53 - 60 + STEPS,
        np.datetime64("2024-01-01", "ms") + STEPS,
        1 + STEPS * np.finfo(np.float64).eps,
        (1 + STEPS * np.finfo(np.float32).eps).astype(np.float32),
        STEPS * 1e-300,
        np.where(STEPS < 30, 1.6e308, 1.7e308),
        np.where(STEPS < 30, -np.inf, STEPS),
        np.where(STEPS < 30, STEPS, np.inf),
        np.where(STEPS < 30, -np.inf, np.inf),
    ],
    ids=[
        "seconds",
        "integers",
        "dates",
        "float64",
        "float32",
        "tiny",
        "huge",
        "-inf",
        "inf",
        "both",
    ],
)
def test_close_and_extreme_values_stay_apart(values, backend):
    frame = pd.DataFrame({"x": values, "flag": np.zeros(60, np.float32)})
    forest = InvariantRandomForestClassifier(1, bootstrap=False, backend=backend, **PLAIN)
    assert forest.fit(frame, STEPS >= 30).score(frame, STEPS >= 30) == 1


@pytest.mark.parametrize("background", ["zeros", "spread"])
def test_five_flagged_rows_in_a_million_can_be_split_off(background):
    y = np.arange(1_000_000) % 200_000 == 123
    x = y.astype(np.float32) if background == "zeros" else np.where(y, np.nan, np.arange(len(y)))
    forest = InvariantRandomForestClassifier(1, bootstrap=False, backend="cpu", **PLAIN)
    assert forest.fit(x[:, None], y).score(x[:, None], y) == 1


@pytest.mark.parametrize(
    "forest_class", [InvariantRandomForestClassifier, InvariantRandomForestRegressor]
)
@pytest.mark.parametrize("n_rows", [1, 2, 6])
def test_a_few_rows_are_fitted_exactly(forest_class, n_rows, backend):
    X, y = np.arange(n_rows)[:, None], [3, 1, 4, 1, 5, 9][:n_rows]
    forest = forest_class(2, bootstrap=False, backend=backend, **PLAIN)
    assert forest.fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("forest_class", FORESTS)
def test_empty_and_constant_columns_have_no_importance(forest_class, backend):
    X, y, env = table_for(forest_class, n_rows=100)
    frame = pd.DataFrame(X[:, :2]).assign(empty=np.nan, same=3, word="a", none=None, inf=np.inf)
    forest = forest_class(3, max_depth=3, backend=backend, random_state=0).fit(frame, y, env=env)
    assert forest.feature_importances_[2:].tolist() == [0] * 5
    assert forest.feature_importances_.sum() == pytest.approx(1)


def test_only_constant_columns_warn(backend):
    forest = InvariantRandomForestClassifier(2, bootstrap=False, backend=backend)
    with pytest.warns(UserWarning, match="2 of 2 trees have no split.*Every feature is constant"):
        forest.fit(np.ones((8, 2)), [0, 1, 1, 1] * 2, env=[0] * 4 + [1] * 4)
    assert forest.feature_importances_.tolist() == [0, 0]
    assert forest.predict_proba([[0, 2]]).tolist() == [[0.25, 0.75]]


def test_unlimited_depth_takes_memory_by_the_actual_nodes():
    X, y, _ = make_table(n_rows=30_000)
    forest = InvariantRandomForestClassifier(
        2, max_depth=None, bootstrap=False, backend="cpu", n_jobs=1, **PLAIN
    )
    forest.fit(X[:10], y[:10])  # compiling takes memory too
    tracemalloc.start()
    try:
        forest.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert forest.score(X, y) > 0.99
    assert peak < 1000 * forest.n_nodes_.sum()


def test_a_tree_may_be_deeper_than_the_recursion_limit():
    X, y = np.eye(2200, 1100, dtype=np.float32), np.arange(2200) < 1100
    forest = InvariantRandomForestClassifier(
        1, max_depth=None, max_features=1, bootstrap=False, backend="cpu", **PLAIN
    ).fit(X, y)
    assert forest.n_nodes_.tolist() == [2201]
    assert forest.score(X, y) == 1


@pytest.mark.parametrize("forest_class", FORESTS)
def test_an_environment_too_small_to_split_is_named(forest_class, backend):
    X, y, env = table_for(forest_class, n_rows=100)
    env = np.array(["a", "b", "c", "tiny"])[np.where(np.arange(100) < 3, 3, env)]
    forest = forest_class(2, max_depth=2, min_samples_env=2, backend=backend, random_state=0)
    with pytest.warns(UserWarning, match=r"no split.*tiny \(3 rows\).*lower min_samples_env"):
        forest.fit(X, y, env=env)
    assert (forest.set_params(min_samples_env=0).fit(X, y, env=env).n_nodes_ > 1).all()


def test_a_column_that_is_the_environment_explains_its_stumps(backend):
    _, y, env = make_table(n_rows=60)
    with pytest.warns(UserWarning, match="No split left min_samples_env=1 rows"):
        InvariantRandomForestClassifier(2, min_samples_env=1, backend=backend).fit(
            env[:, None], y, env=env
        )


@pytest.mark.parametrize("forest_class", REGRESSORS)
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-9, 0), (1e140, 0), (1e-140, 0)])
def test_regression_is_as_accurate_at_any_offset_and_scale(forest_class, scale, shift):
    train, holdout = datasets.make_regression_task(400, d=2, random_state=0)
    errors = []
    for a, b in [(1, 0), (scale, shift)]:
        forest = forest_class(10, max_depth=6, backend="cpu", random_state=0)
        predicted = forest.fit(train.X, a * train.y + b, env=train.env).predict(holdout.X)
        errors.append(np.mean(((predicted - b) / a - holdout.y) ** 2))
    assert errors[0] < holdout.y.var()
    assert errors[1] == pytest.approx(errors[0], rel=0.01)
