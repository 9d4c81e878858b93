"""Machine operations that Numba has no spelling for, written as LLVM code.

Compiled code calls them without their first argument, the builder. An index into an array counts
its items flat, and no bound is checked. Unless a docstring says otherwise, items are int64.

The last two sections need AVX2, and AVX-512's shuffles, which Intel's servers have since Ice Lake
and AMD's processors since Zen 4. Call them only under `if HAS_AVX2` and `if HAS_SHUFFLES`. The rest
run on any processor.
"""

import ctypes
import sys
from collections.abc import Iterable
from functools import reduce
from typing import Any

from llvmlite import binding, ir
from numba import boolean, float64, int64, types, uint64, void

from gpuirf._backends.host.jit import FEATURES, operation
from gpuirf._types import Array

Value = Any  # of LLVM's
Builder = Any

_I1, _I8, _I32, _I64 = map(ir.IntType, (1, 8, 32, 64))
_F64 = ir.DoubleType()


def _address(b: Builder, array: Value, index: Value, offset: int = 0) -> Value:
    return b.gep(array.data, [b.add(index, _I64(offset)) if offset else index])


def _load(b: Builder, first: Value, length: int) -> Value:
    """A vector of the items from this address on."""
    vector = ir.VectorType(first.type.pointee, length)
    return b.load(b.bitcast(first, vector.as_pointer()), align=1)


def _store(b: Builder, vector: Value, first: Value) -> None:
    b.store(vector, b.bitcast(first, vector.type.as_pointer()), align=1)


def _call(b: Builder, name: str, returns: Any, *args: Value) -> Value:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return b.call(b.module.globals.get(name) or ir.Function(b.module, kind, name), args)


def _pick(b: Builder, low: Value, high: Value, items: Iterable[int]) -> Value:
    """Those items of the vector `low` followed by `high`."""
    items = list(items)
    return b.shuffle_vector(low, high, ir.VectorType(_I32, len(items))(items))


def _repeated(b: Builder, value: Value, count: int) -> Value:
    first = b.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return _pick(b, first, first, [0] * count)


def _as_word(b: Builder, mask: Value) -> Value:
    """A vector of truth values as the bits of an int64."""
    return b.zext(b.bitcast(mask, ir.IntType(mask.type.count)), _I64)


@operation(void)
def one_at_a_time(b: Builder) -> None:
    """Do nothing, but keep the loop around it from being unrolled or vectorised.

    That would not make every loop faster, and it takes long to compile.
    """
    b.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


# Memory


@operation(void, Array, int64)
def prefetch(b: Builder, array: Value, index: Value) -> None:
    """Start loading an item into the level-2 cache, which can await more lines than level 1."""
    at = b.bitcast(_address(b, array, index), _I8.as_pointer())
    _call(b, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(1), _I32(1))


@operation(None, Array, int64)
def peek(b: Builder, array: Value, index: Value) -> Value:
    """An item of any type. It may lie past the end of a view, inside the array that it views."""
    return b.load(_address(b, array, index))


@operation(types.CPointer(int64))
def local_words(b: Builder) -> Value:
    """Room for 16 items that no other store can reach. At constant indices, they are registers.

    It ends with the function that asks for it, even an inlined one, so it must not be returned.
    """
    with b.goto_entry_block():
        return b.bitcast(b.alloca(ir.ArrayType(_I64, 16)), _I64.as_pointer())


@operation(void, Array, int64, Array, int64, int64)
def copy_bytes(b: Builder, source: Value, first: Value, target: Value, to: Value, n: Value) -> None:
    """Copy n uint8: in a move or two, if n is a small constant."""
    at, out = _address(b, source, first), _address(b, target, to)
    memcpy = b.module.declare_intrinsic("llvm.memcpy", [out.type, at.type, _I64])
    b.call(memcpy, [out, at, n, _I1(0)])


# Single numbers


@operation(uint64, int64)
def lowest_bit(b: Builder, word: Value) -> Value:
    """The index of the lowest set bit of a word that is not 0."""
    return b.cttz(word, _I1(1))


@operation(int64, int64)
def count_bits(b: Builder, word: Value) -> Value:
    return b.ctpop(word)


@operation(int64, float64)
def bits_of(b: Builder, value: Value) -> Value:
    return b.bitcast(value, _I64)


def _extreme(name: str) -> Any:
    @operation(float64, float64, float64)
    def extreme(b: Builder, x: Value, y: Value) -> Value:
        """The lower or the higher of two floats, neither NaN.

        Unlike a comparison, it lets a loop over it be vectorised, and with no slow masked store.
        """
        result = _call(b, name, _F64, x, y)
        result.fastmath.add("nnan")
        result.fastmath.add("nsz")
        return result

    return extreme


lower, higher = _extreme("llvm.minnum.f64"), _extreme("llvm.maxnum.f64")


@operation(float64, int64)
def exact_float(b: Builder, value: Value) -> Value:
    """An integer in [0, 2**52) as a float. Unlike a cast, it is vectorised without AVX-512."""
    return b.fsub(b.bitcast(b.or_(value, _I64(0x4330000000000000)), _F64), _F64(2.0**52))


# Vectors


@operation(int64, Array, int64, None)
def count_below(b: Builder, array: Value, index: Value, value: Value) -> Value:
    """How many of the 16 floats from `index` on are below `value`."""
    items = _load(b, _address(b, array, index), 16)
    return b.ctpop(_as_word(b, b.fcmp_ordered("<", items, _repeated(b, value, 16))))


def _nonzero_finder(step: int) -> Any:
    @operation(int64, Array, int64)
    def nonzero_bits(b: Builder, array: Value, index: Value) -> Value:
        """A word whose bit i says whether the item at `index + step * i` is not 0."""
        cells = _load(b, _address(b, array, index), 64 * step)
        cells = _pick(b, cells, cells, range(0, 64 * step, step))
        return _as_word(b, b.icmp_unsigned("!=", cells, cells.type(None)))

    return nonzero_bits


nonzero_bits, nonzero_pair_bits = _nonzero_finder(step=1), _nonzero_finder(step=2)


@operation(void, Array, int64, int64, int64)
def add_pair(b: Builder, array: Value, index: Value, first: Value, second: Value) -> None:
    """Add to the item at `index` and to the one after it, in one instruction."""
    at, pair = _address(b, array, index), b.insert_element(_repeated(b, first, 2), second, _I32(1))
    _store(b, b.add(_load(b, at, 2), pair), at)


@operation(void, Array, int64)
def clear_eight(b: Builder, array: Value, index: Value) -> None:
    _store(b, ir.VectorType(_I64, 8)(None), _address(b, array, index))


@operation(void, Array, int64, Array, int64)
def add_eight(b: Builder, source: Value, first: Value, target: Value, to: Value) -> None:
    out = _address(b, target, to)
    _store(b, b.add(_load(b, _address(b, source, first), 8), _load(b, out, 8)), out)


@operation(void, Array, int64, int64, boolean)
def subtract_eight(b: Builder, array: Value, whole: Value, part: Value, swap: Value) -> None:
    """Take the 8 items at `part` from those at `whole`. With `swap`, the two then trade places."""
    whole, part = _address(b, array, whole), _address(b, array, part)
    taken = _load(b, part, 8)
    rest = b.sub(_load(b, whole, 8), taken)
    with b.if_else(swap) as (swapped, in_place):
        with swapped:
            _store(b, taken, whole)
            _store(b, rest, part)
        with in_place:
            _store(b, rest, whole)


def _take(b: Builder, first: Value, length: int) -> Value:
    """So many items from this address on, which are then cleared."""
    taken = _load(b, first, length)
    _store(b, taken.type(None), first)
    return taken


def _store_running(b: Builder, items: Value, total: Value, to: Value) -> Value:
    """Write the running sums of 8 items, from `total` on, to the address `to`. Return the last."""
    for back in (1, 2, 4):
        items = b.add(items, _pick(b, items.type(None), items, range(8 - back, 16 - back)))
    _store(b, b.add(items, _repeated(b, total, 8)), to)
    return b.add(total, b.extract_element(items, _I32(7)))


@operation(int64, Array, int64, Array, int64, int64)
def run_up(b: Builder, cells: Value, first: Value, sums: Value, to: Value, total: Value) -> Value:
    """Write to `sums` the running sums of 8 cells, from `total` on, and clear those cells.

    Return the last sum.
    """
    return _store_running(b, _take(b, _address(b, cells, first), 8), total, _address(b, sums, to))


def pair_summer(n_copies: int, between_copies: int, between_sums: int) -> Any:
    both = types.UniTuple(int64, 2)

    @operation(both, Array, int64, Array, int64, both)
    def run_up_pairs(
        b: Builder, cells: Value, pair: Value, sums: Value, lane: Value, totals: Value
    ) -> Value:
        """As `run_up`, for both halves of the 8 pairs from `pair` on, added over their copies."""
        first = b.add(pair, pair)
        copies = (_address(b, cells, first, i * between_copies) for i in range(n_copies))
        pairs = reduce(b.add, [_take(b, at, 16) for at in copies])
        for half in 0, 1:
            items = _pick(b, pairs, pairs, range(half, 16, 2))
            to = _address(b, sums, lane, half * between_sums)
            total = _store_running(b, items, b.extract_value(totals, half), to)
            totals = b.insert_value(totals, total, half)
        return totals

    return run_up_pairs


# Signals between threads, through the words of an array. All threads see these operations in one
# order, and see whatever a thread wrote before one of them.

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
# Called by name, since cached code can hold no address.
PAUSE = "gpuirf_yield"
binding.add_symbol(PAUSE, ctypes.cast(_system_yield, ctypes.c_void_p).value)


@operation(void)
def pause(b: Builder) -> None:
    """Give up the core, in case the thread that this one waits for needs it."""
    _call(b, PAUSE, _I32)


@operation(int64, Array, int64)
def read(b: Builder, words: Value, index: Value) -> Value:
    return b.load_atomic(_address(b, words, index), "seq_cst", 8)


def _updater(name: str) -> Any:
    @operation(int64, Array, int64, int64)
    def update(b: Builder, words: Value, index: Value, value: Value) -> Value:
        """Combine `words[index]` with `value`, and return what it was before."""
        return b.atomic_rmw(name, _address(b, words, index), value, "seq_cst")

    return update


fetch_add, fetch_and, exchange = _updater("add"), _updater("and"), _updater("xchg")


# AVX2's shuffle

HAS_AVX2 = "+avx2" in FEATURES.split(",")
PICKED = 16  # bytes that it picks from, and that it writes


def _picker(half: int) -> Any:
    @operation(void, Array, int64, Array, Array, int64)
    def pick(b: Builder, codes: Value, row: Value, places: Value, out: Value, to: Value) -> None:
        """Join a row's first `half` bytes to its last, and write some of those to `out[to:]`.

        For each PICKED of these bytes, `places` has as many: which of them goes to each place in
        `out`, or 128 for none. PICKED bytes of `out` are overwritten, so pick rows in order.
        """
        width = b.extract_value(codes.shape, 1)
        first = b.mul(row, width)
        low = _load(b, _address(b, codes, first), half)
        high = _load(b, _address(b, codes, b.add(first, width), -half), half)
        pieces = []
        for at in range(0, 2 * half, 2 * PICKED):
            some = _pick(b, low, high, range(at, at + 2 * PICKED))
            wanted = _load(b, _address(b, places, _I64(at)), 2 * PICKED)
            pieces.append(_call(b, "llvm.x86.avx2.pshuf.b", some.type, some, wanted))
        both = reduce(b.or_, pieces)
        halves = (_pick(b, both, both, range(at, at + PICKED)) for at in (0, PICKED))
        _store(b, b.or_(*halves), _address(b, out, to))

    return pick


pick_of_32, pick_of_64, pick_of_128 = _picker(16), _picker(32), _picker(64)


# AVX-512's shuffles

HAS_SHUFFLES = {"+avx512vbmi", "+avx512vbmi2"} <= set(FEATURES.split(","))
WIDEST = 64  # bytes in a vector


def _store_compressed(b: Builder, items: Value, bits: Value, to: Value) -> Value:
    """Close up the items whose bit is set, and count them. All the places at `to` are written."""
    length = items.type.count
    mask = b.bitcast(b.trunc(bits, ir.IntType(length)), ir.VectorType(_I1, length))
    # In a register and then stored: compressing straight to memory is very slow on Zen 4.
    name = f"llvm.x86.avx512.mask.compress.v{length}{items.type.element}"
    _store(b, _call(b, name, items.type, items, items, mask), to)
    return b.ctpop(_as_word(b, mask))


@operation(int64, Array, int64, int64, int64, int64)
def bits_above(b: Builder, array: Value, at: Value, *test: Value) -> Value:
    """For the test (step, turn, limit), bit i of 8 is `array[at + step * i] + turn > limit`.

    The items are uint8, and so is the sum. It reads two whole vectors from `at` on.
    """
    low, high = (_load(b, _address(b, array, at, offset), WIDEST) for offset in (0, WIDEST))
    step, turn, limit = (b.trunc(value, _I8) for value in test)
    places = b.mul(_repeated(b, step, WIDEST), low.type(list(range(WIDEST))))
    picked = _call(b, "llvm.x86.avx512.vpermi2var.qi.512", low.type, low, places, high)
    turned = b.add(_pick(b, picked, picked, range(8)), _repeated(b, turn, 8))
    return _as_word(b, b.icmp_unsigned(">", turned, _repeated(b, limit, 8)))


@operation(int64, Array, int64, int64, Array, int64)
def compress(b: Builder, array: Value, at: Value, bits: Value, out: Value, to: Value) -> Value:
    """Write to `out[to:]` those of the 8 items from `at` on whose bit is set, and count them.

    All 8 places in `out` are overwritten.
    """
    return _store_compressed(b, _load(b, _address(b, array, at), 8), bits, _address(b, out, to))


@operation(int64, Array, int64, Array, int64, int64)
def compress_pairs(b: Builder, cells: Value, at: Value, out: Value, to: Value, gap: Value) -> Value:
    """Of the 8 pairs from `cells[at]` on, close up those whose first is not 0.

    The firsts go to `out[to:]` and the seconds to `out[to + gap:]`, where all 8 places are
    overwritten. Return a bit for each pair that was kept.
    """
    both = _load(b, _address(b, cells, at), 16)
    firsts, seconds = (_pick(b, both, both, range(half, 16, 2)) for half in (0, 1))
    bits = _as_word(b, b.icmp_unsigned("!=", firsts, firsts.type(None)))
    _store_compressed(b, firsts, bits, _address(b, out, to))
    _store_compressed(b, seconds, bits, _address(b, out, b.add(to, gap)))
    return bits


@operation(int64, int64, int64, Array, int64)
def list_bits(b: Builder, bits: Value, first: Value, out: Value, to: Value) -> Value:
    """Write to the bytes `out[to:]` the index of each set bit, plus `first`, and count them.

    All 64 places in `out` are overwritten.
    """
    first = _repeated(b, b.trunc(first, _I8), WIDEST)
    listed = b.add(first, first.type(list(range(WIDEST))))
    return _store_compressed(b, listed, bits, _address(b, out, to))
