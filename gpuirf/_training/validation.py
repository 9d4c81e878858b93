"""The inner cross-validation: a bounded sample of a fit's rows, in folds of whole environments.

Boosters are grown on each fold until the error of its validation environments stops falling. They
take long steps of one tree, so their lengths are given in whole Newton steps: rounds times the
learning rate.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import NamedTuple, TypeVar

import numpy as np
from pandas.util import hash_array

from gpuirf._backends.choice import choose_backend, thread_count
from gpuirf._backends.host.sampling import sort_rows
from gpuirf._backends.threads import in_threads
from gpuirf._types import Array

from .boosting import LEAF_ROWS, BoostingRun
from .settings import BoostSettings
from .training import Training

T = TypeVar("T")
Checkpoint = Callable[[], None]
Job = Callable[[Checkpoint], T]

_FOLDS = 3
# A fold that learns from less of the weight than this, or scores less, says little of the fit.
_LEAST_TRAINED, _LEAST_VALIDATED = 0.1, 0.01
_HASHED_ROWS = 1 << 14  # at a time


class Fold(NamedTuple):
    train: Array  # bool, for each environment
    validation: Array


def sample_rows(training: Training, most_rows: int) -> Training:
    """About `most_rows` rows at most, of every environment and class, on one thread of the CPU.

    Fits of this size are quickest there, side by side, and give the same bits.
    """
    table = training.table
    bins = table.bins._replace(codes=training.backend.host_codes(table.bins))
    training = replace(training, table=replace(table, bins=bins), backend=choose_backend("cpu", 1))
    if len(training.y) <= most_rows:
        return training
    sizes, env = np.diff(table.env_start), training.env_of_rows()
    wanted = -(-sizes * most_rows // len(env))
    rank = np.arange(wanted.sum()) - np.repeat(np.cumsum(wanted) - wanted, wanted)
    first, size, count = (np.repeat(own, wanted) for own in (table.env_start[:-1], sizes, wanted))
    shuffled = _shuffled(training, env)
    rows = shuffled[first + rank * size // count]
    # A model of a sample that lacked a rare class, or any count above 0, would rule it out.
    kind = training.y if table.n_classes else training.y != training.y[rows[0]]
    spare = shuffled[~np.isin(kind, kind[rows])[shuffled]]
    rows = np.union1d(rows, spare[np.unique(kind[spare], return_index=True)[1]])
    return _regrouped(training, rows, env[rows], training.envs)


def environment_folds(training: Training, in_time: bool, n_folds: int = _FOLDS) -> list[Fold]:
    """In time, each fold scores periods after those it learns. There may be no fold at all."""
    weight = np.add.reduceat(training.row_weights(), training.table.env_start[:-1])
    share, env = weight / weight.sum(), np.arange(len(weight))
    if in_time:
        step = max(1, len(env) // (2 * _FOLDS))
        cuts = len(env) - step * np.arange(n_folds, 0, -1)
        folds = [Fold(env < cut, (env >= cut) & (env < cut + step)) for cut in cuts]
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


def row_folds(sample: Training) -> tuple[Training, list[Fold]]:
    """For a sample whose environments give no fold: its rows dealt into stand-ins for them."""
    rows, env = np.arange(len(sample.y)), np.arange(_FOLDS)
    dealt = np.empty_like(rows)
    dealt[_shuffled(sample, 0 * rows)] = rows % _FOLDS
    return _regrouped(sample, rows, dealt, env), [Fold(env != own, env == own) for own in env]


def side_by_side(jobs: Sequence[Job[T]], n_jobs: int | None) -> list[T]:
    """Run jobs on the fit's threads. After an error or Ctrl-C, each ends at its next checkpoint."""
    given_up = False

    def checkpoint() -> None:
        if given_up:
            raise CancelledError

    try:
        return list(in_threads(lambda job: job(checkpoint), jobs, thread_count(n_jobs)))
    finally:
        given_up = True


def _shuffled(training: Training, env: Array) -> Array:
    """The rows by environment, and then by a hash of what they hold: their order plays no part."""
    codes = training.table.bins.codes
    factors = hash_array(np.arange(codes.shape[1], dtype=np.uint64) + np.uint64(1))
    key = hash_array(training.row_weights())
    for first in range(0, len(codes), _HASHED_ROWS):
        some = slice(first, first + _HASHED_ROWS)
        key[some] += np.einsum("ij,j->i", codes[some], factors, dtype=np.uint64)
    key = hash_array(key + hash_array(training.y.astype(np.float64)))
    return np.argsort(env.astype(np.uint64) << np.uint64(48) | key >> np.uint64(16))


def _regrouped(training: Training, rows: Array, env: Array, envs: Array) -> Training:
    """Some rows of the table as a training set, with its bins. `env` indexes `envs`."""
    table = training.table
    y = training.y[rows] if table.n_classes else None
    by_group, _, place, entries, env_start = sort_rows(env, y, len(envs), table.n_classes)
    rows = rows[by_group]
    bins = table.bins._replace(codes=table.bins.codes[rows])
    table = replace(
        table, bins=bins, entries=entries, place=place, env_start=env_start, sums=table.sums[rows]
    )
    return replace(training, table=table, order=training.order[rows], y=training.y[rows], envs=envs)


# Two steps learn nine tenths of a clear effect. So that is the least to fit, and as long as a trial
# waits for a gain.
FEW_STEPS, USUAL_STEPS, MOST_STEPS = 2, 10, 60
_LEAST_ROWS = 100  # a third of fewer would choose at random
SAMPLE_ROWS, _FOLD_RATE = 20_000, 0.3
# The final fit has more rows than a fold and a lower rate, so it gains for so many times as long.
_GENTLER = 1.5


class OutOfFold(NamedTuple):
    """What a model did on the rows that a trial scores, each from a fit that did not see it."""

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
    def of(training: Training) -> "InnerCV | None":
        if len(training.y) < _LEAST_ROWS:
            return None
        sample = sample_rows(training, SAMPLE_ROWS)
        if folds := environment_folds(sample, training.in_time):
            return InnerCV(sample, folds, True, len(training.y))
        return InnerCV(*row_folds(sample), False, len(training.y))

    def rows_of(self, envs: Array) -> Array:
        """Which rows of the sample lie in the marked environments."""
        return envs[self.sample.env_of_rows()]

    @property
    def validation_rows(self) -> Array:
        """Those of the sample, in the order of a `OutOfFold`."""
        return np.concatenate(
            [np.flatnonzero(self.rows_of(fold.validation)) for fold in self.folds]
        )

    def jobs(
        self, settings: BoostSettings, seed: int, features: Array, most_steps: float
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
            learning_rate=max(settings.learning_rate, _FOLD_RATE),
            penalty=settings.penalty if self.by_environment else 0.0,
        )
        light = replace(light, n_rounds=light.rounds_for(most_steps))
        return [partial(self._boost, light, seed, features, fold) for fold in self.folds]

    def run(
        self,
        models: Sequence[Sequence[Job[OutOfFold]]],
        advance: Callable[[float], object] = lambda share: None,
    ) -> list[OutOfFold]:
        """Run every model's folds side by side. `advance` is told each share of the work done."""

        def counted(job: Job[OutOfFold], checkpoint: Checkpoint) -> OutOfFold:
            found = job(checkpoint)
            advance(1 / len(jobs))
            return found

        jobs = [partial(counted, job) for folds in models for job in folds]
        found = iter(side_by_side(jobs, self.sample.settings.n_jobs))
        return [self._join([next(found) for _ in folds]) for folds in models]

    def _leaf_size(self, asked: float) -> float:
        """A size above the usual one shrinks with the sample, or it could forbid every split."""
        return max(asked * len(self.sample.y) / self.n_rows, min(asked, LEAF_ROWS))

    def _join(self, folds: Sequence[OutOfFold]) -> OutOfFold:
        """The steps are the most that a fold needed, and more for a fit that is less noisy."""
        growth = _GENTLER * (self.n_rows / len(self.sample.y)) ** (1 / 3)
        levels = [own.with_levels for own in folds if own.with_levels is not None]
        return OutOfFold(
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
    ) -> OutOfFold:
        rows, patience = self.rows_of(fold.validation), settings.rounds_for(FEW_STEPS)

        def until_no_gain(run: BoostingRun, intercepts: bool) -> tuple[Array, float]:
            least, best = math.inf, 0
            for n in range(1, (settings.n_rounds or 0) + 1):
                run.grow_round(intercepts)
                checkpoint()
                if (error := run.error(fold.validation)) < least:
                    least, best, leaves = error, n, run.leaf_sums()
                if n - best >= patience:
                    break
            return leaves[rows], best * settings.learning_rate

        with BoostingRun(self.sample, settings, seed, features, fold.train) as run:
            leaves, steps = until_no_gain(run, bool(settings.intercepts))
            if not settings.intercepts:
                return OutOfFold(run.base + leaves, steps)
            run.drop_intercepts()
            later_leaves, later_steps = until_no_gain(run, False)
            return OutOfFold(
                run.base + leaves, steps, OutOfFold(run.base + later_leaves, later_steps)
            )
