"""The CUDA backend's use of its device: input, memory and traffic."""

import gc
import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

import gpuirf
from gpuirf._backends.choice import choose_backend
from gpuirf._backends.cuda import runtime
from gpuirf._backends.cuda.sizing import Sizing, Tuning
from gpuirf.model_selection import EnvGridSearchCV
from tests.harness.device import DeviceArray, HostDevice
from tests.helpers import assert_same_forest, make_table

X, Y, ENV = make_table(n_rows=400, n_features=6)


def forest(n_trees=3, **params):
    defaults = {"max_depth": 4, "invariance_penalty": 0.01, "random_state": 0}
    return gpuirf.InvariantRandomForestClassifier(n_trees, **defaults | params)


@pytest.fixture
def to_device(cuda):
    return DeviceArray if isinstance(cuda, HostDevice) else pytest.importorskip("cupy").asarray


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::2]], ids=["whole", "strided"])
def test_device_arrays_give_the_model_that_host_arrays_give(dtype, view, to_device):
    host = np.asfortranarray((10 * X).astype(dtype))
    expected = forest(backend="cpu").fit(host[view], Y, env=ENV)
    on_gpu = to_device(host)[view]
    model = forest().fit(on_gpu, to_device(Y), env=to_device(ENV))
    assert model.backend_ == "cuda"
    assert_same_forest(model, expected)
    np.testing.assert_array_equal(model.predict_proba(on_gpu), expected.predict_proba(host[view]))
    assert getattr(on_gpu, "downloads", 0) == 0
    assert_same_forest(forest(backend="cpu").fit(on_gpu, Y, env=ENV), expected)


def test_other_libraries_device_arrays_are_refused_with_the_mend():
    tensor = type("Tensor", (), {"__cuda_array_interface__": {}, "shape": X.shape})()
    for arguments in [(tensor, Y), (X, tensor)]:
        with pytest.raises(TypeError, match=r"Tensor on the GPU.*cupy\.asarray"):
            forest(backend="cpu").fit(*arguments, env=ENV)


def test_a_sweep_takes_device_arrays(to_device):
    def sweep(X):
        return gpuirf.penalty_sweep(forest(1), X, Y, env=ENV, penalties=[0.1], cv=3).scores

    assert sweep(to_device(X)).equals(sweep(X))


def test_a_fit_leaves_only_the_first_block_in_the_pool(cuda):
    gc.collect()
    model = forest(backend="cuda").fit(X, Y, env=ENV)
    gpuirf.penalty_sweep(model, X, Y, env=ENV, penalties=[0.1], cv=3)
    assert cuda.used_bytes() == 0
    assert cuda.held_bytes() <= runtime._FIRST_BLOCK_BYTES


def test_the_bytes_that_cross_in_a_sweep_hardly_grow_with_the_penalties(harness):
    X, y, env = make_table(n_rows=2000, n_features=50)
    holdout, crossed = (X[:200], y[:200], env[:200]), []
    for n in (4, 64):
        harness.traffic.clear()
        penalties = np.geomspace(1e-3, 10, n)
        gpuirf.penalty_sweep(
            forest(1, max_depth=2), X, y, env=env, penalties=penalties, holdout=holdout
        )
        crossed.append(harness.traffic["uploaded"] + harness.traffic["downloaded"])
    assert X.nbytes < crossed[0] < crossed[1] < 1.02 * crossed[0]


def test_x_crosses_once_in_a_search_over_folds(harness, monkeypatch):
    sizes, upload = [], harness.upload
    monkeypatch.setattr(
        harness, "upload", lambda to, data: sizes.append(data.size) or upload(to, data)
    )
    X, y, env = make_table(n_rows=1800, n_features=3)
    grid = {"invariance_penalty": [0, 1], "min_samples_env": [0, 1]}
    EnvGridSearchCV(forest(1, max_depth=1), grid, cv=3, refit=False).fit(X, y, env=env)
    assert [size for size in sizes if size >= X.nbytes // 2] == [X.nbytes]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_sweep_on_a_small_device_gives_the_same_scores(n_classes, harness, monkeypatch):
    X, y, env = make_table(n_rows=300, n_features=2, n_classes=n_classes)
    sweep = partial(gpuirf.penalty_sweep, X=X, y=y, env=env, holdout=(X, y, env))
    penalties = np.geomspace(1e-3, 10, 12)
    expected = sweep(forest(2, max_depth=3, backend="cpu"), penalties=penalties).scores
    harness.capacity = 110_000
    assert sweep(forest(2, max_depth=3), penalties=penalties).scores.equals(expected)
    assert harness.launches["plant_trees"] > 3


def test_waves_follow_what_the_last_one_took(harness, monkeypatch):
    forest(1).fit(X, Y, env=ENV)
    tuning = Tuning(wave_bytes=3 * harness.peak)
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", tuning)
    monkeypatch.setattr(Sizing, "bytes_per_tree", lambda *_: tuning.wave_bytes)
    harness.launches.clear()
    forest(10).fit(X, Y, env=ENV)
    assert harness.launches["plant_trees"] == 2  # one tree by the guess, and then all the rest


def test_fitted_models_hold_no_device_memory(harness):
    models = [forest(1, max_depth=1).fit(DeviceArray(X), Y, env=ENV) for _ in range(3)]
    gpuirf.penalty_sweep(forest(1), X, Y, env=ENV, penalties=[0.1], cv=3)
    models[0].predict(DeviceArray(X))
    assert harness.peak > 0
    assert harness.used == 0


def test_a_model_fitted_on_cuda_predicts_where_there_is_none(cuda, monkeypatch):
    monkeypatch.setattr("gpuirf._estimators.model.MIN_DEVICE_ROWS", 0)
    model = forest(backend="cuda").fit(X, Y, env=ENV)
    expected = model.predict_proba(X)
    monkeypatch.setattr(
        runtime, "find_device", lambda *_: runtime.Problem("CuPy is not installed.")
    )
    with pytest.warns(gpuirf.GpuirfWarning, match="predicts on the CPU.*CuPy is not installed"):
        predicted = pickle.loads(pickle.dumps(model)).predict_proba(X)
    np.testing.assert_array_equal(predicted, expected)


@pytest.mark.parametrize(("n_trees", "n_penalties"), [(24, 1), (2, 60)])
def test_running_out_of_memory_shrinks_the_wave(n_trees, n_penalties, harness, monkeypatch):
    def path():
        model = forest(n_trees, max_depth=6, max_features=None)
        return gpuirf.penalty_path(model, X, Y, env=ENV, penalties=np.logspace(-3, 1, n_penalties))

    expected = path()
    harness.capacity = harness.peak // 3
    # The plan for a wave is a guess. Let it be far too hopeful.
    monkeypatch.setattr(Sizing, "bytes_per_tree", lambda *_: 1)
    for a, b in zip(path(), expected, strict=True):
        assert_same_forest(a, b)
    assert harness.traffic["refusals"] > 0


def test_a_wave_keeps_to_its_budget_when_large_nodes_fill_it(harness, monkeypatch):
    X, y, env = make_table(n_rows=800, n_features=6, n_envs=8)
    tuning = Tuning(large_rows=100, large_rows_per_env=1, wave_bytes=5_000_000)
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", tuning)
    forest(8, max_features=None).fit(X, y, env=env)
    assert tuning.wave_bytes / 4 < harness.peak < tuning.wave_bytes


def test_levels_of_small_nodes_skip_the_large_path(harness, monkeypatch):
    monkeypatch.setattr(
        "gpuirf._backends.cuda.backend.TUNING", Tuning(large_rows=220, large_rows_per_env=1)
    )
    forest(max_depth=8, invariance_penalty=0, min_samples_env=0).fit(X, Y, env=ENV)
    assert 0 < harness.launches["count_large"] <= 4 < harness.launches["score_nodes"]


def test_a_device_that_is_too_small_says_what_is_needed(harness):
    harness.capacity = 10_000
    with pytest.raises(MemoryError, match=r'free, and the next buffer needs .* backend="cpu"'):
        forest().fit(X, Y, env=ENV)
    harness.capacity = 100_000
    noise = np.random.default_rng(0).integers(200, size=len(Y))
    with pytest.raises(MemoryError, match=r"one tree at a time does not fit: it needs about \d"):
        forest(max_depth=None, min_samples_env=0, invariance_penalty=0).fit(X, noise, env=ENV)


def test_prediction_takes_rows_in_batches_that_fit(harness):
    model = forest().fit(X, Y, env=ENV)
    many = np.tile(X, (10, 1))
    harness.capacity = many.nbytes // 2
    expected = clone(model).set_params(backend="cpu").fit(X, Y, env=ENV)
    np.testing.assert_array_equal(model.predict_proba(many), expected.predict_proba(many))
    np.testing.assert_array_equal(model.apply(many), expected.apply(many))
    assert harness.launches["predict"] > 1


def test_launches_and_read_backs_do_not_grow_with_the_trees(harness):
    counts = []
    for n_trees in (2, 20):
        harness.launches.clear()
        harness.traffic.clear()
        forest(n_trees).fit(X, Y, env=ENV)
        counts.append((harness.launches.total(), harness.traffic["downloads"]))
    assert counts[0] == counts[1]
    assert counts[0][0] <= 13 + 8 * 4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("weighted", [False, True])
def test_binning_in_many_tiles_and_batches_changes_nothing(dtype, weighted, cuda, monkeypatch):
    monkeypatch.setattr("gpuirf._backends.cuda.table.LEAST_TILE_ROWS", 7)
    monkeypatch.setattr("gpuirf._backends.cuda.table._CELLS_AT_ONCE", 3000)
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((500, 19)).astype(dtype)
    X[rng.random(X.shape) < np.linspace(0, 1, 19)] = np.nan
    X[:200, ::3] = rng.choice([-0.0, 0.0, 1e-42, np.inf, -np.inf], (200, 7))
    order = rng.permutation(500)[:450]
    weight = rng.integers(1, 2**30, 450) if weighted else None
    found = []
    for backend in map(choose_backend, ["cpu", "cuda"], [1, 1]):
        bins = backend.bin(X, order, weight, 40)
        found.append([backend.host_codes(bins).tobytes(), *(a.tobytes() for a in bins[1:])])
    assert found[0] == found[1]
