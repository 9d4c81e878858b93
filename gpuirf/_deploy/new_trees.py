"""The rows of the new environment, and the small forests that are grown on them."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuirf._estimators.forests import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
)
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._warnings import GpuirfWarning

MIN_ROWS = 20
N_TREES = 64
_MAX_DEPTH = 8
_LEAF_ROWS = 3
_MAX_FEATURES = 0.5


class NewRows(NamedTuple):
    X: Array  # as the model encodes it
    y: Array  # the target, or the index of the class
    weight: Array  # positive, with a mean of 1


class TreeGrower(NamedTuple):
    """Plain random forests under the model's own rules. So few rows are fastest on the CPU."""

    X: Array
    features: Array  # those that the model kept
    directions: Array | None  # its monotonic constraints, for every feature
    n_jobs: int | None
    rng: np.random.Generator

    def grow(
        self, y: Array, weight: Array, n_trees: int, n_classes: int = 0
    ) -> tuple[Forest, Array]:
        """The trees, and their out-of-bag predictions (rows, outputs), which are NaN if unknown."""
        kind = InvariantRandomForestClassifier if n_classes else InvariantRandomForestRegressor
        model = kind(
            n_trees,
            invariance_penalty=0,
            min_samples_env=0,
            max_depth=_MAX_DEPTH,
            max_features=_MAX_FEATURES,
            min_samples_leaf=_LEAF_ROWS,
            oob_score=True,
            monotonic_cst=None if self.directions is None else self.directions[self.features],
            backend="cpu",
            n_jobs=self.n_jobs,
            random_state=int(self.rng.integers(2**31)),
        )
        # They would speak of a model and parameters that the user never sees.
        with warnings.catch_warnings(action="ignore", category=GpuirfWarning):
            fitted = model.fit(self.X[:, self.features], y, weight)._fitted
        assert fitted.out_of_bag is not None
        forest, out_of_bag = fitted.forest, fitted.out_of_bag.values.reshape(len(y), -1)
        feature = np.where(forest.left < 0, -1, self.features[forest.feature]).astype(np.int32)
        # These rows may lack some of the model's classes.
        spread = np.eye(n_classes)[fitted.classes] if n_classes else np.eye(1)
        return replace(forest, feature=feature, value=forest.value @ spread), out_of_bag @ spread
