"""Thresholds lie midway between what they part, and favour neither end of a column."""

import numpy as np
import pytest

import gpuirf


def plain(backend, n_trees=1, kind=gpuirf.InvariantRandomForestClassifier, **params):
    settings = {"bootstrap": n_trees > 1, "max_features": None, "random_state": 0} | params
    return kind(n_trees, invariance_penalty=0, min_samples_env=0, backend=backend, **settings)


def test_a_gap_in_one_branch_is_parted_in_its_middle(backend):
    rng = np.random.default_rng(0)
    shores = np.concatenate([rng.uniform(0, 1, 100), rng.uniform(9, 10, 100)])
    X = np.column_stack([np.repeat([0, 1], [200, 600]), [*shores, *rng.uniform(0, 10, 600)]])
    model = plain(backend).fit(X, np.repeat([0, 1, 2], [100, 100, 600]))
    assert model.predict([[0, 3], [0, 4.9], [0, 5.1], [0, 7]]).tolist() == [0, 0, 1, 1]


def test_two_far_clusters_are_parted_in_the_middle(backend):
    x = np.random.default_rng(0).random(1000) + np.repeat([0, 100], 500)
    model = plain(backend).fit(x[:, None], x > 50)
    assert model._forest.threshold[0] == x[:500].max() / 2 + x[500:].min() / 2


@pytest.mark.parametrize("shift", [1000, -1000])
def test_a_few_far_values_are_found(shift, backend):
    x = np.random.default_rng(0).random((10_000, 1))
    y = np.arange(len(x)) < 10
    x[y] += shift
    np.testing.assert_array_equal(plain(backend).fit(x, y).predict(x), y)


@pytest.mark.parametrize("whole", [False, True], ids=["floats", "whole numbers"])
@pytest.mark.parametrize("n_rows", [200, 600])
def test_negating_the_columns_shifts_no_prediction(n_rows, whole, backend):
    rng = np.random.default_rng(n_rows)
    X, new = (rng.normal(size=(n, 5)) for n in (n_rows, 2000))
    if whole:
        X, new = np.round(2 * X), np.round(2 * new)
    model = plain(backend, 10, gpuirf.InvariantRandomForestRegressor)
    a, b = (model.fit(sign * X, X.sum(axis=1)).predict(sign * new) for sign in (1, -1))
    assert abs(a.mean() - b.mean()) < 0.01


@pytest.mark.parametrize("sign", [1, -1])
def test_a_value_exactly_midway_goes_toward_the_bulk_of_its_column(sign, backend):
    X = np.repeat([[0, 3], [0, 5], [1, 3], [1, 4], [1, 5]], [5, 5, 20, 20, 40], axis=0) * [1, sign]
    model = plain(backend).fit(X, np.repeat([0, 1, 2], [5, 5, 80]))
    assert model.predict(np.array([[0, 3.99], [0, 4]]) * [1, sign]).tolist() == [0, 1]
