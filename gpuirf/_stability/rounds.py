"""Choose a booster's rounds, and how much its environments count, on held-out environments.

The sorted environments are cut into three runs, so that for periods of time each is a stretch that
the trees have not seen. A trial boosts without each run in turn, until that run stops gaining.
"""

import itertools
import math
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuirf._backends.boosting import ERROR, GRADIENT
from gpuirf._backends.choice import choose_backend, thread_count
from gpuirf._backends.host.jit import in_threads
from gpuirf._backends.host.ordering import sort_rows
from gpuirf._backends.protocol import WEIGHT, Criterion
from gpuirf._fit.boosting import BoostingRun, row_weights
from gpuirf._fit.settings import BoostSettings
from gpuirf._fit.training import Training
from gpuirf._types import Array

_FOLDS = 3
# Lengths are in whole Newton steps: rounds times the learning rate. Two learn nine tenths of a
# clear effect, so that is the least to fit, and as long as a trial waits for a gain.
_FEW_STEPS, _USUAL_STEPS, MOST_STEPS = 2, 10, 60
_LEAST_ROWS = 100  # a third of fewer would choose at random
_MOST_ROWS = 25_000  # are enough to compare settings, though not to count rounds
_TRIAL_RATE = 0.4  # and so are steps this long
_MARGIN = 0.01  # of the error, for a setting to displace the first


class _Outcome(NamedTuple):
    error: float
    n_rounds: int


def settle(
    training: Training, settings: BoostSettings, seed: int, features: Array
) -> BoostSettings:
    """The settings, with the rounds, the penalty and the intercepts decided."""
    options = _options(settings, len(training.envs))
    if len(training.y) < _LEAST_ROWS:
        return replace(options[0], n_rounds=settings.n_rounds or _rounds(_USUAL_STEPS, settings))
    best, outcome = 0, None
    if len(options) > 1:
        some = _thinned(training)
        tried = options if some is training else [_lighter(own, training) for own in options]
        outcomes = _try(some, tried, seed, features)
        errors = [own.error for own in outcomes]
        best = int(np.argmin([errors[0] * (1 - _MARGIN), *errors[1:]]))
        outcome = outcomes[best] if some is training else None
    if settings.n_rounds:
        return options[best]
    if len(training.envs) == 1:
        # Rows are dealt into stand-ins for environments, which the trees then ignore.
        dealt = np.random.default_rng(seed).permutation(len(training.y)) % _FOLDS
        training = _regrouped(training, np.arange(len(dealt)), dealt[training.table.place])
    outcome = outcome or _try(training, [options[best]], seed, features)[0]
    return replace(options[best], n_rounds=max(outcome.n_rounds, _rounds(_FEW_STEPS, settings)))


def _options(settings: BoostSettings, n_envs: int) -> list[BoostSettings]:
    """The settings to compare. The first holds unless another is clearly better."""
    if n_envs == 1:
        return [replace(settings, penalty=0.0, intercepts=False)]
    first = replace(settings, intercepts=bool(settings.intercepts))
    if settings.penalty is not None:
        return [first]
    directional = settings.trees.criterion == Criterion.DIRECTIONAL
    options = [replace(first, penalty=float(n_envs) if directional else 1.0)]
    # Without one of two environments, there is nothing left to differ.
    if n_envs > 2 and settings.intercepts is None:
        options.append(replace(options[0], intercepts=True))
    if n_envs > 2 and not directional:
        options.append(replace(first, penalty=0.0))
    return options


def _try(
    training: Training, options: list[BoostSettings], seed: int, features: Array
) -> list[_Outcome]:
    """For each option, the sum of the folds' least errors, and the most rounds that any needed.

    The most, as the fit that follows has more rows than any fold.
    """
    n_envs = len(training.envs)
    fold_of = np.arange(n_envs) * min(_FOLDS, n_envs) // n_envs
    folds = fold_of == np.unique(fold_of)[:, None]
    env_weight = None
    if _ignores_class_shares(training):
        env_weight = np.add.reduceat(row_weights(training), training.table.env_start[:-1])
    # Small fits keep few threads busy, and take little memory, so they run side by side.
    threads = 1
    if training.backend.name == "cpu" and len(training.y) <= 2 * _MOST_ROWS:
        threads = thread_count(training.settings.n_jobs)
        training = replace(training, backend=choose_backend("cpu", 1))
    found = in_threads(
        lambda job: _boost_without(job[0], job[1], training, seed, features, env_weight),
        list(itertools.product(options, folds)),
        threads,
    )
    by_option = np.reshape(list(found), (len(options), len(folds), 2))
    return [_Outcome(own[:, 0].sum(), int(own[:, 1].max())) for own in by_option]


def _boost_without(
    settings: BoostSettings,
    held_out: Array,
    training: Training,
    seed: int,
    features: Array,
    env_weight: Array | None,
) -> _Outcome:
    """With `env_weight`, errors are taken about each environment's mean miss."""
    most, best = settings.n_rounds or _rounds(MOST_STEPS, settings), _Outcome(math.inf, 0)
    with BoostingRun(training, settings, seed, features, ~held_out) as run:
        for n in range(1, most + 1):
            run.grow_round(bool(settings.intercepts))
            errors = run.totals[..., ERROR]
            if env_weight is not None:
                errors = errors - run.totals[..., GRADIENT] ** 2 / (env_weight + 1)
            best = min(best, _Outcome(float(errors[:, held_out].sum()), n))
            if n - best.n_rounds >= _rounds(_FEW_STEPS, settings):
                break
    return best


def _ignores_class_shares(training: Training) -> bool:
    """Whether errors are taken about each environment's mean miss.

    No model can know how common the classes are in a new environment. But where most of the
    impurity lies between the environments, as with one label for each patient, that is the task.
    """
    if training.classes is None:
        return False
    env = np.repeat(np.arange(len(training.envs)), np.diff(training.table.env_start))
    cells = sparse.csr_array((row_weights(training), (env, training.y)))
    total = cells.sum()
    within = total - (cells.power(2).sum(axis=1) / cells.sum(axis=1)).sum()
    return bool(2 * within >= total - (cells.sum(axis=0) ** 2).sum() / total)


def _rounds(steps: float, settings: BoostSettings) -> int:
    return math.ceil(steps / settings.learning_rate)


def _lighter(settings: BoostSettings, training: Training) -> BoostSettings:
    """For a thinned table: fewer and longer rounds of one tree, and a share of rows to draw."""
    drawn, n_rows = settings.trees.max_samples, len(training.y)
    if isinstance(drawn, Integral) and int(drawn) <= n_rows:
        drawn = int(drawn) / n_rows
    trees = replace(settings.trees, n_estimators=1, max_samples=drawn)
    rate = max(settings.learning_rate, _TRIAL_RATE)
    n_rounds = settings.n_rounds and math.ceil(settings.n_rounds * settings.learning_rate / rate)
    return replace(settings, trees=trees, learning_rate=rate, n_rounds=n_rounds)


def _thinned(training: Training) -> Training:
    """About `_MOST_ROWS` rows at most, drawn at random, with some of every environment."""
    table, n_rows = training.table, len(training.y)
    if n_rows <= _MOST_ROWS:
        return training
    kept = np.zeros(n_rows, bool)
    kept[np.random.default_rng(0).choice(n_rows, _MOST_ROWS, replace=False)] = True
    kept[table.env_start[:-1]] = True
    rows = np.flatnonzero(kept[table.place])
    return _regrouped(training, rows, table.env_start.searchsorted(rows, side="right") - 1)


def _regrouped(training: Training, rows: Array, env: Array) -> Training:
    """Some rows of the table as a training set, in environments that are numbered from 0."""
    table, n_envs = training.table, int(env.max()) + 1
    y = training.y[rows] if table.n_classes else None
    by_group, _, place, entries, env_start = sort_rows(env, y, n_envs, table.n_classes)
    rows = rows[by_group]
    order, sums = training.order[rows], table.sums[rows]
    weight = sums[:, WEIGHT] if table.weighted else None
    bins = training.backend.bin(training.X_binned, order, weight, training.settings.max_bins)
    table = replace(table, bins=bins, entries=entries, place=place, env_start=env_start, sums=sums)
    return replace(training, table=table, order=order, y=training.y[rows], envs=np.arange(n_envs))
