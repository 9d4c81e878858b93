"""From a block of rows' scores to the sums that a booster's trees are grown on.

The twin of `kernels/boost.cu`, expression for expression. Each step is a loop of its own, so that
the compiler vectorises it.
"""

from typing import Any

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
from gpuirf._backends.host.jit import compiled, inline, specialised
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import LEVEL, N_SUMS, SQUARE, TARGET, WEIGHT
from gpuirf._types import Array

from .criteria import larger
from .losses import SOFTMAX, decay, derivatives
from .rows import Draws

BLOCK_ROWS = 256
SPARE_ROWS = 3  # of the scratch, after one for each output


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


@specialised(list(LossKind))
def _differentiate(
    loss: int, own: Objective, y: Array, values: Array, output: int, smoothing: float, to: Any
) -> None:
    g, h, error = to
    for i in range(len(y)):
        g[i], h[i], error[i] = derivatives(loss, own, y[i], values[i], output, smoothing)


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
    if own.loss == SOFTMAX:
        _softmax(scratch[:n_outputs], stop - first, g, h)
    y, weight, unit = own.y[first:stop], own.weight[first:stop], own.one * TOTALS_SCALE
    for k in range(n_outputs):
        _differentiate(own.loss, own, y, scratch[k], k, smoothing, (g, h, error))
        if draws.draw_start[stop_env] > draws.draw_start[first_env]:
            _write_sums(weight, g, h, own.one, sums[k][N_SUMS * first :])
        for env in range(first_env, stop_env):
            a, b = max(env_start[env], first) - first, min(env_start[env + 1], stop) - first
            _add_totals(weight[a:b], g[a:], h[a:], error[a:], unit, totals[k, env])
