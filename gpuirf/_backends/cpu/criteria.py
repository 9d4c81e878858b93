"""Split scores from sums. The twin of `kernels/criteria.cuh`, rounding for rounding.

Names: w is a weight, s a sum of weight * target, p a sum over pairs of classes of the product of
their weights; l and r mark the children. In a pair of classes, l1 of n1 and l0 of n0 go left.
`one` is the weight of one row. Weights are whole numbers, so a side that is not empty weighs 1 or
more. An `Accumulator` is the state of a disagreement while it takes in the environments, one at a
time. It starts `EMPTY`. The grower knows the rules only through the five functions at the end.
"""

import math
from typing import TypeAlias

from gpuirf._backends.host.jit import inline
from gpuirf._backends.rules import Criterion

from . import intrinsics

Accumulator: TypeAlias = tuple[float, float, float, float]
EMPTY = (0.0, 0.0, 0.0, 0.0)

# The share of its gain that a stable split can lose. What is left still ranks the splits that have
# lost all they can.
_AT_RISK = 0.95

_INVARIANT, _STABLE = int(Criterion.INVARIANT), int(Criterion.STABLE)
_DIRECTIONAL = int(Criterion.DIRECTIONAL)


@inline
def larger(a: float, b: float) -> float:
    return a if a > b else b


@inline
def smaller(a: float, b: float) -> float:
    return a if a < b else b


@inline
def gini(pl: float, wl: float, pr: float, wr: float) -> float:
    """The children's Gini impurity. One division keeps exact ties exact; an empty child adds 0."""
    a, b = larger(wl, 1.0), larger(wr, 1.0)
    return 2.0 * (pl * b + pr * a) / (a * b * (wl + wr))


@inline
def variance(w: float, s: float, squares: float, square_unit: float) -> float:
    mean = s / w
    return larger(squares / w * square_unit - mean * mean, 0.0)


@inline
def variance_gain(sl: float, wl: float, sr: float, wr: float) -> float:
    """How far a split lowers the mean squared error."""
    gap, w = sl * wr - sr * wl, wl + wr
    return gap * gap / (larger(wl, 1.0) * larger(wr, 1.0) * (w * w))


@inline
def in_order(direction: float, left: float, right: float, lower: float, upper: float) -> bool:
    """Whether two children's values follow a monotonic constraint, inside their parent's bounds."""
    inside = (smaller(left, right) >= lower) & (larger(left, right) <= upper)
    return inside & (direction * (right - left) >= 0.0)


@inline
def ratio_add(
    acc: Accumulator, l1: float, n1: float, l0: float, n0: float, one: float
) -> Accumulator:
    """Invariant classification. It holds the highest and lowest ratio, 0 before any."""
    half = 0.5 * one
    ratio = ((l1 + half) * (n0 + one)) / ((l0 + half) * (n1 + one))
    lowest = intrinsics.lower(acc[1] if acc[1] > 0.0 else ratio, ratio)
    return intrinsics.higher(acc[0], ratio), lowest, acc[2], acc[3]


@inline
def ratio_disagreement(acc: Accumulator) -> float:
    return acc[0] / acc[1] - 1.0 if acc[1] > 0.0 else 0.0


@inline
def shift_add(acc: Accumulator, sl: float, wl: float, sr: float, wr: float) -> Accumulator:
    """Invariant regression. It holds the first shift, two sums about it, and a count."""
    shift = (sl * wr - sr * wl) / (larger(wl, 1.0) * (wl + wr))
    first = acc[0] if acc[3] > 0.0 else shift
    gap = shift - first
    return first, acc[1] + gap, acc[2] + gap * gap, acc[3] + 1.0


@inline
def shift_disagreement(acc: Accumulator) -> float:
    mean = acc[1] / acc[3]
    return larger(acc[2] / acc[3] - mean * mean, 0.0)


@inline
def vote_add(acc: Accumulator, sl: float, wl: float, sr: float, wr: float) -> Accumulator:
    """Directional splitting. It holds the sum of the gaps' signs, and a count."""
    a, b = sl * wr, sr * wl
    return acc[0] + (1.0 if a > b else -1.0 if a < b else 0.0), acc[1], acc[2], acc[3] + 1.0


@inline
def vote_disagreement(acc: Accumulator, impurity: float) -> float:
    """No gain exceeds the impurity, so with a penalty of m environments a vote outweighs it."""
    return impurity * (1.0 - abs(acc[0]) / acc[3])


@inline
def effect_add(acc: Accumulator, effect: float, precision: float) -> Accumulator:
    """Stable forests. It holds three moments of the effect, and how many have any weight."""
    moment = precision * effect
    counted = 1.0 if precision > 0.0 else 0.0
    return acc[0] + precision, acc[1] + moment, acc[2] + moment * effect, acc[3] + counted


@inline
def odds_add(acc: Accumulator, l1: float, n1: float, l0: float, n0: float) -> Accumulator:
    """The effect is Peto's estimate of the log odds ratio, which needs no logarithm.

    A perfect split of even classes gives 4, and of uneven ones any amount more. So it is capped
    there, or a perfect split would seem to differ wherever the classes' shares do.
    """
    r1, r0, n = n1 - l1, n0 - l0, n1 + n0
    margins = (l1 + l0) * (r1 + r0) * (n1 * n0)
    effect = (l1 * r0 - l0 * r1) * (n * n) / larger(margins, 1.0)
    return effect_add(acc, smaller(larger(effect, -4.0), 4.0), margins * (1.0 / (n * n * n)))


@inline
def contrast_add(acc: Accumulator, sl: float, wl: float, sr: float, wr: float) -> Accumulator:
    """The effect is the gap between the children's means."""
    effect = (sl * wr - sr * wl) / (larger(wl, 1.0) * larger(wr, 1.0))
    return effect_add(acc, effect, wl * wr / (wl + wr))


@inline
def evidence_add(pairs: Accumulator, acc: Accumulator, chance: float) -> Accumulator:
    """Add the environments' common effect, and their scatter about it beyond what chance gives.

    `chance` is that for one degree of freedom. Both are squared and weighted by the precision. One
    environment alone is no evidence.
    """
    common = acc[1] * acc[1] / acc[0] if acc[3] > 1.0 else 0.0
    degrees = acc[3] - 1.0
    excess = larger(acc[2] - common - chance * degrees, 0.0)
    scatter = excess * acc[3] / degrees if acc[3] > 1.0 else 0.0
    return pairs[0] + common, pairs[1] + scatter, pairs[2], pairs[3]


@inline
def lost_gain(pairs: Accumulator, gain: float, chance: float) -> float:
    """The gain that is gone where the effect is one standard deviation weaker than usual."""
    uncertainty = pairs[1] + chance
    left = 1.0 - math.sqrt(uncertainty / pairs[0]) if pairs[0] > uncertainty else 0.0
    return _AT_RISK * larger(gain, 0.0) * (1.0 - left * left)


@inline
def class_add(
    rule: int, acc: Accumulator, l1: float, n1: float, l0: float, n0: float, one: float
) -> Accumulator:
    """Take in one environment, for one pair of classes."""
    if rule == _INVARIANT:
        return ratio_add(acc, l1, n1, l0, n0, one)
    if rule == _STABLE:
        return odds_add(acc, l1, n1, l0, n0)
    raise NotImplementedError("This split rule has no disagreement for classes.")


@inline
def class_pair(
    rule: int, pairs: Accumulator, acc: Accumulator, share: float, noise: float
) -> Accumulator:
    """Take in the finished accumulator of one class against the reference.

    `share` is that class's among all but the reference. `noise` is `Rule.noise` times `one`.
    """
    if rule == _INVARIANT:
        return pairs[0] + share * ratio_disagreement(acc), pairs[1], pairs[2], pairs[3]
    if rule == _STABLE:
        return evidence_add(pairs, acc, noise)
    raise NotImplementedError("This split rule has no disagreement for classes.")


@inline
def class_disagreement(rule: int, pairs: Accumulator, gain: float, noise: float) -> float:
    """`gain` is the node's impurity less the split's pooled G."""
    if rule == _INVARIANT:
        return pairs[0]
    if rule == _STABLE:
        return lost_gain(pairs, gain, noise)
    raise NotImplementedError("This split rule has no disagreement for classes.")


@inline
def target_add(
    rule: int, acc: Accumulator, sl: float, wl: float, sr: float, wr: float
) -> Accumulator:
    """Take in one environment. Either child may be empty in it."""
    if rule == _INVARIANT:
        return shift_add(acc, sl, wl, sr, wr)
    if rule == _DIRECTIONAL:
        return vote_add(acc, sl, wl, sr, wr)
    if rule == _STABLE:
        return contrast_add(acc, sl, wl, sr, wr)
    raise NotImplementedError("This split rule has no disagreement for regression.")


@inline
def target_disagreement(
    rule: int, acc: Accumulator, impurity: float, w: float, gain: float, noise: float
) -> float:
    """`impurity` and `w` are the node's. `gain` and `noise` are as for classes."""
    if rule == _INVARIANT:
        return shift_disagreement(acc)
    if rule == _DIRECTIONAL:
        return vote_disagreement(acc, impurity)
    if rule == _STABLE:
        chance = noise * impurity
        return lost_gain(evidence_add(EMPTY, acc, chance), gain, chance)
    raise NotImplementedError("This split rule has no disagreement for regression.")
