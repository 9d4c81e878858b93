"""The passes over a node's rows: weigh, count and part them."""

import numpy as np

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import class_of, draws_of, env_of, row_of, u64
from gpuirf._backends.protocol import (
    LEVEL,
    MISSING_CODE,
    MISSING_LEFT,
    N_CODES,
    SQUARE,
    TARGET,
    WEIGHT,
)
from gpuirf._types import Array, Record

from .criteria import gini, variance
from .intrinsics import prefetch
from .workspace import BLOCK

# Rows between asking for a row's codes and reading them: about one trip to memory.
_AHEAD = 16


@inline
def weight_of(entry: int, sums: Array, class_scale: Array, s: Record) -> int:
    if not s.fit.weighted:
        return draws_of(entry)
    scaled = np.int64(sums[row_of(entry), WEIGHT] * class_scale[class_of(entry)])
    return draws_of(entry) * (scaled if scaled > 1 else 1)  # type: ignore[return-value]


@compiled
def weigh_classes(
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
def weigh_targets(
    rows: Array, sums: Array, amount: Array, target: Array, totals: Array, s: Record
) -> bool:
    """Fill `amount`, `target`, `totals` and the node's fields. Return whether y varies there."""
    weight = total = squares = differs = 0
    level = sums[row_of(rows[0]), LEVEL]
    for i in range(len(rows)):
        row, draws = row_of(rows[i]), draws_of(rows[i])
        w, wy = draws * sums[row, WEIGHT], draws * sums[row, TARGET]
        amount[i], target[i] = w, wy
        weight += w
        total += wy
        squares += draws * sums[row, SQUARE]
        differs |= sums[row, LEVEL] ^ level
    totals[WEIGHT], totals[TARGET] = weight, total
    s.node.weight = weight
    s.node.impurity = variance(float(weight), float(total), float(squares), s.fit.square_unit)
    return differs != 0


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
def count_block(
    rows: Array, codes: Array, amount: Array, gathered: Array, histogram: Array, s: Record
) -> None:
    """Gather the block's codes, and add each row's amount to its channel's histograms."""
    width, stride, pack, n_features = s.block.width, s.fit.stride, s.fit.pack, codes.shape[1]
    last = len(rows) - 1
    for i in range(len(rows)):
        ahead = row_of(rows[u64(i + _AHEAD if i + _AHEAD < last else last)]) * n_features
        prefetch(codes, ahead)
        prefetch(codes, ahead + n_features // 2)
        prefetch(codes, ahead + n_features - 1)
        row, add = row_of(rows[i]), amount[i]
        channel = (class_of(rows[i]) >> pack) * (BLOCK * N_CODES)
        for j in range(BLOCK):
            if j >= width:
                break
            code = codes[row, u64(s.block.feature[j])]
            gathered[u64(j * stride + i)] = code
            histogram[u64(channel + j * N_CODES + code)] += add


@compiled
def count_channel(
    values: Array, mask: int, channel: int, gathered: Array, histogram: Array, s: Record
) -> None:
    """Add `values & mask` to one more channel, from the gathered codes."""
    for j in range(s.block.width):
        codes, cells = j * s.fit.stride, (channel * BLOCK + j) * N_CODES
        for i in range(len(values)):
            histogram[u64(cells + gathered[u64(codes + i)])] += values[i] & mask


@compiled
def gather_feature(rows: Array, codes: Array, feature: int, gathered: Array) -> None:
    last = len(rows) - 1
    for i in range(len(rows)):
        ahead = row_of(rows[u64(i + 4 * _AHEAD if i + 4 * _AHEAD < last else last)])
        prefetch(codes, ahead * codes.shape[1] + feature)
        gathered[i] = codes[row_of(rows[i]), u64(feature)]


@compiled
def part(rows: Array, gathered: Array, split: Record, to: Array, gone_right: Array) -> int:
    """Write the left rows and then the right ones to `to`, which may be `rows`; count the left."""
    # Adding 1 wraps the missing code round to 0, below every threshold.
    turn = 1 if split.missing == MISSING_LEFT else 0
    limit = split.bin + turn
    n_left = 0
    for i in range(len(rows)):
        entry = rows[i]
        to[u64(n_left)] = entry
        gone_right[u64(i - n_left)] = entry
        n_left += ((gathered[i] + turn) & MISSING_CODE) <= limit
    for i in range(len(rows) - n_left):
        to[u64(n_left + i)] = gone_right[i]
    return n_left
