"""Split scores from sums. The twin of `kernels/criteria.cuh`, rounding for rounding.

Names: w is a weight, s a sum of weight * target, p a sum over pairs of classes of the product of
their weights; l and r mark the children. In a pair of classes, l1 of n1 and l0 of n0 go left.
`one` is the weight of one row. Weights are whole numbers, so a side that is not empty weighs 1 or
more. A `Fold` is the state of a loss while it takes in the environments, one at a time. It
starts `EMPTY`. The grower knows the losses only through the five functions at the end.
"""

import math
from typing import TypeAlias

from gpuirf._backends.host.jit import inline
from gpuirf._backends.rules import Criterion

from . import intrinsics

Fold: TypeAlias = tuple[float, float, float, float]
EMPTY = (0.0, 0.0, 0.0, 0.0)

# The share of its gain that a stable split can lose. The rest ranks those that nothing confirms.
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
def ratio_add(fold: Fold, l1: float, n1: float, l0: float, n0: float, one: float) -> Fold:
    """Invariant classification. The fold holds the highest and lowest ratio, 0 before any."""
    half = 0.5 * one
    ratio = ((l1 + half) * (n0 + one)) / ((l0 + half) * (n1 + one))
    lowest = intrinsics.lower(fold[1] if fold[1] > 0.0 else ratio, ratio)
    return intrinsics.higher(fold[0], ratio), lowest, fold[2], fold[3]


@inline
def ratio_loss(fold: Fold) -> float:
    return fold[0] / fold[1] - 1.0 if fold[1] > 0.0 else 0.0


@inline
def shift_add(fold: Fold, sl: float, wl: float, sr: float, wr: float) -> Fold:
    """Invariant regression. The fold holds the first shift, two sums about it, and a count."""
    shift = (sl * wr - sr * wl) / (larger(wl, 1.0) * (wl + wr))
    first = fold[0] if fold[3] > 0.0 else shift
    gap = shift - first
    return first, fold[1] + gap, fold[2] + gap * gap, fold[3] + 1.0


@inline
def shift_loss(fold: Fold) -> float:
    mean = fold[1] / fold[3]
    return larger(fold[2] / fold[3] - mean * mean, 0.0)


@inline
def vote_add(fold: Fold, sl: float, wl: float, sr: float, wr: float) -> Fold:
    """Directional splitting. The fold holds the sum of the gaps' signs, and a count."""
    a, b = sl * wr, sr * wl
    return fold[0] + (1.0 if a > b else -1.0 if a < b else 0.0), fold[1], fold[2], fold[3] + 1.0


@inline
def vote_loss(fold: Fold, impurity: float) -> float:
    """No gain exceeds the impurity, so with a penalty of m environments a vote outweighs it."""
    return impurity * (1.0 - abs(fold[0]) / fold[3])


@inline
def effect_add(fold: Fold, effect: float, precision: float) -> Fold:
    """Stable forests. The fold holds three moments of the effect, and how many have any weight."""
    moment = precision * effect
    counted = 1.0 if precision > 0.0 else 0.0
    return fold[0] + precision, fold[1] + moment, fold[2] + moment * effect, fold[3] + counted


@inline
def odds_add(fold: Fold, l1: float, n1: float, l0: float, n0: float) -> Fold:
    """The effect is Peto's estimate of the log odds ratio, which needs no logarithm.

    A perfect split of even classes gives 4, and of uneven ones any amount more. So it is capped
    there, or a perfect split would seem to differ wherever the classes' shares do.
    """
    r1, r0, n = n1 - l1, n0 - l0, n1 + n0
    margins = (l1 + l0) * (r1 + r0) * (n1 * n0)
    effect = (l1 * r0 - l0 * r1) * (n * n) / larger(margins, 1.0)
    return effect_add(fold, smaller(larger(effect, -4.0), 4.0), margins * (1.0 / (n * n * n)))


@inline
def contrast_add(fold: Fold, sl: float, wl: float, sr: float, wr: float) -> Fold:
    """The effect is the gap between the children's means."""
    effect = (sl * wr - sr * wl) / (larger(wl, 1.0) * larger(wr, 1.0))
    return effect_add(fold, effect, wl * wr / (wl + wr))


@inline
def evidence_add(pairs: Fold, fold: Fold, chance: float) -> Fold:
    """Add a fold's common effect, and its scatter between environments beyond `chance` a degree.

    Both are squared and weighted by the precision. One environment alone is no evidence.
    """
    common = fold[1] * fold[1] / fold[0] if fold[3] > 1.0 else 0.0
    degrees = fold[3] - 1.0
    excess = larger(fold[2] - common - chance * degrees, 0.0)
    scatter = excess * fold[3] / degrees if fold[3] > 1.0 else 0.0
    return pairs[0] + common, pairs[1] + scatter, pairs[2], pairs[3]


@inline
def lost_gain(pairs: Fold, gain: float, chance: float) -> float:
    """The gain that is gone where the effect is one standard deviation weaker than usual."""
    doubt = pairs[1] + chance
    left = 1.0 - math.sqrt(doubt / pairs[0]) if pairs[0] > doubt else 0.0
    return _AT_RISK * larger(gain, 0.0) * (1.0 - left * left)


@inline
def class_add(
    rule: int, fold: Fold, l1: float, n1: float, l0: float, n0: float, one: float
) -> Fold:
    """Take in one environment, for one pair of classes."""
    if rule == _INVARIANT:
        return ratio_add(fold, l1, n1, l0, n0, one)
    if rule == _STABLE:
        return odds_add(fold, l1, n1, l0, n0)
    raise NotImplementedError("This split rule has no loss for classes.")


@inline
def class_pair(rule: int, pairs: Fold, fold: Fold, share: float, noise: float) -> Fold:
    """Take in the finished fold of one class against the reference.

    `share` is that class's among all but the reference. `noise` is `Rule.noise` times `one`.
    """
    if rule == _INVARIANT:
        return pairs[0] + share * ratio_loss(fold), pairs[1], pairs[2], pairs[3]
    if rule == _STABLE:
        return evidence_add(pairs, fold, noise)
    raise NotImplementedError("This split rule has no loss for classes.")


@inline
def class_loss(rule: int, pairs: Fold, gain: float, noise: float) -> float:
    """`gain` is the node's impurity less the split's pooled G."""
    if rule == _INVARIANT:
        return pairs[0]
    if rule == _STABLE:
        return lost_gain(pairs, gain, noise)
    raise NotImplementedError("This split rule has no loss for classes.")


@inline
def target_add(rule: int, fold: Fold, sl: float, wl: float, sr: float, wr: float) -> Fold:
    """Take in one environment. Either child may be empty in it."""
    if rule == _INVARIANT:
        return shift_add(fold, sl, wl, sr, wr)
    if rule == _DIRECTIONAL:
        return vote_add(fold, sl, wl, sr, wr)
    if rule == _STABLE:
        return contrast_add(fold, sl, wl, sr, wr)
    raise NotImplementedError("This split rule has no loss for regression.")


@inline
def target_loss(
    rule: int, fold: Fold, impurity: float, w: float, gain: float, noise: float
) -> float:
    """`impurity` and `w` are the node's. `gain` and `noise` are as for classes."""
    if rule == _INVARIANT:
        return shift_loss(fold)
    if rule == _DIRECTIONAL:
        return vote_loss(fold, impurity)
    if rule == _STABLE:
        chance = noise * impurity
        return lost_gain(evidence_add(EMPTY, fold, chance), gain, chance)
    raise NotImplementedError("This split rule has no loss for regression.")
