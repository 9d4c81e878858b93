"""Sum up each feature of a training set, for `drift_report` to compare new rows with.

It reads a fixed number of rows, whatever the size of the table. The bins give only the extremes:
their counts are weighted, and new rows come with no weights.
"""

from weakref import WeakKeyDictionary

import numpy as np

from gpuirf._backends.protocol import MISSING_CODE, Bins
from gpuirf._model.fitted import N_PERCENTILES, Profile
from gpuirf._types import Array, on_host

from .training import Training

_PAIRS = 1024  # of neighbouring rows, spread evenly over the table
_LEAST_PAIRS = 12  # in an environment that is judged on its own
_FEATURES_AT_ONCE = 256

_FOUND: WeakKeyDictionary[Training, Profile] = WeakKeyDictionary()


def profile_of(training: Training) -> Profile:
    """Worked out once, for all the models that share a training set."""
    if training not in _FOUND:
        _FOUND[training] = _measure(training)
    return _FOUND[training]


def _measure(training: Training) -> Profile:
    n_rows, n_features = len(training.order), len(training.columns.kinds)
    n_pairs = min(_PAIRS, (n_rows + 1) // 2)
    first = np.arange(n_pairs) * max(n_rows - 2, 0) // max(n_pairs - 1, 1)
    # The table keeps the caller's order within each environment and class.
    rows = training.order[np.concatenate([first, np.minimum(first + 1, n_rows - 1)])]
    env_start = np.unique(first.searchsorted(training.table.env_start))
    parts = [
        _summarise(on_host(training.X[rows, j : j + _FEATURES_AT_ONCE]).T, env_start)
        for j in range(0, n_features, _FEATURES_AT_ONCE)
    ]
    profile = Profile(*(np.concatenate(own, dtype=np.float64) for own in zip(*parts, strict=True)))
    _widen_to_extremes(profile.percentiles, training.table.bins)
    return profile


def _summarise(values: Array, env_start: Array) -> tuple[Array, ...]:
    """The fields of a `Profile`. A feature's row of `values` has the pairs' firsts, then seconds.

    Environment e owns the pairs `env_start[e]:env_start[e + 1]`.
    """
    values = np.ascontiguousarray(values)
    missing = np.isnan(values)
    n_present = values.shape[1] - missing.sum(axis=1)
    places = np.outer(n_present - 1, np.linspace(0, 1, N_PERCENTILES)).round().astype(np.intp)
    percentiles = np.take_along_axis(np.sort(values), places, axis=1) + 0.0

    def highest_share(hits: Array, trials: Array) -> Array:
        """Of the trials that are hits: in the whole table, or in any one environment."""
        k, n = (np.add.reduceat(a, env_start[:-1], axis=1, dtype=np.int32) for a in (hits, trials))
        by_env = np.where(n >= _LEAST_PAIRS, k / np.maximum(n, 1), 0.0)
        return np.maximum(by_env.max(axis=1), k.sum(axis=1) / np.maximum(n.sum(axis=1), 1))

    (a, b), (no_a, no_b) = np.hsplit(values, 2), np.hsplit(missing, 2)
    repeats = highest_share(a == b, ~(no_a | no_b))
    after_a_gap = (no_a & no_b).sum(axis=1) / (no_a.sum(axis=1) + 1)
    gaps = np.maximum(after_a_gap, highest_share(no_b, np.ones_like(no_b)))
    typical = np.sort(abs(percentiles))[:, [N_PERCENTILES // 2]]
    side_a, side_b = ((own > typical).astype(np.int8) - (own < typical) for own in (abs(a), abs(b)))
    together = side_a * side_b
    clustering = together.sum(axis=1).clip(0) / np.maximum(np.count_nonzero(together, axis=1), 1)
    return percentiles, missing.mean(axis=1), repeats, gaps, clustering


def _widen_to_extremes(percentiles: Array, bins: Bins) -> None:
    held = bins.weight[:, :MISSING_CODE] > 0
    percentiles[:, 0] = np.minimum(percentiles[:, 0], bins.low[:, 0])
    highest = bins.high.max(axis=1, where=held, initial=-np.inf)
    percentiles[:, -1] = np.maximum(percentiles[:, -1], highest)
