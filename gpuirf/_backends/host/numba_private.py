"""All that gpuirf uses of Numba's private names. `jit` does without it on an untested release.

It buys three things over the documented API:

- A shorter first fit. `register_jitable` optimises each function and makes machine code of it,
  with all that it calls, at every level of nesting. Here LLVM works once, on the entry point.
- Faster fits: no reference is counted, and a loop can be compiled for each value of a constant.
- A cache whose damage, or a full disk, costs a compilation and never a fit.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core import caching, cgutils, compiler, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unfinished(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def make_callable(
    function: Callable[..., Any], always_inline: bool, constants: Sequence[int] = ()
) -> None:
    """Let compiled code call `function`, with positional arguments.

    With `constants`, it returns nothing and its first argument must be one of them. A call then
    jumps to a copy of the function that was compiled for that value.
    """

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model, flags.forceinline = False, "numpy", always_inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)

    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return translated(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(Call))

    @lower_builtin(function, types.VarArg(types.Any))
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
    _impl_class = _Checked

    def load_overload(self, arguments: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(arguments, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # so that the next save mends it
            return None
        # Two processes that save at once can leave one's code under the other's argument types.
        return found if found and tuple(found.signature.args) == tuple(arguments) else None

    def save_overload(self, arguments: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(arguments, result)


def make_entry_point(function: Callable[..., Any]) -> Any:
    # Python allocates every buffer, so compiled code needs no reference counting.
    options: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(Exception):  # no source file, or no writable folder
        dispatcher._cache = _Forgiving(function)
    return dispatcher
