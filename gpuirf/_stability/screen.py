"""Judge each feature once, on all rows: does its effect on y differ between environments?

A feature is cut in two at a few places. Each cut has an effect in each environment: a log odds
ratio, or a difference of means. A random-effects model takes the sampling noise out of them.
Instability is how much of the effect in the other environments is gone in the weakest one: 0.5 is
half of it, and from 1 to its cap of 2 it is reversed. It is 0 unless the effects differ far
beyond chance, and it depends on no other feature.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from gpuirf._backends.protocol import (
    MISSING_CODE,
    N_BUCKETS,
    N_CODES,
    SQUARE,
    TARGET,
    WEIGHT,
    Backend,
    Table,
)
from gpuirf._types import Array

MAX_INSTABILITY = 0.5

# The chance, at most, that a feature with the same effect everywhere is called unstable.
_FALSE_ALARM = 0.001
# In tenths. The median may fall between two edges, so there are up to six cuts in the values.
_DECILES = (1, 3, 5, 7, 9)
_MISSING_BUCKET = N_BUCKETS - 1
_NEWTON_STEPS = 6
_CELLS_AT_ONCE = 1 << 21


class Screen(NamedTuple):
    instability: Array  # (features,)
    informative: Array  # bool (features,): whether it shows an effect on y, on its own
    # The rest are (features, environments), and NaN where there is nothing to measure.
    strength: Array  # the effect over that in the other environments
    effect: Array  # the mean over the cuts, in log odds or in y's units
    error: Array  # its standard error, at most


def cut_buckets(held: Array) -> Array:
    """Map a feature's codes to buckets, cut at the edges nearest to `_DECILES` of its weight.

    Every edge is a candidate, so a rare flag is cut too. A tie takes the edge nearer the median,
    which makes the cuts of a negated column the mirror image.
    """
    below = np.cumsum(held[:MISSING_CODE])
    total = below[-1]
    edges = np.flatnonzero((held[:MISSING_CODE] > 0) & (below < total))
    is_cut = np.zeros(N_CODES, bool)
    for decile in _DECILES if len(edges) else ():
        distance = np.abs(10 * below[edges] - decile * total)
        nearest = edges[distance == distance.min()]
        is_cut[1 + (nearest if decile == 5 else nearest[-1 if decile < 5 else 0])] = True
    buckets = np.cumsum(is_cut).astype(np.uint8)
    buckets[MISSING_CODE] = _MISSING_BUCKET
    return buckets


def screen_features(backend: Backend, table: Table, class_weight: Array) -> Screen:
    buckets = np.array([cut_buckets(held) for held in table.bins.weight])
    step = max(1, _CELLS_AT_ONCE // (len(table.env_start) * table.n_totals * N_BUCKETS))
    parts = []
    for first in range(0, len(buckets), step):
        sums = backend.tally(table, buckets, range(first, min(first + step, len(buckets))))
        # From here on, arrays are (features, totals or comparisons, cuts, environments). The last
        # cut is "missing against the rest".
        low = np.cumsum(sums.transpose(0, 2, 3, 1), axis=2)
        high = low[:, :, -2:-1] - low[:, :, :-1]
        high[:, :, -1] = low[:, :, -1] - low[:, :, -2]
        if table.n_classes:
            # Class weights make no row more certain, so they are taken out again.
            scale = table.units.one * np.where(class_weight > 0, class_weight, 1)[:, None, None]
            parts.append(_judge(*_log_odds_ratios(low[:, :, :-1] / scale, high / scale)))
        else:
            parts.append(_judge_differences(low[:, :, :-1], high, table))
    return Screen(*map(np.concatenate, zip(*parts, strict=True)))


def _log_odds_ratios(low: Array, high: Array) -> tuple[Array, Array]:
    """Compare the second class with the first or, if there are more, each with the commonest.

    Each side gets one more row, divided as the classes are in its environment. So a cut that leaves
    an environment whole has the effect 0 there, with the precision of that one row.
    """
    totals = (low + high)[0, :, -1].sum(axis=1)
    reference = totals.argmax() if len(totals) > 2 else 0
    a, b = np.delete(low, reference, axis=1), np.delete(high, reference, axis=1)
    c, d = low[:, [reference]], high[:, [reference]]
    usable = (a + b > 0) & (c + d > 0) & _parts_rows(a + c, b + d)
    own, other = (np.where(usable, _ratio(n, a + b + c + d), 1) for n in (a + b, c + d))
    a, b, c, d = a + own, b + own, c + other, d + other
    return np.log(b * c) - np.log(a * d), usable / ((1 / a + 1 / b) + (1 / c + 1 / d))


def _judge_differences(low: Array, high: Array, table: Table) -> Screen:
    """Judge differences of means. Each side gets one more row, at its environment's mean.

    An environment where y is only smaller, or only noisier, is no sign of instability. So effects
    are judged both in y's units and in each environment's deviations, and the kinder verdict holds.
    """
    weight, target, square = np.add.reduceat(table.sums[:, : SQUARE + 1], table.env_start[:-1]).T
    mean, one = target / weight, table.units.one
    variance = np.maximum(square / weight * table.units.square - mean**2, 0)
    wl, wr = low[:, [WEIGHT]], high[:, [WEIGHT]]
    effect = (high[:, [TARGET]] - wr * mean) / (wr + one) - (low[:, [TARGET]] - wl * mean) / (
        wl + one
    )
    rows = _parts_rows(wl, wr) / (one / (wl + one) + one / (wr + one))
    # A small environment's own variance can be far too low, which would look like evidence.
    raw = _judge(effect, _ratio(rows, np.maximum(variance, np.average(variance, weights=weight))))
    scaled = _judge(_ratio(effect, np.sqrt(variance)), rows * (variance > 0))
    return raw._replace(
        instability=np.minimum(raw.instability, scaled.instability),
        informative=raw.informative | scaled.informative,
        effect=raw.effect * table.units.target,
        error=raw.error * table.units.target,
    )


def _parts_rows(low: Array, high: Array) -> Array:
    """Whether a cut has rows on both sides, in whatever environments."""
    return (_total(low) > 0) & (_total(high) > 0)


def _ratio(top: Array, bottom: Array) -> Array:
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _total(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)


def _pool(effect: Array, weight: Array) -> tuple[Array, Array]:
    """The weighted mean over the environments, and the weighted sum of squares about it."""
    mean = _ratio(_total(weight * effect), _total(weight))
    return mean, _total(weight * (effect - mean) ** 2)


def _beyond_chance(statistic: Array, degrees: Array) -> Array:
    """Whether any of a feature's chi-squared statistics is, allowing for how many it has."""
    chance = np.where(degrees > 0, special.chdtrc(np.maximum(degrees, 1), statistic), 1.0)
    n_tests = np.maximum(np.count_nonzero(degrees > 0, axis=(1, 2, 3)), 1)
    return np.asarray(chance.min(axis=(1, 2, 3), initial=1.0) * n_tests < _FALSE_ALARM)


def _between_variance(effect: Array, precision: Array, degrees: Array) -> Array:
    """Paule and Mandel's estimate: the variance at which the effects scatter as expected."""
    variance = np.zeros(degrees.shape)
    for _ in range(_NEWTON_STEPS):
        weight = precision / (1 + precision * variance)
        mean, q = _pool(effect, weight)
        slope = _total((weight * (effect - mean)) ** 2)
        # Newton's step on 1 / q, which is nearly straight.
        variance = np.maximum(variance + _ratio((q - degrees) * q, degrees * slope), 0)
    return variance


def _judge(effect: Array, precision: Array) -> Screen:
    n_envs = _total(precision > 0)
    degrees = np.maximum(n_envs - 1, 0)
    fixed, q = _pool(effect, precision)
    differs = _beyond_chance(q, degrees)
    informative = differs | _beyond_chance(fixed**2 * _total(precision), np.minimum(n_envs, 1))

    between = precision * _between_variance(effect, precision, degrees)
    weight = precision / (1 + between)
    common, _ = _pool(effect, weight)
    denoised = common + (effect - common) * between / (1 + between)

    def in_others(values: Array) -> Array:
        return _ratio(_total(weight * values) - weight * values, _total(weight) - weight)

    # The slope of an environment's effects on those of each other one, over the cuts.
    precision_shared = precision * (degrees > 0)
    strength = _quotient(
        precision_shared * denoised * in_others(denoised), precision_shared * in_others(denoised**2)
    )
    weakest = np.nan_to_num(strength, nan=1.0).min(axis=1)
    instability = np.where(differs, np.clip(1 - weakest, 0, 2), 0)
    return Screen(instability, informative, strength, *_mean_effects(effect, precision))


def _quotient(top: Array, bottom: Array) -> Array:
    """The ratio of two sums over the cuts, for each feature and environment."""
    top, bottom = top.sum(axis=(1, 2)), bottom.sum(axis=(1, 2))
    return np.where(bottom > 0, _ratio(top, bottom), np.nan)


def _mean_effects(effect: Array, precision: Array) -> tuple[Array, Array]:
    """One effect for each feature and environment, for people to read, and its standard error.

    Cuts of a U-shaped effect would cancel, so each is first turned to the sign that most of the
    effect has in the environment with the most evidence.
    """
    clearest = (precision * effect**2).sum(axis=(1, 2), keepdims=True).argmax(axis=3, keepdims=True)
    pull = np.take_along_axis(precision * effect, clearest, axis=3)
    turn = np.where((pull < 0) == (pull.sum(axis=(1, 2), keepdims=True) < 0), 1, -1)
    # Cuts share their rows, so their errors are taken to add up in full.
    return _quotient(precision * turn * effect, precision), _quotient(np.sqrt(precision), precision)
