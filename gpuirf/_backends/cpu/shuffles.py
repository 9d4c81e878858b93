"""AVX-512's shuffles, which pick a row's codes or part eight rows in a few instructions.

Intel's servers have them since Ice Lake, and AMD's processors since Zen 4. On other processors
these intrinsics do no work, so call them only under `has_shuffles()`, which compiles to a constant.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuirf._backends.host.jit import FEATURES

from .intrinsics import address, call, fields_of, repeated

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

NARROWEST, WIDEST = 16, 64  # bytes in a vector; a shuffle reads two


def are_present() -> bool:
    """Whether the processor that Numba compiles for has them."""
    return {"+avx512vbmi", "+avx512vbmi2"} <= set(FEATURES.split(","))


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    """A pointer to so many items from `array.flat[index]` on."""
    first = address(context, builder, kind, array, index)
    item = ir.IntType(kind.dtype.bitwidth)
    return builder.bitcast(first, ir.VectorType(item, length).as_pointer())


def _shuffle(builder: Any, low: Any, high: Any, places: Any, length: int) -> Any:
    """The bytes at the first `length` of `places`, in `low` followed by `high`."""
    name = f"llvm.x86.avx512.vpermi2var.qi.{8 * low.type.count}"
    picked = call(builder, name, low.type, low, places, high)
    return builder.shuffle_vector(picked, picked, ir.VectorType(_I32, length)(list(range(length))))


def _store_compressed(builder: Any, items: Any, bits: Any, out: Any) -> Any:
    """Close up the items whose bit is set, and count them."""
    length = items.type.count
    bits = builder.trunc(bits, ir.IntType(length))
    mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), length))
    # In a register and then stored: compressing straight to memory is very slow on Zen 4.
    name = f"llvm.x86.avx512.mask.compress.v{length}{items.type.element}"
    builder.store(call(builder, name, items.type, items, items, mask), out, align=1)
    return builder.ctpop(builder.zext(bits, _I64))


@intrinsic
def _has_shuffles(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.IntType(1)(are_present())

    return types.boolean(), generate


def _picker(half: int) -> Any:
    @intrinsic
    def pick(typing_context: Any, codes: Any, row: Any, places: Any, out: Any, to: Any) -> Any:
        """Join a row's first `half` bytes to its last, and write those at `places` to `out[to:]`.

        All NARROWEST places in `out` are overwritten, so rows must be picked in order.
        """

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            if not are_present():
                return

            def at(i: int, index: Any, length: int) -> Any:
                return _vector_at(context, builder, signature.args[i], args[i], index, length)

            shape = fields_of(context, builder, signature.args[0], args[0]).shape
            width = builder.extract_value(shape, 1)
            first = builder.mul(args[1], width)
            last = builder.add(first, builder.sub(width, _I64(half)))
            low, high = (builder.load(at(0, index, half), align=1) for index in (first, last))
            picked = _shuffle(
                builder, low, high, builder.load(at(2, _I64(0), half), align=1), NARROWEST
            )
            builder.store(picked, at(3, args[4], NARROWEST), align=1)

        return types.void(codes, types.int64, places, out, types.int64), generate

    return pick


@intrinsic
def _bits_above(typing_context: Any, array: Any, at: Any, step: Any, turn: Any, limit: Any) -> Any:
    """Bit i of 8 says whether the byte `array[at + step * i] + turn` is above `limit`.

    It reads two whole vectors from `at` on.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not are_present():
            return _I64(0)
        low, high = (
            builder.load(
                _vector_at(context, builder, signature.args[0], args[0], index, WIDEST), align=1
            )
            for index in (args[1], builder.add(args[1], _I64(WIDEST)))
        )
        step, turn, limit = (builder.trunc(value, _I8) for value in args[2:])
        places = builder.mul(repeated(builder, step, WIDEST), low.type(list(range(WIDEST))))
        turned = builder.add(_shuffle(builder, low, high, places, 8), repeated(builder, turn, 8))
        above = builder.icmp_unsigned(">", turned, repeated(builder, limit, 8))
        return builder.zext(builder.bitcast(above, _I8), _I64)

    return types.int64(array, types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def _compress(typing_context: Any, array: Any, at: Any, bits: Any, out: Any, to: Any) -> Any:
    """Write to `out[to:]` those of the 8 int64 from `array[at]` on whose bit is set; count them.

    All 8 places in `out` are overwritten.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not are_present():
            return _I64(0)
        source, out = (
            _vector_at(context, builder, signature.args[i], args[i], args[i + 1], 8) for i in (0, 3)
        )
        return _store_compressed(builder, builder.load(source, align=8), args[2], out)

    return types.int64(array, types.int64, types.int64, out, types.int64), generate


@intrinsic
def _compress_pairs(typing_context: Any, cells: Any, at: Any, out: Any, to: Any, gap: Any) -> Any:
    """Of 8 pairs of int64 from `cells[at]` on, close up those whose first is not 0.

    The firsts go to `out[to:]` and the seconds to `out[to + gap:]`, where all 8 places are
    overwritten. Return a bit for each pair that was kept.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not are_present():
            return _I64(0)
        source = _vector_at(context, builder, signature.args[0], args[0], args[1], 16)
        both = builder.load(source, align=8)
        halves = [
            builder.shuffle_vector(both, both, ir.VectorType(_I32, 8)(list(range(first, 16, 2))))
            for first in (0, 1)
        ]
        kept = builder.icmp_unsigned("!=", halves[0], halves[0].type(None))
        bits = builder.zext(builder.bitcast(kept, _I8), _I64)
        for half, to in zip(halves, (args[3], builder.add(args[3], args[4])), strict=True):
            out = _vector_at(context, builder, signature.args[2], args[2], to, 8)
            _store_compressed(builder, half, bits, out)
        return bits

    return types.int64(cells, types.int64, out, types.int64, types.int64), generate


@intrinsic
def _list_bits(typing_context: Any, bits: Any, first: Any, out: Any, to: Any) -> Any:
    """Write to the bytes `out[to:]` the index of each set bit, plus `first`; count them.

    All 64 places in `out` are overwritten.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not are_present():
            return _I64(0)
        first = repeated(builder, builder.trunc(args[1], _I8), WIDEST)
        listed = builder.add(first, first.type(list(range(WIDEST))))
        out = _vector_at(context, builder, signature.args[2], args[2], args[3], WIDEST)
        return _store_compressed(builder, listed, args[0], out)

    return types.int64(types.int64, types.int64, out, types.int64), generate


list_bits: Any = _list_bits
has_shuffles: Any = _has_shuffles
pick_of_32, pick_of_64, pick_of_128 = _picker(16), _picker(32), _picker(WIDEST)
bits_above: Any = _bits_above
compress: Any = _compress
compress_pairs: Any = _compress_pairs
