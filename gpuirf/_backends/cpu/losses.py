"""A booster's losses, for one row. The twin of `kernels/losses.cuh`, expression for expression.

`_backends/boosting.py` defines the gradient, the Hessian and the error that each returns.
"""

from typing import TypeAlias

from gpuirf._backends.boosting import LossKind, Objective
from gpuirf._backends.host.jit import inline

from .criteria import larger, smaller

Derivatives: TypeAlias = tuple[float, float, float]

SOFTMAX = int(LossKind.SOFTMAX)
_SQUARED_ERROR, _LOGISTIC = int(LossKind.SQUARED_ERROR), int(LossKind.LOGISTIC)
_QUANTILE, _TWEEDIE = int(LossKind.QUANTILE), int(LossKind.TWEEDIE)


@inline
def decay(x: float) -> float:
    """exp(-x) for x >= 0, to about 1e-12, from + and * alone: libraries differ in the last bit."""
    t = smaller(x, 64.0) * (-1.0 / 256.0)
    total = 1.0
    for n in range(10, 0, -1):
        total = 1.0 + total * (t * (1.0 / n))
    for _ in range(8):
        total *= total
    return total


@inline
def exponential(x: float) -> float:
    small = decay(abs(x))
    return small if x < 0.0 else 1.0 / small


@inline
def within(x: float, limit: float) -> float:
    return larger(smaller(x, limit), -limit)


@inline
def squared_error(y: float, score: float, max_step: float) -> Derivatives:
    g = within((score - y) / max_step, 1.0)
    return g, 1.0, g * g


@inline
def log_loss(is_class: bool, probability: float) -> Derivatives:
    """`max_step` is 4, which is also 1 over the largest Hessian."""
    g = probability - (1.0 if is_class else 0.0)
    return g, larger(4.0 * probability * (1.0 - probability), abs(g)), g * g


@inline
def logistic(y: float, score: float) -> Derivatives:
    odds = decay(abs(score))
    return log_loss(y == 1.0, (odds if score < 0.0 else 1.0) / (1.0 + odds))


@inline
def quantile(
    y: float, score: float, level: float, smoothing: float, max_step: float
) -> Derivatives:
    """The pinball loss has no Hessian. h is that of the parabola that touches it from above."""
    slope = (level if y > score else 1.0 - level) / larger(level, 1.0 - level)
    distance = smaller(abs(y - score), max_step)
    size = slope * (smoothing / max_step)
    g = -size if y > score else size if y < score else 0.0
    return g, slope * (smoothing / larger(distance, smoothing)), slope * (distance / max_step)


@inline
def tweedie(y: float, score: float, power: float, max_step: float, most: float) -> Derivatives:
    """y has a mean of about 1. h is the Hessian's expected value, which no one row can sway."""
    fitted = exponential((2.0 - power) * score)
    seen = y if power == 1.0 else y * exponential((1.0 - power) * score)
    g = within((fitted - seen) / max_step, most)
    first = score if power == 2.0 else (fitted - 1.0) / (2.0 - power)
    second = -y * score if power == 1.0 else (seen - y) / (power - 1.0)
    return g, larger(smaller(fitted, most), abs(g)), within((first + second) * (1.0 / 64.0), most)


@inline
def derivatives(
    loss: int, own: Objective, y: float, value: float, output: int, smoothing: float
) -> Derivatives:
    """`value` is the row's score or, under softmax, its probability of class `output`."""
    if loss == _SQUARED_ERROR:
        return squared_error(y, value, own.max_step)
    if loss == _LOGISTIC:
        return logistic(y, value)
    if loss == SOFTMAX:
        return log_loss(y == output, value)
    if loss == _QUANTILE:
        return quantile(y, value, own.parameter, smoothing, own.max_step)
    if loss == _TWEEDIE:
        return tweedie(y, value, own.parameter, own.max_step, own.max_hessian)
    raise NotImplementedError("There is no such loss.")
