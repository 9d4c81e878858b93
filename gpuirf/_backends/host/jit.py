"""How the CPU code is compiled and cached."""

import gc
import hashlib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core import event

from gpuirf._types import Array

from . import numba_public

F = TypeVar("F", bound=Callable[..., Any])

# The last release of Numba that `numba_private` was tested with.
LAST_TESTED = (0, 68)


def _choose_compiler() -> ModuleType:
    if tuple(map(int, numba.__version__.split(".")[:2])) <= LAST_TESTED:
        with suppress(Exception):
            from . import numba_private

            return numba_private
    return numba_public


def _processor_features() -> str:
    """Those that Numba compiles for, by its documented settings."""
    settings: Any = numba.config
    if settings.CPU_FEATURES is not None:
        return str(settings.CPU_FEATURES)
    with suppress(RuntimeError):  # LLVM does not know this processor
        if settings.ENABLE_AVX:
            return str(binding.get_host_cpu_features().flatten())
    return ""


def _cache_tag() -> str:
    """A digest of all that compiled code is made from, and of the processor that it is made for.

    The sources may be in a folder or a zip, and may be bytecode.
    """
    backends = files("gpuirf") / "_backends"
    folders = backends, backends / "host", backends / "cpu"
    sources = [
        f for folder in folders for f in folder.iterdir() if f.name.endswith((".py", ".pyc"))
    ]
    settings: Any = numba.config
    target = settings.CPU_NAME or binding.get_host_cpu_name(), FEATURES, _compiler.__name__
    parts = [repr(target).encode(), *sorted(f.read_bytes() for f in sources)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


_compiler = _choose_compiler()
FEATURES = _processor_features()
_CACHE_TAG = _cache_tag()


def inline(function: F) -> F:
    """A small function, compiled into each of its callers."""
    _compiler.make_callable(function, always_inline=True)
    return function


def compiled(function: F) -> F:
    """A function that only compiled code calls."""
    _compiler.make_callable(function, always_inline=False)
    return function


def specialised(constants: Sequence[int]) -> Callable[[F], F]:
    """A loop that is compiled once for each value of its first argument, and returns nothing."""

    def register(function: F) -> F:
        _compiler.make_callable(function, always_inline=True, constants=constants)
        return function

    return register


def entry_point(function: F) -> F:
    """A function that Python calls, without the GIL, and that is cached on disk."""
    # Numba names a cache file after the function, and watches only that function's own source.
    function.__qualname__ += f"_{_CACHE_TAG}"
    return cast(F, _compiler.make_entry_point(function))


def frozen(array: Array, dtype: Any = None) -> Array:
    """A contiguous read-only view, so that writable and read-only inputs share compiled code."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class _WhileCompiling(event.Listener):
    """Explains the one slow fit after an install, and spares it the garbage collector's passes."""

    paused_by: Any = None

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if not str(function.__module__).startswith("gpuirf."):
            return
        if function.__name__ == "grow_trees":
            logging.getLogger("gpuirf").warning(
                "gpuirf: compiling the CPU backend. This takes a moment, once per install."
            )
        if gc.isenabled():
            self.paused_by = function
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"].py_func is self.paused_by:
            self.paused_by = None
            gc.enable()


event.register("numba:compile", _WhileCompiling())
