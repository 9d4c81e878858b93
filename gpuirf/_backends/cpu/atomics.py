"""How compiled threads signal to each other, through words of an int64 array.

All threads see these operations in one order, and whatever a thread wrote before one of them.
"""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from .intrinsics import address, call

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
# Called by name, since cached code can hold no address.
PAUSE = "gpuirf_yield"
binding.add_symbol(PAUSE, ctypes.cast(_system_yield, ctypes.c_void_p).value)


@intrinsic
def _pause(typing_context: Any) -> Any:
    """Give the core to any thread that waits for one, which may be the one that is awaited."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call(builder, PAUSE, ir.IntType(32))

    return types.void(), generate


@intrinsic
def _read(typing_context: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(
            address(context, builder, signature.args[0], *args), "seq_cst", 8
        )

    return types.int64(words, types.int64), generate


def _updater(operation: str) -> Any:
    @intrinsic
    def update(typing_context: Any, words: Any, index: Any, value: Any) -> Any:
        """Combine `words[index]` with `value`, and return what it was before."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            at = address(context, builder, signature.args[0], args[0], args[1])
            return builder.atomic_rmw(operation, at, args[2], "seq_cst")

        return types.int64(words, types.int64, types.int64), generate

    return update


pause: Any = _pause
read: Any = _read
fetch_add, fetch_and, exchange = _updater("add"), _updater("and"), _updater("xchg")
