"""scikit-learn splitters that know environments."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from gpuirf._data.periods import as_environments, encode_periods
from gpuirf._data.vectors import as_vector, encode_environments
from gpuirf._estimators.parameters import check_parameters, seed_from
from gpuirf._model.stored import Stored
from gpuirf._types import Array

# EnvKFold spreads y's values over the folds too, if it has at most this many.
_FEW_CLASSES = 100


class EnvKFold(Stored, BaseCrossValidator):
    """K-fold cross-validation in which every fold has an equal share of every environment.

    Rows are dealt to the folds in turn, environment by environment and, where y holds classes,
    class by class. So no test fold is a new environment, as in the published study.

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
        check_count("n_splits", n_splits, 2)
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
        n_rows = count_rows(X)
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


class WalkForward(Stored, BaseCrossValidator):
    """Test on each environment in time order, training only on earlier ones.

    The labels must show how time runs: numbers, dates, periods, an ordered category, or text such
    as "2024-03", "Q1 2024", "Mar 2024" or "week 9". Labels that leave it in doubt, such as "11/19",
    112019, plain words or the months 11, 12 and 1, are refused.

    Parameters
    ----------
    gap : int, default=0
        How many environments just before the test one are left out of training, as when outcomes
        take that long to become known.
    min_train_envs : int, default=2
        The first fold trains on this many. A penalty needs two to act.
    max_train_envs : int or None, default=None
        Train on only the latest so many. None takes all.
    n_splits : int or None, default=None
        Make only the last so many folds. None makes all that fit.
    test_size : int, default=1
        How many environments in a row each fold tests on, as when a model is refitted only once a
        quarter. The last fold ends at the last environment.

    Examples
    --------
    >>> years = [2023, 2020, 2021, 2022]
    >>> [(a.tolist(), b.tolist()) for a, b in WalkForward().split([[0]] * 4, groups=years)]
    [([1, 2], [3]), ([1, 2, 3], [0])]
    """

    __metadata_request__split: ClassVar = {"groups": True, "env": True}

    def __init__(
        self,
        *,
        gap: int = 0,
        min_train_envs: int = 2,
        max_train_envs: int | None = None,
        n_splits: int | None = None,
        test_size: int = 1,
    ) -> None:
        check_count("test_size", test_size, 1)
        check_count("gap", gap, 0)
        check_count("min_train_envs", min_train_envs, 1)
        if max_train_envs is not None:
            check_count("max_train_envs", max_train_envs, 1)
            if max_train_envs < min_train_envs:
                raise ValueError(
                    f"max_train_envs={max_train_envs} is less than min_train_envs="
                    f"{min_train_envs}. Raise the one, or lower the other."
                )
        if n_splits is not None:
            check_count("n_splits", n_splits, 1)
        self.gap: int = gap
        self.min_train_envs: int = min_train_envs
        self.max_train_envs: int | None = max_train_envs
        self.n_splits: int | None = n_splits
        self.test_size: int = test_size

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, env: Any = None
    ) -> int:
        """Return the number of folds. Without `n_splits`, that needs the environments."""
        if groups is None and env is None and self.n_splits is not None:
            return self.n_splits
        return len(self._tested(_in_time(X, groups if env is None else env)))

    def split(
        self, X: Any, y: Any = None, groups: Any = None, env: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each fold's training and test rows, by `env` or, without it, by `groups`."""
        when = _in_time(X, groups if env is None else env)
        for start in self._tested(when):
            stop = start - self.gap
            train = (stop - (self.max_train_envs or stop) <= when) & (when < stop)
            test = (start <= when) & (when < start + self.test_size)
            yield np.flatnonzero(train), np.flatnonzero(test)

    def _tested(self, when: Array) -> range:
        """The first environment that each fold tests on."""
        n_envs, before = len(np.bincount(when)), self.min_train_envs + self.gap
        if n_envs < (needed := before + (self.n_splits or 1) * self.test_size):
            raise ValueError(
                f"{self!r} needs {needed} environments, and there are {n_envs}. Use shorter "
                "periods, or lower min_train_envs, gap, n_splits or test_size."
            )
        n_splits = self.n_splits or (n_envs - before) // self.test_size
        return range(n_envs - n_splits * self.test_size, n_envs, self.test_size)


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name}={value!r} is not valid. Pass a whole number of {least} or more.")


def _in_time(X: Any, env: Any) -> Array:
    """Each row's environment, numbered from the earliest."""
    if env is None:
        raise ValueError("WalkForward needs the environments. Pass them as groups= or env=.")
    labels = as_environments(env, None if X is None else count_rows(X))
    return encode_periods(labels, True, "WalkForward")[1].astype(np.int64)


def count_rows(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))
