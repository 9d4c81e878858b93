"""The CUDA booster's rounds: what they cost the host, and each way of growing them."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

import gpuirf
from benchmarks import gpu_rounds
from gpuirf._backends.cuda.sizing import Sizing
from tests.helpers import assert_same_forest, make_table
from tests.parity import SMALL_CUTOFFS

X, Y, ENV = make_table(n_rows=240, n_features=3, n_classes=3, missing=0.1)


def booster(kind=gpuirf.StableBoostingClassifier, **params):
    fixed = {"invariance_penalty": 1, "env_intercepts": True, "max_instability": None}
    return kind(2, max_depth=3, min_child_weight=0.5, random_state=0, **fixed).set_params(**params)


def assert_agree(model, X=X, y=Y, env=ENV, weight=None):
    cpu, gpu = (
        clone(model).set_params(backend=name).fit(X, y, weight, env=env) for name in ("cpu", "cuda")
    )
    assert gpu.backend_ == "cuda" and gpu.n_nodes_.max() > 3
    assert_same_forest(cpu, gpu)
    np.testing.assert_array_equal(cpu.base_score_, gpu.base_score_)
    return gpu


@pytest.mark.parametrize(("intercepts", "waits"), [(False, 0), (True, 2)])
def test_a_round_waits_only_for_intercepts_and_allocates_nothing(intercepts, waits, harness):
    costs = gpu_rounds.round_costs(160, 2, env_intercepts=intercepts)
    assert waits / 2 <= costs["synchronisations"] <= waits  # the last rounds drop the intercepts
    assert costs["allocations"] == 0


def test_classes_share_a_rounds_launches(harness):
    two, many = (gpu_rounds.round_costs(160, 1, n, max_depth=2) for n in (2, 6))
    assert two["launches"] == many["launches"] > 0


@pytest.mark.parametrize("max_depth", [8, 9, None])
def test_deep_trees_agree(max_depth, cuda):
    model = booster(max_depth=max_depth, min_child_weight=0.01, trees_per_round=1, bootstrap=True)
    assert assert_agree(model, y=Y % 2).n_nodes_.max() > 30


@pytest.mark.parametrize(("n_trees", "max_depth"), [(1, 2), (4, 2), (4, 9)])
def test_a_round_in_several_waves_agrees(n_trees, max_depth, cuda, monkeypatch):
    """Waves of four start and end inside an output, and the last is short."""
    tuning = replace(SMALL_CUTOFFS, wave_bytes=n_trees * 1_050_000)
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", tuning)
    monkeypatch.setattr(Sizing, "bytes_per_tree", lambda *_: 1_000_000)
    assert_agree(booster(trees_per_round=3, max_depth=max_depth, min_child_weight=4))
    if hasattr(cuda, "launches"):
        assert cuda.launches["plant_trees"] == 2 * -(-9 // n_trees)


@pytest.mark.parametrize("max_depth", [3, 9])
def test_running_out_of_memory_shrinks_the_wave(max_depth, harness, monkeypatch):
    monkeypatch.setattr("gpuirf._backends.cuda.boost.STORE_SPLITS", 0)
    model = booster(trees_per_round=4, max_depth=max_depth, min_child_weight=4, backend="cuda")
    model.set_params(n_estimators=1).fit(X, Y, env=ENV)
    harness.capacity = 3 * harness.peak // 4
    monkeypatch.setattr(Sizing, "bytes_per_tree", lambda *_: -36 * len(X) + 1)
    assert_agree(model.set_params(n_estimators=2))
    assert harness.traffic["refusals"] > 0


def test_trees_that_fill_the_store_are_fetched_early(cuda, monkeypatch):
    monkeypatch.setattr("gpuirf._backends.cuda.boost.STORE_SPLITS", 40)
    assert_agree(booster(n_estimators=5, monotonic_cst=[1, 0, -1]), y=Y > 0)


@pytest.mark.parametrize(
    "loss",
    [
        {"loss": "absolute_error"},
        {"loss": "quantile", "quantile": 0.9},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "tweedie", "tweedie_power": 1.3},
    ],
    ids=lambda loss: loss["loss"],
)
def test_every_loss_agrees(loss, cuda):
    _, y, _ = make_table(n_rows=240, n_features=3, n_classes=0)
    model = booster(gpuirf.StableBoostingRegressor, n_estimators=3, **loss)
    assert_agree(model, y=np.exp(y / 2), weight=1 + ENV / 3)


@pytest.mark.parametrize("max_depth", [4, 9])
def test_subtracted_histograms_agree_whether_or_not_levels_are_read_back(
    max_depth, cuda, monkeypatch
):
    tuning = replace(SMALL_CUTOFFS, large_rows=20)
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", tuning)
    assert_agree(booster(max_depth=max_depth, max_features=None, min_child_weight=2), y=Y % 2)


def test_a_booster_that_sees_the_period_agrees(cuda):
    _, y, _ = make_table(n_rows=240, n_features=3, n_classes=0)
    assert_agree(booster(gpuirf.StableBoostingRegressor, ordered=True), y=y + 2 * ENV)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "n_classes"),
    [(gpuirf.StableEnsembleClassifier, 2), (gpuirf.StableEnsembleRegressor, 0)],
)
def test_the_ensemble_agrees(kind, n_classes, cuda):
    X, y, env = make_table(n_rows=160, n_features=2, n_envs=4, n_classes=n_classes)
    assert_agree(kind(ordered=not n_classes, random_state=0), X, y, env)
