"""What is at stake in trusting some features, measured on held-out environments.

Small boosters are fitted with the features and without them. In each held-out environment, the
error without them is regressed on what they add. A slope near 1 everywhere means that they hold.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import Criterion
from gpuirf._fit.boosting import BoostingRun, row_weights
from gpuirf._fit.losses import SquaredError, log_loss
from gpuirf._fit.settings import BoostSettings, TreeSettings
from gpuirf._fit.training import Training
from gpuirf._fit.validation import Checkpoint, Fold, environment_folds, sample_rows, side_by_side
from gpuirf._types import Array

_ROWS, _FOLDS = 10_000, 5
_TREES = TreeSettings(Criterion.STABLE, 1, 0.0, max_depth=5, max_features=0.5, bootstrap=False)
_ROUNDS, _LEARNING_RATE = 14, 0.3
_LEAF_SHARE = 0.02  # of the weight. Large leaves keep noise out of what the features add.
_LEAST_ROWS = 20  # in an environment, for its slope to count
# No slope counts as surer than this variance, or the largest environment would decide alone.
_SLOPE_VARIANCE = 0.01


class Stake(NamedTuple):
    # The share of the error that rides on the features: the size of what they add, times how far
    # its slope varies beyond chance.
    share: float
    weak_slope: float  # one standard deviation under the mean slope


class StakeTrial:
    """Without `sampled` it takes every row, so that a weight of 3 stays equal to three copies."""

    def __init__(self, training: Training, features: Array, sampled: bool) -> None:
        n_classes = training.table.n_classes
        self._loss = log_loss(n_classes) if n_classes else SquaredError()
        self._sample = sample_rows(training, _ROWS if sampled else len(training.y))
        self._folds = environment_folds(self._sample, training.in_time, _FOLDS)
        self._features = features
        self._with_all: dict[int, tuple[Array, Array]] | None = None

    def measure(self, distrusted: Array) -> Stake | None:
        """None if fewer than two environments give a slope."""
        if self._with_all is None:
            self._with_all = self._gradients(self._features)
        without = self._gradients(self._features & ~distrusted)
        found = [
            slope
            for env, (gradient, copies) in without.items()
            if (slope := _slope(gradient, gradient - self._with_all[env][0], copies))
        ]
        if len(found) < 2:
            return None
        n, (slope, variance, size) = len(found), np.transpose(found)
        mean_of = partial(np.average, weights=1 / (variance + _SLOPE_VARIANCE))
        mean = mean_of(slope)
        # The estimate of the spread from few slopes can exceed their distance from 1.
        spread = min(mean_of((slope - mean) ** 2) * n / (n - 1), mean_of((slope - 1) ** 2))
        spread = max(spread - mean_of(variance), 0.0)
        return Stake(np.median(size) * spread, mean - np.sqrt(spread))

    def _gradients(self, features: Array) -> dict[int, tuple[Array, Array]]:
        """For each held-out environment: its rows' gradients, and the observations in each row."""
        sample, start = self._sample, self._sample.table.env_start
        loss, copies = self._loss, row_weights(sample)
        hessian = loss.derivatives(sample.y[:1], loss.best_constant(sample.y, copies)[None])[1]
        leaf = _LEAF_SHARE * copies.sum() * hessian.mean()
        settings = BoostSettings(loss, _TREES, _LEARNING_RATE, leaf, _ROUNDS, 1.0, False)
        if sample.classes is not None:  # class weights make no row more certain
            copies = copies / sample.class_weight[sample.y]

        def hold_out(fold: Fold, checkpoint: Checkpoint) -> dict[int, tuple[Array, Array]]:
            with BoostingRun(sample, settings, 0, np.flatnonzero(features), fold.learned) as run:
                for _ in range(_ROUNDS):
                    run.grow_round()
                    checkpoint()
                scores = run.base + run.leaf_sums()
            found = {}
            for env in np.flatnonzero(fold.scored).tolist():
                rows = slice(start[env], start[env + 1])
                found[env] = loss.derivatives(sample.y[rows], scores[rows])[0], copies[rows]
            return found

        jobs = [partial(hold_out, fold) for fold in self._folds]
        by_fold = side_by_side(jobs, sample.settings.n_jobs)
        return {env: own for found in by_fold for env, own in found.items()}


def _slope(error: Array, added: Array, copies: Array) -> tuple[float, float, float] | None:
    """The slope of `error` on `added`, its variance, and the size of `added` beside `error`.

    Both are (rows, outputs). A shift in level is no error, so each is taken about its mean.
    """
    if copies.sum() < _LEAST_ROWS:
        return None
    unit = np.abs(error).max() or 1.0
    error, added = ((own - np.average(own, 0, copies)) / unit for own in (error, added))
    size, total = (copies @ (own**2).sum(axis=1) for own in (added, error))
    if min(size, total) <= 1e-12 * copies.sum():
        return None
    slope = copies @ (error * added).sum(axis=1) / size
    variance = copies @ ((error - slope * added) * added).sum(axis=1) ** 2 / size**2
    return slope, variance, size / total
