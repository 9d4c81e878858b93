"""A `Device` whose memory is guarded host memory, and whose launches run on the host."""

import collections
import ctypes
import itertools
import mmap
import weakref

import numpy as np

from gpuirf._backends.cuda.device import Memory

from .build import library

_LIBC = ctypes.CDLL(None)
_POISON = 0xCD


def guarded(n_bytes, guard_after):
    """Poisoned bytes, with an unreadable page right after them or right before."""
    page = mmap.PAGESIZE
    body = -(-n_bytes // page) * page
    raw = np.frombuffer(mmap.mmap(-1, body + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    raw[page : page + body] = _POISON
    for offset in (0, page + body):
        assert (
            _LIBC.mprotect(ctypes.c_void_p(raw.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
        )
    start = page + body - n_bytes if guard_after else page
    return raw[start : start + n_bytes]


class DeviceArray:
    """Stands for a caller's CuPy array. NumPy cannot read it, and it counts its downloads."""

    def __init__(self, array):
        self._array, self.shape, self.dtype, self.downloads = array, array.shape, array.dtype, 0
        self.strides, self.itemsize = array.strides, array.itemsize
        self.__cuda_array_interface__ = {"shape": array.shape, "typestr": array.dtype.str}

    def get(self):
        self.downloads += 1
        return self._array.copy()

    def __getitem__(self, index):
        return DeviceArray(self._array[index])

    def __len__(self):
        return len(self._array)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class HostDevice:
    name = "host harness"
    n_processors = 132  # an H100's

    def __init__(self, capacity=1 << 32, seed=1, find_races=False):
        self.find_races = find_races  # slow: it follows every load and store
        self.capacity, self.used, self.peak = capacity, 0, 0
        self.launches, self.traffic = collections.Counter(), collections.Counter()
        self.lost_barrier = None  # the text of a kernel file, from a barrier's line to its end
        self._seeds = itertools.count(seed)
        self._rng = np.random.default_rng(seed)

    def free_bytes(self):
        return self.capacity - self.used

    def used_bytes(self):
        return self.used

    held_bytes = used_bytes

    def allocate(self, n_bytes):
        if n_bytes > self.free_bytes():
            self.traffic["refusals"] += 1
            raise MemoryError
        data = guarded(n_bytes, guard_after=self._rng.random() < 0.75)
        self.traffic["allocations"] += 1
        self.used += n_bytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(data, self._release, n_bytes)
        return Memory(None, data, data.ctypes.data)

    def _release(self, n_bytes):
        self.used -= n_bytes

    def clear(self, memory, n_bytes):
        assert 0 < n_bytes <= memory.owner.size
        self.traffic["clears"] += 1
        memory.owner[:n_bytes] = 0

    def upload(self, memory, data):
        assert (data.dtype, data.shape) == (np.uint8, memory.owner.shape)
        memory.owner[:] = data
        self.traffic.update(uploads=1, uploaded=data.size)
        return lambda: None

    def as_matrix(self, memory, like):
        return DeviceArray(np.ndarray(like.shape, like.dtype, memory.owner, strides=like.strides))

    def download(self, memory, n_bytes):
        assert n_bytes <= memory.owner.size
        self.traffic.update(downloads=1, downloaded=n_bytes)
        return memory.owner[:n_bytes].copy()

    def adopt(self, X):
        array = X._array if X.dtype in (np.float32, np.float64) else X._array.astype(np.float64)
        return Memory(None, array, array.ctypes.data), array.strides, array.itemsize

    def sort(self, keys, shape, rank):
        rows = keys.owner.view(np.uint64).reshape(shape)
        if rank is None:
            rows.sort()
        else:
            rank.owner.view(np.int64).reshape(shape)[:] = rows.argsort()

    def launch(self, program, kernel, blocks, threads, args):
        assert 0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0
        assert all(arg.size == 1 for arg in args)
        self.launches[kernel] += 1
        code, lost = library(program, self.find_races), self.lost_barrier
        line = program.count("\n") - lost.count("\n") + 1 if lost and program.endswith(lost) else -1
        ctypes.c_int.in_dll(code, "lost_barrier").value = line
        run = code[f"launch_{kernel}"]
        run.restype = ctypes.c_char_p
        pointers = (ctypes.c_void_p * len(args))(*[arg.ctypes.data for arg in args])
        sizes = (ctypes.c_int * (len(args) + 1))(*[arg.nbytes for arg in args])
        if problem := run(pointers, sizes, blocks, threads, next(self._seeds)):
            raise RuntimeError(f"{kernel}: {problem.decode()}")
