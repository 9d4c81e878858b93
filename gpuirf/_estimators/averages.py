"""What the six forests share: fitting, alone or together, and averaging their leaves."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuirf._backends.protocol import Criterion, Plan
from gpuirf._data.frames import as_table
from gpuirf._model.fitted import Selection
from gpuirf._model.forest import Forest
from gpuirf._model.limits import MAX_ROWS
from gpuirf._training.out_of_bag import score_out_of_bag
from gpuirf._training.planning import make_plan
from gpuirf._training.settings import DataSettings, TreeSettings
from gpuirf._training.stunting import warn_if_stunted
from gpuirf._training.together import Grower, grow_here, grow_together
from gpuirf._training.training import Training, prepare
from gpuirf._types import Array, Matrix
from gpuirf._warnings import warn

from .model import BaseModel
from .parameters import seed_from

# Forests that differ only in these can be fitted together.
SHARED_AXES = ("invariance_penalty", "max_depth", "n_estimators")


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
        check_forest(self)
        return self._fit(self._data_settings(), X, y, sample_weight, env, grow_here)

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

    def _select_features(self, training: Training) -> Selection | None:
        """None if the trees may split on any feature."""
        return None

    def _tree_settings(self) -> TreeSettings:
        return TreeSettings(
            criterion=self._criterion(),
            n_estimators=int(self.n_estimators),
            penalty=float(getattr(self, "invariance_penalty", 0.0)),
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

    # Fitting.

    def _fit(
        self, data: DataSettings, X: Any, y: Any, sample_weight: Any, env: Any, grow: Grower
    ) -> Self:
        kept = self._forest if self.warm_start and self.__sklearn_is_fitted__() else None
        if kept is None:
            training, seed = prepare(data, X, y, sample_weight, env), seed_from(self.random_state)
        elif self.n_estimators < kept.n_trees:
            raise ValueError(
                f"n_estimators={self.n_estimators} is fewer than the {kept.n_trees} trees already "
                "grown. Raise it, or set warm_start=False to start again."
            )
        else:
            training, seed = self._prepare_again(data, X, y, sample_weight, env), self.seed_
        plan, selection = plan_together([self], training, seed)
        forests = [] if kept is None else [kept]
        if kept and kept.n_trees == self.n_estimators:
            warn("A warm start adds no trees until n_estimators is raised.")
        else:
            [(_, grown)] = grow_together(
                [self._tree_settings()],
                training,
                plan,
                first_tree=kept.n_trees if kept else 0,
                grow=grow,
                progress=bool(self.verbose),
            )
            forests.append(grown)
        forest = Forest.join(forests) if kept else forests[0]
        if kept and selection:
            selection = self._with_kept_trees(selection)
        return self._finish(training, plan, selection, forest, kept.n_trees if kept else 0)

    def _with_kept_trees(self, selection: Selection) -> Selection:
        """A feature counts as dropped only if the trees that a warm start keeps dropped it too."""
        before = vars(self)["features_kept_"]
        dropped = list(zip(before[~selection.kept], (selection.reasons or {}).items(), strict=True))
        if used := [name for was_kept, (name, _) in dropped if was_kept]:
            warn(
                f"The features {used[:20]} would now be dropped, but the trees already grown may "
                "split on them. Set warm_start=False to be rid of them."
            )
        reasons = dict(reason for was_kept, reason in dropped if not was_kept)
        hedged = vars(self)["features_hedged_"]
        if selection.hedged is not None:
            hedged = hedged | selection.hedged
        return Selection(selection.instability, before | selection.kept, reasons, hedged)

    def _prepare_again(
        self, data: DataSettings, X: Any, y: Any, sample_weight: Any, env: Any
    ) -> Training:
        """The training set of a warm start, in the terms of the trees that it keeps."""
        table = as_table(X)
        features = self._match_columns(table)
        if isinstance(table, pd.DataFrame) and self.env_column in table.columns:
            features = pd.concat([features, table[self.env_column]], axis=1)
        training = prepare(data, features, y, sample_weight, env, self._columns)
        if training.classes is not None and not np.array_equal(training.classes, self.classes_):
            raise ValueError(
                f"A warm start needs the classes {self.classes_.tolist()} again, but y holds "
                f"{training.classes.tolist()}. Set warm_start=False to start again."
            )
        return training

    def _finish(
        self,
        training: Training,
        plan: Plan,
        selection: Selection | None,
        forest: Forest,
        n_kept: int = 0,
    ) -> Self:
        plan = plan.for_penalty(self._tree_settings().penalty)
        warn_if_stunted(forest.n_nodes, training, plan)
        metric = self.oob_score if callable(self.oob_score) else None
        out_of_bag = (
            score_out_of_bag(forest, training, plan, metric, n_kept) if self.oob_score else None
        )
        return self._adopt_fit(
            training, forest, plan.seed, selection=selection, out_of_bag=out_of_bag
        )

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


def plan_together(
    estimators: Sequence[BaseForest], training: Training, seed: int
) -> tuple[Plan, Selection | None]:
    """Choose the features, then plan, for estimators that differ only along `SHARED_AXES`."""
    if len(training.envs) == 1 and not all(e._is_plain() for e in estimators):
        warn(
            "The rows come from a single environment, so this is a plain random forest. "
            "Pass env= with two or more environments, or set env_column."
        )
    selection = estimators[0]._select_features(training)
    usable = selection.kept if selection else np.ones(len(training.columns.kinds), bool)
    deepest = max((e._tree_settings() for e in estimators), key=lambda own: own.max_depth)
    plan = make_plan(deepest, training, seed, np.flatnonzero(usable))
    if selection and selection.hedged is not None and selection.hedged.any():
        plan = replace(plan, hedged=selection.hedged)
    return plan, selection


def fit_together(
    estimators: Sequence[BaseForest],
    training: Training,
    seed: int,
    *,
    grow: Grower = grow_here,
    progress: bool = False,
) -> Iterator[tuple[int, BaseForest]]:
    """Yield (index, fitted copy). A caller that drops each one needs little memory."""
    plan, selection = plan_together(estimators, training, seed)
    forests = [estimator._tree_settings() for estimator in estimators]
    for i, forest in grow_together(forests, training, plan, grow=grow, progress=progress):
        yield i, copy.copy(estimators[i])._finish(training, plan, selection, forest)


def check_forest(estimator: Any) -> None:
    """Refuse anything but one of this package's forests, with valid parameters."""
    if not isinstance(estimator, BaseForest):
        raise TypeError(
            f"Expected a gpuirf forest, such as StableForestClassifier(), but got {estimator!r}."
        )
    estimator._check_parameters()
