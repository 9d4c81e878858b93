"""Finding a GPU, and the layer that calls CuPy, against a stand-in that launches on the harness."""

import ctypes
import gc
import os
import sys
import weakref
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cuda import runtime, source
from tests.conftest import find_real_device
from tests.helpers import assert_same_forest, make_table

X, Y, ENV = make_table()


class Pointer:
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


class Pool:
    """As CuPy's, it keeps what is freed until it is told to give that back."""

    limit, cached, used, full = 0, 0, 0, False

    def malloc(self, n_bytes):
        if self.full:
            raise MemoryError
        array = np.empty(n_bytes, np.uint8)
        self.used += n_bytes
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
        self.cached = 0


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

    pool = Pool()
    pool.cached, pool.used = 100, 300
    module = ModuleType("cupy")
    vars(module).update(
        __version__="14.1.0",
        ndarray=ndarray,
        asarray=lambda array: array.view(StandInArray),
        RawModule=raw_module,
        get_default_memory_pool=lambda: pool,
        cuda=SimpleNamespace(
            MemoryPool=Pool,
            UnownedMemory=lambda ptr, size, owner, device: owner,
            MemoryPointer=lambda held, offset: SimpleNamespace(
                held=held, array=SimpleNamespace(nbytes=held.owner.nbytes), ptr=held.address
            ),
            Stream=Stream,
            Device=nullcontext,
            using_allocator=nullcontext,
            alloc_pinned_memory=lambda n: np.empty(n, np.uint8).view(Pinned),
            get_current_stream=Stream,
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                getDeviceProperties=lambda device: {"name": b"stand-in"},
                memGetInfo=lambda: (1 << 30, 1 << 31),
            ),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(runtime, "find_device", find_real_device)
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
    assert runtime.CupyDevice(cupy, "any").free_bytes() == free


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


def test_a_fit_gives_its_memory_back_at_once(cupy):
    pool = runtime._pool(cupy, os.getpid())
    gc.disable()
    try:
        model = fit()
        assert (model.backend_, pool.used, pool.cached) == ("cuda", 0, 0)
        gpuirf.penalty_sweep(model, X, Y, env=ENV, penalties=[0.1], cv=2)
        assert (pool.used, pool.cached) == (0, 0)
    finally:
        gc.enable()
