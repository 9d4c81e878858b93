"""Rows with their environments, to be cut into training and test sets."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, check_cv

from gpuirf._estimators.parameters import check_parameters, seed_from
from gpuirf._fit.settings import DataSettings
from gpuirf._fit.training import Training, prepare
from gpuirf._input.frames import as_table, split_env_column, take_rows
from gpuirf._input.vectors import (
    as_vector,
    check_environment_count,
    check_weights,
    encode_environments,
)
from gpuirf._model.stored import Stored
from gpuirf._types import Array

# EnvKFold spreads y's values over the folds too, if it has at most this many.
_FEW_CLASSES = 100


@dataclass(frozen=True)
class Sample:
    X: Any  # from `as_table`, still with its `env_column`
    y: Array
    env: Array
    weight: Array | None

    @staticmethod
    def read(env_column: Any, X: Any, y: Any, env: Any, sample_weight: Any = None) -> "Sample":
        X = as_table(X)
        _, env = split_env_column(X, env, env_column)
        if env is None:
            raise ValueError("Scoring by environment needs them: pass env=, or set env_column.")
        n = X.shape[0]
        weight = None if sample_weight is None else check_weights(sample_weight, n)
        return Sample(X, as_vector(y, "y", n), as_vector(env, "env", n), weight)

    def take(self, rows: Array) -> "Sample":
        weight = None if self.weight is None else self.weight[rows]
        return Sample(take_rows(self.X, rows), self.y[rows], self.env[rows], weight)

    def prepare(self, settings: DataSettings) -> Training:
        env = self.env if settings.env_column is None else None
        return prepare(settings, self.X, self.y, self.weight, env)

    @property
    def counted(self) -> Array:
        """The rows whose weight is not 0."""
        return np.arange(len(self.y)) if self.weight is None else np.flatnonzero(self.weight)

    def without_zero_weights(self) -> "Sample":
        return self if self.weight is None or self.weight.all() else self.take(self.counted)

    def folds(self, cv: Any) -> "Folds":
        """Training and test sets by a splitter, which gets the environments as its groups."""
        if cv is None or isinstance(cv, Integral):
            return self.without_zero_weights().folds(EnvKFold(5 if cv is None else int(cv)))
        envs, groups = encode_environments(self.env)
        check_environment_count(len(envs), len(groups))
        splitter = check_cv(cv)
        size = splitter.get_n_splits(self.X, self.y, groups)
        if not size:
            raise ValueError(f"cv={cv!r} gave no folds. Pass a splitter, or a fresh list of folds.")

        def rows() -> Iterator[tuple[Array, Array]]:
            yield from splitter.split(self.X, self.y, groups)

        return Folds(size, ((self.take(a), self.take(b)) for a, b in _quietly(rows())))


def _quietly(folds: Iterator[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Spare the user a warning about groups that we passed, and they did not."""
    while True:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            fold = next(folds, None)
        if fold is None:
            return
        yield fold


class Folds(NamedTuple):
    size: int
    pairs: Iterator[tuple[Sample, Sample]]  # made one at a time, as there may be hundreds


class EnvKFold(Stored, BaseCrossValidator):
    """K-fold cross-validation in which every fold has an equal share of every environment.

    Rows are dealt to the folds in turn, environment by environment and, where y holds classes,
    class by class. So no test fold is a new environment; `LeaveOneGroupOut` gives that.

    Parameters
    ----------
    n_splits : int, default=5
    shuffle : bool, default=False
        Whether rows are dealt in random order, rather than in the order given.
    random_state : int, RandomState, Generator or None, default=None
        Used with `shuffle`.

    Examples
    --------
    >>> [test.tolist() for _, test in EnvKFold(2).split([[0]] * 4, env=["a", "a", "b", "b"])]
    [[0, 2], [1, 3]]
    """

    __metadata_request__split: ClassVar = {"groups": True, "env": True}

    def __init__(self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None):
        if not isinstance(n_splits, Integral) or n_splits < 2:
            raise ValueError(f"n_splits={n_splits!r} is not valid. Pass a whole number above 1.")
        check_parameters({"random_state": random_state})
        if random_state is not None and not shuffle:
            raise ValueError("random_state does nothing without a shuffle. Pass shuffle=True.")
        self.n_splits: int = n_splits
        self.shuffle: bool = shuffle
        self.random_state: Any = random_state

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, env: Any = None
    ) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None, env: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each fold's training and test rows, by `env` or, without it, by `groups`."""
        if groups is None and env is None:
            raise ValueError("EnvKFold needs the environments. Pass them as groups= or env=.")
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if n_rows < self.n_splits:
            raise ValueError(f"n_splits={self.n_splits} is more than the {n_rows} rows. Lower it.")
        keys = [encode_environments(as_vector(groups if env is None else env, "env", n_rows))[1]]
        if y is not None:
            codes, classes = pd.factorize(as_vector(y, "y", n_rows))
            if len(classes) <= min(_FEW_CLASSES, n_rows // 2):
                keys.append(codes)
        if self.shuffle:
            keys.append(np.random.default_rng(seed_from(self.random_state)).permutation(n_rows))
        fold = np.empty(n_rows, np.int64)
        fold[np.lexsort(keys[::-1])] = np.arange(n_rows) % self.n_splits
        for k in range(self.n_splits):
            yield np.flatnonzero(fold != k), np.flatnonzero(fold == k)
