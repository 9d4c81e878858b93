"""Move a model toward a few labelled rows, only as far as they justify.

A sum of trees has its intercept moved and its scores rescaled, and gets trees for what is left.

In a forest of class shares, every node's shares must still add up to 1. So the odds of each class
are multiplied in every node. Then trees grown on the new rows join the forest, as many as give
them the share of the vote that they earn.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize

from gpuirf._estimators.forests import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
)
from gpuirf._model.forest import Forest
from gpuirf._model.links import IDENTITY
from gpuirf._training.fit import fit_models
from gpuirf._training.losses import Loss, Quantile, Tweedie
from gpuirf._types import Array
from gpuirf._warnings import GpuirfWarning

# How many squared standard errors of a gradient are put down to chance. A change of level is the
# usual one at a new site, so it needs less evidence than a change of slope or new trees.
LEVEL, SHAPE = 2.0, 3.0
# With so few rows, twice as many are: their standard error is itself a poor guess.
_FEW_ROWS = 5
_MOST_DOUBLINGS = 40


def shrunk_step(
    gradients: Callable[[float], Array],
    least_variance: float,
    chance: float,
    limits: tuple[float, float] = (-math.inf, math.inf),
    unit: float = 1.0,
) -> float:
    """The step, within `limits`, at which the gradient has fallen to its part that may be chance.

    `gradients(step)` is each row's derivative of its weighted loss, which rises with the step. If
    their sum at 0 is z standard errors, the share `chance / z**2` of it is left. So the step is 0
    unless z**2 exceeds `chance`, and tends to the best one as z grows. For squared error this is
    the James-Stein estimate. `unit` is a first guess at the step's size.

    A few rows can agree by chance, as when none has the rare class, and then understate their
    variance. `least_variance` is what the model itself expects of it.
    """
    rows = gradients(0.0)
    chance *= 1 + _FEW_ROWS / len(rows)
    total, variance = rows.sum(), max(np.square(rows).sum(), least_variance)
    if abs(total) <= math.sqrt(chance * variance):
        return 0.0
    goal = chance * variance / total
    near, far = 0.0, -math.copysign(unit, total)
    for _ in range(_MOST_DOUBLINGS):
        far = float(np.clip(far, *limits))
        if far == near:
            break
        if (gradients(far).sum() - goal) / total <= 0:
            close = 1e-6 * abs(far)
            return optimize.brentq(lambda t: gradients(t).sum() - goal, near, far, xtol=close)
        near, far = far, 2 * far
    return near


def for_each_of(n_outputs: int, chance: float) -> float:
    """`chance` where it is tried once for each output, so that all together do no more harm."""
    return chance + math.log(n_outputs)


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
        self, y: Array, weight: Array, n_trees: int, n_classes: int = 0, bounded: bool = False
    ) -> tuple[Forest, Array]:
        """The trees, and their out-of-bag predictions (rows, outputs), which are NaN if unknown.

        A `bounded` y has no outliers to refuse, however close most of its values lie.
        """
        kind = InvariantRandomForestClassifier if n_classes else InvariantRandomForestRegressor
        model = kind(
            n_trees,
            invariance_penalty=0,
            max_depth=_MAX_DEPTH,
            max_features=_MAX_FEATURES,
            min_samples_leaf=_LEAF_ROWS,
            oob_score=True,
            monotonic_cst=None if self.directions is None else self.directions[self.features],
            backend="cpu",
            n_jobs=self.n_jobs,
            random_state=int(self.rng.integers(2**31)),
        )
        data = replace(model._data_settings(), resists_outliers=bounded)
        # They would speak of a model and parameters that the user never sees.
        with warnings.catch_warnings(action="ignore", category=GpuirfWarning):
            training, seed = model._prepare(data, self.X[:, self.features], y, weight, None)
            [(_, fitted)] = fit_models([model._settings(training)], training, seed)
        assert fitted.out_of_bag is not None
        forest, out_of_bag = fitted.forest, fitted.out_of_bag.values.reshape(len(y), -1)
        feature = np.where(forest.left < 0, -1, self.features[forest.feature]).astype(np.int32)
        # These rows may lack some of the model's classes.
        spread = np.eye(n_classes)[fitted.classes] if n_classes else np.eye(1)
        return replace(forest, feature=feature, value=forest.value @ spread), out_of_bag @ spread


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
        if bounded := self.loss.link != IDENTITY:
            hessian = np.maximum(hessian, np.abs(gradient) / _MAX_STEP) + np.finfo(np.float64).tiny
        grown = [
            grower.grow(-g / h, h / h.mean(), N_TREES, bounded=bounded)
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


_MOST_OF_THE_VOTE = 0.8


def adapt_shares(
    forest: Forest, predict: Callable[[Forest], Array], rows: NewRows, grower: TreeGrower
) -> Forest:
    """`predict` gives any forest's class shares for the rows."""
    n_classes, weight = forest.value.shape[1], rows.weight
    observed = rows.y[:, None] == np.arange(n_classes)

    def gradients(forest: Forest, k: int, step: float) -> Array:
        return weight * (predict(_with_odds_raised(forest, k, step)) - observed)[:, k]

    classes = range(n_classes) if n_classes > 2 else range(1, n_classes)
    for k in classes:
        share, chance = predict(forest)[:, k], for_each_of(len(classes), LEVEL)
        variance = (weight**2 * share * (1 - share)).sum()
        step = shrunk_step(partial(gradients, forest, k), variance, chance, (-_MAX_STEP, _MAX_STEP))
        forest = _with_odds_raised(forest, k, step)
    if len(weight) < MIN_ROWS:
        return forest

    shares = predict(forest)
    change = np.nan_to_num(grower.grow(rows.y, weight, N_TREES, n_classes)[1] - shares)
    spread = (shares * change**2).sum(axis=1) - (shares * change).sum(axis=1) ** 2
    vote = shrunk_step(
        lambda step: weight * ((shares + step * change - observed) * change).sum(axis=1),
        (weight**2 * spread).sum(),
        SHAPE,
        (0.0, _MOST_OF_THE_VOTE),
    )
    if n_trees := round(forest.n_trees * vote / (1 - vote)):
        return Forest.join([forest, grower.grow(rows.y, weight, n_trees, n_classes)[0]])
    return forest


def _with_odds_raised(forest: Forest, k: int, log_factor: float) -> Forest:
    if not log_factor:
        return forest
    value = forest.value.copy()
    value[:, k] *= np.exp(log_factor)
    return replace(forest, value=value / value.sum(axis=1, keepdims=True))
