"""CUDA and the CPU agree bit for bit, in scores as well as trees."""

import dataclasses
import itertools

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cuda.sizing import Tuning
from tests.helpers import assert_same_forest, make_table
from tests.parity import FAMILIES, SMALL_CUTOFFS, assert_backends_agree, nodes_by_path, random_fit


def nodes_of_random_fit(*case):
    return assert_backends_agree(*random_fit(*case)).n_nodes_.max()


@pytest.mark.parametrize("weighted", [False, True], ids=["counts", "weights"])
@pytest.mark.parametrize("n_classes", [2, 5, 0], ids=["two classes", "five classes", "regression"])
@pytest.mark.parametrize("family", FAMILIES)
def test_random_fits_agree(family, n_classes, weighted, cuda):
    assert max(nodes_of_random_fit(seed, family, n_classes, weighted) for seed in (0, 1)) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 5, 0], ids=["two classes", "five classes", "regression"])
@pytest.mark.parametrize("family", FAMILIES)
def test_more_random_fits_agree(family, n_classes, cuda):
    cases = itertools.product([2, 3], [family], [n_classes], [False, True])
    assert max(itertools.starmap(nodes_of_random_fit, cases)) >= 7


def fit_of(n_trees=2, max_depth=3, **table):
    X, y, env = make_table(**table)
    forest = gpuirf.InvariantRandomForestClassifier(
        n_trees, max_depth=max_depth, min_samples_env=0, random_state=0
    )
    return forest, {"X": X, "y": y, "env": env}


@pytest.mark.parametrize("n_envs", [600, 1000])
def test_many_environments_agree(n_envs, cuda):
    forest, data = fit_of(1, 2, n_rows=6 * n_envs, n_envs=n_envs)
    model = assert_backends_agree(forest.set_params(max_features=None), data, [1e-4], SMALL_CUTOFFS)
    assert np.ptp(model.predict_proba(data["X"])[:, 1]) > 0.3


def test_default_cutoffs_agree_on_a_large_node(cuda):
    forest, data = fit_of(1, 2, n_rows=60_000, n_envs=2)
    model = assert_backends_agree(forest, data, [0.01], Tuning())
    assert model.n_nodes_[0] == 7


def test_more_features_than_a_warp_agree(cuda):
    forest, data = fit_of(1, 2, n_features=45)
    assert_backends_agree(forest.set_params(max_features=40), data, [0.01], SMALL_CUTOFFS)


def test_one_class_agrees(cuda):
    forest, data = fit_of(n_classes=1)
    assert assert_backends_agree(forest, data, [1], Tuning()).n_nodes_.tolist() == [1, 1]


@pytest.mark.parametrize("wave_bytes", [1, 100_000])
def test_the_memory_budget_changes_nothing(wave_bytes, cuda):
    tuning = dataclasses.replace(SMALL_CUTOFFS, wave_bytes=wave_bytes)
    assert_backends_agree(*fit_of(n_trees=7), [0, 1], tuning)


def test_all_three_paths_are_taken(cuda):
    with nodes_by_path() as nodes:
        assert_backends_agree(*fit_of(max_depth=6, n_rows=500), [0.01], SMALL_CUTOFFS)
    assert min(nodes["tiny"], nodes["middle"], nodes["large"]) > 0


def test_a_long_search_for_a_feature_that_varies_agrees(cuda):
    forest, data = fit_of(4, 3, n_features=100)
    data["X"][:, 1:] = 0
    model = assert_backends_agree(forest.set_params(max_features=2), data, [0.01], SMALL_CUTOFFS)
    assert model.n_nodes_.min() > 3


def test_a_tree_that_overflows_its_room_is_grown_again(monkeypatch):
    forest, data = fit_of(3, None, n_rows=600)
    forest.set_params(backend="cpu")
    roomy = gpuirf.penalty_path(forest, **data, penalties=[0, 0.1])
    monkeypatch.setattr("gpuirf._backends.cpu.workspace.FIRST_OUTPUT_BYTES", 1000)
    for a, b in zip(roomy, gpuirf.penalty_path(forest, **data, penalties=[0, 0.1]), strict=True):
        assert_same_forest(a, b)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("min_samples_env", [0, 2])
def test_dropping_beaten_candidates_on_the_cpu_changes_nothing(family, min_samples_env, cuda):
    """The CPU stops scoring a candidate once it has lost. The kernels score each to the end."""
    X, y, env = make_table(n_rows=1500, n_envs=40, missing=0.1)
    forest = getattr(gpuirf, f"{family}Classifier")(
        2, max_depth=4, min_samples_env=min_samples_env, random_state=0
    )
    data = {"X": X, "y": y, "env": env}
    assert assert_backends_agree(forest, data, [1e-3, 0.01, 0.1], Tuning()).n_nodes_.min() >= 5
