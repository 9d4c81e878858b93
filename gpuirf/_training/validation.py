"""The inner cross-validation: a bounded sample of a fit's rows, in folds of whole environments.

Boosters are grown on each fold until the error of its validation environments stops falling. They
take long steps of one tree, so their lengths are given in whole Newton steps: rounds times the
learning rate.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuirf._backends.threads import in_threads, thread_count
from gpuirf._types import Array

from .boosting import LEAF_ROWS, BoostingRun
from .linear import Terms, fit_linear
from .losses import Loss
from .period import count_usual_periods
from .sampling import dealt, regrouped, sample_rows
from .settings import BoostSettings
from .training import Training

T = TypeVar("T")
# A job calls this between its steps, and may pass the share of its work that the last one was.
Checkpoint = Callable[..., None]
Job = Callable[[Checkpoint], T]  # on a cluster, it must pickle
Runner = Callable[[Sequence[Job[Any]]], Iterable[Any]]
_RUNNER: ContextVar[Runner | None] = ContextVar("runner", default=None)

SAMPLE_ROWS, _FOLDS, FOLD_RATE = 20_000, 3, 0.3
LEAST_ROWS = 100  # a third of fewer would choose at random
# A fold that trains on less of the weight than this, or validates on less, says little of the fit.
_LEAST_TRAINED, _LEAST_VALIDATED = 0.1, 0.01
# Two steps learn nine tenths of a clear effect. So that is the least to fit, and as long as a fold
# waits for a gain.
FEW_STEPS, USUAL_STEPS, MOST_STEPS = 2, 10, 60
# The final fit has more rows than a fold and a lower rate, so it gains for so many times as long.
_GENTLER = 1.5
_LEAST_WITHIN = 0.02  # of an error, the share that counts as lying within the environments


class Fold(NamedTuple):
    train: Array  # bool, for each environment
    validation: Array


class OutOfFold(NamedTuple):
    """What a model did on the validation rows, each from a fit that did not see it."""

    scores: Array  # (rows, outputs)
    steps: float = 0.0  # that were best
    with_levels: "OutOfFold | None" = None  # after further rounds without the intercepts


@dataclass(frozen=True)
class InnerCV:
    """A sample of a training set, and its folds."""

    sample: Training
    folds: list[Fold]
    by_environment: bool  # if not, the folds are of rows, and the environments mere stand-ins
    n_rows: int  # of the training set

    @staticmethod
    def of(
        training: Training, gap: int = 0, most_rows: int | None = None, n_folds: int = _FOLDS
    ) -> "InnerCV":
        """It has no folds if there are very few rows."""
        sample, n_rows = sample_rows(training, most_rows or SAMPLE_ROWS), len(training.y)
        if n_rows < LEAST_ROWS:
            return InnerCV(sample, [], False, n_rows)
        if folds := _environment_folds(training, gap, n_folds):
            return InnerCV(sample, folds, True, n_rows)
        if gap and training.in_time:
            raise ValueError(
                f"gap={gap} leaves too few of the {len(training.envs)} periods to train on before "
                "one to validate on. Lower it, or pass more periods."
            )
        return InnerCV.of_rows(sample, n_rows)

    @staticmethod
    def of_rows(sample: Training, n_rows: int) -> "InnerCV":
        rows, env = np.arange(len(sample.y)), np.arange(_FOLDS)
        fold = dealt(sample, _FOLDS, LEAST_ROWS)
        folds = [Fold(env != own, env == own) for own in env]
        return InnerCV(regrouped(sample, rows, fold, env), folds, False, n_rows)

    @property
    def growth(self) -> float:
        """How many times as far a booster can usefully go on all the rows as on the sample."""
        return max(self.n_rows / len(self.sample.y), 1.0) ** (1 / 3)

    def rows_of(self, envs: Array) -> Array:
        """Which rows of the sample lie in the marked environments."""
        return np.repeat(envs, np.diff(self.sample.table.env_start))

    @cached_property
    def validation_rows(self) -> Array:
        """Those of the sample, in the order of an `OutOfFold`."""
        return np.concatenate([np.flatnonzero(self.rows_of(own.validation)) for own in self.folds])

    @cached_property
    def targets(self) -> tuple[Array, Array, Array]:
        """The validation rows' y, weights and environments."""
        sample, rows = self.sample, self.validation_rows
        return sample.y[rows], sample.row_weights()[rows], sample.env_of_rows()[rows]

    @cached_property
    def shares(self) -> Array:
        """Each validation row's share of a score. An environment counts by the root of its size."""
        _, weight, env = self.targets
        weight = weight / np.sqrt(np.bincount(env, weight)[env])
        return weight / weight.sum()

    def errors(self, loss: Loss, scores: Array) -> tuple[Array, Array]:
        """Each fold's part of the validation error, and of that within its environments."""
        (y, _, env), shares = self.targets, self.shares[:, None]
        first = np.flatnonzero(np.diff(env, prepend=-1))
        misses = loss.derivatives(y, scores)[0]
        misses /= np.abs(misses).max() or 1.0
        size, total, squares = (np.add.reduceat(shares * misses**k, first) for k in range(3))
        in_level = (total**2 / size).sum(axis=1) / np.maximum(squares.sum(axis=1), 1e-300)
        error = np.add.reduceat(self.shares * loss.error(y, scores), first)
        in_fold = np.array([fold.validation[env[first]] for fold in self.folds])
        return in_fold @ error, in_fold @ (error * (1 - in_level))

    def scale(self, loss: Loss, scores: Array) -> float:
        """What a difference in validation error is judged against, for the better model's scores.

        That is its error within the environments. Where their levels are noise, every model misses
        those alike, and small differences between the models are real.
        """
        whole, within = self.errors(loss, scores)
        return float(max(within.sum(), _LEAST_WITHIN * whole.sum()))

    def linear_jobs(self, terms: Terms, loss: Loss) -> list[Job[OutOfFold]]:
        return [partial(self._fit_linear, terms, loss, fold) for fold in self.folds]

    def jobs(
        self,
        settings: BoostSettings,
        seed: int,
        features: Array,
        most_steps: float,
        stop_early: bool = True,
    ) -> list[Job[OutOfFold]]:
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
            learning_rate=max(settings.learning_rate, FOLD_RATE),
            penalty=settings.penalty if self.by_environment else 0.0,
        )
        light = replace(light, n_rounds=light.rounds_for(most_steps))
        return [partial(self._boost, light, seed, features, own, stop_early) for own in self.folds]

    def run(
        self,
        models: Sequence[Sequence[Job[OutOfFold]]],
        advance: Callable[[float], object] = lambda share: None,
    ) -> list[OutOfFold]:
        """Run every model's folds side by side. `advance` is told each share of the work done."""
        jobs = [job for folds in models for job in folds]
        found = iter(side_by_side(jobs, self.sample.settings.n_jobs, advance))
        return [self._join([next(found) for _ in folds]) for folds in models]

    def _leaf_size(self, asked: float) -> float:
        """A size above the usual one shrinks with the sample, or it could forbid every split."""
        return max(asked * len(self.sample.y) / self.n_rows, min(asked, LEAF_ROWS))

    def _join(self, folds: Sequence[OutOfFold]) -> OutOfFold:
        """The steps are the most that a fold needed, and more for a fit that is less noisy."""
        levels = [own.with_levels for own in folds if own.with_levels is not None]
        return OutOfFold(
            np.concatenate([own.scores for own in folds]),
            max(_GENTLER * self.growth * max(own.steps for own in folds), FEW_STEPS),
            self._join(levels) if levels else None,
        )

    def _fit_linear(self, terms: Terms, loss: Loss, fold: Fold, _: Checkpoint) -> OutOfFold:
        model = fit_linear(self.sample, self.rows_of(fold.train), terms, loss)
        return OutOfFold(model.scores(self.sample.table.bins.codes[self.rows_of(fold.validation)]))

    def _boost(
        self,
        settings: BoostSettings,
        seed: int,
        features: Array,
        fold: Fold,
        stop_early: bool,
        checkpoint: Checkpoint,
    ) -> OutOfFold:
        rows, patience = self.rows_of(fold.validation), settings.rounds_for(FEW_STEPS)

        def until_no_gain(run: BoostingRun, intercepts: bool) -> tuple[Array, float]:
            least, best = math.inf, 0
            for n in range(1, (settings.n_rounds or 0) + 1):
                run.grow_round(intercepts)
                checkpoint()
                if (error := run.error(fold.validation)) < least or not stop_early:
                    least, best, leaves = error, n, run.leaf_sums()
                if n - best >= patience:
                    break
            return leaves, best * settings.learning_rate

        with BoostingRun(self.sample, settings, seed, features, fold.train) as run:
            leaves, steps = until_no_gain(run, bool(settings.intercepts))
            if not settings.intercepts:
                return OutOfFold(run.base + leaves[rows], steps)
            run.drop_intercepts()
            later, later_steps = until_no_gain(run, False)
            with_levels = OutOfFold(run.base + later[rows], later_steps)
            return OutOfFold(run.base_for(leaves) + leaves[rows], steps, with_levels)


def _environment_folds(training: Training, gap: int, n_folds: int) -> list[Fold]:
    """In time, each fold validates on periods after those that it trains on. There may be none."""
    weight = np.add.reduceat(training.row_weights(), training.table.env_start[:-1])
    share, env = weight / weight.sum(), np.arange(len(weight))
    if training.in_time:
        n_usual = count_usual_periods(training)
        step = max(1, (n_usual - gap) // (2 * _FOLDS))
        cuts = n_usual - step * np.arange(n_folds, 0, -1)
        folds = [Fold(env < cut - gap, (env >= cut) & (env < cut + step)) for cut in cuts]
    else:
        # Neighbours stay together, as they may be periods after all.
        middle = np.cumsum(share) - share / 2
        group = env if len(env) <= n_folds + 1 else (middle * n_folds).round(9).astype(int)
        folds = [Fold(group != own, group == own) for own in np.unique(group)]
    return [
        fold
        for fold in folds
        if share @ fold.train >= _LEAST_TRAINED and share @ fold.validation >= _LEAST_VALIDATED
    ]


def side_by_side(
    jobs: Sequence[Job[T]],
    n_jobs: int | None,
    advance: Callable[[float], object] = lambda share: None,
) -> list[T]:
    """Run jobs on the fit's cluster or threads. `advance` is told each share of the work done.

    After an error or Ctrl-C, each job on a thread ends at its next checkpoint.
    """
    if runner := _RUNNER.get():
        results = []
        for result in runner(jobs):
            results.append(result)
            advance(1 / len(jobs))
        return results
    given_up = False

    def run(job: Job[T]) -> T:
        left = 1.0

        def checkpoint(share: float = 0.0) -> None:
            nonlocal left
            if given_up:
                raise CancelledError
            if share:
                left -= share
                advance(share / len(jobs))

        result = job(checkpoint)
        advance(max(left, 0.0) / len(jobs))
        return result

    try:
        return list(in_threads(run, jobs, thread_count(n_jobs)))
    finally:
        given_up = True


@contextmanager
def running_on(runner: Runner | None) -> Iterator[None]:
    """Let `runner` run the jobs of the fits that this thread makes."""
    token = _RUNNER.set(runner)
    try:
        yield
    finally:
        _RUNNER.reset(token)
