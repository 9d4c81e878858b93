"""Sum up each feature of a training set, for `drift_report` to compare new rows with.

It reads a few rows of the table and of each environment, whatever their size. The bins give only
the extremes: their counts are weighted, and new rows come with no weights.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import bdtrc

from gpuirf._backends.protocol import MISSING_CODE, Bins
from gpuirf._model.fitted import N_PERCENTILES, Profile
from gpuirf._types import Array, on_host

from .training import Training

_PAIRS = 1024  # of neighbouring rows, spread evenly over the table
_ENV_PAIRS, _PAIRS_PER_ENV = 4096, (8, 128)  # shared equally among the environments
# An environment with fewer pairs sets what is ordinary only if it differs beyond chance. That takes
# a little less here than a problem does in `drift_report`.
_ENOUGH_PAIRS, _SIGNIFICANCE, _LEAST_CHANCE = 32, 1e-5, 0.05
_APART = 4.0  # the factor between two scales
_FEATURES_AT_ONCE = 256


def profile_of(training: Training) -> Profile:
    env_start = training.table.env_start
    per_env = int(np.clip(_ENV_PAIRS // (len(env_start) - 1), *_PAIRS_PER_ENV))
    # The table keeps the caller's order within each environment and class.
    whole, _ = _pairs(training.order, env_start[[0, -1]], _PAIRS)
    by_env, starts = _pairs(training.order, env_start, per_env)
    parts = []
    for j in range(0, len(training.columns.kinds), _FEATURES_AT_ONCE):
        a, b = (on_host(training.X[rows, j : j + _FEATURES_AT_ONCE]).T for rows in (whole, by_env))
        parts.append(_summarise(np.ascontiguousarray(a), np.ascontiguousarray(b), starts))
    profile = Profile(*(np.concatenate(own, dtype=np.float64) for own in zip(*parts, strict=True)))
    _widen_to_extremes(profile.percentiles, training.table.bins)
    return profile


def _pairs(rows: Array, bounds: Array, most: int) -> tuple[Array, Array]:
    """Pairs of neighbours, spread evenly over each run of `rows`, and where each run's pairs start.

    All the pairs' first rows come before their second ones.
    """
    sizes: Array = np.diff(bounds.astype(np.int64))
    counts = np.clip(sizes - 1, 1, most)
    starts, run = np.cumsum(counts) - counts, np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(run)) - starts[run]
    first = bounds[run] + place * (sizes - 2).clip(0)[run] // (counts - 1).clip(1)[run]
    return rows[np.concatenate([first, np.minimum(first + 1, bounds[run + 1] - 1)])], starts


def _summarise(values: Array, by_env: Array, starts: Array) -> tuple[Array, ...]:
    """The fields of a `Profile`, from each feature's `_pairs`: of the table, and by environment."""
    missing = np.isnan(values)
    n_present = values.shape[1] - missing.sum(axis=1)
    places = np.outer(n_present - 1, np.linspace(0, 1, N_PERCENTILES)).round().astype(np.intp)
    percentiles = np.take_along_axis(np.sort(values), places, axis=1) + 0.0

    def highest_share(count: Callable[[Array, Array], tuple[Array, Array]]) -> Array:
        """Of the pairs that are trials, the hits: in the whole table, or in any one environment."""
        k, n = (
            np.count_nonzero(own, axis=1, keepdims=True) for own in count(*np.hsplit(values, 2))
        )
        usual = k / np.maximum(n, 1)
        k, n = (np.add.reduceat(own, starts, 1, np.int32) for own in count(*np.hsplit(by_env, 2)))
        # Among many small environments, the highest share would be an accident.
        unsure = (n < _ENOUGH_PAIRS) & (k > usual * n)
        chance = np.broadcast_to(usual.clip(_LEAST_CHANCE), k.shape)[unsure]
        k[unsure] *= bdtrc(k[unsure] - 1, n[unsure], chance) < _SIGNIFICANCE
        return np.maximum((k / np.maximum(n, 1)).max(axis=1), usual[:, 0])

    repeats = highest_share(lambda a, b: (a == b, ~np.isnan(a) & ~np.isnan(b)))
    (a, b), (no_a, no_b) = np.hsplit(values, 2), np.hsplit(missing, 2)
    after_a_gap = (no_a & no_b).sum(axis=1) / (no_a.sum(axis=1) + 1)
    gaps = np.maximum(
        after_a_gap, highest_share(lambda _, b: (np.isnan(b), np.ones(b.shape, bool)))
    )

    sizes = np.sort(abs(percentiles))
    typical = sizes[:, [N_PERCENTILES // 2]]
    side_a, side_b = ((own > typical).astype(np.int8) - (own < typical) for own in (abs(a), abs(b)))
    together = side_a * side_b
    clustering = together.sum(axis=1).clip(0) / np.maximum(np.count_nonzero(together, axis=1), 1)
    # One environment on a scale of its own is a cluster too, however few of the rows it has.
    zeros = (sizes[:, :-1] == 0).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(sizes, (zeros + N_PERCENTILES) // 2, axis=1)
    larger = highest_share(lambda _, b: (abs(b) / _APART > middle, abs(b) > 0))
    smaller = highest_share(lambda _, b: ((abs(b) < middle / _APART) & (b != 0), abs(b) > 0))
    clustering[np.maximum(larger, smaller) > 0.5] = 1.0
    return percentiles, missing.mean(axis=1), repeats, gaps, clustering


def _widen_to_extremes(percentiles: Array, bins: Bins) -> None:
    held = bins.weight[:, :MISSING_CODE] > 0
    percentiles[:, 0] = np.minimum(percentiles[:, 0], bins.low[:, 0])
    highest = bins.high.max(axis=1, where=held, initial=-np.inf)
    percentiles[:, -1] = np.maximum(percentiles[:, -1], highest)
