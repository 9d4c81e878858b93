"""What all models share: their columns, their fitted state and where they predict."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuirf._backends.choice import choose_backend, cuda_status
from gpuirf._backends.protocol import Backend
from gpuirf._data.columns import Columns, column_names
from gpuirf._data.frames import as_table, warn_of_a_selector
from gpuirf._data.misreading import warn_of_misreading
from gpuirf._model.fitted import Boosting, Fitted, OutOfBag, Profile, Selection, added_in_0_3
from gpuirf._model.forest import Forest
from gpuirf._model.kinds import KINDS, Kind
from gpuirf._model.stored import Stored
from gpuirf._training.profile import profile_of
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import Training
from gpuirf._types import Array, Matrix, on_device, on_host
from gpuirf._warnings import warn

from .parameters import check_parameters

# Fewer host rows than this are predicted on the CPU, as uploading the forest would take longer.
# The results are the same.
MIN_DEVICE_ROWS = 2048

# The package's estimators, by their `_name` and whether they classify. Each enters itself.
MODELS: "dict[tuple[str, bool], type[BaseModel]]" = {}


class BaseModel(Stored, BaseEstimator):
    """The fitted state is `_forest`, `_columns` and the public attributes."""

    __metadata_request__fit: ClassVar = {"env": True}
    _records: ClassVar = {"_forest": Forest, "_columns": Columns, "_profile": Profile}

    _classifies: ClassVar[bool]
    _name: ClassVar[str]
    _kind: ClassVar[Kind]  # follows from `_name`
    _forest: Forest
    _columns: Columns
    _reading: dict[str, Any] | None = None
    _profile: Profile | None = None
    _link: str  # in a sum of trees, as is the next
    _nonnegative: bool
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(added_in_0_3(state) | state)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each tree, of shape (n_samples, n_trees).

        Nodes are numbered within their tree, breadth first.
        """
        backend, matrix = self._place(self._encode(X))
        return backend.apply(self._forest, matrix)

    def encode(self, X: Any) -> Array:
        """Return the float64 matrix that the trees see, which is what exported models take.

        Categories become their rank, dates become seconds since 1970, and missing values and unseen
        categories become NaN.
        """
        matrix = self._encode(X)
        return np.array(on_host(matrix), np.float64, order="C")

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the decrease in pooled impurity."""
        check_is_fitted(self)
        warn_of_a_selector(self.env_column)
        return self._forest.importances(len(self._columns.kinds))

    @property
    def n_nodes_(self) -> Array:
        """The number of nodes in each tree."""
        check_is_fitted(self)
        return self._forest.n_nodes

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    # The records that go down, and the one that comes back.

    def _check_parameters(self) -> None:
        check_parameters(self.get_params(deep=False))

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
        )

    def _adopt_fit(
        self,
        training: Training,
        forest: Forest,
        seed: int,
        *,
        selection: Selection | None = None,
        boosting: Boosting | None = None,
        out_of_bag: OutOfBag | None = None,
    ) -> Self:
        """End a fit: take the trees, and all that a model remembers of its training set."""
        fitted = Fitted(
            forest,
            training.backend.name,
            seed,
            training.envs,
            training.classes,
            selection,
            out_of_bag,
            boosting=boosting,
            profile=profile_of(training),
        )
        return self._adopt(training.columns, fitted)

    def _amend(self, **changes: Any) -> Self:
        """Replace some fields of this model's `Fitted`."""
        return self._adopt(self._columns, replace(self._fitted(), **changes))

    def _adopt(self, columns: Columns, fitted: Fitted) -> Self:
        """Set the fitted attributes, in place of an earlier fit's. Nothing else sets any."""
        return self._set(_column_attributes(columns) | {"n_outputs_": 1} | fitted.attributes())

    def _fitted(self) -> Fitted:
        """The inverse of `_adopt`."""
        check_is_fitted(self)
        return Fitted.from_attributes(vars(self))

    def _set(self, attributes: dict[str, Any]) -> Self:
        for name, value in attributes.items():
            if value is None:
                self.__dict__.pop(name, None)
            else:
                setattr(self, name, value)
        return self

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
        warn_of_misreading(X, self._columns, self._forest, self._profile, self._reading)
        return matrix

    def _encode_as(self, columns: Columns, X: Any) -> Matrix:
        """X as a fit that found `columns` would encode it. This model need not be fitted."""
        reader = copy.copy(self)._set(_column_attributes(columns))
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


def _column_attributes(columns: Columns) -> dict[str, Any]:
    names = None if columns.names is None else np.array(columns.names, object)
    return {"_columns": columns, "n_features_in_": len(columns.kinds), "feature_names_in_": names}


def check_model(estimator: Any) -> None:
    """Refuse anything but one of this package's estimators, with valid parameters."""
    if not isinstance(estimator, BaseModel):
        raise TypeError(
            "Expected a gpuirf forest, booster or ensemble, such as StableEnsembleClassifier(), "
            f"but got {estimator!r}."
        )
    estimator._check_parameters()
