"""Two simulated GPUs under the real CuPy wheel, in place of NVIDIA's driver and runtime.

CuPy's arrays, pools, streams and compiler are its own, and kernels run from the PTX that its NVRTC
makes. Only Thrust's sorts, which the wheel holds as machine code for GPUs, are done by NumPy.
"""

import atexit
import collections
import ctypes
import itertools
import os
import sys
import threading
from functools import cache
from types import SimpleNamespace

import numpy as np

from . import build, ptx
from .device import guarded

NAME = "PTX harness"
N_PROCESSORS = 132  # an H100's
# By the numbers of `cudaDeviceAttr`: the multiprocessors, and compute capability 9.0.
_ATTRIBUTES = {16: N_PROCESSORS, 75: 9, 76: 0}
_VERSION = 13000
_ALIGNMENT = 512
OUT_OF_MEMORY = 2


class _Thread(threading.local):
    device = 0  # as in CUDA, a new thread is on GPU 0


class Driver:
    """The tests read its records, and may change `capacity` or wrap its methods."""

    def __init__(self):
        self.capacity = 8 << 30
        self.calls = collections.Counter()  # by the name that CuPy has for the function
        self.launches = []  # each is a kernel's name, and a `ptx.WORK` for each of its blocks
        self.opened = set()  # the GPUs that have been given a context
        self._thread, self._handles = _Thread(), itertools.count(16)
        self._device_memory, self._pinned_memory = {}, {}
        self._modules, self._functions = {}, {}
        self._waiting_copies = collections.defaultdict(list)

    @property
    def allocated(self):
        return sum(len(data) for data in self._device_memory.values())

    def forget(self):
        """Start the records anew."""
        for record in self.calls, self.launches, self.opened:
            record.clear()

    def runtime_functions(self):
        def handle(*_):
            return next(self._handles)

        def nothing(*_):
            return None

        properties = {"name": NAME.encode(), "multiProcessorCount": N_PROCESSORS}
        return {
            "driverGetVersion": lambda: _VERSION,
            "runtimeGetVersion": lambda: _VERSION,
            "getDeviceCount": lambda: 2,
            "getDevice": lambda: self._thread.device,
            "setDevice": self._set_device,
            "_ensure_context": nothing,
            "getDeviceProperties": lambda device: properties,
            "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
            "memGetInfo": lambda: (max(0, self.capacity - self.allocated), self.capacity),
            "malloc": self._malloc,
            "free": self._device_memory.pop,
            "hostAlloc": lambda size, flags: _allocate(self._pinned_memory, size),
            "freeHost": self._pinned_memory.pop,
            "pointerGetMemoryType": lambda address: 0,
            "memcpy": lambda to, source, size, kind: ctypes.memmove(to, source, size),
            "memcpyAsync": self._copy,
            "memsetAsync": lambda to, value, size, stream: ctypes.memset(to, value, size),
            "streamCreate": handle,
            "streamCreateWithFlags": handle,
            "streamCreateWithPriority": handle,
            "streamIsCapturing": lambda stream: False,
            "streamSynchronize": lambda stream: self.synchronize(stream),
            "streamDestroy": lambda stream: self._waiting_copies.pop(stream, None),
            "eventCreate": handle,
            "eventCreateWithFlags": handle,
            "eventRecord": nothing,
            "eventQuery": lambda event: 0,
            "eventDestroy": nothing,
        }

    def driver_functions(self):
        return {
            "moduleLoadData": lambda image: self.load(image.decode().rstrip("\0")),
            "moduleUnload": self._modules.pop,
            "moduleGetFunction": self._get_function,
            "launchKernel": self._launch_kernel,
        }

    def _set_device(self, device):
        self._thread.device = device
        self.opened.add(device)

    def _malloc(self, size):
        if self.allocated + size > self.capacity:
            raise sys.modules["cupy"].cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY)
        return _allocate(self._device_memory, size)

    def _copy(self, to, source, size, kind, stream):
        """Off the default stream, as late as may be: a source that is reused too soon is lost."""
        self._waiting_copies[stream].append((to, source, size))
        if not stream:
            self.synchronize(stream)

    def synchronize(self, stream):
        for copy in self._waiting_copies.pop(stream, []):
            ctypes.memmove(*copy)

    def load(self, text):
        self._modules[module := next(self._handles)] = build.ptx_library(text)
        return module

    def _get_function(self, module, name):
        self._functions[function := next(self._handles)] = module, name
        return function

    def _launch_kernel(self, function, *settings):
        blocks, _, _, threads, _, _, _, _, args, _ = settings
        assert settings[1:3] == settings[4:6] == (1, 1) and not settings[6], settings
        self.launch(*self._functions[function], blocks, threads, args)

    def launch(self, module, name, blocks, threads, args):
        run, work = self._modules[module][f"launch_{name}"], np.zeros(blocks, ptx.WORK)
        run.restype, seed = ctypes.c_char_p, next(self._handles)
        if problem := run(ctypes.c_void_p(args), blocks, threads, seed, work.ctypes):
            raise RuntimeError(f"{name}: {problem.decode()}")
        self.launches.append((name, work))


def _allocate(held, size):
    data = guarded(size + -size % _ALIGNMENT, guard_after=True)
    held[data.ctypes.data] = data
    return data.ctypes.data


@cache
def install():
    """Put a `Driver` under CuPy for the rest of the process, and return it."""
    assert "cupy" not in sys.modules, "CuPy has already bound the real driver's functions."
    os.environ.update(
        CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="", CUPY_CACHE_DIR=str(build.FOLDER / "cupy")
    )
    from cupy_backends.cuda.api import driver, runtime

    own = Driver()
    _replace(runtime, own.runtime_functions(), own.calls)
    _replace(driver, own.driver_functions(), own.calls)
    import cupy

    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = _sort, _argsort
    return own


def _at(address, dtype, shape):
    interface = {"data": (address, False), "typestr": np.dtype(dtype).str, "shape": tuple(shape)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _sort(dtype, data, keys, shape, descending=False):
    assert not descending
    _at(data, dtype, shape).sort()


def _argsort(dtype, out, data, keys, shape, descending=False):
    assert not descending
    _at(out, np.int64, shape)[...] = _at(data, dtype, shape).argsort(kind="stable")


# CuPy's compiled modules call one another through pointers, which they look up in each other's
# `__pyx_capi__` as they are imported. Those pointers are led to C functions that call Python. A
# ctypes callback would not do, as it cannot raise an exception in its caller.
_PRELUDE = """
#include <stddef.h>
#include <stdint.h>
struct PyObject;
extern "C" {
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
PyObject* Py_BuildValue(const char*, ...);
long long PyLong_AsLongLong(PyObject*);
void Py_DecRef(PyObject*);
int exiting;  // from then on, calls do nothing
}
static PyObject* as_object(PyObject* result) { return result; }
static long long as_number(PyObject* result, long long on_error) {
  const long long number = result ? PyLong_AsLongLong(result) : on_error;
  Py_DecRef(result);
  return number;
}
"""
# By the type returned: how Python's result is converted, with Cython's sign of an exception.
_RESULTS = {
    "PyObject *": "as_object({})",
    "int": "as_number({}, -1)",
    "intptr_t": "as_number({}, 0)",
}


def _c_function(name, signature):
    """From a signature such as `intptr_t (size_t, int __pyx_skip_dispatch)`."""
    result, parameters = (part.strip() for part in signature.removesuffix(")").split("("))
    kinds = [kind for kind in parameters.split(", ") if kind != "void" and "__pyx" not in kind]
    formats = "".join("O" if kind == "PyObject *" else "L" for kind in kinds)
    values = "".join(f", {'(long long)' * (own == 'L')}a{i}" for i, own in enumerate(formats))
    call = f'PyObject_CallFunction(python_{name}, "({formats})"{values})'
    body = _RESULTS[result].format(f'exiting ? Py_BuildValue("i", 0) : {call}')
    declared = ", ".join(f"{kind} a{i}" for i, kind in enumerate(kinds))
    return (
        f'extern "C" {{ PyObject* python_{name}; '
        f"{result} c_{name}({declared}) {{ return {body}; }} }}"
    )


def _replace(module, functions, calls):
    name_of, new_capsule = ctypes.pythonapi["PyCapsule_GetName"], ctypes.pythonapi["PyCapsule_New"]
    name_of.restype, name_of.argtypes = ctypes.c_char_p, [ctypes.py_object]
    new_capsule.restype = ctypes.py_object
    signatures = {name: name_of(module.__pyx_capi__[name]) for name in functions}
    units = (_c_function(name, signature.decode()) for name, signature in signatures.items())
    library = build.compile_unit("\n".join([_PRELUDE, *units]))
    atexit.register(setattr, ctypes.c_int.in_dll(library, "exiting"), "value", 1)
    module.harness_signatures = signatures  # a capsule does not copy its name

    def counted(name):
        def call(*args):
            calls[name] += 1
            return functions[name](*args)

        return call

    for name, signature in signatures.items():
        setattr(module, name, counted(name))
        ctypes.py_object.in_dll(library, f"python_{name}").value = getattr(module, name)
        module.__pyx_capi__[name] = new_capsule(library[f"c_{name}"], signature, None)
