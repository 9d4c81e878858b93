"""Sample weights and class weights."""

import numpy as np
import pandas as pd
import pytest

from gpuirf import InvariantRandomForestClassifier, StableForestClassifier
from tests.helpers import FORESTS, assert_same_forest, make_table, table_for

X, y, env = make_table(n_rows=150)
RARE = (X[:, 0] + X[:, 2] > 1).astype(int)
WEIGHT = np.random.default_rng(0).integers(1, 5, 150)


def small(forest_class=InvariantRandomForestClassifier, **parameters):
    return forest_class(3, max_depth=3, random_state=0, **parameters)


def root_shares(forest):
    return forest._forest.value[forest._forest.start[:-1]]


@pytest.mark.parametrize("forest_class", FORESTS)
def test_weight_three_equals_three_copies(forest_class, backend):
    X, y, env = table_for(forest_class, n_rows=100, missing=0.05)
    frame = pd.DataFrame(X).assign(word=[f"w{i % 7}" for i in range(100)])
    weight = np.random.default_rng(1).integers(0, 4, 100)
    copies = np.repeat(np.arange(100), weight)
    parameters = {"bootstrap": False, "max_bins": 16, "backend": backend}
    weighted = small(forest_class, **parameters).fit(frame, y, weight, env=env)
    repeated = small(forest_class, **parameters).fit(frame.iloc[copies], y[copies], env=env[copies])
    assert_same_forest(weighted, repeated)


@pytest.mark.parametrize("class_weight", [{0: 1, 1: 4}, "balanced", "balanced_subsample"])
def test_weights_equal_copies_under_class_weights(class_weight):
    weight = WEIGHT + 3 * RARE
    copies = np.repeat(np.arange(150), weight)
    forest = small(StableForestClassifier, class_weight=class_weight, bootstrap=False)
    weighted = forest.fit(X, RARE, weight, env=env)._forest
    repeated = forest.fit(X[copies], RARE[copies], env=env[copies])._forest
    np.testing.assert_allclose(weighted.score, repeated.score, atol=1e-9)
    np.testing.assert_allclose(weighted.value, repeated.value, atol=1e-9)


def test_rows_of_weight_zero_are_dropped_before_anything_else(backend):
    frame = pd.DataFrame(X).assign(word=["a", "b"] * 75)
    junk = pd.DataFrame(np.full((2, 4), 1e9)).assign(word="junk")
    forest = small(backend=backend).fit(
        pd.concat([junk, frame]),
        [7, np.nan, *y],
        [0, 0, *np.ones(150)],
        env=[np.nan, 9, *env],
    )
    assert_same_forest(forest, small().fit(frame, y, env=env))
    assert forest.classes_.tolist() == [0, 1]
    assert forest.envs_.tolist() == [0, 1, 2]
    assert np.isnan(forest.encode(junk)[:, 4]).all()


@pytest.mark.parametrize("forest_class", FORESTS)
@pytest.mark.parametrize("weight", [1 / 128, 1e-300])
def test_equal_light_weights_are_no_weights(forest_class, weight):
    X, y, env = table_for(forest_class)
    light = small(forest_class).fit(X, y, np.full(len(y), weight), env=env)
    np.testing.assert_array_equal(light.apply(X), small(forest_class).fit(X, y, env=env).apply(X))


def test_light_weights_are_scaled_to_average_one(backend):
    shares = small(backend=backend).fit(X, y, WEIGHT / WEIGHT.sum(), env=env)
    scaled = small().fit(X, y, WEIGHT / WEIGHT.mean(), env=env)
    np.testing.assert_allclose(shares.predict_proba(X), scaled.predict_proba(X), atol=1e-9)


def test_a_tiny_weight_still_counts(backend):
    forest = small(bootstrap=False, invariance_penalty=0, min_samples_env=0, backend=backend)
    assert forest.fit([[0], [1]], [0, 1], [1e9, 1e-20]).predict([[0], [1]]).tolist() == [0, 1]


def test_class_weights_multiply_sample_weights(backend):
    labels = np.array(["no", "yes"])[RARE]
    forest = small(class_weight={"yes": 3}, invariance_penalty=1, backend=backend).fit(
        X, labels, WEIGHT, env=env
    )
    assert_same_forest(
        forest, small(invariance_penalty=1).fit(X, labels, WEIGHT * (1 + 2 * RARE), env=env)
    )


@pytest.mark.parametrize("weight", [None, 1 + 5 * RARE])
@pytest.mark.parametrize(
    ("class_weight", "bootstrap"), [("balanced", False), ("balanced_subsample", True)]
)
def test_balanced_classes_weigh_the_same(class_weight, bootstrap, weight, backend):
    forest = small(class_weight=class_weight, bootstrap=bootstrap, backend=backend)
    np.testing.assert_allclose(root_shares(forest.fit(X, RARE, weight, env=env)), 0.5)


def test_a_class_of_weight_zero_keeps_its_column(backend):
    X, y, env = make_table(n_classes=3)
    forest = small(class_weight={1: 0}, backend=backend).fit(X, y, env=env)
    assert forest.classes_.tolist() == [0, 1, 2]
    assert forest.predict_proba(X).any(axis=0).tolist() == [True, False, True]


def test_class_weight_may_name_a_class_that_a_fold_lacks():
    forest = small(class_weight={0: 1, 1: 2, 2: 5}).fit(X, y, env=env)
    assert_same_forest(forest, small().fit(X, y, 1 + y, env=env))


@pytest.mark.parametrize(
    ("weight", "class_weight", "message"),
    [
        (WEIGHT[1:], None, "150 rows and 149 values"),
        (X, None, "sample_weight should be a 1d array"),
        (-WEIGHT, None, "Negative"),
        (0 * WEIGHT, None, "Every sample_weight is zero"),
        (np.nan * WEIGHT, None, "sample_weight is missing"),
        (np.inf * WEIGHT, None, "infinity"),
        (["heavy"] * 150, None, "must hold numbers"),
        (np.full(150, 1e308), "balanced", "Divide sample_weight"),
        (None, {0: 1e40}, "Divide class_weight"),
        (None, {"1": 2}, r"names \['1'\].*\[0, 1\]"),
        (None, {0: 0, 1: 0}, "Every class_weight is zero"),
    ],
)
def test_bad_weights_are_refused(weight, class_weight, message):
    with pytest.raises(ValueError, match=message):
        small(class_weight=class_weight).fit(X, y, weight, env=env)
