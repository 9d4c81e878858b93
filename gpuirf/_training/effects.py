"""Compare an effect between environments, with a random-effects model.

Arrays are (features, cuts, cells). A cell is one comparison in one environment. Two classes or a
quantity have one comparison; with more classes, each is compared with the commonest, in only the
environments that hold both.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from gpuirf._types import Array

# The chance, at most, that a feature with the same effect everywhere is called unstable.
_FALSE_ALARM = 0.001
_NEWTON_STEPS = 6


class Effects(NamedTuple):
    instability: Array  # (features,)
    informative: Array  # bool (features,): whether it shows an effect on y, on its own
    # The rest are (features, environments), and NaN where there is nothing to measure.
    strength: Array  # the effect over that in the other environments
    effect: Array  # the mean over the cuts, in log odds or in y's units
    error: Array  # its standard error, at most


class Cells:
    """The cells' layout. They are sorted by comparison."""

    def __init__(self, comparison: Array, env: Array, n_envs: int) -> None:
        _, self._first, self.comparison = np.unique(
            comparison, return_index=True, return_inverse=True
        )
        self.env, n = env, len(env)
        self._envs = sparse.csr_array((np.ones(n), (env, np.arange(n))), shape=(n_envs, n))

    def total(self, values: Array) -> Array:
        """Sum over the environments: (features, cuts, comparisons)."""
        return np.add.reduceat(values.astype(np.float64, copy=False), self._first, axis=-1)

    def each(self, totals: Array) -> Array:
        """Give each cell its comparison's value."""
        return totals[..., self.comparison]

    def by_env(self, values: Array) -> Array:
        """Sum over the cuts and comparisons: (features, environments)."""
        return (self._envs @ values.sum(axis=1).T).T

    def quotient(self, top: Array, bottom: Array) -> Array:
        top, bottom = self.by_env(top), self.by_env(bottom)
        return np.where(bottom > 0, ratio(top, bottom), np.nan)


def ratio(top: Array, bottom: Array) -> Array:
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def compare_effects(effect: Array, precision: Array, cells: Cells) -> Effects:
    n_envs = cells.total(precision > 0)
    degrees = np.maximum(n_envs - 1, 0)
    fixed, q = _pool(effect, precision, cells)
    differs = _beyond_chance(q, degrees)
    common_effect = cells.total(precision * fixed**2)
    informative = differs | _beyond_chance(common_effect, np.minimum(n_envs, 1))

    between = precision * cells.each(_between_variance(effect, precision, degrees, cells))
    weight = precision / (1 + between)
    common, _ = _pool(effect, weight, cells)
    denoised = common + (effect - common) * between / (1 + between)
    of_others = cells.each(cells.total(weight)) - weight

    def in_others(values: Array) -> Array:
        return ratio(cells.each(cells.total(weight * values)) - weight * values, of_others)

    # The slope of an environment's effects on those of each other one, over the cuts.
    shared = precision * cells.each(degrees > 0)
    strength = cells.quotient(
        shared * denoised * in_others(denoised), shared * in_others(denoised**2)
    )
    weakest = np.nan_to_num(strength, nan=1.0).min(axis=1)
    instability = np.where(differs, np.clip(1 - weakest, 0, 2), 0)
    return Effects(instability, informative, strength, *_mean_effects(effect, precision, cells))


def _pool(effect: Array, weight: Array, cells: Cells) -> tuple[Array, Array]:
    """For each cell, the weighted mean over the environments; and the sum of squares about it."""
    mean = cells.each(ratio(cells.total(weight * effect), cells.total(weight)))
    return mean, cells.total(weight * (effect - mean) ** 2)


def _beyond_chance(statistic: Array, degrees: Array) -> Array:
    """Whether any of a feature's chi-squared statistics is, allowing for how many it has."""
    chance = np.where(degrees > 0, special.chdtrc(np.maximum(degrees, 1), statistic), 1.0)
    n_tests = np.maximum(np.count_nonzero(degrees > 0, axis=(1, 2)), 1)
    return np.asarray(chance.min(axis=(1, 2), initial=1.0) * n_tests < _FALSE_ALARM)


def _between_variance(effect: Array, precision: Array, degrees: Array, cells: Cells) -> Array:
    """Paule and Mandel's estimate: the variance at which the effects scatter as expected."""
    variance = np.zeros(degrees.shape)
    for _ in range(_NEWTON_STEPS):
        weight = precision / (1 + precision * cells.each(variance))
        mean, q = _pool(effect, weight, cells)
        slope = cells.total((weight * (effect - mean)) ** 2)
        # Newton's step on 1 / q, which is nearly straight.
        variance = np.maximum(variance + ratio((q - degrees) * q, degrees * slope), 0)
    return variance


def _mean_effects(effect: Array, precision: Array, cells: Cells) -> tuple[Array, Array]:
    """One effect for each feature and environment, for people to read, and its standard error.

    Cuts of a U-shaped effect would cancel, so each is first turned to the sign that most of the
    effect has in the environment with the most evidence.
    """
    clearest = cells.by_env(precision * effect**2).argmax(axis=1)
    evidence = cells.total(precision * effect * (cells.env == clearest[:, None, None]))
    mostly_falls = evidence.sum(axis=(1, 2), keepdims=True) < 0
    turn = cells.each(np.where((evidence < 0) == mostly_falls, 1, -1))
    # Cuts share their rows, so their errors are taken to add up in full.
    mean = cells.quotient(precision * turn * effect, precision)
    return mean, cells.quotient(np.sqrt(precision), precision)
