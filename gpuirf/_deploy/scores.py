"""Adapt a sum of trees: move its intercept, rescale its scores, and add trees for what is left."""

import math
from dataclasses import replace

import numpy as np

from gpuirf._model.forest import Forest
from gpuirf._model.links import IDENTITY
from gpuirf._training.losses import Loss, Quantile, Tweedie
from gpuirf._types import Array

from .line_search import LEVEL, SHAPE, for_each_of, shrunk_step
from .new_trees import MIN_ROWS, N_TREES, NewRows, TreeGrower

# The scores' spread may shrink to nothing, but never turn round: that would break a constraint.
_SLOPE_LIMITS = -1.0, 2.0
_MOST_TREE_WEIGHT = 4.0
# A row's step in log odds, or in the logarithm of a mean.
_MAX_STEP = 4.0
# A shift that dwarfs the noise counts as noise itself at first, so it takes several steps.
_MOST_INTERCEPT_STEPS = 8


class Adaptation:
    """A model as it is adapted, with its `scores` (rows, outputs) on the new rows.

    Added trees enter `scores` by their out-of-bag predictions. So the last step sees the errors
    that the model will make on other rows of the environment.
    """

    def __init__(self, forest: Forest, base: Array, scores: Array, loss: Loss, rows: NewRows):
        self.base, self.scores, self.loss, self.rows = base.copy(), scores.copy(), loss, rows
        self.trees = [[part] for part in forest.parts(len(base))]  # for each output

    def run(self, grower: TreeGrower) -> tuple[Forest, Array]:
        """Return the trees and the base scores."""
        self._move_intercepts()
        self._rescale()
        if len(self.scores) >= MIN_ROWS:
            self._add_trees(grower)
        self._move_intercepts()
        return Forest.join(part for output in self.trees for part in output), self.base

    def _move_intercepts(self) -> None:
        chance = for_each_of(len(self.base), LEVEL)
        for output in np.eye(len(self.base)):
            for _ in range(_MOST_INTERCEPT_STEPS):
                if not (step := self._step(output, chance)):
                    break
                self.base += step * output

    def _rescale(self) -> None:
        hessian = self._derivatives(self.scores)[1] + np.finfo(np.float64).tiny
        centre = np.average(self.scores, axis=0, weights=hessian)
        if step := self._step(self.scores - centre, SHAPE, _SLOPE_LIMITS):
            self.base += step * (self.base - centre)
            self.trees = [[_scaled(part, 1 + step) for part in output] for output in self.trees]

    def _add_trees(self, grower: TreeGrower) -> None:
        """A forest on the Newton steps of each output, at the weight that they earn."""
        gradient, hessian = self._derivatives(self.scores)
        if self.loss.link != IDENTITY:
            hessian = np.maximum(hessian, np.abs(gradient) / _MAX_STEP) + np.finfo(np.float64).tiny
        grown = [
            grower.grow(-g / h, h / h.mean(), N_TREES)
            for g, h in zip(gradient.T, hessian.T, strict=True)
        ]
        out_of_bag = np.nan_to_num(np.hstack([predictions for _, predictions in grown]))
        if step := self._step(out_of_bag, SHAPE, (0.0, _MOST_TREE_WEIGHT)):
            for output, (forest, _) in zip(self.trees, grown, strict=True):
                output.append(_scaled(forest, step / N_TREES))

    def _step(
        self,
        direction: Array,
        chance: float,
        limits: tuple[float, float] = (-math.inf, math.inf),
    ) -> float:
        """Move the scores along `direction`, and return how far."""
        length = float(np.abs(direction).max()) or 1.0
        along = direction / length  # or its square could overflow

        def gradients(step: float) -> Array:
            return (self._derivatives(self.scores + step * direction)[0] * along).sum(axis=1)

        variance = (self._expected_variance() * along**2).sum()
        step = shrunk_step(gradients, variance, chance, limits, self._size_of_errors() / length)
        self.scores = self.scores + step * direction
        return step

    def _derivatives(self, scores: Array) -> tuple[Array, Array]:
        gradient, hessian = self.loss.derivatives(self.rows.y, scores)
        return self.rows.weight[:, None] * gradient, self.rows.weight[:, None] * hessian

    def _expected_variance(self) -> Array:
        """Of each weighted gradient if the model is right, where the loss says. Otherwise 0."""
        y, weight = self.rows.y[:, None], self.rows.weight[:, None]
        gradient, hessian = self._derivatives(self.scores)
        if self.loss.classifies:
            return weight * hessian
        if isinstance(self.loss, Quantile):
            return weight**2 * self.loss.parameter * (1 - self.loss.parameter)
        if isinstance(self.loss, Tweedie) and not y.all():
            # Zeros mean that y comes in lumps, such as claims. None is less than the least seen.
            return (hessian - gradient)[y > 0].min() * hessian
        return np.zeros_like(hessian)

    def _size_of_errors(self) -> float:
        if self.loss.link != IDENTITY:
            return 1.0
        errors = np.abs(self.rows.y - self.scores[:, 0])
        return float(np.median(errors) or errors.max() or 1.0)


def _scaled(forest: Forest, factor: float) -> Forest:
    return replace(forest, value=factor * forest.value)
