"""From the sums left of each lane to row counts and impurities, pooled or in one environment.

`left` holds `ROW` sums for each channel: one for each of `n` lanes, then the total.
"""

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import TARGET, WEIGHT
from gpuirf._types import Array, Record

from .criteria import gini, variance_gain
from .intrinsics import exact_float
from .workspace import ROW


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
    """Write to `s.rows` the size of each lane's smaller child.

    With no count channel (-1) that is its weight, which also serves for a minimum of 1 row.
    """
    pack = s.pack
    if count_channel >= 0 or s.n_classes == 0:
        channel = count_channel if count_channel >= 0 else WEIGHT
        for lane in range(n + 1):
            s.rows[lane] = exact_float(left[u64(channel * ROW + lane)])
    else:
        for lane in range(n + 1):
            s.rows[lane] = class_weight(left, 0, lane, pack) + class_weight(left, 1, lane, pack)
        for k in range(2, s.n_classes):
            for lane in range(n + 1):
                s.rows[lane] += class_weight(left, k, lane, pack)
    total = s.rows[u64(n)]
    for lane in range(n):
        rest = total - s.rows[lane]
        s.rows[lane] = rest if rest < s.rows[lane] else s.rows[lane]


@compiled
def class_impurities(left: Array, n: int, out: Array, s: Record) -> tuple[float, float]:
    """Write each lane's G to `out`. Return the weight and the impurity of all the rows."""
    pack = s.pack
    if s.n_classes == 2:
        n0, n1 = class_weight(left, 0, n, pack), class_weight(left, 1, n, pack)
        for lane in range(n):
            l0, l1 = class_weight(left, 0, lane, pack), class_weight(left, 1, lane, pack)
            r0, r1 = n0 - l0, n1 - l1
            out[lane] = gini(l0 * l1, l0 + l1, r0 * r1, r0 + r1)
        return n0 + n1, gini(n0 * n1, n0 + n1, 0.0, 0.0)
    for lane in range(n):
        s.wl[lane] = s.pl[lane] = s.wr[lane] = s.pr[lane] = 0.0
    w = pairs = 0.0
    for k in range(s.n_classes):
        total = class_weight(left, k, n, pack)
        if total == 0.0:
            continue
        pairs += total * w
        w += total
        for lane in range(n):
            part = class_weight(left, k, lane, pack)
            s.pl[lane] += part * s.wl[lane]
            s.pr[lane] += (total - part) * s.wr[lane]
            s.wl[lane] += part
            s.wr[lane] += total - part
    for lane in range(n):
        out[lane] = gini(s.pl[lane], s.wl[lane], s.pr[lane], s.wr[lane])
    return w, gini(pairs, w, 0.0, 0.0)


@compiled
def target_impurities(left: Array, n: int, impurity: float, out: Array) -> None:
    """Write each lane's G to `out`, given the impurity of all the rows."""
    for lane in range(n):
        sl, wl, sr, wr = target_sums(left, lane, n)
        out[lane] = impurity - variance_gain(sl, wl, sr, wr)
