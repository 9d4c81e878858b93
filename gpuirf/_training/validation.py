"""Cross-validation inside a fit: a bounded sample of its rows, and folds of whole environments."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from pandas.util import hash_array

from gpuirf._backends.choice import choose_backend, thread_count
from gpuirf._backends.host.ordering import sort_rows
from gpuirf._backends.threads import in_threads
from gpuirf._types import Array

from .boosting import row_weights
from .training import Training

T = TypeVar("T")
Checkpoint = Callable[[], None]
Job = Callable[[Checkpoint], T]

_FOLDS = 3
# A fold that learns from less of the weight than this, or scores less, says little of the fit.
_LEAST_LEARNED, _LEAST_SCORED = 0.1, 0.01
_HASHED_ROWS = 1 << 14  # at a time


class Fold(NamedTuple):
    learned: Array  # bool, for each environment
    scored: Array


def sample_rows(training: Training, most_rows: int) -> Training:
    """About `most_rows` rows at most, of every environment and class, on one thread of the CPU.

    Fits of this size are quickest there, side by side, and give the same bits.
    """
    table = training.table
    bins = table.bins._replace(codes=training.backend.host_codes(table.bins))
    training = replace(training, table=replace(table, bins=bins), backend=choose_backend("cpu", 1))
    if len(training.y) <= most_rows:
        return training
    sizes, env = np.diff(table.env_start), env_of_rows(training)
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
    weight = np.add.reduceat(row_weights(training), training.table.env_start[:-1])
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
        if share @ fold.learned >= _LEAST_LEARNED and share @ fold.scored >= _LEAST_SCORED
    ]


def row_folds(sample: Training) -> tuple[Training, list[Fold]]:
    """For a sample whose environments give no fold: its rows dealt into stand-ins for them."""
    rows, env = np.arange(len(sample.y)), np.arange(_FOLDS)
    dealt = np.empty_like(rows)
    dealt[_shuffled(sample, 0 * rows)] = rows % _FOLDS
    return _regrouped(sample, rows, dealt, env), [Fold(env != own, env == own) for own in env]


def env_of_rows(training: Training) -> Array:
    return np.repeat(np.arange(len(training.envs)), np.diff(training.table.env_start))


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
    key = hash_array(row_weights(training))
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
