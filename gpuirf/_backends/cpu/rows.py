"""The passes over a node's rows: weigh and part them."""

from typing import Any

import numpy as np

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import class_of, draws_of, env_of, row_of, u64
from gpuirf._backends.protocol import LEVEL, MISSING_LEFT, SQUARE, TARGET, WEIGHT
from gpuirf._types import Array, Record

from .criteria import gini, variance
from .intrinsics import peek, prefetch
from .shuffles import bits_above, compress, has_shuffles
from .workspace import FAR_AHEAD, Workspace


@inline
def weight_of(entry: int, sums: Array, class_scale: Array, s: Record) -> int:
    if not s.fit.weighted:
        return draws_of(entry)
    scaled = np.int64(sums[row_of(entry), WEIGHT] * class_scale[class_of(entry)])
    return draws_of(entry) * (scaled if scaled > 1 else 1)  # type: ignore[return-value]


@compiled
def _weigh_classes(
    rows: Array, sums: Array, class_scale: Array, amount: Array, totals: Array, s: Record
) -> bool:
    """Fill `amount`, `totals` and the node's fields. Return whether it holds several classes."""
    node = s.node
    pack = s.fit.pack
    if pack and s.fit.n_classes == 2:
        both = 0
        for i in range(len(rows)):
            packed = draws_of(rows[i]) << (32 * (class_of(rows[i]) & 1))
            amount[i] = packed
            both += packed
        totals[0], totals[1] = both & 0xFFFFFFFF, both >> 32
    else:
        for k in range(len(totals)):
            totals[k] = 0
        for i in range(len(rows)):
            weight, k = weight_of(rows[i], sums, class_scale, s), class_of(rows[i])
            amount[i] = weight << (32 * (k & pack))
            totals[k] += weight
    w = pairs = 0.0
    node.commonest = 0
    for k in range(len(totals)):
        pairs += totals[k] * w
        w += totals[k]
        if totals[k] > totals[u64(node.commonest)]:
            node.commonest = k
    node.weight, node.impurity = w, gini(pairs, w, 0.0, 0.0)
    return pairs > 0.0


@compiled
def _weigh_targets(rows: Array, sums: Array, amount: Array, totals: Array, s: Record) -> bool:
    """Fill `amount`, `totals` and the node's fields. Return whether y varies there."""
    weight = total = squares = differs = 0
    level, n_sums = sums[row_of(rows[0]), LEVEL], sums.shape[1]
    for i in range(len(rows)):
        prefetch(sums, row_of(peek(rows, i + FAR_AHEAD)) * n_sums)
        row, draws = row_of(rows[i]), draws_of(rows[i])
        w, wy = draws * sums[row, WEIGHT], draws * sums[row, TARGET]
        amount[u64(2 * i)], amount[u64(2 * i + 1)] = w, wy
        weight += w
        total += wy
        squares += draws * sums[row, SQUARE]
        differs |= sums[row, LEVEL] ^ level
    totals[WEIGHT], totals[TARGET] = weight, total
    s.node.weight = weight
    s.node.impurity = variance(float(weight), float(total), float(squares), s.fit.square_unit)
    return differs != 0


@inline
def weigh(rows: Array, sums: Array, totals: Array, w: Workspace, s: Record) -> bool:
    """Make these rows the node's. Return whether y varies among them."""
    if s.fit.n_classes:
        return _weigh_classes(rows, sums, w.class_scale, w.amount, totals, s)
    return _weigh_targets(rows, sums, w.amount, totals, s)


@inline
def has_rows(rows: Array, least: int) -> bool:
    """Whether the node drew at least so many rows."""
    if len(rows) >= least:
        return True
    drawn = 0
    for i in range(len(rows)):
        drawn += draws_of(rows[i])
    return drawn >= least


@compiled
def list_environments(rows: Array, env_end: Array) -> int:
    """Write where each of the node's environments ends, and return their number."""
    n_envs = 0
    for i in range(len(rows) - 1):
        env_end[u64(n_envs)] = i + 1
        n_envs += env_of(rows[i]) != env_of(rows[u64(i + 1)])
    env_end[u64(n_envs)] = len(rows)
    return n_envs + 1


@compiled
def part(
    rows: Array, gathered: Array, pitch: int, split: Record, to: Array, gone_right: Array
) -> int:
    """Write the left rows and then the right ones to `to`, which may be `rows`; count the left."""
    # Adding 1 wraps the missing code round to 0, below every threshold.
    turn = 1 if split.missing == MISSING_LEFT else 0
    limit = np.uint8(split.bin + turn)
    n_left = n_right = 0
    in_eights = len(rows) & -8 if has_shuffles() else 0
    for i in range(0, in_eights, 8):
        bits = bits_above(gathered, i * pitch, pitch, turn, limit)
        n_right += compress(rows, i, bits, gone_right, n_right)
        n_left += compress(rows, i, ~bits, to, n_left)
    for i in range(u64(in_eights), u64(len(rows))):
        to[u64(n_left)] = gone_right[u64(n_right)] = rows[i]
        goes_right: Any = np.uint8(gathered[i * u64(pitch)] + turn) > limit
        n_left, n_right = n_left + (not goes_right), n_right + goes_right
    for i in range(n_right):
        to[u64(n_left + i)] = gone_right[i]
    return n_left
