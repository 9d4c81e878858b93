"""How the kernels deal out the work of growing, and that it changes no tree."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import gpuirf
from benchmarks import kernels
from benchmarks.workloads import synthetic
from gpuirf._backends.cuda.sizing import Tuning
from tests.helpers import make_table
from tests.parity import SMALL_CUTOFFS, assert_backends_agree, nodes_by_path


def forest(n_trees=1, max_depth=2, **params):
    return gpuirf.InvariantRandomForestClassifier(
        n_trees, max_depth=max_depth, min_samples_env=0, random_state=0, **params
    )


def data(**table):
    return dict(zip(("X", "y", "env"), make_table(**table), strict=True))


def test_a_level_with_few_nodes_is_counted_by_many_blocks(driver):
    rows, _ = synthetic(16_384, 4)
    launches = kernels.count(forest(2, bootstrap=False, invariance_penalty=1e-6), rows, Tuning())
    root, children = launches.query("kernel == 'count_large'")["blocks"]
    assert root == 32 and children > 16


def test_the_root_of_a_wide_table_is_scored_by_a_block_for_each_feature(driver):
    rows, _ = synthetic(800, 100)
    shared, unshared = (
        kernels.count(kernels.booster(max_depth=1, max_features=None), rows, tuning)
        .set_index("kernel")
        .loc["score_nodes"]
        for tuning in (Tuning(), kernels.UNSHARED)
    )
    assert (shared["blocks"], unshared["blocks"]) == (200, 2)
    assert shared["longest_block"] < unshared["longest_block"] / 10


def test_subtracting_siblings_spares_two_fifths_of_the_atomics(driver):
    rows, _ = synthetic(8000, 4)
    tuning = Tuning(large_rows=64, large_rows_per_env=1)
    model = kernels.booster(max_features=None, trees_per_round=1)
    subtracted, counted = (
        kernels.totals(kernels.count(model, rows, replace(tuning, subtracts=subtracts)))
        for subtracts in (True, False)
    )
    assert subtracted["atomics in counting"] <= 0.6 * counted["atomics in counting"]


@pytest.mark.parametrize("most_slices", [1, 2, 99])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_remainders_and_slices_agree(n_classes, most_slices, cuda):
    """Equal columns tie across slices, and a lopsided split leaves a tiny sibling.

    A fork that keeps only the penalty 0 no longer counts by environment, as its parent did.
    """
    table = data(n_rows=500, n_features=3, n_envs=3, n_classes=n_classes, missing=0.1)
    table["X"][:20, 0], table["y"][:18] = 9.0, 0
    table["X"] = np.tile(table["X"], 2)
    tuning = replace(SMALL_CUTOFFS, large_rows=40, most_slices=most_slices)
    with nodes_by_path() as nodes:
        assert_backends_agree(forest(2, 4, max_features=None), table, [0, 0.01, 1], tuning)
    assert nodes["remainders"] > 8


@pytest.mark.parametrize("max_features", [32, 33, 70, None])
def test_draws_from_many_features_agree(max_features, harness, monkeypatch):
    """Few warps draw for many nodes. Equal columns tie, so the order of the draw decides."""
    monkeypatch.setattr("gpuirf._backends.cuda.wave._SHUFFLE_WORDS", 200)
    table = data(n_rows=30, n_features=7)
    table["X"] = np.tile(table["X"], 14)
    model = assert_backends_agree(forest(3, 3, max_features=max_features), table, [0], Tuning())
    assert len(np.unique(model._forest.feature)) > 6


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_envs", "tuning"), [(3, Tuning()), (18, Tuning()), (2, SMALL_CUTOFFS)])
def test_more_classes_than_a_block_counts_at_once_agree(n_envs, tuning, weighted, cuda):
    table = data(n_rows=400, n_features=1, n_envs=n_envs, n_classes=35, missing=0.1)
    table["sample_weight"] = 1 + table["env"] / 3 if weighted else None
    assert assert_backends_agree(forest(max_depth=1), table, [0.01], tuning).n_nodes_[0] == 3


def test_the_bytes_read_for_a_row_do_not_grow_with_the_classes(driver):
    def read(n_rows, n_classes):
        rows = SimpleNamespace(**data(n_rows=n_rows, n_features=1, n_envs=2, n_classes=n_classes))
        model = forest(max_depth=1, invariance_penalty=0.01, bootstrap=False)
        launches = kernels.count(model, rows, Tuning())
        return launches.query("kernel == 'score_nodes'")["global_bytes"].sum()

    few, many = ((read(4000, n) - read(1000, n)) / 3000 for n in (3, 12))
    assert 8 < many < 1.1 * few
