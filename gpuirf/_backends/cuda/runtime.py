"""The only code that calls CuPy."""

import gc
import os
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from gpuirf._backends.threads import Pool, in_threads, thread_count
from gpuirf._types import Array, Matrix

from . import self_check
from .backend import CudaBackend
from .device import Device, Memory
from .source import OPTIONS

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
_OUT_OF_MEMORY = 2  # the status that both the runtime and the driver give


@dataclass
class Problem:
    """Why no GPU can be used."""

    text: str  # the cause and the mend
    gpu_answers: bool = False  # if one does, its user should hear that it is passed over
    told: bool = False


class _CompileError(RuntimeError):
    """A kernel could not be compiled or loaded."""


class _Gpu:
    """What a process knows of one GPU: its kernels, and how it has fared in the self-check."""

    def __init__(self, cupy: Any, process: int, number: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(number)
        self.cupy, self.process, self.number = cupy, process, number
        self.name: str = properties["name"].decode()
        self.n_processors: int = properties["multiProcessorCount"]
        self._modules: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Any] = {}
        self._passed: set[str] = set()
        self._fault: Problem | None = None

    def kernel(self, program: str, name: str) -> Any:
        if (program, name) not in self._kernels:
            self._kernels[program, name] = self._module(program).get_function(name)
        return self._kernels[program, name]

    def _module(self, program: str) -> Any:
        if program not in self._modules:
            self.cupy.cuda.Device(self.number).use()  # a new thread is on GPU 0
            module = self.cupy.RawModule(code=program, options=OPTIONS)
            try:
                module.compile()
            except Exception as error:
                if self._is_full(error):
                    raise
                raise _CompileError(
                    f"The {self.name} cannot compile or load the kernels ({_brief(error)}). NVRTC "
                    f"may be missing or too old; it comes with {_INSTALL}"
                ) from error
            self._modules[program] = module
        return self._modules[program]

    def _is_full(self, error: Exception) -> bool:
        """With no room even for a context or a module, the error is the runtime's or driver's."""
        cuda = self.cupy.cuda
        if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            return bool(error.status == _OUT_OF_MEMORY)
        return isinstance(error, MemoryError)

    def open(self, checks: Collection[str]) -> "CupyDevice | Problem":
        """Any fault is remembered, but a GPU that is merely full is tried again."""
        if self._fault:
            return self._fault
        try:
            wrong = self._first_wrong([name for name in checks if name not in self._passed])
            if wrong is None:
                return CupyDevice(self)
            text = (
                f"The {self.name} gives wrong results: a small test {wrong} differs from the "
                f"CPU's. {_REPORT}"
            )
        except _CompileError as error:
            text = str(error)
        except Exception as error:
            if self._is_full(error):
                full = f"The {self.name} is full. Free some of its memory, and try again."
                return Problem(full, gpu_answers=True)
            text = f"The {self.name} fails a small test fit ({_brief(error)}). {_REPORT}"
        self._fault = Problem(text, gpu_answers=True)
        return self._fault

    def _first_wrong(self, names: list[str]) -> str | None:
        if not names:
            return None
        programs = self_check.programs(names)
        for batch in programs[:1], programs[1:]:  # CuPy sets NVRTC up at its first use, unguarded
            list(in_threads(self._module, batch, thread_count(-1)))
        backend = CudaBackend(CupyDevice(self, self_check.CHUNK_BYTES), self_check.TUNING)
        for name in names:
            if self_check.digest(name, backend) != self_check.CHECKS[name].known:
                return name
            self._passed.add(name)
        return None


_gpu = cache(_Gpu)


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

    def __init__(self, gpu: _Gpu, chunk_bytes: int | None = None) -> None:
        cupy, cuda = gpu.cupy, gpu.cupy.cuda
        self._gpu, self._cupy, self._chunk_bytes = gpu, cupy, chunk_bytes or _CHUNK_BYTES
        self.name, self.n_processors = gpu.name, gpu.n_processors
        self._callers_pool, allocator = cupy.get_default_memory_pool(), cuda.get_allocator()
        self._allocator = None if allocator == self._callers_pool.malloc else allocator
        self._pool = _pool(cupy, gpu.process, self._allocator)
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

    def held_bytes(self) -> int:
        return int(self._pool.total_bytes())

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
        cuda, chunk_bytes = self._cupy.cuda, self._chunk_bytes
        stream = cuda.get_current_stream()
        n_threads = min(_COPYING_THREADS, os.cpu_count() or 1, len(data) // chunk_bytes)
        if n_threads < 2:
            memory.owner.set(data)
            stream.synchronize()  # the copy keeps no reference to `data`, which may be a temporary
            return lambda: None
        stream.synchronize()  # kernels may still be using this memory as an earlier buffer

        def copy(thread: int) -> None:
            # Leaving a `with` would select GPU 0, a new thread's own, and open a context on it.
            cuda.Device(self._gpu.number).use()
            stages = [
                (cuda.alloc_pinned_memory(chunk_bytes), cuda.Stream(non_blocking=True))
                for _ in range(2)
            ]
            starts = range(thread * chunk_bytes, len(data), n_threads * chunk_bytes)
            for start, (pinned, own) in zip(starts, cycle(stages)):
                chunk = data[start : start + chunk_bytes]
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
        held = cuda.UnownedMemory(memory.address, like.nbytes, memory, self._gpu.number)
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
        self._gpu.kernel(program, kernel)((blocks,), (threads,), tuple(args))


def find_device(checks: Collection[str] = tuple(self_check.CHECKS)) -> Device | Problem:
    """The current GPU, once it has passed those parts of the self-check."""
    cupy = _import_cupy()
    if isinstance(cupy, Problem):
        return cupy
    try:
        # A forked child cannot use its parent's GPU context.
        gpu = _gpu(cupy, os.getpid(), cupy.cuda.runtime.getDevice())
    except Exception as error:
        return Problem(
            f"No GPU answers ({_brief(error)}). Check that nvidia-smi lists one, that "
            "CUDA_VISIBLE_DEVICES does not hide it, that the NVIDIA driver is new enough for this "
            "CuPy, and that this process was not forked from one that had used the GPU."
        )
    return gpu.open(checks)


@cache
def _import_cupy() -> Any:
    """The module, or a `Problem`."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return Problem(f"CuPy is not installed. Install it with {_INSTALL}")
        return Problem(f"CuPy does not load ({_brief(error)}). Reinstall it with {_INSTALL}")
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 1):
        return Problem(
            f"CuPy {cupy.__version__} is older than 14.1, and may sort wrongly when memory is "
            f"short. Upgrade it with {_INSTALL}"
        )
    return cupy


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
