"""The passes over a node's rows: list, weigh and part them."""

from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import class_of, draw_places, draws_of, env_of, row_of, u64
from gpuirf._backends.protocol import LEVEL, N_SUMS, SQUARE, TARGET, WEIGHT
from gpuirf._types import Array, Record

from .criteria import gini
from .intrinsics import HAS_SHUFFLES, bits_above, compress, peek, prefetch
from .workspace import CLASSES, FAR_AHEAD

# With more rows than this in each environment, bisection finds their ends sooner than a pass does.
_SEARCHED_ROWS = 64
_CACHED_ROWS = 1 << 16  # the sums of up to this many rows need no prefetching


class Draws(NamedTuple):
    """What decides a tree's sample, as in `Table` and `Plan`."""

    entries: Array
    place: Array
    env_start: Array
    draw_start: Array
    seed: int
    bootstrap: bool


@compiled
def list_entries(draws: Draws, tree: int, drawn: Array, sample: Array) -> int:
    """Write the entries of the tree's rows to `sample`, and count them. `drawn` is working room."""
    entries, env_start, draw_start = draws.entries, draws.env_start, draws.draw_start
    size, whole_envs = 0, not draws.bootstrap
    for env in range(len(env_start) - 1):
        n_draws = draw_start[env + 1] - draw_start[env]
        whole_envs &= n_draws == 0 or n_draws == env_start[env + 1] - env_start[env]
    if whole_envs:
        for env in range(len(env_start) - 1):
            given, to = entries[env_start[env] :], sample[draw_start[env] :]
            for i in range(draw_start[env + 1] - draw_start[env]):
                to[i] = given[i] | 1
        return draw_start[-1]
    draw_places(draws.seed, tree, draws.bootstrap, env_start, draw_start, drawn)
    for row in range(len(entries)):
        times = drawn[u64(draws.place[row])]
        sample[u64(size)] = entries[row] | times
        size += times > 0
    return size


@inline
def weight_of(entry: int, sums: Array, class_scale: Array, s: Record) -> int:
    if not s.fit.weighted:
        return draws_of(entry)
    scaled = np.int64(sums[row_of(entry), WEIGHT] * class_scale[class_of(entry)])
    return draws_of(entry) * (scaled if scaled > 1 else 1)  # type: ignore[return-value]


@compiled
def weigh_classes(
    rows: Array, sums: Array, class_scale: Array, amount: Array, totals: Array, s: Record
) -> None:
    """Fill `amount`, `totals` and the node's fields."""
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


@inline
def _weigh_targets(plain: bool, rows: Array, sums: Array, amount: Array) -> tuple[int, int, int]:
    weight = total = squares = 0
    for i in range(len(rows)):
        if not plain:
            prefetch(sums, row_of(peek(rows, i + FAR_AHEAD)) * N_SUMS)
        at, draws = row_of(rows[i]) * N_SUMS, 1 if plain else draws_of(rows[i])
        w, wy = draws * peek(sums, at + WEIGHT), draws * peek(sums, at + TARGET)
        squares += draws * peek(sums, at + SQUARE)
        amount[u64(2 * i)], amount[u64(2 * i + 1)] = w, wy
        weight += w
        total += wy
    return weight, total, squares


@compiled
def weigh_targets(rows: Array, sums: Array, amount: Array, s: Record) -> tuple[int, int, int]:
    """Fill `amount`, and return the sums of WEIGHT, TARGET and SQUARE."""
    if s.fit.bootstrap or len(sums) > _CACHED_ROWS:
        return _weigh_targets(False, rows, sums, amount)
    return _weigh_targets(True, rows, sums, amount)


@inline
def is_mixed(rows: Array, sums: Array, s: Record) -> bool:
    """Whether y varies among the node's rows."""
    if CLASSES:
        return s.node.impurity > 0.0
    level, i = sums[row_of(rows[0]), LEVEL], 1
    while i < len(rows) and sums[row_of(rows[u64(i)]), LEVEL] == level:
        i += 1
    return i < len(rows)


@inline
def has_rows(rows: Array, least: int) -> bool:
    """Whether the node drew at least so many rows."""
    if len(rows) >= least:
        return True
    drawn = 0
    for i in range(len(rows)):
        drawn += draws_of(rows[i])
    return drawn >= least


@inline
def end_of_environment(rows: Array, at: int) -> int:
    """Where the rows leave the environment of `rows[at]`."""
    env, n = env_of(rows[u64(at)]), len(rows) - at
    while n > 1:
        at += (n >> 1) if env_of(rows[u64(at + (n >> 1))]) == env else 0
        n -= n >> 1
    return at + 1


@compiled
def list_environments(rows: Array, env_end: Array) -> int:
    """Write where each of the node's environments ends, and return their number."""
    n_envs = 0
    if len(rows) > _SEARCHED_ROWS * (env_of(rows[-1]) - env_of(rows[0]) + 1):
        end = 0
        while end < len(rows):
            end = env_end[u64(n_envs)] = end_of_environment(rows, end)
            n_envs += 1
        return n_envs
    for i in range(len(rows) - 1):
        env_end[u64(n_envs)] = i + 1
        n_envs += env_of(rows[i]) != env_of(rows[u64(i + 1)])
    env_end[u64(n_envs)] = len(rows)
    return n_envs + 1


@inline
def test_of(last_left: int, missing_left: bool) -> tuple[int, int]:
    """(turn, limit): a code goes right if it is above the limit once the turn is added.

    Adding 1 wraps the missing code round to 0, below every threshold.
    """
    return int(missing_left), last_left + missing_left


@compiled
def send_to_leaves(
    rows: Array, gathered: Array, pitch: int, turn: int, limit: int, left_leaf: int, leaf_of: Array
) -> None:
    for i in range(len(rows)):
        goes_right: Any = np.uint8(gathered[u64(i * pitch)] + turn) > np.uint8(limit)
        leaf_of[row_of(rows[i])] = left_leaf + goes_right


@compiled
def weigh_left(
    n_rows: int, gathered: Array, pitch: int, turn: int, limit: int, amount: Array
) -> tuple[int, int]:
    """The WEIGHT and TARGET of those weighed rows that go left."""
    weight = total = 0
    for i in range(n_rows):
        mask = np.int64(np.uint8(gathered[u64(i * pitch)] + turn) > np.uint8(limit)) - 1
        weight += amount[u64(2 * i)] & mask
        total += amount[u64(2 * i + 1)] & mask
    return weight, total


@compiled
def part(
    rows: Array, gathered: Array, pitch: int, turn: int, limit: int, to: Array, gone_right: Array
) -> int:
    """Write the left rows and then the right ones to `to`, which may be `rows`; count the left."""
    n_left = n_right = in_eights = 0
    if HAS_SHUFFLES:
        in_eights = len(rows) & -8
        for i in range(0, in_eights, 8):
            bits = bits_above(gathered, i * pitch, pitch, turn, limit)
            n_right += compress(rows, i, bits, gone_right, n_right)
            n_left += compress(rows, i, ~bits, to, n_left)
    for i in range(u64(in_eights), u64(len(rows))):
        to[u64(n_left)] = gone_right[u64(n_right)] = rows[i]
        goes_right: Any = np.uint8(gathered[i * u64(pitch)] + turn) > np.uint8(limit)
        n_left, n_right = n_left + (not goes_right), n_right + goes_right
    for i in range(n_right):
        to[u64(n_left + i)] = gone_right[i]
    return n_left
