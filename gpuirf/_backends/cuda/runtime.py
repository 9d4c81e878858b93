"""The only code that calls CuPy."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from gpuirf._types import Array, Matrix

from .device import Device, Launcher, Memory
from .source import OPTIONS

_INSTALL = "pip install 'gpuirf[cuda13]' (or 'gpuirf[cuda12]', for a driver older than 580)."
# Longer rows are sorted one at a time, which gets a radix sort where a batch gets a merge sort.
_LONG_ROW = 1 << 16


class CupyDevice:
    """The current GPU and stream. Memory comes from CuPy's pool, as arrays of bytes."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._modules: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Any] = {}
        runtime = cupy.cuda.runtime
        self.name: str = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()

    def free_bytes(self) -> int:
        pool = self._cupy.get_default_memory_pool()
        free = self._cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if limit := pool.get_limit():  # from CUPY_GPU_MEMORY_LIMIT, say
            free = min(free, max(0, limit - pool.used_bytes()))
        return int(free)

    def allocate(self, n_bytes: int, zeroed: bool) -> Memory:
        array = (self._cupy.zeros if zeroed else self._cupy.empty)(n_bytes, "uint8")
        return Memory(array, array.data.ptr)

    def upload(self, memory: Memory, data: Array) -> None:
        memory.owner.set(data)
        # That copy is asynchronous and keeps no reference to `data`, which may be a temporary.
        self._cupy.cuda.get_current_stream().synchronize()

    def download(self, memory: Memory, n_bytes: int) -> Array:
        return memory.owner[:n_bytes].get()

    def adopt(self, X: Matrix) -> tuple[Memory, tuple[int, ...], int]:
        array = self._cupy.asarray(X)
        if array.dtype not in ("float32", "float64"):
            array = array.astype("float64")
        return Memory(array, array.data.ptr), array.strides, array.itemsize

    def sort(self, keys: Memory, shape: tuple[int, ...], rank: Memory | None) -> None:
        rows = keys.owner.view("uint64").reshape(shape)
        for part in range(shape[0]) if shape[1] >= _LONG_ROW else [slice(None)]:
            if rank is None:
                rows[part].sort()
            else:
                rank.owner.view("int64").reshape(shape)[part] = rows[part].argsort()

    def launch(
        self, program: str, kernel: str, blocks: int, threads: int, args: Sequence[Array]
    ) -> None:
        if program not in self._modules:
            self._modules[program] = self._cupy.RawModule(code=program, options=OPTIONS)
        if (program, kernel) not in self._kernels:
            self._kernels[program, kernel] = self._modules[program].get_function(kernel)
        self._kernels[program, kernel]((blocks,), (threads,), tuple(args))


def find_device() -> tuple[Device | None, str]:
    """A working GPU or, failing that, the cause and the mend."""
    return _probe(os.getpid())  # a forked child cannot use its parent's GPU context


@cache
def _probe(process: int) -> tuple[Device | None, str]:
    """CuPy imports, and even builds a RawModule, with no driver. Only a launch tells."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return None, f"CuPy is not installed. Install it with {_INSTALL}"
        return None, f"CuPy does not load ({_brief(error)}). Reinstall it with {_INSTALL}"
    try:
        device = CupyDevice(cupy)
    except Exception as error:
        return None, (
            f"No GPU answers ({_brief(error)}). Check that nvidia-smi lists one, that "
            "CUDA_VISIBLE_DEVICES does not hide it, that the NVIDIA driver is new enough for this "
            "CuPy, and that this process was not forked from one that had used the GPU."
        )
    try:
        launcher = Launcher(device)
        answer = launcher.zeros("i64", 1)
        launcher.launch("probe.cu", "probe", 1, question=41, answer=answer)
        if launcher.download(answer)[0] != 42:
            raise RuntimeError("a test kernel gave the wrong answer")
    except MemoryError as error:
        return None, f"The {device.name} is full. {error}"
    except Exception as error:
        return None, (
            f"Kernels do not compile or run on the {device.name} ({_brief(error)}). "
            f"NVRTC may be missing or too old; it comes with {_INSTALL}"
        )
    return device, ""


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
