"""The one planner of folds: which rows a sweep, a search or a comparison trains on and scores."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, check_cv
from sklearn.utils import _safe_indexing, indexable

from gpuirf._backends.choice import choose_backend
from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.periods import as_environments, encode_periods
from gpuirf._data.vectors import as_vector, check_weights, encode_environments
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import Training, prepare
from gpuirf._types import Array, on_device

from .splitters import EnvKFold, WalkForward, check_count, count_rows

# By default, up to so many environments get a fold each, and more share so many folds.
_MOST_ALONE, _SHARED_FOLDS = 20, 10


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
        n = count_rows(X)
        weight = None if sample_weight is None else check_weights(sample_weight, n)
        y, env = as_vector(y, "y", n), as_environments(env, n)
        order = env.dtype if isinstance(env, pd.Categorical) else None
        return Dataset(X, y, np.asarray(env), weight, order)

    def read_holdout(self, holdout: Any, env_column: Any, *, ours: bool) -> "Dataset | None":
        """The argument `holdout`, with its columns in the order of these rows'."""
        if holdout is None:
            return None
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
        backend = choose_backend(settings.backend, settings.n_jobs, self.X, settings.boosts)
        return replace(self, X=backend.send(self.X)())

    def prepare(self, settings: DataSettings) -> Training:
        env = self.declared_env if settings.env_column is None else None
        return prepare(settings, self.X, self.y, self.weight, env)

    @property
    def counted(self) -> Array:
        """The rows whose weight is not 0."""
        return np.arange(len(self.y)) if self.weight is None else np.flatnonzero(self.weight)

    def check_labels(self, classes: Array) -> None:
        """Refuse rows to score that are labelled in another way than the training rows were."""
        labels = pd.unique(self.y[self.counted])
        if set(labels).isdisjoint(classes) and len(classes) > 1:
            raise ValueError(
                f"The rows to score hold labels such as {labels[:5].tolist()}, and none of the "
                f"classes {classes.tolist()}. Label them as the training rows are."
            )


@dataclass(frozen=True)
class Folds:
    """Pairs of training and test rows, and what a reader should know of them."""

    data: Dataset
    holdout: Dataset | None
    rows: list[tuple[Array, Array]]  # of `data` and of `scored`, each as `_pack` leaves them
    envs: list[tuple[Array, Array]]  # the labels of the same rows
    order: Array  # the environments of `scored`, in time order if they have one
    method: str  # in words
    notes: tuple[str, ...]  # how these folds flatter a model
    ordered: bool | str  # the `ordered` that suits a model trained in them

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, k: int) -> tuple[Dataset, Dataset]:
        train, test = self.rows[k]
        return self.data.take(_unpack(train)), self.scored.take(_unpack(test))

    def __iter__(self) -> Iterator[tuple[Dataset, Dataset]]:
        return (self[k] for k in range(len(self)))

    @property
    def scored(self) -> Dataset:
        return self.holdout or self.data

    @property
    def tested_rows(self) -> Array:
        """The rows of `scored` that count in any fold."""
        tested = np.concatenate([_unpack(test) for _, test in self.rows])
        return np.intersect1d(tested, self.scored.counted)

    @property
    def most_train_envs(self) -> int:
        return max(len(trained) for trained, _ in self.envs)

    def with_data(self, change: Callable[[Dataset], Dataset]) -> "Folds":
        """The same folds, after a `change` that keeps the rows in their places."""
        return replace(self, data=change(self.data), holdout=self.holdout and change(self.holdout))

    def with_scored(self, **columns: Any) -> "Folds":
        scored = replace(self.scored, **columns)
        return replace(self, holdout=scored) if self.holdout else replace(self, data=scored)

    def scoring_only(self, wanted: Array) -> "Folds":
        """Without the test rows that are not `wanted`, nor the folds that are left with none."""
        tests = (_unpack(test) for _, test in self.rows)
        kept = {k: _pack(test[wanted[test]]) for k, test in enumerate(tests) if wanted[test].any()}
        rows = [(self.rows[k][0], test) for k, test in kept.items()]
        return replace(self, rows=rows, envs=[self.envs[k] for k in kept])

    def check_penalty_acts(self) -> None:
        if self.most_train_envs < 2:
            raise ValueError(
                "Every fold trains on a single environment, where no penalty acts. Pass more "
                "environments, or cv=EnvKFold(), which scores other rows of the same ones."
            )


def plan_folds(
    data: Dataset, cv: Any, holdout: Dataset | None = None, models: Sequence[Any] = ()
) -> Folds:
    """`models` are those of ours that will be fitted, alone or inside others."""
    ordered: bool | str = "auto"
    if holdout is not None:
        if cv is not None:
            raise ValueError("Both holdout and cv are given. Pass only one.")
        pairs: Any = [(data.counted, holdout.counted)]
        method = "Each model was trained once, and scored on rows that were set aside."
    else:
        asked = True in [getattr(model, "ordered", False) for model in models]
        gap = max((getattr(model, "gap", 0) for model in models), default=0)
        splitter = choose_splitter(cv, data.declared_env[data.counted], asked or "auto", gap)
        pairs, method = _split(data, splitter), _in_words(splitter)
        ordered = isinstance(splitter, WalkForward) or "auto"

    labels, codes, scored_codes, in_time = _number_environments(data, holdout, ordered)
    rows, places = [], []
    for train, test in pairs:
        rows.append((_pack(train), _pack(test)))
        places.append([_distinct(own) for own in (codes[train], scored_codes[test])])
    if not rows:
        raise ValueError(f"cv={cv!r} gave no folds. Pass a splitter, or a fresh list of folds.")
    notes = []
    if any(np.isin(trained, tested).any() for trained, tested in places):
        notes.append(
            "Some environments were both trained on and scored. A new one may score lower."
        )
    elif in_time and any(a.max(initial=0) > b.min(initial=len(labels)) for a, b in places):
        notes.append(
            "The environments are periods, and the models were also trained on later ones. "
            "That flatters the scores of a forecast, which should be judged walking forward."
        )
    envs = [(labels[trained], labels[tested]) for trained, tested in places]
    suits = not notes and (in_time or (holdout is not None and "auto"))
    order = labels[_distinct(scored_codes)]
    return Folds(data, holdout, rows, envs, order, method, tuple(notes), suits)


def choose_splitter(cv: Any, env: Any, ordered: bool | str, gap: int = 0) -> Any:
    """None and whole numbers hold out whole environments, and periods only after earlier ones."""
    if cv is not None:
        if not isinstance(cv, Integral):
            return check_cv(cv)
        check_count("cv", cv, 2)
    envs, _, in_time = encode_periods(env, ordered)
    if (n_envs := len(envs)) < 2:
        raise ValueError(
            "There is one environment, so none can be left out. Pass a finer env, or "
            "cv=EnvKFold(), which scores other rows of the same one."
        )
    n_folds = int(cv or (n_envs if n_envs <= _MOST_ALONE else _SHARED_FOLDS))
    if not in_time:
        return LeaveOneGroupOut() if n_folds >= n_envs else _GroupsByAppearance(n_folds)
    # As in scikit-learn's TimeSeriesSplit, the periods are cut into n_folds + 1 equal stretches,
    # and the first is only trained on. It gets two periods if it can, as a penalty needs those.
    usable = n_envs - gap
    least = 2 if usable > 2 else 1
    n_folds = max(min(n_folds, usable - least), 1)
    size = max(min(usable // (n_folds + 1), (usable - least) // n_folds), 1)
    return WalkForward(gap=gap, min_train_envs=least, n_splits=n_folds, test_size=size)


class _GroupsByAppearance(GroupKFold):
    """Environments of equal size are dealt in the order of the rows, whatever their names."""

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        return super().split(X, y, pd.factorize(groups)[0])


def _split(data: Dataset, splitter: Any) -> Iterator[tuple[Array, Array]]:
    """The splitter gets the environments as its groups."""
    rows, X = np.arange(len(data.y)), data.X
    # These do not go by a row's position, so rows of weight 0 can stay out.
    if isinstance(splitter, WalkForward | EnvKFold | LeaveOneGroupOut | GroupKFold):
        rows = X = data.counted
    groups = data.declared_env[rows]
    if not isinstance(splitter, WalkForward):
        groups = encode_environments(data.env[rows])[1].astype(np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")  # we passed them
        for train, test in splitter.split(X, data.y[rows], groups):
            yield rows[train], rows[test]


def _in_words(splitter: Any) -> str:
    if isinstance(splitter, WalkForward):
        return "Each period was scored by models that were trained only on earlier ones."
    if isinstance(splitter, LeaveOneGroupOut):
        return "Each environment was scored by models trained on all the others."
    if isinstance(splitter, GroupKFold):
        return (
            f"The environments were dealt into {splitter.n_splits} groups, and each group was "
            "scored by models trained on the others."
        )
    return "The models were trained and scored in the given folds of cross-validation."


def _number_environments(
    data: Dataset, holdout: Dataset | None, ordered: bool | str
) -> tuple[Array, Array, Array, bool]:
    """The labels, the rows' places among them in `data` and in the scored set, and whether those
    are in time order. A row of weight 0 has the place -1.
    """
    sets = [data] if holdout is None else [data, holdout]
    env = pd.concat([pd.Series(own.declared_env[own.counted]) for own in sets])
    if len({own.env.dtype.kind in "iuf" or own.env.dtype.kind for own in sets}) > 1:
        codes, labels = pd.factorize(env.to_numpy())  # as with dates, and a holdout called "next"
        in_time = False
    else:
        labels, codes, in_time = encode_periods(as_environments(env, None), ordered)
    places = [np.full(len(own.y), -1, np.int32) for own in sets]
    places[0][data.counted] = codes[: len(data.counted)]
    places[-1][sets[-1].counted] = codes[-len(sets[-1].counted) :]
    return labels, places[0], places[-1], in_time


def _distinct(places: Array) -> Array:
    return np.flatnonzero(np.bincount(places[places >= 0]))


def _pack(rows: Array) -> Array:
    """Ascending rows are kept as a bit each, since there may be hundreds of folds."""
    return np.packbits(np.bincount(rows) > 0) if (np.diff(rows) > 0).all() else rows


def _unpack(rows: Array) -> Array:
    return np.flatnonzero(np.unpackbits(rows)) if rows.dtype == np.uint8 else rows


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
