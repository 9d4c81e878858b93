"""How the CPU code is compiled, cached and run on threads."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from gpuirf._types import Array

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Python allocates every buffer, so compiled code needs no reference counting.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}

_HERE = Path(__file__).parents[1]
_SOURCES = sorted([*_HERE.glob("host/*.py"), *_HERE.glob("cpu/*.py"), *_HERE.glob("*.py")])
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def inline(function: F) -> F:
    """A small function, compiled into each of its callers."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def compiled(function: F) -> F:
    """A function that only compiled code calls."""
    return cast(F, register_jitable(forceinline=False, **_OPTIONS)(function))


def entry_point(function: F) -> F:
    """A function that Python calls, without the GIL, and that is cached on disk."""
    # Numba's cache watches only the function's own file. The name covers all that it calls.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return cast(F, numba.njit(nogil=True, cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no writable cache folder
        return cast(F, numba.njit(nogil=True, **_OPTIONS)(function))


def frozen(array: Array, dtype: Any = None) -> Array:
    """A contiguous read-only view, so that writable and read-only inputs share compiled code."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def in_threads(
    task: Callable[[T], R], items: Sequence[T], n_threads: int, interruptible: bool = False
) -> Iterator[R]:
    """Map `task` over `items` in order, on a pool that lives for this call and so survives forks.

    Long tasks are `interruptible`: they never run in the caller's thread, which takes Ctrl-C.
    """
    n_threads = max(1, min(n_threads, len(items)))
    if n_threads == 1 and not interruptible:
        yield from map(task, items)
        return
    pool = ThreadPoolExecutor(n_threads, thread_name_prefix="gpuirf")
    try:
        yield from pool.map(task, items)
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()


class _CompileNotice(event.Listener):
    """Explains the one slow fit after an install."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__name__ == "grow_tree":
            self.said = True
            logging.getLogger("gpuirf").warning(
                "gpuirf: compiling the CPU backend. This takes a moment, once per install."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
