"""The two boosters."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from gpuirf._backends.protocol import Criterion
from gpuirf._fit.boosting import BoostingRun
from gpuirf._fit.losses import Loss, SquaredError, log_loss
from gpuirf._fit.settings import BoostSettings, TreeSettings
from gpuirf._fit.together import grow_here
from gpuirf._fit.training import prepare
from gpuirf._input.frames import warn_of_a_selector
from gpuirf._model.fitted import Boosting, Fitted
from gpuirf._model.limits import MAX_ROWS
from gpuirf._stability.rounds import settle
from gpuirf._stability.screen import MAX_INSTABILITY
from gpuirf._stability.selection import select_features
from gpuirf._types import Array
from gpuirf._warnings import warn

from .docstrings import documented
from .model import BaseModel
from .parameters import check_parameters, seed_from

_RULES = {"stable": Criterion.STABLE, "directional": Criterion.DIRECTIONAL}
_MAY_BE_AUTO = ("n_estimators", "invariance_penalty", "env_intercepts", "min_child_weight")


class BaseTreeSum(BaseModel):
    """Trees whose leaves add up to a score: a booster, or an ensemble."""

    base_score_: Array

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        warn_of_a_selector(self.env_column)
        return self._forest.importances(len(self._columns.kinds), by_tree=False)

    def _scores(self, X: Any) -> Array:
        """float64 (rows, outputs)."""
        backend, matrix = self._place(self._encode(X))
        outputs = self._forest.parts(len(self.base_score_))
        sums = [trees.n_trees * backend.predict(trees, matrix) for trees in outputs]
        return self.base_score_ + np.hstack(sums)


class BaseBooster(BaseTreeSum):
    """Rounds of trees, each fitted to what the earlier ones missed."""

    _name = "stable-boosting"
    n_estimators: Any
    learning_rate: float
    trees_per_round: int
    invariance_penalty: Any
    env_intercepts: Any
    split_rule: str
    max_instability: float | None
    max_depth: int | None
    max_features: int | float | str | None
    min_child_weight: Any
    min_samples_leaf: int | float
    bootstrap: bool
    max_samples: int | float | None
    n_estimators_: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> Self:
        """Choose what is left at "auto", and grow the rounds.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            Any table that a forest takes.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies. Rows of weight 0 are dropped.
        env : array-like of shape (n_samples,), default=None
            Each row's environment. With fewer than two this is ordinary boosting, and warns.

        Returns
        -------
        self
        """
        self._check_parameters()
        training = prepare(self._data_settings(), X, y, sample_weight, env)
        if len(training.envs) == 1 and (self.invariance_penalty != 0 or self.max_instability):
            warn(
                "The rows come from a single environment, so this is ordinary boosting. "
                "Pass env= with two or more environments, or set env_column."
            )
        seed = seed_from(self.random_state)
        # With a bootstrap, as in the stable forest, so that both drop the same features.
        selection = select_features(training, self.max_instability, True, grow_here)
        features = np.flatnonzero(selection.kept)
        loss = log_loss(training.table.n_classes) if self._classifies else SquaredError()
        loss.check_target(training.y)
        settings = settle(training, self._boost_settings(loss), seed, features)
        with BoostingRun(training, settings, seed, features) as run:
            for _ in tqdm(range(settings.n_rounds or 0), unit="round", disable=not self.verbose):
                run.grow_round(bool(settings.intercepts))
            forest = run.trees()
        if (forest.n_nodes == 1).all() and training.y.min() < training.y.max():
            warn(
                "No tree has a split, so the model predicts a constant. Pass features that vary, "
                "or lower min_child_weight or min_samples_leaf."
            )
        boosting = Boosting(
            run.base, settings.n_rounds, settings.penalty, settings.intercepts, loss.link
        )
        name, envs, classes = training.backend.name, training.envs, training.classes
        fitted = Fitted(forest, name, seed, envs, classes, selection, boosting=boosting)
        return self._adopt(training.columns, fitted)

    def _check_parameters(self) -> None:
        check_parameters(self.get_params(deep=False), _MAY_BE_AUTO)
        if getattr(self, "class_weight", None) == "balanced_subsample":
            raise ValueError(
                'class_weight="balanced_subsample" weighs each tree on its own, but a booster\'s '
                'trees share one loss. Pass class_weight="balanced".'
            )

    def _boost_settings(self, loss: Loss) -> BoostSettings:
        trees = TreeSettings(
            criterion=_RULES[self.split_rule],
            n_estimators=int(self.trees_per_round),
            penalty=0.0,
            max_depth=int(self.max_depth or MAX_ROWS),
            max_features=self.max_features,
            min_samples_leaf=self.min_samples_leaf,
            bootstrap=bool(self.bootstrap),
            max_samples=self.max_samples,
            monotonic_cst=self.monotonic_cst,
        )
        return BoostSettings(
            loss,
            trees,
            float(self.learning_rate),
            min_child_weight=_unless_auto(self.min_child_weight, float),
            n_rounds=_unless_auto(self.n_estimators, int),
            penalty=_unless_auto(self.invariance_penalty, float),
            intercepts=_unless_auto(self.env_intercepts, bool),
        )


@documented
class StableBoostingClassifier(ClassifierMixin, BaseBooster):
    """Gradient boosting of the log loss, on what holds across environments.

    It has the stable forest's screen and loss. With ``invariance_penalty=0, max_instability=None``
    it is ordinary boosting.
    """

    _classifies = True

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        learning_rate: float = 0.2,
        trees_per_round: int = 2,
        invariance_penalty: float | str = "auto",
        env_intercepts: bool | str = "auto",
        split_rule: str = "stable",
        max_instability: float | None = MAX_INSTABILITY,
        max_depth: int | None = 6,
        max_features: int | float | str | None = "sqrt",
        min_child_weight: float | str = "auto",
        min_samples_leaf: int | float = 1,
        max_bins: int = 255,
        bootstrap: bool = False,
        max_samples: int | float | None = None,
        class_weight: Any = None,
        monotonic_cst: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    def decision_function(self, X: Any) -> Array:
        """Return the log odds of the second class or, with more classes, a score for each."""
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row. Environments are not needed."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, in the order of `classes_`."""
        return special.softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return special.log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> Array:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if len(self.classes_) == 2 else scores


@documented
class StableBoostingRegressor(RegressorMixin, BaseBooster):
    """Gradient boosting of the squared error, on what holds across environments.

    It has the stable forest's screen and loss. With ``invariance_penalty=0, max_instability=None``
    it is ordinary boosting.
    """

    _classifies = False

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        learning_rate: float = 0.2,
        trees_per_round: int = 2,
        invariance_penalty: float | str = "auto",
        env_intercepts: bool | str = "auto",
        split_rule: str = "stable",
        max_instability: float | None = MAX_INSTABILITY,
        max_depth: int | None = 6,
        max_features: int | float | str | None = 0.5,
        min_child_weight: float | str = "auto",
        min_samples_leaf: int | float = 1,
        max_bins: int = 255,
        bootstrap: bool = False,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    def predict(self, X: Any) -> Array:
        """Return the base score plus the leaves of each row. Environments are not needed."""
        return self._scores(X)[:, 0]


def _unless_auto(value: Any, kind: type) -> Any:
    return None if isinstance(value, str) else kind(value)
