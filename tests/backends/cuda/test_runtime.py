"""Finding a GPU, and the layer that calls CuPy, against a stand-in that launches on the harness."""

import ctypes
import gc
import os
import sys
import threading
import weakref
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gpuirf
from gpuirf._backends import choice
from gpuirf._backends.cuda import runtime, self_check, source
from tests.conftest import find_real_device
from tests.harness import nvrtc
from tests.helpers import assert_same_forest, make_table
from tests.parity import nodes_by_path

X, Y, ENV = make_table()
real_digests = self_check.digests


class Pointer:
    device_id = 0

    def __init__(self, array, ptr):
        self.array, self.ptr = array, ptr

    def __add__(self, offset):
        return Pointer(self.array, self.ptr + offset)

    def memset_async(self, value, n_bytes):
        ctypes.memset(self.ptr, value, n_bytes)

    def copy_from_host_async(self, source, n_bytes, stream):
        """Late, as a real one may be: a chunk that is overwritten before the wait is lost."""
        stream.pending.append(lambda: ctypes.memmove(self.ptr, source, n_bytes))


class Stream:
    def __init__(self, non_blocking=False):
        self.pending = []

    def synchronize(self):
        while self.pending:
            self.pending.pop(0)()


class Pinned(np.ndarray):
    ptr = property(lambda self: self.ctypes.data)


class Gpus(threading.local):
    """As in CUDA, a new thread is on GPU 0, and selecting a GPU opens a context on it."""

    current = 0

    def __init__(self, opened):
        self.opened = opened

    def select(self, number):
        self.current = number
        self.opened.add(number)

    def device(gpus, number):
        class Device:
            def use(self):
                gpus.select(number)

            def __enter__(self):
                self.before = gpus.current
                self.use()

            def __exit__(self, *_):
                gpus.select(self.before)

        return Device()


class Pool:
    """As CuPy's, it keeps what is freed until told to give it back, which it does under a lock."""

    limit, cached, used, full, locked = 0, 0, 0, False, False

    def __init__(self, allocator=None):
        self.allocator, self.blocks, self.trips, self.deadlocks = allocator, [], 0, 0

    def malloc(self, n_bytes):
        if self.full:
            raise MemoryError
        if n_bytes > self.cached:
            self.trips += 1
            self.cached += n_bytes
            self.blocks += [self.allocator(n_bytes)] if self.allocator else []
        array = np.empty(n_bytes, np.uint8)
        self.used, self.cached = self.used + n_bytes, self.cached - n_bytes
        weakref.finalize(array, self._free, n_bytes)
        return Pointer(array, array.ctypes.data)

    def _free(self, n_bytes):
        self.used, self.cached = self.used - n_bytes, self.cached + n_bytes

    def set_limit(self, size):
        self.limit = size

    def get_limit(self):
        return self.limit

    def free_bytes(self):
        return self.cached

    def total_bytes(self):
        return self.used + self.cached

    def used_bytes(self):
        return self.used

    def free_all_blocks(self):
        self.deadlocks += self.locked
        self.locked, self.cached = True, 0
        self.blocks.clear()
        self.while_locked()
        self.locked = False

    def while_locked(self):
        pass


class StandInArray(np.ndarray):
    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__

    @property
    def data(self):
        return Pointer(self, self.ctypes.data)

    def set(self, host):
        assert (host.dtype, host.shape) == (self.dtype, self.shape)
        self[...] = host

    def get(self):
        return np.array(self)


@pytest.fixture
def cupy(harness, monkeypatch):
    def raw_module(code, options):
        assert options == source.OPTIONS

        def get_function(name):
            return lambda grid, block, args: harness.launch(code, name, *grid, *block, args)

        return SimpleNamespace(get_function=get_function)

    def ndarray(shape, dtype, pointer, strides=None):
        raw = (ctypes.c_char * pointer.array.nbytes).from_address(pointer.ptr)
        raw.pointer = pointer  # all that keeps the memory, as in CuPy
        return np.ndarray(shape, dtype, raw, strides=strides).view(StandInArray)

    def few_digests(backend):
        backend.bin(X[:2], np.arange(2), None, 2)
        return self_check.KNOWN

    pool, gpus = Pool(), Gpus(set())
    pool.cached, pool.used = 100, 300
    module = ModuleType("cupy")
    vars(module).update(
        __version__="14.1.0",
        opened=gpus.opened,
        ndarray=ndarray,
        asarray=lambda array: array.view(StandInArray),
        RawModule=raw_module,
        get_default_memory_pool=lambda: pool,
        cuda=SimpleNamespace(
            MemoryPool=Pool,
            UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(
                ptr=ptr, nbytes=size, owner=owner
            ),
            MemoryPointer=lambda memory, offset: Pointer(memory, memory.ptr + offset),
            Stream=Stream,
            Device=gpus.device,
            get_allocator=lambda: pool.malloc,
            using_allocator=nullcontext,
            alloc_pinned_memory=lambda n: np.empty(n, np.uint8).view(Pinned),
            get_current_stream=Stream,
            runtime=SimpleNamespace(
                getDevice=lambda: gpus.current,
                getDeviceProperties=lambda device: {"name": b"stand-in", "multiProcessorCount": 2},
                memGetInfo=lambda: (1 << 30, 1 << 31),
            ),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(runtime, "find_device", find_real_device)
    monkeypatch.setattr(self_check, "digests", few_digests)
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", 0)
    runtime._import_cupy.cache_clear()
    yield module
    runtime._import_cupy.cache_clear()


def fit(X=X, weight=None, **params):
    forest = gpuirf.InvariantRandomForestClassifier(2, max_depth=3, random_state=0, **params)
    return forest.fit(X, Y, weight, env=ENV)


@pytest.mark.parametrize("long_row", [1, 10**6])
@pytest.mark.parametrize("weight", [None, 1 + ENV / 2], ids=["counts", "weights"])
def test_auto_trains_through_cupy(weight, long_row, cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_LONG_ROW", long_row)
    monkeypatch.setattr(runtime, "_CHUNK_BYTES", 100 * long_row)
    assert gpuirf.cuda_status() == (True, "stand-in")
    whole = (100 * X).astype(np.int32)
    for table in (whole, cupy.asarray(whole)):
        model = fit(table, weight)
        assert model.backend_ == "cuda"
        assert_same_forest(model, fit(whole, weight, backend="cpu"))


@pytest.mark.parametrize(("limit", "free"), [(0, 2**30 + 100), (1000, 700), (200, 1)])
def test_free_memory_heeds_the_limit_of_the_pool(limit, free, cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 0)
    cupy.get_default_memory_pool().limit = limit
    assert runtime.CupyDevice(cupy).free_bytes() == free


def failing(message):
    def fail(*args, **kwargs):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("lacking", "says"),
    [
        ("cupy", r"CuPy is not installed.*gpuirf\[cuda13\]"),
        ("version", r"CuPy 14.0.1 is older than 14.1"),
        ("driver", r"cudaErrorInsufficientDriver.*nvidia-smi"),
        ("nvrtc", r"libnvrtc.*NVRTC may be missing.*gpuirf\[cuda13\]"),
    ],
)
def test_auto_falls_back_and_cuda_names_the_cause(lacking, says, cupy, monkeypatch):
    if lacking == "cupy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif lacking == "version":
        cupy.__version__ = "14.0.1"
    elif lacking == "driver":
        cupy.cuda.runtime.getDevice = failing("cudaErrorInsufficientDriver")
    else:
        cupy.RawModule = lambda **_: SimpleNamespace(get_function=failing("no libnvrtc.so.13"))
    assert fit().backend_ == "cpu"
    usable, detail = gpuirf.cuda_status()
    assert not usable
    with pytest.raises(RuntimeError, match=says) as raised:
        fit(backend="cuda")
    assert detail in str(raised.value)


def test_a_gpu_that_was_full_is_tried_again(cupy, monkeypatch):
    with monkeypatch.context() as briefly:
        briefly.setattr(Pool, "full", True)
        with pytest.warns(gpuirf.GpuirfWarning, match="is full.*on the CPU instead"):
            assert fit().backend_ == "cpu"
        with pytest.raises(RuntimeError, match="stand-in is full"):
            fit(backend="cuda")
    assert fit().backend_ == "cuda"


def test_a_gpu_whose_kernels_crash_is_not_passed_over_in_silence(cupy):
    crash = failing("CUDA_ERROR_ILLEGAL_ADDRESS")
    cupy.RawModule = lambda **_: SimpleNamespace(get_function=lambda name: crash)
    says = r"stand-in fails a small test fit \(CUDA_ERROR_ILLEGAL_ADDRESS\). Update"
    with pytest.warns(gpuirf.GpuirfWarning, match=f"{says}.*on the CPU instead"):
        assert fit().backend_ == "cpu"
    with pytest.raises(RuntimeError, match=says):
        fit(backend="cuda")


def test_this_machines_gpu_passes_its_self_check():
    """If it did not, the parity tests would run on the harness in its place, and pass."""
    device, problem = find_real_device()
    assert runtime.WRONG not in problem and runtime.FAILS not in problem
    if device is None:
        pytest.skip(problem)


@pytest.mark.parametrize("threads_start", [True, False])
def test_a_large_table_is_sent_after_the_main_thread_has_ended(threads_start, cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    if not threads_start:
        monkeypatch.setattr(threading.Thread, "start", failing("can't create new thread"))
    device, data = runtime.CupyDevice(cupy), np.arange(1050).astype(np.uint8)
    device.upload(memory := device.allocate(len(data)), data)()
    np.testing.assert_array_equal(device.download(memory, len(data)), data)


def own_pool(cupy):
    return runtime._pool(cupy, os.getpid(), None)


def test_a_fit_gives_its_memory_back_at_once(cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 100)
    pool = own_pool(cupy)
    gc.disable()
    try:
        model = fit()
        assert (model.backend_, pool.used, pool.cached) == ("cuda", 0, 0)
        gpuirf.penalty_sweep(model, X, Y, env=ENV, penalties=[0.1], cv=2)
        assert (pool.used, pool.cached) == (0, 0)
    finally:
        gc.enable()


def test_small_predictions_do_not_go_to_the_driver_for_memory(cupy, harness):
    model, on_gpu = fit(), cupy.asarray(X)
    trips = own_pool(cupy).trips
    for _ in range(3):
        model.predict(on_gpu)
    assert (harness.launches["predict"], own_pool(cupy).trips) == (3, trips)


def test_a_collection_inside_the_pool_does_not_enter_it_again(cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_FIRST_BLOCK_BYTES", 0)
    pool = own_pool(cupy)
    gc.disable()
    try:
        cycle = [runtime.CupyDevice(cupy).allocate(1000)]
        cycle.append(cycle)
        del cycle
        pool.while_locked = gc.collect
        pool.free_all_blocks()
    finally:
        gc.enable()
    assert (pool.deadlocks, pool.used, pool.cached) == (0, 0, 1000)
    runtime.CupyDevice(cupy)  # the next lease gives it back
    assert pool.cached == 0


def test_a_fit_on_the_second_gpu_leaves_the_first_alone(cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    cupy.cuda.Device(1).use()
    assert fit().backend_ == "cuda"
    last_user = [runtime.find_device()]
    thread = threading.Thread(target=last_user.clear)
    thread.start()
    thread.join()
    assert cupy.opened == {1}


def test_the_callers_allocator_is_obeyed(cupy):
    """It holds all the card's memory, as RMM's pool may."""
    theirs = Pool()
    cupy.cuda.get_allocator = lambda: theirs.malloc
    cupy.cuda.runtime.memGetInfo = lambda: (0, 1 << 31)
    assert runtime.CupyDevice(cupy).free_bytes() == 1 << 30
    assert_same_forest(fit(backend="cuda"), fit(backend="cpu"))
    assert theirs.cached > X.nbytes
    assert theirs.used == own_pool(cupy).trips == 0


def test_a_small_table_starts_no_gpu_unless_it_is_on_one(cupy, monkeypatch):
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", X.size + 1)
    assert fit().backend_ == "cpu"
    assert gpuirf.penalty_sweep(fit(), X, Y, env=ENV, penalties=[0.1], cv=2)
    assert runtime._import_cupy.cache_info().currsize == 0
    assert fit(cupy.asarray(X)).backend_ == fit(backend="cuda").backend_ == "cuda"
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", X.size)
    assert fit().backend_ == "cuda"


def test_the_known_results_are_the_cpus():
    assert real_digests(choice.choose_backend("cpu", 1)) == self_check.KNOWN


def test_each_gpu_is_checked_once_down_every_path(cupy, harness, monkeypatch):
    monkeypatch.setattr(self_check, "digests", real_digests)
    with nodes_by_path() as nodes:
        assert gpuirf.cuda_status() == (True, "stand-in")
    assert min(nodes["tiny"], nodes["middle"], nodes["large"]) > 0
    files = {file for file, _ in nvrtc.programs()}
    unused = {name for file in files for name in source.kernels(file)} - harness.launches.keys()
    assert unused == {"apply", "count_classes", "scale_classes"}
    launches = harness.launches.total()
    assert gpuirf.cuda_status()[0] and harness.launches.total() == launches
    cupy.cuda.Device(1).use()
    assert gpuirf.cuda_status()[0] and harness.launches.total() == 2 * launches


@pytest.mark.parametrize(
    ("fit_name", "right", "wrong"),
    [
        # A product that is fused with a sum, which moves only last bits.
        ("booster", "1.0 + total * (t * (1.0 / n))", "__builtin_fma(total, t * (1.0 / n), 1.0)"),
        ("forest", "best[p].order == best[first].order", "true"),  # penalties that never fork
    ],
)
def test_a_gpu_that_gives_wrong_results_is_not_used(fit_name, right, wrong, cupy, monkeypatch):
    build = cupy.RawModule
    cupy.RawModule = lambda code, options: build(code.replace(right, wrong), options)
    monkeypatch.setattr(self_check, "digests", real_digests)
    says = f"stand-in gives wrong results: a small test {fit_name} differs from the CPU's"
    with pytest.warns(gpuirf.GpuirfWarning, match=f"{says}.*on the CPU instead"):
        assert fit().backend_ == "cpu"
    with pytest.raises(RuntimeError, match=says):
        fit(backend="cuda")
    usable, detail = gpuirf.cuda_status()
    assert not usable and says in detail
