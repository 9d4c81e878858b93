"""The two functions of `numba_private`, from the documented API alone. They give the same bits."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba.extending import register_jitable


def make_callable(
    function: Callable[..., Any], always_inline: bool, constants: Sequence[int] = ()
) -> None:
    register_jitable(error_model="numpy", forceinline=always_inline)(function)


def make_entry_point(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # no source file, or no writable folder
        return numba.njit(nogil=True, error_model="numpy")(function)
