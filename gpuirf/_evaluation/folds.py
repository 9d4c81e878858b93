"""Rows with their environments, to be cut into training and test sets."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable

from gpuirf._backends.choice import choose_backend
from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.periods import as_environments, encode_periods
from gpuirf._data.vectors import (
    as_vector,
    check_environment_count,
    check_weights,
    encode_environments,
)
from gpuirf._estimators.model import BaseModel
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import Training, prepare
from gpuirf._types import Array, on_device
from gpuirf._warnings import warn

from .separate import parts_of
from .splitters import EnvKFold, WalkForward


@dataclass(frozen=True)
class Dataset:
    """Rows as the user gave them. A `Training` is made from one, by encoding and binning it."""

    X: Any  # still with its `env_column`
    y: Array
    env: Array
    weight: Array | None
    env_order: pd.CategoricalDtype | None = None  # if the environments came as an ordered category
    block: Array | None = None  # a finer grouping, which rows keep from fold to fold
    baseline: Array | None = None  # the predictions of a model that is not at hand

    @staticmethod
    def read(
        env_column: Any, X: Any, y: Any, env: Any, sample_weight: Any = None, *, ours: bool = True
    ) -> "Dataset":
        """X becomes a table only if code of `ours` alone will read it."""
        X = as_table(X) if ours else indexable(X)[0]
        if env_column is not None:
            _, env = split_env_column(as_table(X), env, env_column)
        if env is None:
            raise ValueError("Scoring by environment needs them: pass env=, or set env_column.")
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        weight = None if sample_weight is None else check_weights(sample_weight, n)
        y, env = as_vector(y, "y", n), as_environments(env, n)
        order = env.dtype if isinstance(env, pd.Categorical) else None
        return Dataset(X, y, np.asarray(env), weight, order)

    def read_holdout(self, holdout: Any, env_column: Any, *, ours: bool) -> "Dataset":
        """The argument `holdout`, with its columns in the order of these rows'."""
        if not isinstance(holdout, tuple | list) or len(holdout) not in (3, 4):
            raise ValueError(
                "holdout must be (X, y, env) or (X, y, env, sample_weight). Its env may be None "
                "where a column of X holds the environments."
            )
        test = Dataset.read(env_column if holdout[2] is None else None, *holdout, ours=ours)
        return replace(test, X=_in_order_of(test.X, self.X, env_column))

    @property
    def declared_env(self) -> Any:
        """The environments for a `fit` or a splitter, which may go by their declared order."""
        return (
            self.env if self.env_order is None else pd.Categorical(self.env, dtype=self.env_order)
        )

    def take(self, rows: Array) -> "Dataset":
        X = self.X[rows] if on_device(self.X) else _safe_indexing(self.X, rows)
        weight, block, baseline = (
            v if v is None else v[rows] for v in (self.weight, self.block, self.baseline)
        )
        return Dataset(X, self.y[rows], self.env[rows], weight, self.env_order, block, baseline)

    def sent(self, settings: DataSettings) -> "Dataset":
        """With a matrix where the backend reads it. A frame is encoded anew for each fold."""
        if isinstance(self.X, pd.DataFrame):
            return self
        backend = choose_backend(settings.backend, settings.n_jobs, self.X)
        return replace(self, X=backend.send(self.X)())

    def prepare(self, settings: DataSettings) -> Training:
        env = self.declared_env if settings.env_column is None else None
        return prepare(settings, self.X, self.y, self.weight, env)

    @property
    def counted(self) -> Array:
        """The rows whose weight is not 0."""
        return np.arange(len(self.y)) if self.weight is None else np.flatnonzero(self.weight)

    def without_zero_weights(self) -> "Dataset":
        return self if self.weight is None or self.weight.all() else self.take(self.counted)

    def folds(self, cv: Any) -> "Folds":
        """Training and test rows by a splitter, which gets the environments as its groups."""
        splitter = EnvKFold(5 if cv is None else int(cv)) if _is_count(cv) else check_cv(cv)
        walks = isinstance(splitter, WalkForward)
        rows, data = np.arange(len(self.y)), self
        if walks or _is_count(cv):  # any other may name rows by their position
            rows, data = self.counted, self.without_zero_weights()
        envs, codes = encode_environments(data.env)
        check_environment_count(len(envs), len(codes))
        groups = data.declared_env if walks else codes.astype(np.int64)
        size = splitter.get_n_splits(data.X, data.y, groups)
        if not size:
            raise ValueError(f"cv={cv!r} gave no folds. Pass a splitter, or a fresh list of folds.")

        def pairs() -> Iterator[tuple[Array, Array]]:
            for train, test in splitter.split(data.X, data.y, groups):
                yield rows[train], rows[test]

        return Folds(size, _quietly(pairs()))


def warn_unless_forward(estimators: Sequence[Any], data: Dataset, cv: Any) -> None:
    """The default folds misjudge a model that predicts for the period after the last."""
    ours = [part for own in estimators for part in parts_of(own) if isinstance(part, BaseModel)]
    asked = {getattr(model, "ordered", False) for model in ours}
    if _is_count(cv) and (
        True in asked
        or ("auto" in asked and encode_periods(data.declared_env[data.counted], "auto")[2])
    ):
        warn(
            "The model is ordered, so it predicts for the period after those that it was trained "
            "on, but these folds score it on earlier ones. Pass cv=WalkForward(), or ordered=False."
        )


def _in_order_of(X: Any, train: Any, env_column: Any) -> Any:
    """Rows to score, with the features of `train`: by name if both have names, else by position."""
    if hasattr(X, "columns") and hasattr(train, "columns"):
        given = {str(name): name for name in X.columns}
        wanted = [str(n) for n in train.columns if n != env_column or str(n) in given]
        if set(wanted) == given.keys() - ({str(env_column)} - set(wanted)):
            return X if wanted == list(given) else X[[given[name] for name in wanted]]
        raise ValueError(
            f"The holdout lacks the columns {[name for name in wanted if name not in given][:10]}, "
            f"and has the extra columns {[name for name in given if name not in wanted][:10]}. "
            "Give it those of X."
        )
    if len(getattr(X, "shape", ())) == len(getattr(train, "shape", ())) == 2:
        found, needed = (t.shape[1] - (env_column in getattr(t, "columns", ())) for t in (X, train))
        if found != needed:
            raise ValueError(
                f"The holdout has {found} features, and X has {needed}. Give it the columns of X."
            )
    return X


def _is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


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
    rows: Iterator[tuple[Array, Array]]  # made one at a time, as there may be hundreds
