"""Judge each feature once, on all rows: does its effect on y differ between environments?

A feature is cut in two at a few places. Each cut has an effect in each environment: a log odds
ratio, or a difference of means. A random-effects model takes the sampling noise out of them.
Instability is how much of the effect in the other environments is gone in the weakest one: 0.5 is
half of it, and from 1 to its cap of 2 it is reversed. It is 0 unless the effects differ far
beyond chance, and it depends on no other feature.
"""

from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import (
    MISSING_CODE,
    N_BUCKETS,
    N_CODES,
    SQUARE,
    TARGET,
    WEIGHT,
    Table,
)
from gpuirf._types import Array

from .effects import Cells, Effects, compare_effects, ratio
from .training import Training

MAX_INSTABILITY = 0.5
REVERSED = 1.0

# In tenths. The median may fall between two edges, so there are up to six cuts in the values.
_DECILES = (1, 3, 5, 7, 9)
_MISSING_BUCKET = N_BUCKETS - 1
_SUMS_AT_ONCE = 1 << 20


class Screen(NamedTuple):
    """The fields of `Effects`, and three more for each feature."""

    instability: Array
    informative: Array
    strength: Array
    effect: Array
    error: Array
    weakest: Array  # the environment where its strength is lowest
    drift: Array  # from 0, the same values everywhere, to 1, where the environment fixes its value
    unjudged: Array  # bool: it varies, but no cut of it has an effect to compare in two places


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


def screen_features(training: Training) -> Screen:
    """Time and memory follow the runs of rows that share an environment and a class."""
    table, y = training.table, training.y
    run_start = table.env_start
    if table.n_classes:
        run_start = np.union1d(run_start, np.flatnonzero(y[1:] != y[:-1]) + 1)
    env = np.searchsorted(table.env_start, run_start[:-1], side="right") - 1
    first_of_env = np.searchsorted(run_start, table.env_start[:-1])
    buckets = np.array([cut_buckets(held) for held in table.bins.weight])
    step = max(1, _SUMS_AT_ONCE // (len(env) * N_BUCKETS))
    parts = []
    for first in range(0, len(buckets), step):
        features = range(first, min(first + step, len(buckets)))
        # As (totals, features, buckets, runs).
        sums = training.backend.tally(table, run_start, buckets, features).transpose(2, 0, 3, 1)
        rows = sums[WEIGHT] / table.units.one
        if table.n_classes:
            # Class weights make no row more certain, so they are taken out again.
            classes = y[run_start[:-1]]
            rows /= training.class_weight[classes]
            found, unjudged = _judge_odds(rows, env, classes, table.n_classes)
        else:
            found, unjudged = _judge_differences(sums, table)
        weakest = np.nan_to_num(found.strength, nan=1.0).round(9).argmin(axis=1)
        by_env = np.add.reduceat(rows, first_of_env, axis=2)
        varies = np.count_nonzero(by_env.sum(axis=2), axis=1) > 1
        parted = np.count_nonzero(by_env, axis=1) > 1
        effect, error = np.where(parted, (found.effect, found.error), np.nan)
        found = found._replace(effect=effect, error=error)
        parts.append((*found, weakest, _drift(by_env), unjudged & varies))
    return Screen(*map(np.concatenate, zip(*parts, strict=True)))


def _sides(sums: Array) -> tuple[Array, Array]:
    """The sums below and above each cut. The last cut is "missing against the rest"."""
    low = np.cumsum(sums, axis=1)
    high = low[:, -2:-1] - low[:, :-1]
    high[:, -1] = sums[:, -1]
    return low[:, :-1], high


def _judge_odds(rows: Array, env: Array, classes: Array, n_classes: int) -> tuple[Effects, Array]:
    """Compare the second class with the first or, if there are more, each with the commonest.

    Each side gets one more row, divided as the classes are in its environment. A cut that leaves an
    environment whole is no evidence there.
    """
    reference = np.bincount(classes, rows[0].sum(axis=0)).round(6).argmax() if n_classes > 2 else 0
    against = np.full(env[-1] + 1, -1)
    against[env[classes == reference]] = np.flatnonzero(classes == reference)
    runs = np.flatnonzero((classes != reference) & (against[env] >= 0))
    runs = runs[np.argsort(classes[runs], kind="stable")]
    cells = Cells(classes[runs], env[runs], len(against))
    (a, b), (c, d) = _sides(rows[..., runs]), _sides(rows[..., against[env[runs]]])
    unjudged = _never_compared(a + c, b + d, cells)
    usable = (a + b > 0) & (c + d > 0) & (a + c > 0) & (b + d > 0)
    own, other = (np.where(usable, ratio(n, a + b + c + d), 1) for n in (a + b, c + d))
    a, b, c, d = a + own, b + own, c + other, d + other
    precision = usable / ((1 / a + 1 / b) + (1 / c + 1 / d))
    return compare_effects(np.log(b * c) - np.log(a * d), precision, cells), unjudged


def _judge_differences(sums: Array, table: Table) -> tuple[Effects, Array]:
    """Judge differences of means. Each side gets one more row, at its environment's mean.

    An environment where y is only smaller, or only noisier, is no sign of instability. So effects
    are judged both in y's units and in each environment's deviations, and the kinder verdict holds.
    """
    weight, target, square = np.add.reduceat(table.sums[:, : SQUARE + 1], table.env_start[:-1]).T
    mean, one = target / weight, table.units.one
    variance = np.maximum(square / weight * table.units.square - mean**2, 0)
    cells = Cells(np.zeros(len(mean)), np.arange(len(mean)), len(mean))
    (wl, wr), (sl, sr) = _sides(sums[WEIGHT]), _sides(sums[TARGET])
    effect = (sr - wr * mean) / (wr + one) - (sl - wl * mean) / (wl + one)
    rows = ((wl > 0) & (wr > 0)) / (one / (wl + one) + one / (wr + one))
    # A small environment's own variance can be far too low, which would look like evidence.
    cautious = np.maximum(variance, np.average(variance, weights=weight))
    raw = compare_effects(effect, ratio(rows, cautious), cells)
    scaled = compare_effects(ratio(effect, np.sqrt(variance)), rows * (variance > 0), cells)
    found = raw._replace(
        instability=np.minimum(raw.instability, scaled.instability),
        informative=raw.informative | scaled.informative,
        effect=raw.effect * table.units.target,
        error=raw.error * table.units.target,
    )
    return found, _never_compared(wl, wr, cells)


def _never_compared(low: Array, high: Array, cells: Cells) -> Array:
    """Whether no cut parts two environments. Missing values count only if nothing else varies."""
    compared = cells.total((low > 0) & (high > 0)).max(axis=2, initial=0) > 1
    values_vary = ((cells.total(low) > 0) & (cells.total(high) > 0))[:, :-1].any(axis=(1, 2))
    return ~np.where(values_vary, compared[:, :-1].any(axis=1), compared[:, -1])


def _drift(rows: Array) -> Array:
    """The root of the share of a feature's Gini impurity that lies between the environments.

    `rows` is (features, buckets, environments). What chance alone would put there is taken out.
    """

    def impurity(counts: Array) -> Array:
        n = counts.sum(axis=1, keepdims=True)
        return (counts * (n - counts) / n).sum(axis=(1, 2))

    n_rows, n_envs = rows[0].sum(), rows.shape[2]
    within = impurity(rows) / max(n_rows - n_envs, 1)
    overall = impurity(rows.sum(axis=2, keepdims=True)) / max(n_rows - 1, 1)
    return np.sqrt(np.maximum(ratio(overall - within, overall), 0))
