"""What boosters and ensembles share: their leaves add up to a score under a link."""

from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.frames import refuse_a_selector
from gpuirf._model.fitted import Boosting
from gpuirf._model.forest import Forest
from gpuirf._model.links import class_scores, inverse_link
from gpuirf._training.losses import Loss, log_loss, regression_loss
from gpuirf._training.training import Training
from gpuirf._types import Array, Matrix
from gpuirf._warnings import warn

from .model import BaseModel


class BaseTreeSum(BaseModel):
    ordered: bool | str
    gap: int
    max_instability: float | None
    base_score_: Array

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        refuse_a_selector(self.env_column)
        # A linear member does in one tree what boosters do in many small ones, whose squared
        # gains would add up to far less. So an ensemble's trees count by their roots.
        power = 0.5 if self._kind.has_members else 1.0
        columns = self._columns
        return columns.by_feature(self._forest.importances(len(columns.sources), power))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.gap and not self.ordered:
            raise ValueError(
                f"gap={self.gap} counts periods, but ordered=False. Leave one of them out."
            )
        if getattr(self, "class_weight", None) == "balanced_subsample":
            raise ValueError(
                'class_weight="balanced_subsample" weighs each tree on its own, but the trees of '
                f'this {self._kind.title} share one loss. Pass class_weight="balanced".'
            )

    def _loss(self, training: Training) -> Loss:
        raise NotImplementedError

    @property
    def _sum(self) -> Boosting:
        assert self._fitted.boosting
        return self._fitted.boosting

    def _scores(self, X: Any) -> Array:
        """float64 (rows, outputs)."""
        matrix = self._encode(X)  # first, as it checks that the model is fitted
        return self._add_up(self._sum.base_score, self._forest, matrix)

    def _add_up(self, base: Array, forest: Forest, matrix: Matrix) -> Array:
        backend, matrix = self._place(matrix)
        sums = [trees.n_trees * backend.predict(trees, matrix) for trees in forest.parts(len(base))]
        return base + np.hstack(sums)


class BaseSumClassifier(ClassifierMixin, BaseTreeSum):
    _classifies = True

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
        scores = self._scores(X)
        return inverse_link(self._sum.link, scores)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        scores = self._scores(X)
        return special.log_softmax(class_scores(self._sum.link, scores), axis=1)

    def _loss(self, training: Training) -> Loss:
        return log_loss(training.table.n_classes)


class BaseSumRegressor(RegressorMixin, BaseTreeSum):
    _classifies = False
    loss: str
    tweedie_power: float

    def predict(self, X: Any) -> Array:
        """Return each row's mean, or its quantile, by `loss`. Environments are not needed."""
        return self._means(self._scores(X))

    def _means(self, scores: Array) -> Array:
        predicted = inverse_link(self._sum.link, scores)[:, 0]
        if self._sum.nonnegative and (predicted < 0).any():
            warn(
                "Some predictions are negative, though y never was. For counts or amounts, pass "
                'loss="poisson" or "tweedie", which predict none. Or clip them at 0.'
            )
        return predicted

    def _loss(self, training: Training) -> Loss:
        loss = regression_loss(self.loss, getattr(self, "quantile", None), self.tweedie_power)
        loss.check_target(training.y)
        return loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags
