"""Boost without each fold's held-out environments, until their error stops falling.

These trials take a sample of the rows, and long steps of one tree. So their lengths are given in
whole Newton steps: rounds times the learning rate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gpuirf._types import Array

from .boosting import LEAF_ROWS, BoostingRun
from .settings import BoostSettings
from .training import Training
from .validation import (
    Checkpoint,
    Fold,
    Job,
    env_of_rows,
    environment_folds,
    row_folds,
    sample_rows,
    side_by_side,
)

# Two steps learn nine tenths of a clear effect. So that is the least to fit, and as long as a trial
# waits for a gain.
FEW_STEPS, USUAL_STEPS, MOST_STEPS = 2, 10, 60
_LEAST_ROWS = 100  # a third of fewer would choose at random
TRIAL_ROWS, _TRIAL_RATE = 20_000, 0.3
# The final fit has more rows than a fold and a lower rate, so it gains for so many times as long.
_GENTLER = 1.5


class HeldOut(NamedTuple):
    """What a model did on the rows that a trial scores, each from a fit that did not see it."""

    scores: Array  # (rows, outputs)
    steps: float = 0.0  # that were best
    with_levels: "HeldOut | None" = None  # after further rounds without the intercepts


@dataclass(frozen=True)
class Trial:
    """A sample of a training set, and its folds."""

    sample: Training
    folds: list[Fold]
    by_environment: bool  # if not, the folds are of rows, and the environments mere stand-ins
    n_rows: int  # of the training set

    @staticmethod
    def of(training: Training) -> "Trial | None":
        if len(training.y) < _LEAST_ROWS:
            return None
        sample = sample_rows(training, TRIAL_ROWS)
        if folds := environment_folds(sample, training.in_time):
            return Trial(sample, folds, True, len(training.y))
        return Trial(*row_folds(sample), False, len(training.y))

    def rows_of(self, envs: Array) -> Array:
        """Which rows of the sample lie in the marked environments."""
        return envs[env_of_rows(self.sample)]

    @property
    def scored_rows(self) -> Array:
        """Those of the sample, in the order of a `HeldOut`."""
        return np.concatenate([np.flatnonzero(self.rows_of(fold.scored)) for fold in self.folds])

    def jobs(
        self, settings: BoostSettings, seed: int, features: Array, most_steps: float
    ) -> list[Job[HeldOut]]:
        """One for each fold. `run` takes them."""
        drawn, leaf = settings.trees.max_samples, settings.trees.min_samples_leaf
        weight = settings.min_child_weight
        if isinstance(drawn, Integral) and int(drawn) <= self.n_rows:
            drawn = int(drawn) / self.n_rows
        if isinstance(leaf, Integral):
            leaf = math.ceil(self._leaf_size(int(leaf)))
        light = replace(
            settings,
            trees=replace(settings.trees, n_estimators=1, max_samples=drawn, min_samples_leaf=leaf),
            min_child_weight=weight and self._leaf_size(weight),
            learning_rate=max(settings.learning_rate, _TRIAL_RATE),
            penalty=settings.penalty if self.by_environment else 0.0,
        )
        light = replace(light, n_rounds=light.rounds_for(most_steps))
        return [partial(self._boost, light, seed, features, fold) for fold in self.folds]

    def run(
        self,
        models: Sequence[Sequence[Job[HeldOut]]],
        advance: Callable[[float], object] = lambda share: None,
    ) -> list[HeldOut]:
        """Run every model's folds side by side. `advance` is told each share of the work done."""

        def counted(job: Job[HeldOut], checkpoint: Checkpoint) -> HeldOut:
            found = job(checkpoint)
            advance(1 / len(jobs))
            return found

        jobs = [partial(counted, job) for folds in models for job in folds]
        found = iter(side_by_side(jobs, self.sample.settings.n_jobs))
        return [self._join([next(found) for _ in folds]) for folds in models]

    def _leaf_size(self, asked: float) -> float:
        """A size above the usual one shrinks with the sample, or it could forbid every split."""
        return max(asked * len(self.sample.y) / self.n_rows, min(asked, LEAF_ROWS))

    def _join(self, folds: Sequence[HeldOut]) -> HeldOut:
        """The steps are the most that a fold needed, and more for a fit that is less noisy."""
        growth = _GENTLER * (self.n_rows / len(self.sample.y)) ** (1 / 3)
        levels = [own.with_levels for own in folds if own.with_levels is not None]
        return HeldOut(
            np.concatenate([own.scores for own in folds]),
            max(growth * max(own.steps for own in folds), FEW_STEPS),
            self._join(levels) if levels else None,
        )

    def _boost(
        self,
        settings: BoostSettings,
        seed: int,
        features: Array,
        fold: Fold,
        checkpoint: Checkpoint,
    ) -> HeldOut:
        rows, patience = self.rows_of(fold.scored), settings.rounds_for(FEW_STEPS)

        def until_no_gain(run: BoostingRun, intercepts: bool) -> tuple[Array, float]:
            least, best = math.inf, 0
            for n in range(1, (settings.n_rounds or 0) + 1):
                run.grow_round(intercepts)
                checkpoint()
                if (error := run.error(fold.scored)) < least:
                    least, best, leaves = error, n, run.leaf_sums()
                if n - best >= patience:
                    break
            return leaves[rows], best * settings.learning_rate

        with BoostingRun(self.sample, settings, seed, features, fold.learned) as run:
            leaves, steps = until_no_gain(run, bool(settings.intercepts))
            if not settings.intercepts:
                return HeldOut(run.base + leaves, steps)
            run.drop_intercepts()
            later_leaves, later_steps = until_no_gain(run, False)
            return HeldOut(run.base + leaves, steps, HeldOut(run.base + later_leaves, later_steps))
