"""Machine operations that Numba has no spelling for. LLVM lowers each of them on any processor."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()


def fields_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """The address of `array.flat[index]`."""
    return builder.gep(fields_of(context, builder, kind, array).data, [index])


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return address(context, builder, signature.args[0], args[0], args[1])


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    known = builder.module.globals.get(name)
    return builder.call(known or ir.Function(builder.module, kind, name), args)


def repeated(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, count)(None))


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the level-2 cache.

    That cache can wait for twice as many lines of memory at once as the first.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = builder.bitcast(
            _address(context, builder, signature, args), ir.IntType(8).as_pointer()
        )
        call(builder, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(1), _I32(1))

    return types.void(array, types.int64), generate


@intrinsic
def _peek(typing_context: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, which may lie past the end of a view, inside the array that it views."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, types.int64), generate


@intrinsic
def _private_copy(typing_context: Any, field: Any) -> Any:
    """A record's short array, copied to where no store can reach it. It then stays in registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            copy = builder.alloca(ir.ArrayType(_I64, field.shape[0]))
        for i in range(field.shape[0]):
            item = builder.load(_address(context, builder, signature, [args[0], _I64(i)]))
            builder.store(item, builder.gep(copy, [_I32(0), _I32(i)], inbounds=True))
        return builder.bitcast(copy, _I64.as_pointer())

    return types.CPointer(types.int64)(field), generate


@intrinsic
def _copy_bytes(typing_context: Any, source: Any, first: Any, target: Any, to: Any, n: Any) -> Any:
    """Copy the n uint8 from `source.flat[first]` on: in a move or two, if n is a small constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = _address(context, builder, signature, args)
        out = address(context, builder, signature.args[2], args[2], args[3])
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [out.type, at.type, _I64])
        builder.call(memcpy, [out, at, args[4], ir.IntType(1)(0)])

    return types.void(source, types.int64, target, types.int64, types.int64), generate


def _nonzero_finder(step: int) -> Any:
    @intrinsic
    def nonzero_bits(typing_context: Any, array: Any, index: Any) -> Any:
        """A word whose bit i says whether the int64 `array.flat[index + step * i]` is not 0."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = ir.VectorType(_I64, 64 * step)
            at = builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())
            cells = builder.load(at, align=8)
            wanted = ir.VectorType(_I32, 64)(list(range(0, 64 * step, step)))
            cells = builder.shuffle_vector(cells, cells, wanted)
            return builder.bitcast(builder.icmp_unsigned("!=", cells, cells.type(None)), _I64)

        return types.int64(array, types.int64), generate

    return nonzero_bits


def _pick(builder: Any, a: Any, b: Any, items: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(items))(list(items)))


def _take(builder: Any, first: Any, length: int) -> Any:
    """So many int64 from the address `first` on, which are then cleared."""
    vector = ir.VectorType(_I64, length)
    at = builder.bitcast(first, vector.as_pointer())
    taken = builder.load(at, align=8)
    builder.store(vector(None), at, align=8)
    return taken


def _store_running(builder: Any, items: Any, total: Any, to: Any) -> Any:
    """Write the running sums of 8 items, from `total` on, to the address `to`. Return the last."""
    for back in (1, 2, 4):
        items = builder.add(
            items, _pick(builder, items.type(None), items, range(8 - back, 16 - back))
        )
    to = builder.bitcast(to, items.type.as_pointer())
    builder.store(builder.add(items, repeated(builder, total, 8)), to, align=8)
    return builder.add(total, builder.extract_element(items, _I32(7)))


@intrinsic
def _run_up(typing_context: Any, cells: Any, first: Any, sums: Any, to: Any, total: Any) -> Any:
    """Write 8 running sums, from `total` on, to `sums.flat[to:]`, and return the last.

    What they add are the int64 `cells.flat[first:]`, which are cleared.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = _take(builder, _address(context, builder, signature, args), 8)
        out = address(context, builder, signature.args[2], args[2], args[3])
        return _store_running(builder, items, args[4], out)

    return types.int64(cells, types.int64, sums, types.int64, types.int64), generate


def pair_summer(n_copies: int, between_copies: int, between_sums: int) -> Any:
    @intrinsic
    def run_up_pairs(typing_context: Any, cells: Any, lane: Any, sums: Any, totals: Any) -> Any:
        """As `run_up`, for both halves of the 8 pairs from `lane` on, added over their copies."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.gep(_address(context, builder, signature, args), [args[1]])
            copies = (builder.gep(first, [_I64(i * between_copies)]) for i in range(n_copies))
            pairs = reduce(builder.add, [_take(builder, at, 16) for at in copies])
            out, last = address(context, builder, signature.args[2], args[2], args[1]), args[3]
            for half in 0, 1:
                items = _pick(builder, pairs, pairs, range(half, 16, 2))
                to = builder.gep(out, [_I64(half * between_sums)])
                total = _store_running(builder, items, builder.extract_value(last, half), to)
                last = builder.insert_value(last, total, half)
            return last

        both = types.UniTuple(types.int64, 2)
        return both(cells, types.int64, sums, both), generate

    return run_up_pairs


@intrinsic
def _add_pair(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to the int64 `array.flat[index]` and to the one after it, in one operation."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pair = builder.insert_element(repeated(builder, args[2], 2), args[3], _I32(1))
        at = builder.bitcast(_address(context, builder, signature, args), pair.type.as_pointer())
        builder.store(builder.add(builder.load(at, align=8), pair), at, align=8)

    return types.void(array, types.int64, types.int64, types.int64), generate


@intrinsic
def _count_below(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """How many of the 16 floats from `array.flat[index]` on are below `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = repeated(builder, args[2], 16)
        at = builder.bitcast(_address(context, builder, signature, args), limit.type.as_pointer())
        below = builder.fcmp_ordered("<", builder.load(at, align=4), limit)
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(16)), _I64))

    return types.int64(array, types.int64, array.dtype), generate


@intrinsic
def _lowest_bit(typing_context: Any, word: Any) -> Any:
    """The index of the lowest set bit of a word that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.uint64(types.int64), generate


@intrinsic
def _count_bits(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


def _extreme(name: str) -> Any:
    @intrinsic
    def extreme(typing_context: Any, a: Any, b: Any) -> Any:
        """The lower or the higher of two floats, neither NaN.

        Unlike a comparison, it lets a loop over it be vectorised, and with no slow masked store.
        """

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = call(builder, name, _F64, *args)
            result.fastmath.add("nnan")
            result.fastmath.add("nsz")
            return result

        return types.float64(types.float64, types.float64), generate

    return extreme


@intrinsic
def _exact_float(typing_context: Any, value: Any) -> Any:
    """An integer in [0, 2**52) as a float. Unlike a cast, it is vectorised without AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.bitcast(builder.or_(args[0], _I64(0x4330000000000000)), _F64)
        return builder.fsub(biased, _F64(2.0**52))

    return types.float64(types.int64), generate


def _eight_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = address(context, builder, kind, array, index)
    return builder.bitcast(first, ir.VectorType(_I64, 8).as_pointer())


@intrinsic
def _clear_eight(typing_context: Any, array: Any, index: Any) -> Any:
    """Set to 0 the 8 int64 from `array.flat[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = _eight_at(context, builder, signature.args[0], args[0], args[1])
        builder.store(ir.VectorType(_I64, 8)(None), at, align=8)

    return types.void(array, types.int64), generate


@intrinsic
def _add_eight(typing_context: Any, source: Any, first: Any, target: Any, to: Any) -> Any:
    """Add the 8 int64 from `source.flat[first]` on to those from `target.flat[to]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b = (_eight_at(context, builder, signature.args[i], *args[i : i + 2]) for i in (0, 2))
        builder.store(builder.add(builder.load(a, align=8), builder.load(b, align=8)), b, align=8)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def _subtract_eight(typing_context: Any, array: Any, whole: Any, part: Any, swap: Any) -> Any:
    """Take the 8 int64 at `part` from those at `whole`. With `swap`, the two then trade places."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b = (_eight_at(context, builder, signature.args[0], args[0], at) for at in args[1:3])
        taken = builder.load(b, align=8)
        rest = builder.sub(builder.load(a, align=8), taken)
        with builder.if_else(args[3]) as (swapped, in_place):
            with swapped:
                builder.store(taken, a, align=8)
                builder.store(rest, b, align=8)
            with in_place:
                builder.store(rest, a, align=8)

    return types.void(array, types.int64, types.int64, types.boolean), generate


# Callers omit the typing context, which a type checker cannot know.
prefetch: Any = _prefetch
peek: Any = _peek
private_copy: Any = _private_copy
copy_bytes: Any = _copy_bytes
nonzero_bits, nonzero_pair_bits = _nonzero_finder(step=1), _nonzero_finder(step=2)
run_up: Any = _run_up
add_pair: Any = _add_pair
add_eight: Any = _add_eight
clear_eight: Any = _clear_eight
subtract_eight: Any = _subtract_eight
count_below: Any = _count_below
count_bits: Any = _count_bits
lowest_bit: Any = _lowest_bit
lower, higher = _extreme("llvm.minnum.f64"), _extreme("llvm.maxnum.f64")
exact_float: Any = _exact_float
