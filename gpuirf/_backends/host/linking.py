"""Functions that only compiled code calls.

`numba.extending.register_jitable` would do, but it optimises each function and makes machine code
of it, together with all that it calls, at every level of nesting. That was half of the first fit's
wait. Here a function is only translated, and LLVM works once, on the entry point that it ends in.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils, compiler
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
