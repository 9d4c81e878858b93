"""From the sums left of each lane to row counts and impurities, pooled or in one environment.

`left` holds `ROW` sums for each channel: one for each of `n` lanes, then the total.
"""

import math

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import TARGET, WEIGHT
from gpuirf._types import Array, Record

from .criteria import gini, smaller, variance_gain
from .intrinsics import exact_float
from .workspace import ROW

VECTOR = 8  # lanes


@inline
def padded(n: int) -> int:
    """n lanes in whole vectors. Nonsense in a few more costs less than a scalar end to a loop."""
    return n if n <= 2 else (n + VECTOR - 1) & -VECTOR


@inline
def class_weight(left: Array, k: int, lane: int, pack: int) -> float:
    word = left[u64((k >> pack) * ROW + lane)]
    return exact_float((word >> (32 * (k & pack))) & (0xFFFFFFFF if pack else -1))


@inline
def target_sums(left: Array, lane: int, n: int) -> tuple[float, float, float, float]:
    """(sl, wl, sr, wr)."""
    sl, wl = left[u64(TARGET * ROW + lane)], left[u64(WEIGHT * ROW + lane)]
    sr, wr = left[u64(TARGET * ROW + n)] - sl, left[u64(WEIGHT * ROW + n)] - wl
    return float(sl), exact_float(wl), float(sr), exact_float(wr)


@compiled
def smaller_children(left: Array, n: int, count_channel: int, s: Record) -> None:
    """Write to `scratch.smaller_child` the size of each lane's smaller child.

    With no count channel (-1) that is its weight, which also serves for a minimum of 1 row.
    """
    n_classes, pack, size = s.fit.n_classes, s.fit.pack, s.scratch.smaller_child
    if count_channel >= 0 or n_classes == 0:
        channel = count_channel if count_channel >= 0 else WEIGHT
        for lane in range(padded(n + 1)):
            size[lane] = exact_float(left[u64(channel * ROW + lane)])
    else:
        for lane in range(padded(n + 1)):
            size[lane] = class_weight(left, 0, lane, pack) + class_weight(left, 1, lane, pack)
        for k in range(2, n_classes):
            for lane in range(padded(n + 1)):
                size[lane] += class_weight(left, k, lane, pack)
    total = size[u64(n)]
    for lane in range(padded(n)):
        size[lane] = smaller(total - size[lane], size[lane])


@compiled
def class_impurities(left: Array, n: int, out: Array, s: Record) -> tuple[float, float]:
    """Write each lane's G to `out`. Return the weight and the impurity of all the rows."""
    fit, scratch = s.fit, s.scratch
    pack = fit.pack
    if fit.n_classes == 2:
        n0, n1 = class_weight(left, 0, n, pack), class_weight(left, 1, n, pack)
        for lane in range(padded(n)):
            l0, l1 = class_weight(left, 0, lane, pack), class_weight(left, 1, lane, pack)
            r0, r1 = n0 - l0, n1 - l1
            out[lane] = gini(l0 * l1, l0 + l1, r0 * r1, r0 + r1)
        return n0 + n1, gini(n0 * n1, n0 + n1, 0.0, 0.0)
    for lane in range(n):
        scratch.wl[lane] = scratch.pl[lane] = scratch.wr[lane] = scratch.pr[lane] = 0.0
    w = pairs = 0.0
    for k in range(fit.n_classes):
        total = class_weight(left, k, n, pack)
        if total == 0.0:
            continue
        pairs += total * w
        w += total
        for lane in range(n):
            part = class_weight(left, k, lane, pack)
            scratch.pl[lane] += part * scratch.wl[lane]
            scratch.pr[lane] += (total - part) * scratch.wr[lane]
            scratch.wl[lane] += part
            scratch.wr[lane] += total - part
    for lane in range(n):
        out[lane] = gini(scratch.pl[lane], scratch.wl[lane], scratch.pr[lane], scratch.wr[lane])
    return w, gini(pairs, w, 0.0, 0.0)


@compiled
def target_impurities(left: Array, n: int, impurity: float, least: float, out: Array) -> None:
    """Write each lane's G, given the impurity of all the rows; +inf if a child is too light."""
    for lane in range(padded(n)):
        sl, wl, sr, wr = target_sums(left, lane, n)
        own = impurity - variance_gain(sl, wl, sr, wr)
        out[lane] = own if smaller(wl, wr) >= least else math.inf
