"""How the CPU code is compiled."""

import gc
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from gpuirf._backends.threads import in_threads as in_threads
from gpuirf._types import Array

from .caching import cache_for
from .linking import make_callable

F = TypeVar("F", bound=Callable[..., Any])


def inline(function: F) -> F:
    """A small function, compiled into each of its callers."""
    make_callable(function, always_inline=True)
    return function


def compiled(function: F) -> F:
    """A function that only compiled code calls."""
    make_callable(function, always_inline=False)
    return function


def specialised(constants: Sequence[int]) -> Callable[[F], F]:
    """A loop that is compiled once for each value of its first argument, and returns nothing."""

    def register(function: F) -> F:
        make_callable(function, always_inline=True, constants=constants)
        return function

    return register


def entry_point(function: F) -> F:
    """A function that Python calls, without the GIL, and that is cached on disk."""
    # Python allocates every buffer, so compiled code needs no reference counting.
    options: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = cache_for(function)
    return cast(F, dispatcher)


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
