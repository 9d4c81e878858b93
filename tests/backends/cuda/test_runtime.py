"""Finding a GPU, and the layer that calls CuPy, against a stand-in that launches on the harness."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cuda import runtime, source
from tests.conftest import find_real_device
from tests.helpers import assert_same_forest, make_table

X, Y, ENV = make_table()


class StandInArray(np.ndarray):
    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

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

    pool = SimpleNamespace(free_bytes=lambda: 100, used_bytes=lambda: 300, get_limit=lambda: 0)
    module = SimpleNamespace(
        empty=lambda n, dtype: np.empty(n, dtype).view(StandInArray),
        zeros=lambda n, dtype: np.zeros(n, dtype).view(StandInArray),
        asarray=lambda array: array.view(StandInArray),
        RawModule=raw_module,
        get_default_memory_pool=lambda: pool,
        cuda=SimpleNamespace(
            get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                getDeviceProperties=lambda device: {"name": b"stand-in"},
                memGetInfo=lambda: (1 << 30, 1 << 31),
            ),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(runtime, "find_device", find_real_device)
    runtime._probe.cache_clear()
    yield module
    runtime._probe.cache_clear()


def fit(X=X, weight=None, **params):
    forest = gpuirf.InvariantRandomForestClassifier(2, max_depth=3, random_state=0, **params)
    return forest.fit(X, Y, weight, env=ENV)


@pytest.mark.parametrize("long_row", [1, 10**6])
@pytest.mark.parametrize("weight", [None, 1 + ENV / 2], ids=["counts", "weights"])
def test_auto_trains_through_cupy(weight, long_row, cupy, monkeypatch):
    monkeypatch.setattr(runtime, "_LONG_ROW", long_row)
    assert gpuirf.cuda_status() == (True, "stand-in")
    whole = (100 * X).astype(np.int32)
    for table in (whole, cupy.asarray(whole)):
        model = fit(table, weight)
        assert model.backend_ == "cuda"
        assert_same_forest(model, fit(whole, weight, backend="cpu"))


@pytest.mark.parametrize(("limit", "free"), [(0, 2**30 + 100), (1000, 700), (200, 0)])
def test_free_memory_heeds_the_limit_of_the_pool(limit, free, cupy):
    cupy.get_default_memory_pool().get_limit = lambda: limit
    assert runtime.CupyDevice(cupy).free_bytes() == free


def failing(message):
    def fail(*args, **kwargs):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("lacking", "says"),
    [
        ("cupy", r"CuPy is not installed.*gpuirf\[cuda13\]"),
        ("driver", r"cudaErrorInsufficientDriver.*nvidia-smi"),
        ("nvrtc", r"libnvrtc.*NVRTC may be missing.*gpuirf\[cuda13\]"),
    ],
)
def test_auto_falls_back_and_cuda_names_the_cause(lacking, says, cupy, monkeypatch):
    if lacking == "cupy":
        monkeypatch.setitem(sys.modules, "cupy", None)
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
