"""How the CPU code is compiled and cached.

All that gpuirf uses of Numba's private names is in this file, and `pyproject.toml` allows only the
releases that it was tested with. They give three things that the documented API does not:

- A shorter first fit. `register_jitable` optimises each function and makes machine code of it,
  with all that it calls, at every level of nesting. Here LLVM works once, on the entry point, and
  Numba runs only the passes that plain loops over arrays need.
- Faster fits: no reference is counted, and a loop can be compiled for each value of a constant.
- A damaged cache, or a full disk, costs a compilation and never a fit.

So compiled code allocates nothing, passes arguments by position, and defines no inner function.
"""

import copy
import gc
import hashlib
import logging
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import caching, cgutils, compiler, event, serialize, typed_passes, untyped_passes
from numba.core.callconv import RETCODE_OK
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
)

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
    options: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(Exception):  # no source file, or no writable folder
        dispatcher._cache = _Forgiving(function)
    return cast(F, dispatcher)


def variant(entry: F, **switches: int) -> F:
    """An entry point with other values for some global names, in it and in all that it calls.

    The branches that these values rule out are never compiled. Functions that read none of the
    names are translated only once, for all variants.
    """
    copies: dict[Any, Any] = {}

    def switched(function: Any) -> Any:
        names = function.__code__.co_names
        changes = {name: value for name, value in switches.items() if name in names}
        for name in names:
            callee = function.__globals__.get(name)
            if isinstance(callee, FunctionType) and hasattr(callee, "compiled_as"):
                if callee not in copies:
                    copies[callee] = switched(callee)
                if copies[callee] is not callee:
                    changes[name] = copies[callee]
        if not changes:
            return function
        own = FunctionType(function.__code__, function.__globals__ | changes)
        if hasattr(function, "compiled_as"):
            return _make_callable(own, *function.compiled_as)
        own.__qualname__ += "".join(f"_{name}{value:d}" for name, value in switches.items())
        return entry_point(own)

    return cast(F, switched(cast(Any, entry).py_func))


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


class _Borrowed(types.Type):
    """A named tuple that is passed by its address. Numba would pass each word of each array."""

    def __init__(self, whole: Any) -> None:
        self.whole = whole
        super().__init__(f"{whole.instance_class.__name__}{whole._code}")


@register_model(_Borrowed)
def _model_of_borrowed(manager: Any, kind: _Borrowed) -> Any:
    return models.PrimitiveModel(manager, kind, manager[kind.whole].get_value_type().as_pointer())


@infer_getattr
class _FieldOfBorrowed(AttributeTemplate):
    key = _Borrowed

    def generic_resolve(self, kind: _Borrowed, name: str) -> Any:  # type: ignore[override]
        return kind.whole[kind.whole.fields.index(name)] if name in kind.whole.fields else None


@lower_getattr_generic(_Borrowed)
def _load_field(context: Any, builder: Any, kind: _Borrowed, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, kind.whole.fields.index(name)))


def _as_passed(kind: Any) -> Any:
    return _Borrowed(kind) if isinstance(kind, types.BaseNamedTuple) else kind


class _Part(JITCodeLibrary):
    """One function's LLVM code, as Numba wrote it. It waits for an entry point to link it."""

    def add_ir_module(self, module: Any) -> None:
        """Promise that borrowed tuples do not change, so that their fields are loaded only once."""
        function = module.functions[0]
        for argument in () if "alwaysinline" in function.attributes else function.args[2:]:
            if isinstance(whole := getattr(argument.type, "pointee", None), ir.LiteralStructType):
                argument.add_attribute("noalias")
                argument.attributes.dereferenceable = whole.get_abi_size(self._codegen.target_data)
        ends = (block.terminator for block in function.blocks)
        self.can_fail = any(end.opname == "ret" and end.operands[0] != RETCODE_OK for end in ends)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _get_module_for_linking(self) -> Any:
        return self._final_module

    def finalize(self) -> None:
        self._finalized = True


class _Whole(JITCodeLibrary):
    """An entry point and all that it calls, linked and optimised in one go."""

    _optimize_functions = _Part._optimize_functions

    def finalize(self) -> None:
        self._public = {own.name for own in self._final_module.functions if not own.is_declaration}
        libraries = self._linking_libraries
        for library in libraries:  # the list grows, until it has the callees at every depth
            if isinstance(library, _Part):
                libraries += [own for own in library._linking_libraries if own not in libraries]
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._public:
                function.linkage = "internal"
        settings: Any = numba.config
        options = binding.create_pipeline_tuning_options(speed_level=int(settings.OPT))
        options.loop_vectorization, options.slp_vectorization = True, False
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


class _Lower(Lower):
    """Short cuts for the commonest operations: arithmetic, and one item of an array."""

    def lower_binop(self, result: Any, expression: Any, operator: Any) -> Any:
        """Numba would work out the signature again."""
        signature = self.fndesc.calltypes[expression]
        if not all(isinstance(own, types.Number) for own in signature.args):
            return super().lower_binop(result, expression, operator)
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        value = self.context.get_function(operator, signature)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def _address(self, array: Any, index: Any) -> Any:
        """None unless there is an integer for each axis, and no bounds are to be checked."""
        kind, given, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        index_kinds = getattr(given, "types", [given])  # a tuple's, or the one
        if (
            not (isinstance(kind, types.Array) and kind.layout == "C")
            or [isinstance(own, types.Integer) for own in index_kinds] != [True] * kind.ndim
            or self.context.enable_boundscheck
        ):
            return None
        model, fields = self.context.data_model_manager[kind], self.loadvar(array.name)
        shape, indices, flat = model.get(builder, fields, "shape"), self.loadvar(index.name), None
        for axis, own in enumerate(index_kinds):
            at = indices if own is given else builder.extract_value(indices, axis)
            at = self.context.cast(builder, at, own, types.intp)
            length = builder.extract_value(shape, axis)
            if own.signed:
                at = builder.select(cgutils.is_neg_int(builder, at), builder.add(length, at), at)
            flat = at if flat is None else builder.add(builder.mul(flat, length), at)
        return builder.gep(model.get(builder, fields, "data"), [flat])

    def lower_getitem(
        self, result: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, signature)
        item = self.context.unpack_value(self.builder, signature.return_type, address)
        return self.context.cast(self.builder, item, signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        kind, given = signature.args[0].dtype, self.typeof(value.name)
        item = self.context.cast(self.builder, self.loadvar(value.name), given, kind)
        self.context.pack_value(self.builder, kind, item, address)


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "gpuirf_lowering"
    lowering_class = _Lower


class _Compiler(compiler.CompilerBase):
    """Numba's pipeline, without the passes for closures, array expressions and reference counts."""

    def define_pipelines(self) -> list[Any]:
        state: Any = self.state
        state.typingctx = _remembering(state.typingctx)
        kind = _Part if state.flags.no_compile else _Whole
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = PassManager("gpuirf")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            pipeline.add_pass(step)
        pipeline.finalize()
        return [pipeline]


@cache
def _remembering(context: Any) -> Any:
    """A typing context that works out each call's signature once. Inference asks many times."""
    known: dict[Any, Any] = {}

    def resolve(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not all(isinstance(own, types.Type) for own in arguments):
            return context.resolve_function_type(function, arguments, keywords)
        if (key := (function, *arguments)) not in known:
            known[key] = context.resolve_function_type(function, arguments, keywords)
        return known[key]

    own = copy.copy(context)
    own.resolve_function_type = resolve
    return own


def _make_callable(function: F, always_inline: bool, constants: Sequence[int] = ()) -> F:
    """With `constants`, a call jumps to a copy that is compiled for its first argument's value."""

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model, flags.forceinline = False, "numpy", always_inline
        contexts = cpu_target.typing_context, cpu_target.target_context
        return _Compiler(*contexts, None, arguments, None, flags, {}).compile_extra(function)

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = tuple(map(_as_passed, signature.args))
        values = [
            value if passed == kind else cgutils.alloca_once_value(builder, value)
            for value, kind, passed in zip(values, signature.args, kinds, strict=True)
        ]
        callee = translated(kinds)
        context.add_linking_libs([callee.library])
        declared = context.declare_function(builder.module, callee.fndesc)
        # A function that stays apart has the registers to itself.
        attributes = () if always_inline else ("noinline",)

        def call_with(arguments: Sequence[Any]) -> Any:
            """Numba's functions take places for a result and an exception, and return a status."""
            result = cgutils.alloca_once(builder, declared.args[0].type.pointee)
            words = context.get_arg_packer(kinds).as_arguments(builder, arguments)
            places = result, builder.function.args[1]
            status = builder.call(declared, [*places, *words], attrs=attributes)
            if callee.library.can_fail:
                with cgutils.if_unlikely(builder, builder.icmp_signed(">", status, RETCODE_OK)):
                    builder.ret(status)
            return context.get_returned_value(builder, signature.return_type, builder.load(result))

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

    def signature_for(kinds: tuple[Any, ...]) -> Any:
        return translated(tuple(map(_as_passed, kinds))).signature.return_type(*kinds)

    _register(function, signature_for, call)
    vars(function)["compiled_as"] = always_inline, constants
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

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Some releases of Numba go by the source's date, which every install changes.
        self._cache_file._source_stamp = _CACHE_TAG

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
        if function.__name__ == "_grow_trees":
            logging.getLogger("gpuirf").warning(
                "gpuirf: compiling the CPU backend. This takes a moment, and is cached for later."
            )
        if gc.isenabled():
            self.paused_by = function
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"].py_func is self.paused_by:
            self.paused_by = None
            gc.enable()


event.register("numba:compile", _WhileCompiling())
