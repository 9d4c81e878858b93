"""What the six estimators share: the scikit-learn interface around one grower."""

import copy
import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from ._backends import choose_backend
from ._columns import Columns, column_names
from ._fitting import Grower, fit_together, grow_here
from ._forest import Forest
from ._frames import as_table
from ._out_of_bag import predict_out_of_bag
from ._parameters import check_parameters, seed_from
from ._planning import make_plan, warn_if_stunted
from ._seam import Backend, Criterion, Plan
from ._training import Training, prepare
from ._types import Array, Matrix, on_device

# Fewer host rows than this are predicted on the CPU, as uploading the forest would take longer.
# The results are the same.
MIN_DEVICE_ROWS = 2048

# The fitted attributes that a later fit may not set again.
_OPTIONAL = ("feature_names_in_", "oob_score_", "oob_decision_function_", "oob_prediction_")


class BaseForest(BaseEstimator):
    """The fitted state is `_forest`, `_columns` and the public attributes."""

    __metadata_request__fit: ClassVar = {"env": True}

    _classifies: ClassVar[bool]
    _name: ClassVar[str]
    _forest: Forest
    _columns: Columns
    n_estimators: int
    min_samples_env: int
    oob_score: Any
    warm_start: bool
    env_column: Any
    backend: str
    n_jobs: int | None
    random_state: Any
    verbose: int
    backend_: str
    seed_: int

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> Self:
        """Grow the forest.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            NumPy, CuPy, SciPy, pandas or Polars. Missing values, text, categories and dates need
            no preparation.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies. Rows of weight 0 are dropped.
        env : array-like of shape (n_samples,), default=None
            Each row's environment, as labels of any ordinary type. With fewer than two
            environments the fit is a plain random forest, and warns.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, env, grow_here)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each tree, of shape (n_samples, n_estimators).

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
        return np.array(matrix.get() if on_device(matrix) else matrix, np.float64, order="C")

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the decrease in pooled impurity."""
        check_is_fitted(self)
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

    # What a kind of forest says about itself.

    def _criterion(self) -> Criterion:
        raise NotImplementedError

    def _penalty(self) -> float:
        return getattr(self, "invariance_penalty", 0.0)

    def _is_plain(self) -> bool:
        """Whether the parameters ask for a plain random forest."""
        return False

    def _usable_features(self, training: Training) -> Array:
        return np.arange(len(training.columns.kinds))

    # Fitting.

    def _fit(self, X: Any, y: Any, sample_weight: Any, env: Any, grow: Grower) -> Self:
        check_parameters(self.get_params(deep=False))
        kept = self._forest if self.warm_start and self.__sklearn_is_fitted__() else None
        if kept is None:
            training, seed = prepare(self, X, y, sample_weight, env), seed_from(self.random_state)
        elif self.n_estimators < kept.n_trees:
            raise ValueError(
                f"n_estimators={self.n_estimators} is fewer than the {kept.n_trees} trees already "
                "grown. Raise it, or set warm_start=False to start again."
            )
        else:
            training, seed = self._prepare_again(X, y, sample_weight, env), self.seed_
            if self.n_estimators == kept.n_trees:
                warnings.warn(
                    "A warm start adds no trees until n_estimators is raised.", stacklevel=3
                )
                if self.oob_score:
                    self._score_out_of_bag(training, make_plan(self, training, seed))
                return self
        [(_, fitted)] = fit_together(
            [self], training, seed, kept=kept, grow=grow, progress=bool(self.verbose)
        )
        self.__dict__ = fitted.__dict__
        return self

    def _prepare_again(self, X: Any, y: Any, sample_weight: Any, env: Any) -> Training:
        """The training set of a warm start, in the terms of the trees that it keeps."""
        table = as_table(X)
        features = self._match_columns(table)
        if isinstance(table, pd.DataFrame) and self.env_column in table.columns:
            features = pd.concat([features, table[self.env_column]], axis=1)
        training = prepare(self, features, y, sample_weight, env, self._columns)
        before: Any = getattr(self, "classes_", None)
        if training.classes is not None and not np.array_equal(training.classes, before):
            raise ValueError(
                f"A warm start needs the classes {before.tolist()} again, but y holds "
                f"{training.classes.tolist()}. Set warm_start=False to start again."
            )
        return training

    def _fitted_copy(self, training: Training, plan: Plan, forest: Forest) -> Self:
        fitted = copy.copy(self)
        for name in _OPTIONAL:
            fitted.__dict__.pop(name, None)
        fitted._adopt(training, plan, forest)
        return fitted

    def _adopt(self, training: Training, plan: Plan, forest: Forest) -> None:
        warn_if_stunted(forest, training, plan)
        self._forest, self._columns = forest, training.columns
        self.backend_, self.seed_, self.envs_ = training.backend.name, plan.seed, training.envs
        self.n_features_in_ = len(training.columns.kinds)
        if training.columns.names is not None:
            self.feature_names_in_ = np.array(training.columns.names, object)
        if training.classes is not None:
            self.classes_, self.n_classes_ = training.classes, len(training.classes)
        self.n_outputs_ = 1
        if self.oob_score:
            self._score_out_of_bag(training, plan)

    def _score_out_of_bag(self, training: Training, plan: Plan) -> None:
        values = predict_out_of_bag(self._forest, training, plan)
        known = ~np.isnan(values[training.order, 0])
        y, predicted = training.y[known], values[training.order[known]]
        if training.classes is None:
            self.oob_prediction_ = values[:, 0]
            metric, predicted = r2_score, predicted[:, 0]
        else:
            self.oob_decision_function_ = values
            metric = accuracy_score
            y, predicted = training.classes[y], training.classes[predicted.argmax(axis=1)]
        metric = self.oob_score if callable(self.oob_score) else metric
        self.oob_score_ = float(metric(y, predicted)) if known.any() else np.nan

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
                        "forest was fitted by position. Put them in the order of the fit, and "
                        "pass X.to_numpy() if that is not ascending."
                    )
                X = X.set_axis(given, axis=1)
        return validate_data(self, X, reset=False, skip_check_array=True)

    def _encode(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return self._columns.encode(self._match_columns(as_table(X)))

    def _place(self, matrix: Matrix) -> tuple[Backend, Matrix]:
        """The backend to predict with, and the matrix where it can read it."""
        gpu = self.backend != "cpu" and (
            on_device(matrix) or (self.backend_ == "cuda" and len(matrix) >= MIN_DEVICE_ROWS)
        )
        backend = choose_backend("auto" if gpu else "cpu", self.n_jobs)
        return backend, matrix.get() if on_device(matrix) and backend.name == "cpu" else matrix

    def _predict_encoded(self, matrix: Matrix) -> Array:
        backend, matrix = self._place(matrix)
        return backend.predict(self._forest, matrix)


class BaseForestClassifier(ClassifierMixin, BaseForest):
    _classifies = True

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row. Environments are not needed."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Return the class shares of each row's leaves, averaged, in the order of `classes_`."""
        return self._predict_encoded(self._encode(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class BaseForestRegressor(RegressorMixin, BaseForest):
    _classifies = False

    def predict(self, X: Any) -> Array:
        """Return the means of each row's leaves, averaged. Environments are not needed."""
        return self._predict_encoded(self._encode(X))[:, 0]


def check_forest(estimator: Any) -> None:
    """Refuse anything but one of this package's estimators, with valid parameters."""
    if not isinstance(estimator, BaseForest):
        raise TypeError(
            f"Expected a gpuirf forest, such as StableForestClassifier(), but got {estimator!r}."
        )
    check_parameters(estimator.get_params(deep=False))
