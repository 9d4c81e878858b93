"""Machine operations that Numba has no spelling for. LLVM lowers each of them on any processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `args[0].flat[args[1]]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


def _call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), generate


@intrinsic
def _nonzero_bits(typing_context: Any, array: Any, index: Any) -> Any:
    """A word whose bit i says whether the int64 `array.flat[index + i]` is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_I64, 64)
        address = builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())
        cells = builder.load(address, align=8)
        return builder.bitcast(builder.icmp_unsigned("!=", cells, vector(None)), _I64)

    return types.int64(array, types.int64), generate


@intrinsic
def _count_below(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """How many of the 16 floats from `array.flat[index]` on are below `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_F64, 16)
        address = builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())
        first = builder.insert_element(vector(None), args[2], _I32(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(_I32, 16)(None))
        below = builder.fcmp_ordered("<", builder.load(address, align=8), repeated)
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(16)), _I64))

    return types.int64(array, types.int64, types.float64), generate


@intrinsic
def _lowest_bit(typing_context: Any, word: Any) -> Any:
    """The index of the lowest set bit of a word that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.uint64(types.int64), generate


@intrinsic
def _lower(typing_context: Any, a: Any, b: Any) -> Any:
    """The lower of two floats, neither NaN. Unlike `min`, a loop over it is vectorised."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = _call(builder, "llvm.minnum.f64", _F64, *args)
        result.fastmath.add("nnan")
        result.fastmath.add("nsz")
        return result

    return types.float64(types.float64, types.float64), generate


@intrinsic
def _exact_float(typing_context: Any, value: Any) -> Any:
    """An integer in [0, 2**52) as a float. Unlike a cast, it is vectorised without AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.bitcast(builder.or_(args[0], _I64(0x4330000000000000)), _F64)
        return builder.fsub(biased, _F64(2.0**52))

    return types.float64(types.int64), generate


# Callers omit the typing context, which a type checker cannot know.
prefetch: Any = _prefetch
nonzero_bits: Any = _nonzero_bits
count_below: Any = _count_below
lowest_bit: Any = _lowest_bit
lower: Any = _lower
exact_float: Any = _exact_float
