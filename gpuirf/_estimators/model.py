"""What all models share: their columns, their fitted state and where they predict."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuirf._backends.choice import choose_backend, cuda_status
from gpuirf._backends.protocol import Backend
from gpuirf._data.column_checks import refuse_misreading
from gpuirf._data.columns import Columns, column_names
from gpuirf._data.frames import as_table, refuse_a_selector
from gpuirf._model.fitted import Fitted, Profile, added_in_0_3
from gpuirf._model.forest import Forest
from gpuirf._model.kinds import KINDS, Kind
from gpuirf._model.side_sums import Aligned, Spread
from gpuirf._model.stored import Stored
from gpuirf._training.fit import fit_models
from gpuirf._training.forest import Grower, grow_here
from gpuirf._training.settings import DataSettings, ModelSettings
from gpuirf._training.training import Training, prepare
from gpuirf._types import Array, Matrix, on_device, on_host
from gpuirf._warnings import warn

from .parameters import check_parameters, seed_from

# Fewer host rows than this are predicted on the CPU, as uploading the forest would take longer.
# The results are the same.
MIN_DEVICE_ROWS = 2048

# The package's estimators, by their `_name` and whether they classify. Each enters itself.
MODELS: "dict[tuple[str, bool], type[BaseModel]]" = {}


class BaseModel(Stored, BaseEstimator):
    """A shell: parameters go down as settings, and a `Fitted` record comes back."""

    __metadata_request__fit: ClassVar = {"env": True}
    _records: ClassVar = {
        "_forest": Forest,
        "_columns": Columns,
        "_profile": Profile,
        "_aligned": Aligned,
        "_spread": Spread,
    }

    _classifies: ClassVar[bool]
    _name: ClassVar[str]
    _kind: ClassVar[Kind]  # follows from `_name`
    _may_be_auto: ClassVar[tuple[str, ...]] = ()
    _fitted: Fitted
    max_bins: int
    env_column: Any
    backend: str
    n_jobs: int | None
    random_state: Any
    verbose: int
    monotonic_cst: Any
    backend_: str
    seed_: int
    classes_: Array

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "_name") and cls.__module__.startswith("gpuirf."):
            cls._kind = KINDS[cls._name]
            if "__init__" in vars(cls):
                MODELS[cls._name, cls._classifies] = cls

    def __getstate__(self) -> dict[str, Any]:
        """The record is stored in parts, by names that no release may change."""
        state = dict(vars(self))
        if fitted := state.pop("_fitted", None):
            state = {k: v for k, v in fitted.attributes().items() if v is not None} | state
        if "_known" in state:
            state["_known"] = self._part(state["_known"])
        return self._as_plain_data(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "repeats" in state.get("_profile", ()):
            state = state | {"_profile": Profile.from_0_3(**state["_profile"])}
        if "_known" in state:
            state = state | {"_known": state["_known"]._fitted}
        super().__setstate__(added_in_0_3(state) | state)
        if "_forest" in state:
            if self._kind.chooses_penalty and "invariance_penalty_" not in state:  # before 0.4
                self.invariance_penalty_ = float(state["invariance_penalty"])
            self._fitted = Fitted.from_attributes(vars(self))
            for name in self._fitted.attributes():
                if name.startswith("_"):
                    self.__dict__.pop(name, None)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            NumPy, CuPy, SciPy, pandas or Polars. Missing values, text, categories and dates need
            no preparation.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies. Rows of weight 0 are dropped.
        env : array-like of shape (n_samples,), default=None
            Each row's environment, such as its site or its month, as labels of any ordinary type.
            With fewer than two, nothing guards against shift, and `fit` warns.

        Returns
        -------
        self
        """
        self._check_parameters()
        training, seed = self._prepare(self._data_settings(), X, y, sample_weight, env)
        [(_, fitted)] = fit_models([self._settings(training)], training, seed)
        return self._adopt(fitted)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each tree, of shape (n_samples, n_trees).

        Nodes are numbered within their tree, breadth first.
        """
        backend, matrix = self._place(self._encode(X))
        return backend.apply(self._forest, matrix)

    def encode(self, X: Any) -> Array:
        """Return the float64 matrix that the trees see, which is what exported models take.

        Categories become their rank, dates become seconds since 1970, and missing values become
        NaN. So do unseen labels, unless the fit pooled rare ones, which they then join.

        A booster or an ensemble may rank a column's labels in further ways. Each such ranking is
        one more column, after the features.
        """
        matrix = self._encode(X)
        return np.array(on_host(matrix), np.float64, order="C")

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the decrease in pooled impurity."""
        check_is_fitted(self)
        refuse_a_selector(self.env_column)
        return self._forest.importances(len(self._columns.kinds))

    @property
    def n_nodes_(self) -> Array:
        """The number of nodes in each tree."""
        check_is_fitted(self)
        return self._forest.n_nodes

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    # The records that go down, and the one that comes back.

    def _check_parameters(self) -> None:
        check_parameters(self.get_params(deep=False), self._may_be_auto)

    def _data_settings(self) -> DataSettings:
        class_weight = getattr(self, "class_weight", None)
        return DataSettings(
            self._classifies,
            self.env_column,
            class_weight,
            self.max_bins,
            self.backend,
            self.n_jobs,
            relative_class_weight=self._kind.stable,
            ordered=bool(getattr(self, "gap", 0)) or getattr(self, "ordered", False),
            resists_outliers=getattr(self, "loss", None) in ("absolute_error", "quantile"),
            boosts=self._kind.sums_trees,
        )

    def _settings(self, training: Training) -> ModelSettings:
        raise NotImplementedError

    def _prepare(self, data: DataSettings, *rows: Any) -> tuple[Training, int]:
        """The training set for X, y, sample_weight and env, and the seed."""
        return prepare(data, *rows), seed_from(self.random_state)

    def _adopt(self, fitted: Fitted) -> Self:
        """Take a record in place of an earlier fit's. Nothing else sets a fitted attribute."""
        self._fitted = fitted
        for name, value in fitted.attributes().items():
            self.__dict__.pop(name, None)
            if value is not None and not name.startswith("_"):
                setattr(self, name, value)
        return self

    def _part(self, fitted: Fitted) -> "BaseModel":
        """A record that lies inside this one's, as a model of its own."""
        part = MODELS[self._name, self._classifies]()
        return part.set_params(backend=self.backend, n_jobs=self.n_jobs)._adopt(fitted)

    def _amend(self, **changes: Any) -> Self:
        """Replace some fields of this model's record."""
        return self._adopt(replace(self._fitted, **changes))

    @property
    def _forest(self) -> Forest:
        return self._fitted.forest

    @property
    def _columns(self) -> Columns:
        return self._fitted.columns

    @property
    def _profile(self) -> Profile | None:
        return self._fitted.profile

    @property
    def _reading(self) -> dict[str, Any] | None:
        return self._fitted.reading

    # Predicting.

    def _match_columns(self, X: Any) -> Any:
        """The features of a table from `as_table`, in the order of the fit."""
        if isinstance(X, pd.DataFrame):
            if self.env_column in X.columns:
                X = X.drop(columns=self.env_column)
            names, given = self._columns.names, tuple(map(str, X.columns.tolist()))
            if names == given:
                return X
            if names is not None and set(names) == set(given):
                return X.iloc[:, pd.Index(given).get_indexer(names)]
            if column_names(X) is not None:
                if names is None and X.columns.inferred_type == "integer":
                    raise ValueError(
                        f"The columns of X, {X.columns[:50].tolist()}, are out of order, and the "
                        "model was fitted by position. Put them in the order of the fit, and "
                        "pass X.to_numpy() if that is not ascending."
                    )
                X = X.set_axis(given, axis=1)
        return validate_data(self, X, reset=False, skip_check_array=True)

    def _encode(self, X: Any) -> Matrix:
        check_is_fitted(self)
        X = self._match_columns(as_table(X))
        matrix = self._columns.encode(X)
        if isinstance(X, pd.DataFrame):
            refuse_misreading(X, self._fitted)
        return matrix

    def _encode_as(self, columns: Columns, X: Any) -> Matrix:
        """X as a fit that found `columns` would encode it. This model need not be fitted."""
        nothing: Any = None
        reader = copy.copy(self)._adopt(Fitted(columns, nothing, "cpu", 0, nothing, None))
        return columns.encode(reader._match_columns(as_table(X)))

    def _place(self, matrix: Matrix) -> tuple[Backend, Matrix]:
        """The backend to predict with, and the matrix where it can read it."""
        gpu = self.backend != "cpu" and (
            on_device(matrix) or (self.backend_ == "cuda" and len(matrix) >= MIN_DEVICE_ROWS)
        )
        backend = choose_backend("auto" if gpu else "cpu", self.n_jobs)
        if gpu and self.backend == "cuda" and backend.name == "cpu":
            warn(
                f'backend="cuda" cannot be used, so this predicts on the CPU, with the same '
                f'results. {cuda_status()[1]} Or pass backend="auto".'
            )
        return backend, on_host(matrix) if backend.name == "cpu" else matrix


def is_ours(estimator: Any) -> bool:
    """Whether this is one of our own classes. A user's subclass may fit in its own way."""
    return type(estimator) in MODELS.values()


def fit_together(
    estimators: Sequence[BaseModel], training: Training, seed: int, grow: Grower = grow_here
) -> Iterator[tuple[int, BaseModel]]:
    """Yield (index, fitted copy) for unfitted models that differ only along `SHARED_AXES`."""
    settings = [estimator._settings(training) for estimator in estimators]
    for i, fitted in fit_models(settings, training, seed, grow):
        yield i, copy.copy(estimators[i])._adopt(fitted)


def check_model(estimator: Any) -> None:
    """Refuse anything but one of this package's estimators, with valid parameters."""
    if not isinstance(estimator, BaseModel):
        raise TypeError(
            "Expected a gpuirf forest, booster or ensemble, such as StableEnsembleClassifier(), "
            f"but got {estimator!r}."
        )
    estimator._check_parameters()
