"""The only code that calls CuPy."""

import gc
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from gpuirf._backends.threads import Pool
from gpuirf._types import Array, Matrix

from . import self_check
from .backend import CudaBackend
from .device import Device, Memory
from .source import OPTIONS

FULL, WRONG, FAILS = "is full", "gives wrong results", "fails a small test fit"
_REPORT = (
    "Update the NVIDIA driver and CuPy, and if that does not help, report it with the output of "
    "`gpuirf info`."
)
_INSTALL = "pip install 'gpuirf[cuda13]' (or 'gpuirf[cuda12]', for a driver older than 580)."
# Longer rows are sorted one at a time, which gets a radix sort where a batch gets a merge sort.
_LONG_ROW = 1 << 16
# Large uploads go through pinned memory, a few threads copying into it while earlier chunks cross.
_CHUNK_BYTES, _COPYING_THREADS = 2 << 20, 8
# The pool's first block. Small buffers are cut from it, and do not each cost a call to the driver.
# Work that needs no more leaves it for the next.
_FIRST_BLOCK_BYTES = 32 << 20


class _CompileError(RuntimeError):
    """A kernel could not be compiled or loaded."""


@cache
def _kernel(cupy: Any, program: str, name: str, device: int) -> Any:
    try:
        return cupy.RawModule(code=program, options=OPTIONS).get_function(name)
    except Exception as error:
        raise _CompileError(error) from error


@cache
def _pool(cupy: Any, process: int, allocator: Callable[[int], Any] | None) -> Any:
    """Apart from the caller's, and fed by `allocator` or else by the driver.

    It lasts, as a dropped pool frees nothing.
    """
    cuda = cupy.cuda
    if allocator is None:
        return cuda.MemoryPool()

    def block(n_bytes: int) -> Any:  # a pool would ignore the offset of a pointer into its memory
        pointer = allocator(n_bytes)
        memory = cuda.UnownedMemory(pointer.ptr, n_bytes, pointer, pointer.device_id)
        return cuda.MemoryPointer(memory, 0)

    return cuda.MemoryPool(block)


class _Collector:
    """Knows whether Python's garbage collector is running."""

    running = False

    def __init__(self) -> None:
        gc.callbacks.append(self._note)

    def _note(self, phase: str, _: Any) -> None:
        self.running = phase == "start"


_collector = cache(_Collector)


class _Lease:
    """Held by a `CupyDevice` and all its memory. Its end gives the pool's spare blocks back.

    They wait for the next lease if it ends in a garbage collection, which may have begun inside
    CuPy with the pool's lock held, or in a thread that is on another GPU.
    """

    def __init__(self, cuda: Any, pool: Any, callers_pool: Any, kept_bytes: int) -> None:
        owner, collector = (os.getpid(), cuda.runtime.getDevice()), _collector()
        callers_bytes = callers_pool.total_bytes()

        def give_back() -> None:
            if collector.running or os.getpid() != owner[0] or cuda.runtime.getDevice() != owner[1]:
                return
            if pool.total_bytes() > kept_bytes:
                pool.free_all_blocks()
            if callers_pool.total_bytes() > callers_bytes:  # as by the rows of a fold
                callers_pool.free_all_blocks()

        weakref.finalize(self, give_back).atexit = False


class CupyDevice:
    """The current GPU, stream and allocator, for one fit or prediction.

    Memory comes as arrays of bytes. When this object and its last array are dropped, it goes back
    to the driver, or to the allocator that the caller has set.
    """

    def __init__(self, cupy: Any) -> None:
        cuda = cupy.cuda
        self._cupy, self._id = cupy, cuda.runtime.getDevice()
        self.name, self.n_processors = _describe(cupy, os.getpid(), self._id)
        self._callers_pool, allocator = cupy.get_default_memory_pool(), cuda.get_allocator()
        self._allocator = None if allocator == self._callers_pool.malloc else allocator
        self._pool = _pool(cupy, os.getpid(), self._allocator)
        first_block = 0 if self._allocator else _FIRST_BLOCK_BYTES
        self._lease = _Lease(cuda, self._pool, self._callers_pool, first_block)
        self._limit = self._callers_pool.get_limit()  # from CUPY_GPU_MEMORY_LIMIT, say
        room = max(1, self._limit - self._callers_pool.used_bytes())
        self._pool.set_limit(size=room if self._limit else 0)
        if not self._pool.total_bytes():
            with suppress(MemoryError):
                self._pool.malloc(first_block)

    def free_bytes(self) -> int:
        free, total = self._cupy.cuda.runtime.memGetInfo()
        free += self._pool.free_bytes() + self._callers_pool.free_bytes()
        if self._allocator:
            # It may hold most of the card, and cannot be asked what it has to spare.
            free = max(free, (total - self.used_bytes()) // 2)
        if self._limit:
            free = min(free, max(0, self._pool.get_limit() - self.used_bytes()))
        return int(free)

    def used_bytes(self) -> int:
        return int(self._pool.used_bytes())

    def _malloc(self, n_bytes: int) -> Any:
        try:
            return self._pool.malloc(n_bytes)
        except MemoryError:
            self._pool.free_all_blocks()
            self._callers_pool.free_all_blocks()
            return self._pool.malloc(n_bytes)

    def allocate(self, n_bytes: int) -> Memory:
        pointer = self._malloc(n_bytes)
        return Memory(self._lease, self._cupy.ndarray(n_bytes, "uint8", pointer), pointer.ptr)

    def clear(self, memory: Memory, n_bytes: int) -> None:
        memory.owner.data.memset_async(0, n_bytes)

    def upload(self, memory: Memory, data: Array) -> Callable[[], None]:
        cuda = self._cupy.cuda
        stream = cuda.get_current_stream()
        n_threads = min(_COPYING_THREADS, os.cpu_count() or 1, len(data) // _CHUNK_BYTES)
        if n_threads < 2:
            memory.owner.set(data)
            stream.synchronize()  # the copy keeps no reference to `data`, which may be a temporary
            return lambda: None
        stream.synchronize()  # kernels may still be using this memory as an earlier buffer

        def copy(thread: int) -> None:
            # Leaving a `with` would select GPU 0, a new thread's own, and open a context on it.
            cuda.Device(self._id).use()
            stages = [
                (cuda.alloc_pinned_memory(_CHUNK_BYTES), cuda.Stream(non_blocking=True))
                for _ in range(2)
            ]
            starts = range(thread * _CHUNK_BYTES, len(data), n_threads * _CHUNK_BYTES)
            for start, (pinned, own) in zip(starts, cycle(stages)):
                chunk = data[start : start + _CHUNK_BYTES]
                own.synchronize()
                np.frombuffer(pinned, np.uint8, len(chunk))[:] = chunk
                (memory.owner.data + start).copy_from_host_async(pinned.ptr, len(chunk), own)
            for _, own in stages:
                own.synchronize()

        with closing(Pool(n_threads)) as threads:
            copies = [threads.submit(copy, thread) for thread in range(n_threads)]

        def finish() -> None:
            for done in copies:
                done.result()

        return finish

    def as_matrix(self, memory: Memory, like: Array) -> Matrix:
        cuda = self._cupy.cuda
        held = cuda.UnownedMemory(memory.address, like.nbytes, memory, self._id)
        return self._cupy.ndarray(like.shape, like.dtype, cuda.MemoryPointer(held, 0), like.strides)

    def download(self, memory: Memory, n_bytes: int) -> Array:
        return memory.owner[:n_bytes].get()

    def adopt(self, X: Matrix) -> tuple[Memory, tuple[int, ...], int]:
        array = self._cupy.asarray(X)
        if array.dtype not in ("float32", "float64"):
            with self._cupy.cuda.using_allocator(self._malloc):
                array = array.astype("float64")
        return Memory(self._lease, array, array.data.ptr), array.strides, array.itemsize

    def sort(self, keys: Memory, shape: tuple[int, ...], rank: Memory | None) -> None:
        rows = keys.owner.view("uint64").reshape(shape)
        with self._cupy.cuda.using_allocator(self._malloc):
            for part in (
                range(shape[0]) if shape[1] >= _LONG_ROW or shape[0] == 1 else [slice(None)]
            ):
                if rank is None:
                    rows[part].sort()
                else:
                    rank.owner.view("int64").reshape(shape)[part] = rows[part].argsort()

    def launch(
        self, program: str, kernel: str, blocks: int, threads: int, args: Sequence[Array]
    ) -> None:
        _kernel(self._cupy, program, kernel, self._id)((blocks,), (threads,), tuple(args))


def find_device() -> tuple[Device | None, str]:
    """A GPU that has passed the self-check or, failing that, the cause and the mend.

    One that could not run it is tried again.
    """
    cupy, problem = _import_cupy()
    if cupy is None:
        return None, problem
    try:
        # A forked child cannot use its parent's GPU context.
        gpu = os.getpid(), cupy.cuda.runtime.getDevice()
        name, _ = _describe(cupy, *gpu)
    except Exception as error:
        return None, (
            f"No GPU answers ({_brief(error)}). Check that nvidia-smi lists one, that "
            "CUDA_VISIBLE_DEVICES does not hide it, that the NVIDIA driver is new enough for this "
            "CuPy, and that this process was not forked from one that had used the GPU."
        )
    try:
        if wrong := _wrong_fits(cupy, *gpu):
            return None, (
                f"The {name} {WRONG}: a small test {wrong[0]} differs from the CPU's. {_REPORT}"
            )
        return CupyDevice(cupy), ""
    except Exception as error:
        # With no room even for a context, the error is the runtime's or the driver's own.
        if isinstance(error, MemoryError) or "out of memory" in str(error):
            return None, f"The {name} {FULL}. Free some of its memory, and try again."
        if not isinstance(error, _CompileError):
            return None, f"The {name} {FAILS} ({_brief(error)}). {_REPORT}"
        return None, (
            f"Kernels do not compile for the {name} ({_brief(error)}). "
            f"NVRTC may be missing or too old; it comes with {_INSTALL}"
        )


@cache
def _import_cupy() -> tuple[Any, str]:
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return None, f"CuPy is not installed. Install it with {_INSTALL}"
        return None, f"CuPy does not load ({_brief(error)}). Reinstall it with {_INSTALL}"
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 1):
        return None, (
            f"CuPy {cupy.__version__} is older than 14.1, and may sort wrongly when memory is "
            f"short. Upgrade it with {_INSTALL}"
        )
    return cupy, ""


@cache
def _describe(cupy: Any, process: int, device: int) -> tuple[str, int]:
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    return properties["name"].decode(), properties["multiProcessorCount"]


@cache
def _wrong_fits(cupy: Any, process: int, device: int) -> list[str]:
    found = self_check.digests(CudaBackend(CupyDevice(cupy), self_check.TUNING))
    return [fit for fit, digest in found.items() if digest != self_check.KNOWN[fit]]


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
