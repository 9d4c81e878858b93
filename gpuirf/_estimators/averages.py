"""What the six forests share: their settings, warm starts, and averaging their leaves."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuirf._backends.protocol import Criterion
from gpuirf._data.frames import as_table
from gpuirf._model.limits import MAX_ROWS
from gpuirf._training.forest import ForestSettings
from gpuirf._training.settings import AUTO, DataSettings, TreeSettings
from gpuirf._training.training import Training, prepare
from gpuirf._types import Array, Matrix

from .model import BaseModel


class BaseForest(BaseModel):
    """Trees that grow side by side, and whose leaves are averaged."""

    n_estimators: int
    max_depth: int | None
    max_features: int | float | str | None
    min_samples_split: int | float
    min_samples_leaf: int | float
    min_samples_env: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    bootstrap: bool
    max_samples: int | float | None
    oob_score: Any
    warm_start: bool
    criterion: str

    def _check_parameters(self) -> None:
        super()._check_parameters()
        only = "gini" if self._classifies else "squared_error"
        if not (isinstance(self.criterion, str) and self.criterion == only):
            raise ValueError(
                f"criterion={self.criterion!r} is not supported, as the split rules are defined on "
                f'one impurity. Pass "{only}", or leave it out.'
            )

    # What a kind of forest says about itself.

    def _criterion(self) -> Criterion:
        raise NotImplementedError

    def _is_plain(self) -> bool:
        """Whether the parameters ask for a plain random forest."""
        return False

    def _tree_settings(self) -> TreeSettings:
        penalty = getattr(self, "invariance_penalty", 0.0)
        return TreeSettings(
            criterion=self._criterion(),
            n_estimators=int(self.n_estimators),
            penalty=AUTO if isinstance(penalty, str) else float(penalty),
            max_depth=int(self.max_depth or MAX_ROWS),
            max_features=self.max_features,
            min_samples_split=self.min_samples_split,
            min_samples_leaf=self.min_samples_leaf,
            min_samples_env=int(self.min_samples_env),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            bootstrap=bool(self.bootstrap),
            max_samples=self.max_samples,
            monotonic_cst=self.monotonic_cst,
        )

    def _settings(self, training: Training) -> ForestSettings:
        return ForestSettings(
            trees=self._tree_settings(),
            oob_score=self.oob_score,
            earlier=self._fitted if self._starts_warm else None,
            stable=self._kind.stable,
            max_instability=getattr(self, "max_instability", None),
            uses_envs=not self._is_plain(),
            verbose=self.verbose,
        )

    @property
    def _starts_warm(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    def _prepare(self, data: DataSettings, *rows: Any) -> tuple[Training, int]:
        """A warm start reads its rows in the terms of the trees that it keeps."""
        if not self._starts_warm:
            return super()._prepare(data, *rows)
        if self.n_estimators < self._forest.n_trees:
            raise ValueError(
                f"n_estimators={self.n_estimators} is fewer than the {self._forest.n_trees} trees "
                "already grown. Raise it, or set warm_start=False to start again."
            )
        X, y, sample_weight, env = rows
        features = self._match_columns(table := as_table(X))
        if isinstance(table, pd.DataFrame) and self.env_column in table.columns:
            features = pd.concat([features, table[self.env_column]], axis=1)
        columns = self._columns
        for j in np.setdiff1d(list(columns.categories), self._forest.feature).astype(int).tolist():
            columns = columns.with_labels(j, (), 0.0)  # no tree reads them, so they are learnt anew
        training = prepare(data, features, y, sample_weight, env, columns)
        if training.classes is not None and not np.array_equal(training.classes, self.classes_):
            raise ValueError(
                f"A warm start needs the classes {self.classes_.tolist()} again, but y holds "
                f"{training.classes.tolist()}. Set warm_start=False to start again."
            )
        return training, self.seed_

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
