"""A line search that goes only as far as a few noisy rows can justify."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from gpuirf._types import Array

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
