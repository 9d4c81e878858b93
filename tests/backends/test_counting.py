"""The CPU's several ways to count a node give the same trees."""

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cpu import workspace
from gpuirf._training import boosting
from tests.helpers import assert_same_forest, make_table

from .test_naive import check_tree


@pytest.mark.parametrize("n_classes", [2, 0])
def test_blocks_of_every_width_give_the_naive_split(n_classes):
    X, y, env = make_table(n_rows=8, n_features=25, n_envs=2, n_classes=n_classes)
    y = y if n_classes else np.round(y * 64) / 64
    forest = gpuirf.InvariantRandomForestClassifier
    forest = forest if n_classes else gpuirf.InvariantRandomForestRegressor
    for max_features in [*range(1, 20), 22, 24]:
        model = forest(1, max_depth=1, max_features=max_features, bootstrap=False, backend="cpu")
        model.set_params(invariance_penalty=1, random_state=max_features).fit(X, y, env=env)
        assert check_tree(model, 0, X, y, env, np.ones(len(y)), n_classes)[0] == 1


@pytest.mark.parametrize("n_features", [1, 200])
def test_short_and_long_rows_give_the_naive_tree(n_features):
    X, y, env = make_table(n_rows=24, n_features=n_features, n_envs=2)
    model = gpuirf.InvariantRandomForestClassifier(
        1, max_depth=2, max_features=min(n_features, 5), backend="cpu", random_state=0
    )
    model.set_params(invariance_penalty=1).fit(X, y, env=env)
    assert check_tree(model, 0, X, y, env, np.ones(len(y)), 2)[0] >= 1


@pytest.mark.parametrize("left_out", [[], [0], [29], [5], [1, 4, 5, 13, 20, 28]])
def test_a_slot_counts_the_usable_columns_wherever_they_lie(left_out, monkeypatch):
    X, y, env = make_table(n_rows=5000, n_features=30, n_classes=0, missing=0.05)
    usable = np.delete(np.arange(30), left_out)
    make_plan = boosting.make_plan
    monkeypatch.setattr(boosting, "make_plan", lambda *given: make_plan(*given[:3], usable))
    model = gpuirf.StableBoostingRegressor(
        3, invariance_penalty=0, max_features=None, backend="cpu", random_state=0
    )
    with_slots = model.fit(X, y, env=env).predict(X)
    assert not model.feature_importances_[left_out].any()
    monkeypatch.setattr(workspace, "_SLOT_BYTES", 0)
    np.testing.assert_array_equal(with_slots, model.fit(X, y, env=env).predict(X))


@pytest.mark.parametrize("weighted", [False, True], ids=["counts", "weights"])
@pytest.mark.parametrize("n_classes", [2, 3, 0])
def test_subtracting_a_sibling_changes_nothing(n_classes, weighted, monkeypatch):
    X, y, env = make_table(n_rows=12_000, n_features=15, n_classes=n_classes, missing=0.05)
    weight = np.random.default_rng(0).lognormal(size=len(y)) if weighted else None
    forest = gpuirf.InvariantRandomForestClassifier
    forest = forest if n_classes else gpuirf.InvariantRandomForestRegressor
    model = forest(1, max_depth=7, max_features=14, min_samples_leaf=3, backend="cpu")

    def path(slot_bytes):
        monkeypatch.setattr(workspace, "_SLOT_BYTES", slot_bytes)
        model.set_params(random_state=0)
        return gpuirf.penalty_path(
            model, X, y, env=env, sample_weight=weight, penalties=[0, 0.01, 0.1, 1]
        )

    counted = path(0)
    for slot_bytes in 1 << 24, 1 << 18:  # enough slots, and too few
        for a, b in zip(counted, path(slot_bytes), strict=True):
            assert_same_forest(a, b)
