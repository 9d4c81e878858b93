"""A booster's losses, on the host. Their twins, for one row, are named in `_backends/boosting.py`.

`y` is float64 (rows,), and holds the class where there are classes. `scores` is (rows, outputs).
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from gpuirf._backends.boosting import LossKind
from gpuirf._model import links
from gpuirf._types import Array

from .fixed_point import check_huge_target

# The longest step in log odds, or in the logarithm of a mean.
_MAX_LOG_STEP = 4.0
# A target so many times further out than the rest are apart takes up every round, to their cost.
_FARTHEST_TARGET = 2000
_EPSILON = float(np.finfo(np.float64).eps)


class Scaling(NamedTuple):
    """What keeps one target's gradients and Hessians inside the backends' integers."""

    max_step: float
    max_hessian: float = 1.0
    y_unit: float = 1.0  # under the log link, the backends see y in this unit
    hessian_unit: float = 1.0  # the true Hessian that they count as 1


@dataclass(frozen=True)
class Loss:
    kind: ClassVar[LossKind]
    link: ClassVar[str]
    classifies: ClassVar[bool] = False
    parameter: float = 0.0
    n_outputs: int = 1

    def check_target(self, y: Array) -> None:
        """Refuse a target that this loss is not defined on, and warn of one that it fits badly."""

    def scaling(self, y: Array, weight: Array) -> Scaling:
        raise NotImplementedError

    def best_constant(self, y: Array, weight: Array) -> Array:
        """The score, for each output, that has the least loss."""
        raise NotImplementedError

    def value(self, y: Array, scores: Array) -> Array:
        """Each row's loss. A perfect prediction has 0."""
        raise NotImplementedError

    def error(self, y: Array, scores: Array) -> Array:
        """What models are compared by, for each row."""
        return self.value(y, scores)

    def error_gradient(self, y: Array, scores: Array) -> Array:
        return self.derivatives(y, scores)[0]

    def derivatives(self, y: Array, scores: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian's expected diagonal, in the shape of `scores`."""
        raise NotImplementedError


class SquaredError(Loss):
    kind, link = LossKind.SQUARED_ERROR, links.IDENTITY

    def check_target(self, y: Array) -> None:
        check_huge_target(y, np.ptp(y) / _FARTHEST_TARGET)

    def scaling(self, y: Array, weight: Array) -> Scaling:
        return Scaling(_power_of_two_above(np.ptp(y)))

    def best_constant(self, y: Array, weight: Array) -> Array:
        return np.array([y[0] + np.average(y - y[0], weights=weight)])

    def value(self, y: Array, scores: Array) -> Array:
        return 0.5 * (scores[:, 0] - y) ** 2

    def derivatives(self, y: Array, scores: Array) -> tuple[Array, Array]:
        return scores - y[:, None], np.ones(scores.shape)


class Quantile(Loss):
    """The pinball loss, at the quantile `parameter`. At 0.5 it is half the absolute error."""

    kind, link = LossKind.QUANTILE, links.IDENTITY

    def scaling(self, y: Array, weight: Array) -> Scaling:
        """A few far values do not set the scale, as resisting them is what this loss is for."""
        low, high = np.quantile(np.unique(y), [0.25, 0.75])
        max_step, level = _power_of_two_above(min(np.ptp(y), 16 * (high - low))), self.parameter
        # The backends give the rarer side's rows a Hessian of up to 1, and the others' less.
        return Scaling(max_step, hessian_unit=0.5 / min(level, 1 - level))

    def best_constant(self, y: Array, weight: Array) -> Array:
        return np.quantile(y, [self.parameter], weights=weight, method="inverted_cdf")

    def value(self, y: Array, scores: Array) -> Array:
        residual = y - scores[:, 0]
        return residual * (self.parameter - (residual < 0))

    def derivatives(self, y: Array, scores: Array) -> tuple[Array, Array]:
        """The Hessian is the residuals' density at 0, were they the Laplace of this loss."""
        level, above = self.parameter, np.sign(scores - y[:, None])
        density = level * (1 - level) / (self.value(y, scores).mean() or 1.0)
        return above * np.where(above > 0, 1 - level, level), np.full(scores.shape, density)


class Tweedie(Loss):
    """Half the deviance, at the power `parameter`: 1 is Poisson's, and 2 the gamma's."""

    kind, link = LossKind.TWEEDIE, links.LOG

    def check_target(self, y: Array) -> None:
        if y.min() < 0:
            raise ValueError(
                f"y holds {y.min():g}, but the Poisson, Tweedie and gamma losses are not defined "
                'below 0. Mend those rows, or pass loss="squared_error".'
            )
        if self.parameter == 2 and y.min() == 0:
            raise ValueError(
                f"y is 0 in {np.count_nonzero(y == 0):,} rows, but the gamma loss needs values "
                'above 0. Pass loss="tweedie" with a tweedie_power under 2, which allows zeros.'
            )
        if y.max() == 0:
            raise ValueError(
                "y is 0 in every row, so the logarithm of its mean is not defined. Pass rows with "
                'some values above 0, or loss="squared_error".'
            )

    def scaling(self, y: Array, weight: Array) -> Scaling:
        mean = float(np.average(y, weights=weight)) or 1.0
        most = _power_of_two_above(max(y.max() / mean, 32.0))
        return Scaling(_MAX_LOG_STEP, most, mean, mean ** (2 - self.parameter))

    def best_constant(self, y: Array, weight: Array) -> Array:
        return np.log([np.average(y, weights=weight) or _EPSILON])

    def value(self, y: Array, scores: Array) -> Array:
        power, mean = self.parameter, np.exp(scores[:, 0])
        if power == 1:
            return special.kl_div(y, mean)
        ratio = y / mean
        if power == 2:
            return ratio - 1 - np.log(ratio)
        excess = (ratio - ratio ** (2 - power)) / (power - 1) + 1 - ratio
        return mean ** (2 - power) * excess / (2 - power)

    def derivatives(self, y: Array, scores: Array) -> tuple[Array, Array]:
        hessian = np.exp((2 - self.parameter) * scores)
        return hessian * (1 - y[:, None] * np.exp(-scores)), hessian


class Softmax(Loss):
    """The log loss, with a score for each class."""

    kind, link = LossKind.SOFTMAX, links.SOFTMAX
    classifies = True

    def scaling(self, y: Array, weight: Array) -> Scaling:
        # A row's step then varies about as much at any odds, so that the stable rule can tell
        # chance from the steps as it does from a target.
        return Scaling(_MAX_LOG_STEP, hessian_unit=1 / _MAX_LOG_STEP)

    def best_constant(self, y: Array, weight: Array) -> Array:
        totals = np.bincount(y.astype(np.intp), weight, self.n_outputs)
        return np.log(np.maximum(totals / totals.sum(), _EPSILON))

    def value(self, y: Array, scores: Array) -> Array:
        return -special.log_softmax(scores, axis=1)[np.arange(len(y)), y.astype(np.intp)]

    def error(self, y: Array, scores: Array) -> Array:
        """The squared error of the probabilities, which a class that a fold lacks cannot swamp."""
        return (self.derivatives(y, scores)[0] ** 2).sum(axis=1)

    def error_gradient(self, y: Array, scores: Array) -> Array:
        miss, hessian = self.derivatives(y, scores)
        if self.n_outputs == 1:
            return 2 * miss * hessian
        shares = special.softmax(scores, axis=1)
        return 2 * shares * (miss - (shares * miss).sum(axis=1, keepdims=True))

    def derivatives(self, y: Array, scores: Array) -> tuple[Array, Array]:
        shares = special.softmax(scores, axis=1)
        return shares - (y[:, None] == np.arange(self.n_outputs)), shares * (1 - shares)


class Logistic(Softmax):
    """The log loss of two classes, whose one score is the log odds of the second."""

    kind, link = LossKind.LOGISTIC, links.LOGISTIC

    def best_constant(self, y: Array, weight: Array) -> Array:
        return np.diff(Softmax(n_outputs=2).best_constant(y, weight))

    def value(self, y: Array, scores: Array) -> Array:
        return -special.log_expit(np.where(y, scores[:, 0], -scores[:, 0]))

    def derivatives(self, y: Array, scores: Array) -> tuple[Array, Array]:
        shares = special.expit(scores)
        return shares - y[:, None], shares * (1 - shares)


def log_loss(n_classes: int) -> Loss:
    return Logistic() if n_classes == 2 else Softmax(n_outputs=n_classes)


def regression_loss(name: str, quantile: float | None = None, tweedie_power: float = 1.5) -> Loss:
    """The loss for a regressor's checked parameters."""
    if name in ("absolute_error", "quantile"):
        return Quantile(float(quantile or 0.5) if name == "quantile" else 0.5)
    # The deviance divides by the power's distance from 1 and from 2, which must not be mere fuzz.
    powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": round(float(tweedie_power), 9)}
    return Tweedie(powers[name]) if name in powers else SquaredError()


def _power_of_two_above(value: float) -> float:
    return math.ldexp(1.0, math.frexp(value)[1])
