"""How the CPU code is compiled and cached.

All that gpuirf uses of Numba's private names is in this file, and `pyproject.toml` allows only the
releases that it was tested with. They give three things that the documented API does not:

- A shorter first fit. `register_jitable` optimises each function and makes machine code of it,
  with all that it calls, at every level of nesting. Here LLVM works once, on the entry point.
- Faster fits: no reference is counted, and a loop can be compiled for each value of a constant.
- A damaged cache, or a full disk, costs a compilation and never a fit.
"""

import gc
import hashlib
import logging
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import caching, cgutils, compiler, event, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from gpuirf._types import Array

F = TypeVar("F", bound=Callable[..., Any])

# The processor that Numba compiles for, and its features, such as "+avx2,-avx512f".
_, PROCESSOR, FEATURES = cpu_target.target_context.codegen().magic_tuple()


def inline(function: F) -> F:
    """A small function, compiled into each of its callers."""
    return _make_callable(function, always_inline=True)


def compiled(function: F) -> F:
    """A function that only compiled code calls."""
    return _make_callable(function, always_inline=False)


def specialised(constants: Sequence[int]) -> Callable[[F], F]:
    """A loop that is compiled once for each value of its first argument, and returns nothing."""
    return lambda function: _make_callable(function, always_inline=True, constants=constants)


def operation(returns: Any, *takes: Any) -> Callable[[Callable[..., Any]], Any]:
    """A function that writes LLVM code, given a builder and the arguments of a call.

    `returns` and `takes` are Numba types. `Array` stands for any array, which comes as a structure
    with `data` and `shape`. `None` stands for the type of the first array's items.
    """

    def register(write: Callable[..., Any]) -> Any:
        def signature_for(given: tuple[Any, ...]) -> Any:
            fixed = zip((returns, *takes), (returns, *given), strict=True)
            kinds = [own if kind is Array else kind or given[0].dtype for kind, own in fixed]
            return kinds[0](*kinds[1:])

        def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                context.make_array(own)(context, builder, value) if kind is Array else value
                for kind, own, value in zip(takes, signature.args, values, strict=True)
            ]
            return write(builder, *arguments) or context.get_dummy_value()

        _register(write, signature_for, call)
        return write

    return register


def entry_point(function: F) -> F:
    """A function that Python calls, without the GIL, and that is cached on disk."""
    # Numba names a cache file after the function, and watches only that function's own source.
    function.__qualname__ += f"_{_CACHE_TAG}"
    # Python allocates every buffer, so compiled code needs no reference counting.
    options: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(Exception):  # no source file, or no writable folder
        dispatcher._cache = _Forgiving(function)
    return cast(F, dispatcher)


def frozen(array: Array, dtype: Any = None) -> Array:
    """A contiguous read-only view, so that writable and read-only inputs share compiled code."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _register(function: Any, signature_for: Callable[..., Any], call: Callable[..., Any]) -> None:
    """Tell Numba how to type and to make a call of `function`, with positional arguments."""

    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature_for(tuple(map(types.unliteral, arguments)))

    infer_global(function, types.Function(Call))
    lower_builtin(function, types.VarArg(types.Any))(call)


class _Unfinished(JITCodeLibrary):
    """LLVM code that is neither optimised nor made into machine code, until a caller links it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _make_callable(function: F, always_inline: bool, constants: Sequence[int] = ()) -> F:
    """With `constants`, a call jumps to a copy that is compiled for its first argument's value."""

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model, flags.forceinline = False, "numpy", always_inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = translated(tuple(signature.args))
        context.add_linking_libs([callee.library])
        declared = context.declare_function(builder.module, callee.fndesc)
        # A function that stays apart has the registers to itself.
        attributes = () if always_inline else ("noinline",)

        def call_with(arguments: Sequence[Any]) -> Any:
            status, result = context.call_conv.call_function(
                builder, declared, signature.return_type, signature.args, arguments, attributes
            )
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        if not constants:
            return call_with(values)
        unknown, done = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(values[0], unknown)
        for constant in map(values[0].type, map(int, constants)):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(constant, builder.block)
            call_with([constant, *values[1:]])
            builder.branch(done)
        builder.position_at_end(unknown)
        message = f"{function.__name__} is compiled only for {list(map(int, constants))}."
        context.call_conv.return_user_exc(builder, NotImplementedError, (message,))
        builder.position_at_end(done)
        return context.get_dummy_value()

    _register(function, lambda arguments: translated(arguments).signature, call)
    return function


def _cache_tag() -> str:
    """A digest of all that compiled code is made from, and of the processor that it is made for.

    The sources may be in a folder or a zip, and may be bytecode.
    """
    backends = files("gpuirf") / "_backends"
    folders = backends, backends / "host", backends / "cpu"
    sources = [
        f for folder in folders for f in folder.iterdir() if f.name.endswith((".py", ".pyc"))
    ]
    parts = [f"{PROCESSOR} {FEATURES}".encode(), *sorted(f.read_bytes() for f in sources)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


_CACHE_TAG = _cache_tag()


class _Checked(caching.CompileResultCacheImpl):
    """Machine code with a checksum, since damaged code would crash the process."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, target_context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, payload = stored
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("The cached code is damaged.")
        return super().rebuild(target_context, pickle.loads(payload))


class _Forgiving(caching.FunctionCache):
    """A cache that takes a file that it cannot read or write as a miss."""

    _impl_class = _Checked

    def load_overload(self, arguments: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(arguments, target_context)
        except Exception:
            with suppress(OSError):
                self.flush()  # so that the next save mends it
            return None
        # Two processes that save at once can leave one's code under the other's argument types.
        return found if found and tuple(found.signature.args) == tuple(arguments) else None

    def save_overload(self, arguments: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(arguments, result)


class _WhileCompiling(event.Listener):
    """Explains the slow fit after an install, and pauses the garbage collector to shorten it."""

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
