"""Predictions never move against `monotonic_cst`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

import gpuirf
from tests.helpers import FORESTS, assert_same_forest, make_table, table_for

CONSTRAINTS = [1, -1, 0, 1]


def output(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


def worst_step(model, X):
    """The largest move against a constraint, as one column rises and the others stay."""
    grid, worst = np.r_[-np.inf, np.linspace(-5, 5, 41), np.inf], 0.0
    for feature in np.flatnonzero(CONSTRAINTS):
        rows = np.repeat(X[:60], len(grid), axis=0)
        rows[:, feature] = np.tile(grid, 60)
        steps = np.diff(output(model, rows).reshape(60, -1))
        worst = max(worst, (-CONSTRAINTS[feature] * steps).max())
    return worst


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", FORESTS)
def test_constraints_hold_with_missing_values_and_weights(kind, seed, backend):
    X, y, env = table_for(kind, seed=seed, n_rows=300, missing=0.15 * seed)
    weight = np.random.default_rng(seed).lognormal(size=len(y)) if seed == 1 else None
    model = kind(3, max_depth=None, min_samples_env=0, backend=backend, random_state=seed)
    assert worst_step(model.fit(X, y, weight, env=env), X) > 0
    model.set_params(monotonic_cst=CONSTRAINTS).fit(X, y, weight, env=env)
    assert worst_step(model, X) == 0
    assert np.corrcoef(output(model, X), y)[0, 1] > 0.3


def test_one_tree_is_scikit_learns(backend):
    X, y, _ = make_table(n_rows=250, n_classes=0)
    X = X.astype(np.float32)
    shared = {"monotonic_cst": CONSTRAINTS, "max_depth": 5, "min_samples_leaf": 8}
    ours = gpuirf.InvariantRandomForestRegressor(
        1, invariance_penalty=0, min_samples_env=0, bootstrap=False, backend=backend, **shared
    )
    theirs = DecisionTreeRegressor(random_state=0, **shared)
    np.testing.assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize("kind", [FORESTS[0], FORESTS[-1]])
def test_a_path_shares_constrained_trees(kind, backend):
    X, y, env = table_for(kind, missing=0.1)
    model = kind(2, monotonic_cst=CONSTRAINTS, min_samples_env=0, backend=backend, random_state=0)
    for shared in gpuirf.penalty_path(model, X, y, env=env, penalties=[0, 0.01, 0.3, 10]):
        assert_same_forest(shared, clone(shared).fit(X, y, env=env))
        assert worst_step(shared, X) == 0


def test_a_dict_names_the_columns_and_survives_saving(tmp_path):
    X, y, env = make_table()
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.insert(1, "year", env)
    named = {"d": 1, "b": -1, "a": 1}
    model = FORESTS[0](3, monotonic_cst=named, env_column="year", random_state=0).fit(frame, y)
    by_position = FORESTS[0](3, monotonic_cst=np.array(CONSTRAINTS), random_state=0)
    assert_same_forest(model, by_position.fit(X, y, env=env))
    for own, table in (model, frame), (by_position, X):
        gpuirf.save(own, tmp_path / "model")
        for again in gpuirf.load(tmp_path / "model"), pickle.loads(pickle.dumps(own)):
            assert_same_forest(again, own)
            assert_same_forest(again.fit(table, y, env=None if own is model else env), own)


@pytest.mark.parametrize(
    ("constraints", "n_classes", "message"),
    [
        ([1, 0], 2, "2 entries, but X has 5 features"),
        ([2, 0, 0, 0, 0], 2, "-1, 0 or 1"),
        ({"a": 0.5}, 2, "-1, 0 or 1"),
        ("up", 2, "-1, 0 or 1"),
        ([[1], [0, 1]], 2, "-1, 0 or 1"),
        ({"z": 1}, 2, r"names \['z'\]"),
        ({"job": 1}, 2, "'job'.*no order"),
        ({"a": 1}, 3, "3 classes"),
    ],
)
def test_bad_constraints_are_refused(constraints, n_classes, message):
    X, y, env = make_table(n_classes=n_classes)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(job=np.where(X[:, 0] > 0, "x", "y"))
    with pytest.raises(ValueError, match=message):
        FORESTS[0](1, monotonic_cst=constraints).fit(frame, y, env=env)


def test_a_dict_needs_column_names():
    X, y, env = make_table()
    with pytest.raises(ValueError, match="no column names"):
        FORESTS[0](1, monotonic_cst={"a": 1}).fit(X, y, env=env)
