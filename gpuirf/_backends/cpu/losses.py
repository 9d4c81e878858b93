"""A booster's losses, and from them the sums that its trees are grown on.

The twin of `kernels/losses.cuh` and `kernels/boost.cu`, expression for expression.
`_backends/boosting.py` defines the gradient, the Hessian and the error that a loss returns for one
row. Over a block of rows, each step is a loop of its own, so that the compiler vectorises it.
"""

from typing import Any, TypeAlias

import numpy as np

from gpuirf._backends.boosting import (
    ERROR,
    GRADIENT,
    HESSIAN,
    TARGET_SPAN,
    TOTALS_SCALE,
    LossKind,
    Objective,
)
from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import LEVEL, N_SUMS, SQUARE, TARGET, WEIGHT
from gpuirf._types import Array

from .criteria import larger, smaller
from .rows import Draws

Derivatives: TypeAlias = tuple[float, float, float]

_SOFTMAX = int(LossKind.SOFTMAX)
_SQUARED_ERROR, _LOGISTIC = int(LossKind.SQUARED_ERROR), int(LossKind.LOGISTIC)
_QUANTILE, _TWEEDIE = int(LossKind.QUANTILE), int(LossKind.TWEEDIE)
LOSS = _SQUARED_ERROR  # each variant of `evaluate_block` has its own

BLOCK_ROWS = 256
SPARE_ROWS = 3  # of the scratch, after one for each output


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
    if loss == _SOFTMAX:
        return log_loss(y == output, value)
    if loss == _QUANTILE:
        return quantile(y, value, own.parameter, smoothing, own.max_step)
    if loss == _TWEEDIE:
        return tweedie(y, value, own.parameter, own.max_step, own.max_hessian)
    raise NotImplementedError("There is no such loss.")


@inline
def _weighed(weight: float, amount: float) -> Any:
    """A row's amount is rounded first, so that a weight of 3 gives what three rows give."""
    return np.int64(np.rint(weight * np.rint(amount)))


@compiled
def _softmax(values: Array, n: int, highest: Array, total: Array) -> None:
    for i in range(n):
        highest[i], total[i] = values[0, i], 0.0
    for k in range(1, len(values)):
        for i in range(n):
            highest[i] = larger(highest[i], values[u64(k), i])
    for k in range(len(values)):
        for i in range(n):
            values[k, i] = decay(highest[i] - values[k, i])
            total[i] += values[k, i]
    for k in range(len(values)):
        for i in range(n):
            values[k, i] /= total[i]


@compiled
def _differentiate(
    own: Objective, y: Array, values: Array, output: int, smoothing: float, to: Any
) -> None:
    g, h, error = to
    for i in range(len(y)):
        g[i], h[i], error[i] = derivatives(LOSS, own, y[i], values[i], output, smoothing)


@compiled
def _write_sums(weight: Array, g: Array, h: Array, one: float, sums: Array) -> None:
    """`sums` is flat."""
    for i in range(len(weight)):
        level = 0.5 - 0.5 * (g[i] / h[i]) if h[i] > 0.0 else 0.5
        whole = larger(np.rint(h[i] * one), 1.0)
        target, own = whole * TARGET_SPAN * level, weight[i]
        sums[u64(N_SUMS * i + WEIGHT)] = max(_weighed(own, whole), 1)
        sums[u64(N_SUMS * i + TARGET)] = _weighed(own, target)
        sums[u64(N_SUMS * i + SQUARE)] = _weighed(own, target * level)
        sums[u64(N_SUMS * i + LEVEL)] = np.int64(level * 2.0**44)


@compiled
def _add_totals(weight: Array, g: Array, h: Array, error: Array, unit: float, to: Array) -> None:
    gradients = hessians = errors = 0
    for i in range(len(weight)):
        gradients += _weighed(weight[i], g[i] * unit)
        hessians += _weighed(weight[i], h[i] * unit)
        errors += _weighed(weight[i], error[i] * unit)
    to[GRADIENT] += gradients
    to[HESSIAN] += hessians
    to[ERROR] += errors


@inline
def evaluate_block(
    first: int,
    stop: int,
    own: Objective,
    draws: Draws,
    given: tuple[Array, Array, float],
    scratch: Array,
    sums: Array,
    totals: Array,
) -> None:
    """Add the rows `first:stop` to `totals`, and write their `sums` if a tree may draw any.

    What is `given` is the scores, the offsets and the smoothing.
    """
    scores, offsets, smoothing = given
    n_outputs, env_start = len(scores), draws.env_start
    first_env, stop_env = env_of(draws.entries[first]), env_of(draws.entries[stop - 1]) + 1
    g, h, error = scratch[n_outputs], scratch[n_outputs + 1], scratch[n_outputs + 2]
    for k in range(n_outputs):
        for env in range(first_env, stop_env):
            a, b = max(env_start[env], first), min(env_start[env + 1], stop)
            some, to, offset = scores[k][a:b], scratch[k][a - first :], offsets[k, env]
            for i in range(len(some)):
                to[i] = some[i] + offset
    if LOSS == _SOFTMAX:
        _softmax(scratch[:n_outputs], stop - first, g, h)
    y, weight, unit = own.y[first:stop], own.weight[first:stop], own.one * TOTALS_SCALE
    for k in range(n_outputs):
        _differentiate(own, y, scratch[k], k, smoothing, (g, h, error))
        if draws.draw_start[stop_env] > draws.draw_start[first_env]:
            _write_sums(weight, g, h, own.one, sums[k][N_SUMS * first :])
        for env in range(first_env, stop_env):
            a, b = max(env_start[env], first) - first, min(env_start[env + 1], stop) - first
            _add_totals(weight[a:b], g[a:], h[a:], error[a:], unit, totals[k, env])
