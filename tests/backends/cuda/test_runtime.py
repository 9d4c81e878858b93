"""Finding a GPU, and the layer that calls CuPy. Most of these need real CuPy, and so `--ptx`."""

import gc
import os
import sys
import threading
import warnings
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import gpuirf
from gpuirf._backends import choice
from gpuirf._backends.cuda import runtime, self_check, source
from gpuirf._backends.cuda.sizing import Sizing, Tuning
from tests.harness import nvrtc
from tests.harness.driver import NAME, OUT_OF_MEMORY
from tests.helpers import assert_same_forest, make_table
from tests.parity import nodes_by_path

X, Y, ENV = make_table()


@pytest.fixture
def cupy(driver, monkeypatch):
    """With a GPU that has passed its self-check, and with empty pools."""
    import cupy

    assert gpuirf.cuda_status() == (True, NAME)
    gc.collect()
    own_pool(cupy).free_all_blocks()
    cupy.get_default_memory_pool().free_all_blocks()
    yield cupy
    cupy.cuda.Device(0).use()
    cupy.get_default_memory_pool().set_limit(0)


@pytest.fixture
def unchecked(cupy, driver, monkeypatch):
    """CuPy as a new process finds it, but for its cache on the disk."""
    monkeypatch.setattr(runtime, "_gpu", cache(runtime._Gpu))
    cupy.clear_memo()
    driver.forget()
    return cupy


@pytest.fixture
def import_as_cupy(monkeypatch):
    monkeypatch.setattr(runtime, "_import_cupy", cache(runtime._import_cupy.__wrapped__))
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", 0)
    return lambda module: monkeypatch.setitem(sys.modules, "cupy", module)


def own_pool(cupy):
    return runtime._pool(cupy, os.getpid(), None)


def fit(X=X, weight=None, **params):
    forest = gpuirf.InvariantRandomForestClassifier(2, max_depth=3, random_state=0, **params)
    return forest.fit(X, Y, weight, env=ENV)


def boost(X=X, **params):
    fixed = {"invariance_penalty": 1, "env_intercepts": False, "max_instability": None}
    booster = gpuirf.StableBoostingClassifier(1, max_depth=2, random_state=0, **fixed, **params)
    return booster.fit(X, Y, env=ENV)


def failing(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def plant(monkeypatch, right, wrong):
    """Change the kernels' text."""
    program = source.program
    monkeypatch.setattr(source, "program", lambda *args: program(*args).replace(right, wrong))


def assert_refused_after_one_warning(says, driver, fit=fit):
    with pytest.warns(gpuirf.GpuirfWarning, match=f"{says}.*on the CPU instead"):
        assert fit().backend_ == "cpu"
    driver.forget()
    with warnings.catch_warnings(action="error"):
        assert fit().backend_ == "cpu"
    with pytest.raises(RuntimeError, match=says) as raised:
        fit(backend="cuda")
    usable, detail = gpuirf.cuda_status()
    assert not usable and detail in str(raised.value)
    assert driver.calls.keys() == {"getDevice"}  # nothing was tried again


# Finding a GPU

NO_DRIVER = SimpleNamespace(getDevice=failing(RuntimeError("cudaErrorInsufficientDriver")))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("module", "says"),
    [
        (None, r"CuPy is not installed.*gpuirf\[cuda13\]"),
        (SimpleNamespace(__version__="14.0.1"), r"CuPy 14.0.1 is older than 14.1"),
        (
            SimpleNamespace(__version__="14.1.0", cuda=SimpleNamespace(runtime=NO_DRIVER)),
            r"cudaErrorInsufficientDriver.*nvidia-smi",
        ),
    ],
    ids=["no CuPy", "an old one", "no driver"],
)
def test_with_no_gpu_auto_is_silent_and_cuda_names_the_cause(module, says, import_as_cupy):
    import_as_cupy(module)
    assert fit().backend_ == "cpu"
    usable, detail = gpuirf.cuda_status()
    with pytest.raises(RuntimeError, match=says) as raised:
        fit(backend="cuda")
    assert not usable and detail in str(raised.value)


def test_kernels_that_do_not_compile_get_one_warning(unchecked, driver, monkeypatch):
    plant(monkeypatch, "KERNEL select_splits", "#error too new\nKERNEL select_splits")
    assert_refused_after_one_warning(r"cannot compile or load.*too new.*gpuirf\[cuda13\]", driver)


def test_kernels_that_do_not_load_get_one_warning(unchecked, driver, monkeypatch):
    monkeypatch.setattr(driver, "load", failing(RuntimeError("CUDA_ERROR_INVALID_IMAGE")))
    assert not gpuirf.cuda_status()[0]  # which is no warning
    assert_refused_after_one_warning("cannot compile or load.*INVALID_IMAGE", driver)


def test_kernels_that_crash_get_one_warning(unchecked, driver, monkeypatch):
    monkeypatch.setattr(driver, "launch", failing(unchecked.cuda.runtime.CUDARuntimeError(700)))
    assert_refused_after_one_warning(r"fails a small test fit \(cudaErrorIllegalAddress", driver)


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        # A product that is fused with a sum, which moves only last bits.
        ("booster", "1.0 + total * (t * (1.0 / n))", "fma(total, t * (1.0 / n), 1.0)"),
        ("forest", "best[p].order == best[first].order", "true"),  # penalties that never fork
    ],
)
def test_a_fault_planted_in_a_kernel_is_found(check, right, wrong, unchecked, driver, monkeypatch):
    plant(monkeypatch, right, wrong)
    says = f"gives wrong results: a small test {check} differs from the CPU's"
    assert_refused_after_one_warning(says, driver, boost if check == "booster" else fit)


def test_a_fault_in_the_threaded_upload_is_found(unchecked, driver, monkeypatch):
    """Its streams' copies never arrive."""
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    synchronize = driver.synchronize
    monkeypatch.setattr(driver, "synchronize", lambda stream: stream or synchronize(stream))
    assert_refused_after_one_warning("a small test upload differs", driver)


@pytest.mark.parametrize("for_what", ["buffers", "modules"])
def test_a_gpu_that_was_full_is_tried_again(for_what, unchecked, driver, monkeypatch):
    with monkeypatch.context() as briefly:
        if for_what == "buffers":
            briefly.setattr(driver, "capacity", 0)
        else:
            error = unchecked.cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY)
            briefly.setattr(driver, "load", failing(error))
        for _ in range(2):
            with pytest.warns(gpuirf.GpuirfWarning, match="is full.*on the CPU instead"):
                assert fit().backend_ == "cpu"
        with pytest.raises(RuntimeError, match=f"{NAME} is full"):
            fit(backend="cuda")
    assert fit().backend_ == "cuda"


def test_a_small_table_starts_no_gpu_unless_it_is_on_one(cupy, driver, monkeypatch):
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", X.size + 1)
    driver.forget()
    assert fit().backend_ == "cpu"
    assert gpuirf.penalty_sweep(fit(), X, Y, env=ENV, penalties=[0.1], cv=3)
    assert not driver.calls
    assert fit(cupy.asarray(X)).backend_ == fit(backend="cuda").backend_ == "cuda"


@pytest.mark.parametrize(("forests", "boosters"), [(0, 1), (1, 0)])
def test_boosting_has_its_own_cut_off(forests, boosters, cuda, monkeypatch):
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", X.size + forests)
    monkeypatch.setattr(choice, "MIN_GPU_BOOSTING_CELLS", X.size + boosters)
    names = ["cuda", "cpu"]
    assert (fit().backend_, boost().backend_) == (names[forests], names[boosters])


# The self-check


def test_the_known_results_are_the_cpus():
    cpu = choice.choose_backend("cpu", 1)
    found = {name: self_check.digest(name, cpu) for name in self_check.CHECKS}
    assert found == {name: check.known for name, check in self_check.CHECKS.items()}


def test_each_gpu_is_checked_once_down_every_path(unchecked, driver):
    with nodes_by_path() as nodes:
        assert gpuirf.cuda_status() == (True, NAME)
    assert min(nodes.values()) > 0
    kernels = {name for file, _ in nvrtc.programs() for name in source.kernels(file)}
    at_work = {name for name, work in driver.launches if work["stores"].any()}
    assert kernels - at_work == {"count_classes", "scale_classes"}
    n_launches = len(driver.launches)
    assert gpuirf.cuda_status()[0] and len(driver.launches) == n_launches
    unchecked.cuda.Device(1).use()
    assert gpuirf.cuda_status()[0] and len(driver.launches) == 2 * n_launches


@pytest.mark.parametrize(
    ("work", "n_programs"),
    [({}, 1), ({"X": X, "boosts": True}, 8), ({"X": X}, 11)],
    ids=["prediction", "boosting", "forests"],
)
def test_only_what_the_work_needs_is_compiled_and_all_before_it_runs(
    work, n_programs, unchecked, driver, monkeypatch
):
    load, launches_by_then = driver.load, []
    monkeypatch.setattr(
        driver, "load", lambda text: launches_by_then.append(len(driver.launches)) or load(text)
    )
    choice.choose_backend("cuda", 1, **work)
    assert launches_by_then == [0] * n_programs


def test_programs_are_compiled_side_by_side(unchecked, driver, monkeypatch):
    """Of a booster's eight, the first comes alone, and the rest must all meet."""
    monkeypatch.setattr(runtime, "thread_count", lambda _: 7)
    load, meeting = driver.load, threading.Barrier(7, timeout=120)

    def meet(text):
        if driver.calls["moduleLoadData"] > 1:
            meeting.wait()
        return load(text)

    monkeypatch.setattr(driver, "load", meet)
    assert choice.choose_backend("cuda", 1, X, boosts=True).name == "cuda"


# Arrays and memory


@pytest.mark.parametrize("long_row", [1, 10**6])
@pytest.mark.parametrize("weight", [None, 1 + ENV / 2], ids=["counts", "weights"])
def test_auto_trains_through_cupy(weight, long_row, cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_LONG_ROW", long_row)
    monkeypatch.setattr(runtime, "_CHUNK_BYTES", 100 * long_row)
    whole = (100 * X).astype(np.int32)
    for table in (whole, cupy.asarray(whole)):
        model = fit(table, weight)
        assert model.backend_ == "cuda"
        assert_same_forest(model, fit(whole, weight, backend="cpu"))


@pytest.mark.parametrize(("limit", "free"), [(0, 2**30 - 1024), (5120, 4096), (512, 1)])
def test_free_memory_heeds_the_limit_of_the_pool(limit, free, cupy, driver, monkeypatch):
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 0)
    monkeypatch.setattr(driver, "capacity", driver.allocated + 2**30)
    callers = cupy.empty(1024, "uint8")
    cupy.empty(2048, "uint8")  # dropped at once, so the caller's pool has it to spare
    cupy.get_default_memory_pool().set_limit(limit)
    assert runtime.find_device().free_bytes() == free
    del callers


@pytest.mark.parametrize("threads_start", [True, False])
def test_a_large_table_is_sent_after_the_main_thread_has_ended(threads_start, cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    if not threads_start:
        monkeypatch.setattr(threading.Thread, "start", failing(RuntimeError("no new thread")))
    device, data = runtime.find_device(), np.arange(1050).astype(np.uint8)
    device.upload(memory := device.allocate(len(data)), data)()
    np.testing.assert_array_equal(device.download(memory, len(data)), data)


def test_a_fit_gives_its_memory_back_at_once(cupy, driver, monkeypatch):
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 512)
    before = driver.allocated
    gc.disable()
    try:
        model = fit()
        assert model.backend_ == "cuda" and driver.allocated <= before
        gpuirf.penalty_sweep(model, X, Y, env=ENV, penalties=[0.1], cv=3)
        assert driver.allocated <= before
    finally:
        gc.enable()


def test_small_predictions_do_not_go_to_the_driver_for_memory(cupy, driver):
    model, on_gpu = fit(), cupy.asarray(X)
    driver.forget()
    for _ in range(3):
        model.predict(on_gpu)
    assert ([name for name, _ in driver.launches], driver.calls["malloc"]) == (["predict"] * 3, 0)


def test_a_garbage_collection_does_not_enter_the_pool(cupy, monkeypatch):
    """It may have begun inside the pool, with its lock held."""
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 0)
    cycle = [runtime.find_device().allocate(1024)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert (own_pool(cupy).used_bytes(), own_pool(cupy).total_bytes()) == (0, 1024)
    runtime.find_device()  # the next lease gives it back
    assert own_pool(cupy).total_bytes() == 0


def test_a_fit_on_the_second_gpu_leaves_the_first_alone(unchecked, driver, monkeypatch):
    monkeypatch.setattr(runtime, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(runtime, "thread_count", lambda _: 2)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    unchecked.cuda.Device(1).use()
    driver.forget()
    assert fit().backend_ == "cuda"
    last_user = [runtime.find_device()]
    thread = threading.Thread(target=last_user.clear)
    thread.start()
    thread.join()
    assert driver.opened == {1}


def test_the_callers_allocator_is_obeyed(cupy, driver, monkeypatch):
    """It holds all the card's memory, as RMM's pool may."""
    theirs = cupy.cuda.MemoryPool()
    theirs.malloc(64 << 20)
    monkeypatch.setattr(driver, "capacity", driver.allocated)
    driver.forget()
    with cupy.cuda.using_allocator(theirs.malloc):
        assert runtime.find_device().free_bytes() == driver.capacity // 2
        assert_same_forest(fit(backend="cuda"), fit(backend="cpu"))
    assert theirs.used_bytes() == driver.calls["malloc"] == 0


def test_waves_keep_what_the_pool_holds_near_their_budget(cupy, monkeypatch):
    """Trees fork unevenly, so the blocks that one level frees fit the next level badly."""
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 0)
    tuning, held = Tuning(wave_bytes=600_000), []
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", tuning)
    monkeypatch.setattr(Sizing, "bytes_per_tree", lambda *_: tuning.wave_bytes // 4)
    allocate = runtime.CupyDevice.allocate
    monkeypatch.setattr(
        runtime.CupyDevice,
        "allocate",
        lambda device, n: held.append(device.held_bytes()) or allocate(device, n),
    )
    forest = gpuirf.InvariantRandomForestClassifier(
        24, max_depth=5, min_samples_env=0, random_state=0
    )
    gpuirf.penalty_path(forest, X, Y, env=ENV, penalties=np.geomspace(1e-4, 1, 16))
    assert 0.6 * tuning.wave_bytes < max(held) < 1.2 * tuning.wave_bytes
