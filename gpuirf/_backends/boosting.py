"""What a backend is asked when it boosts.

A loss is a class in `_training/losses.py` and a function in each of the twins `cpu/losses.py` and
`kernels/losses.cuh`. For one row and output, the twins give three numbers:

- The Hessian h, in (0, `max_hessian`], scaled so that a typical row has about 1.
- The gradient g, on the same scale and divided by `max_step`. h is raised to |g| where it is less,
  so the row's Newton step, -`max_step` * g / h, is never longer than `max_step`.
- The error that early stopping follows, in [-`max_hessian`, `max_hessian`]. It is the loss, up to a
  factor and a constant. For classes it is the squared error of the probability.

A tree is then a regression of the Newton steps, weighted by the Hessians.
"""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from gpuirf._model.forest import Forest
from gpuirf._types import Array

# A row's TARGET is at most this many times its WEIGHT.
TARGET_SPAN = 128
# `Booster.evaluate` counts a weight of 1 as this many times `Objective.one`.
TOTALS_SCALE = 32768
# The last axis of its result.
HESSIAN, GRADIENT, ERROR = range(3)


class LossKind(IntEnum):
    """The number by which compiled code knows a loss."""

    SQUARED_ERROR = 0
    LOGISTIC = 1  # one output: the log odds of class 1
    SOFTMAX = 2
    QUANTILE = 3
    TWEEDIE = 4  # the score is a logarithm; the powers 1 and 2 are Poisson and gamma


class Objective(NamedTuple):
    """What a booster fits. The arrays have an item for each row of the table."""

    y: Array  # float64: the target, or the class
    weight: Array  # float64
    loss: LossKind | int
    parameter: float  # the quantile, or the Tweedie power
    n_outputs: int
    max_step: float  # a power of two
    max_hessian: float
    one: float  # the integer that stands for a `weight` of 1 at a Hessian of 1


class RoundPlan(NamedTuple):
    """What a round adds to the `Plan` of its trees."""

    penalty: float
    trees_per_output: int
    min_weight_leaf: Array  # float64 (outputs,), in place of the rule's own
    shrinkage: float  # multiplies every node's value
    keep_trees: bool  # if not, `Booster.trees` is never called


class Booster(Protocol):
    """One fit's score for each output and row of a table, from 0. It stays on the backend."""

    def evaluate(self, offsets: Array, smoothing: float) -> Any:
        """Work out the loss at the scores plus `offsets`, float64 (outputs, environments).

        The result is int64 (outputs, environments, 3): the weighted sums of h, g and the error.
        Read it with `np.asarray` before the next evaluation, as a GPU finds it only if asked.
        The quantile loss takes a residual under `smoothing` to be that large, in h alone.
        """

    def grow_round(self) -> None:
        """Grow each output's trees on the last evaluation, and add their leaves to the scores.

        Trees are numbered on from the last round's, output by output, and are added in that order.
        A row that a tree did not draw goes left if its code is at most (bin + next_bin) // 2. If it
        is missing, it goes where the finished tree would send it.
        """

    def scores(self) -> Array:
        """float64 (outputs, rows), on the host and without the offsets."""

    def trees(self) -> Forest:
        """All the rounds so far: the first output's trees in order, then the next output's."""

    def close(self) -> None:
        """Give up the threads and the memory."""
