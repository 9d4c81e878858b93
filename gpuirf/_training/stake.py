"""What is at stake in trusting some features, measured on held-out environments.

A small booster is fitted without the features, and a second learns its errors from them alone. In
each held-out environment, the errors are regressed on what the second adds. A slope near 1
everywhere means that the features hold. (The difference of two whole fits would not do: on a
well-explained table, it is mostly their noise.)
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import Criterion
from gpuirf._types import Array

from .boosting import BoostingRun
from .losses import Loss, SquaredError, log_loss
from .settings import BoostSettings, TreeSettings
from .training import Training
from .validation import Checkpoint, Fold, environment_folds, sample_rows, side_by_side

_ROWS, _FOLDS = 10_000, 5
_TREES = TreeSettings(Criterion.STABLE, 1, 0.0, max_depth=4, max_features=0.5, bootstrap=False)
_ROUNDS, _LEARNING_RATE = 8, 0.4
_LEAF_SHARE = 0.02  # of the weight. Large leaves keep noise out of what the features add.
_LEAST_ROWS = 20  # in an environment, for its slope to count
# No slope counts as surer than this variance, or the largest environment would decide alone.
_SLOPE_VARIANCE = 0.01
_SLOPES = -0.25, 2.0  # slopes are clipped to these, or one wild environment would decide
_FAIR_PART = 0.1


class Slope(NamedTuple):
    """Of one environment's errors, on what the features add."""

    slope: float
    variance: float
    # Sums of squares: of what they add, of the errors, and of a constant's errors.
    added: float
    error: float
    constant: float


class Stake(NamedTuple):
    """The first two are shares of the error without the features."""

    at_stake: float  # the size of what they add, times how far its slope varies beyond chance
    hedging_cost: float  # of taking only half of what they add, at the mean slope
    explained: float  # the share of a constant's error that the other features remove
    rest_predict: bool  # whether that is a fair part of what these add


class StakeTrial:
    """Without `sampled` it takes every row, so that a weight of 3 stays equal to three copies."""

    def __init__(self, training: Training, features: Array, sampled: bool) -> None:
        self._sample = sample_rows(training, _ROWS if sampled else len(training.y))
        self._folds = environment_folds(self._sample, training.in_time, _FOLDS)
        self._features = features

    def measure(self, distrusted: Array) -> Stake | None:
        """None if fewer than two environments give a slope."""
        jobs = [partial(self._slopes, distrusted, fold) for fold in self._folds]
        found = [own for fold in side_by_side(jobs, self._sample.settings.n_jobs) for own in fold]
        if len(found) < 2:
            return None
        slope, variance, added, error, constant = np.transpose(found)
        # The rows that were learned count as one more environment. There, the slope is 1.
        slope, variance = np.append(slope.clip(*_SLOPES), 1.0), np.append(variance, variance.min())
        mean_of = partial(np.average, weights=1 / (variance + _SLOPE_VARIANCE))
        mean, size = mean_of(slope), (added / error).clip(max=1.0).mean()
        spread = mean_of((slope - mean) ** 2) * len(slope) / len(found)
        explained = 1 - error.sum() / constant.sum() if constant.any() else 0.0
        return Stake(
            at_stake=size * max(spread - mean_of(variance), 0.0),
            hedging_cost=size * (mean - 0.75),
            explained=explained,
            rest_predict=explained > _FAIR_PART * size,
        )

    def _slopes(self, distrusted: Array, fold: Fold, checkpoint: Checkpoint) -> list[Slope]:
        """For the environments that a fold holds out."""
        sample, n_classes = self._sample, self._sample.table.n_classes
        loss = log_loss(n_classes) if n_classes else SquaredError()
        scores = _boost(sample, loss, self._features & ~distrusted, fold, checkpoint)
        errors = loss.derivatives(sample.y, scores)[0]
        added = np.hstack(
            [
                _boost(
                    replace(sample, y=own, classes=None),
                    SquaredError(),
                    distrusted,
                    fold,
                    checkpoint,
                )
                for own in np.ascontiguousarray(errors.T)
            ]
        )
        copies, start = sample.row_weights(), sample.table.env_start
        if sample.classes is not None:  # class weights make no row more certain
            copies = copies / sample.class_weight[sample.y]
        of_constant = loss.derivatives(sample.y, 0 * scores)[0]
        all_three = np.array([added, errors, of_constant]) / (np.ptp(of_constant) or 1.0)
        by_env = (slice(start[env], start[env + 1]) for env in np.flatnonzero(fold.validation))
        return [own for rows in by_env if (own := _slope(all_three[:, rows], copies[rows]))]


def _boost(
    sample: Training, loss: Loss, features: Array, fold: Fold, checkpoint: Checkpoint
) -> Array:
    """Every row's scores, from a small booster on the fold's learned environments."""
    weight = sample.row_weights()
    hessian = loss.derivatives(sample.y[:1], loss.best_constant(sample.y, weight)[None])[1]
    leaf = _LEAF_SHARE * weight.sum() * hessian.mean()
    settings = BoostSettings(loss, _TREES, _LEARNING_RATE, leaf, _ROUNDS, 0.0, False)
    with BoostingRun(sample, settings, 0, np.flatnonzero(features), fold.train) as run:
        for _ in range(_ROUNDS):
            run.grow_round()
            checkpoint()
        return run.base + run.leaf_sums()


def _slope(all_three: Array, copies: Array) -> Slope | None:
    """From what is added, the errors and a constant's errors, each (rows, outputs).

    A shift in level is no error, so each is taken about its mean.
    """
    if copies.sum() < _LEAST_ROWS:
        return None
    added, error, _ = centred = all_three - np.average(all_three, 1, copies, keepdims=True)
    squares = (centred**2).sum(axis=2) @ copies
    if squares[:2].min() <= 1e-12 * copies.sum():
        return None
    slope = copies @ (error * added).sum(axis=1) / squares[0]
    variance = copies @ ((error - slope * added) * added).sum(axis=1) ** 2 / squares[0] ** 2
    return Slope(slope, variance, *squares)
