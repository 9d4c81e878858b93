"""Run the split rule's disagreement over the lanes: take in one environment, or finish.

`accumulators` holds an `Accumulator` for each class and lane, as four rows of `ROW` floats for each
class. A class is compared with a reference: class 0 if there are two, and otherwise the node's
commonest. The commonest's own place then gathers the pairs. Regression has the one accumulator.
"""

from gpuirf._backends.host.jit import compiled, inline, specialised
from gpuirf._backends.host.sampling import class_of, u64
from gpuirf._backends.rules import RULES
from gpuirf._types import Array, Record

from .criteria import (
    EMPTY,
    Accumulator,
    class_add,
    class_disagreement,
    class_pair,
    target_add,
    target_disagreement,
)
from .lanes import class_weight, padded, target_sums
from .workspace import ROW

# A copy of a loop for each rule, so that no lane branches on it.
_for_each_rule = specialised([number for number, rule in RULES.items() if rule.has_disagreement])


@inline
def load(accumulators: Array, k: int, lane: int) -> Accumulator:
    at = k * 4 * ROW + lane
    return (
        accumulators[u64(at)],
        accumulators[u64(at + ROW)],
        accumulators[u64(at + 2 * ROW)],
        accumulators[u64(at + 3 * ROW)],
    )


@inline
def store(accumulators: Array, k: int, lane: int, acc: Accumulator) -> None:
    at = k * 4 * ROW + lane
    accumulators[u64(at)] = acc[0]
    accumulators[u64(at + ROW)] = acc[1]
    accumulators[u64(at + 2 * ROW)] = acc[2]
    accumulators[u64(at + 3 * ROW)] = acc[3]


@inline
def run_end(rows: Array, at: int, end: int, pack: int) -> int:
    """Where one environment's rows leave the class of `rows[at]` or, if packed, its channel."""
    own = class_of(rows[u64(at)]) >> pack
    while at < end and class_of(rows[u64(at)]) >> pack == own:
        at += 1
    return at


@_for_each_rule
def _add(rule: int, rows: Array, left: Array, accumulators: Array, n: int, s: Record) -> None:
    n_classes, pack, one = s.fit.n_classes, s.fit.pack, s.fit.one
    if n_classes == 0:
        for lane in range(padded(n)):
            sl, wl, sr, wr = target_sums(left, lane, n)
            store(
                accumulators, 0, lane, target_add(rule, load(accumulators, 0, lane), sl, wl, sr, wr)
            )
        return
    reference = 0 if n_classes == 2 else s.node.commonest
    n0 = class_weight(left, reference, n, pack)
    at = 0
    while at < len(rows):
        k = 1 if n_classes == 2 else class_of(rows[u64(at)])
        at = len(rows) if n_classes == 2 else run_end(rows, at, len(rows), 0)
        n1 = class_weight(left, k, n, pack)
        if k == reference or (n_classes > 2 and n0 * n1 == 0.0):
            continue
        for lane in range(padded(n)):
            l1, l0 = class_weight(left, k, lane, pack), class_weight(left, reference, lane, pack)
            store(
                accumulators,
                k,
                lane,
                class_add(rule, load(accumulators, k, lane), l1, n1, l0, n0, one),
            )


@_for_each_rule
def _finish(
    rule: int, accumulators: Array, k: int, share: float, n: int, out: Array, s: Record
) -> None:
    impurity, w, noise = s.node.impurity, s.node.weight, s.fit.noise * s.fit.one
    if s.fit.n_classes > 2:
        for lane in range(n):
            pairs = load(accumulators, s.node.commonest, lane)
            pairs = class_pair(rule, pairs, load(accumulators, k, lane), share, noise)
            store(accumulators, s.node.commonest, lane, pairs)
            out[lane] = class_disagreement(rule, pairs, impurity - s.lanes.pooled[lane], noise)
    elif s.fit.n_classes:
        for lane in range(n):
            pairs = class_pair(rule, EMPTY, load(accumulators, k, lane), share, noise)
            out[lane] = class_disagreement(rule, pairs, impurity - s.lanes.pooled[lane], noise)
    else:
        for lane in range(n):
            gain = impurity - s.lanes.pooled[lane]
            out[lane] = target_disagreement(
                rule, load(accumulators, k, lane), impurity, w, gain, noise
            )


@inline
def add_environment(rows: Array, left: Array, accumulators: Array, n: int, s: Record) -> None:
    """Take in the environment that has these `rows`, whose sums are in `left`."""
    _add(s.fit.criterion, rows, left, accumulators, n, s)


@compiled
def add_disagreement(
    accumulators: Array, k: int, share: float, n: int, out: Array, s: Record
) -> None:
    """Take in class k as it stands, and write to `out` the disagreement of the classes so far."""
    _finish(s.fit.criterion, accumulators, k, share, n, out, s)


@inline
def finish_disagreements(accumulators: Array, totals: Array, n: int, s: Record) -> None:
    """Write `lanes.disagreement`, and clear the accumulators for their next use."""
    n_classes, node = s.fit.n_classes, s.node
    for k in range(1 if n_classes == 2 else 0, n_classes if n_classes else 1):
        share = 1.0
        if n_classes > 2:
            if totals[k] == 0 or k == node.commonest:
                continue
            share = totals[k] / (node.weight - totals[u64(node.commonest)])
        add_disagreement(accumulators, k, share, n, s.lanes.disagreement, s)
        for lane in range(padded(n)):
            store(accumulators, k, lane, EMPTY)
    for lane in range(n if n_classes > 2 else 0):
        store(accumulators, node.commonest, lane, EMPTY)
