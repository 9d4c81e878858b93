"""Further sums of trees that an ensemble keeps beside its main one. They read the same columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuirf._types import Array

from .forest import Forest

# The levels at which a spread keeps its quantiles. They lie closer together in the tails.
LEVELS = (1 - np.cos(np.linspace(0, np.pi, 101))) / 2
# An environment's mean and variance are taken with so many more rows, like the whole table's.
_PRIOR_ROWS = 10


@dataclass(frozen=True, eq=False)
class SideSum:
    base: Array  # (outputs,)
    trees: dict[str, Array]  # the fields of a `Forest`, as plain data

    @cached_property
    def forest(self) -> Forest:
        return Forest(**self.trees)


@dataclass(frozen=True, eq=False)
class Aligned(SideSum):
    """It was fitted on columns that were standardised within each environment."""

    share: Array  # (1,): its weight beside the main sum
    # (features,): over the whole table. The deviation is 0 for a column that was left as it is.
    mean: Array
    deviation: Array

    def for_rows(self, X: Array) -> Forest:
        """The trees with thresholds in the columns' own units, for one environment's rows."""
        mean, deviation = env_moments(X, np.array([0]), self.mean, self.deviation)
        j, cut = self.forest.feature, self.forest.threshold
        moved = (j >= 0) & (self.deviation[j] > 0) & np.isfinite(cut)
        return replace(
            self.forest, threshold=np.where(moved, mean[0, j] + deviation[0, j] * cut, cut)
        )


@dataclass(frozen=True, eq=False)
class Spread(SideSum):
    """Its score is the logarithm of an error's size. It reads the features, and then the mean.

    A quantile is the mean, plus that size times a quantile of the held-out errors over their sizes.
    Those ratios may be skewed differently for low and high means, so each range has its own.
    """

    centres: Array  # (ranges,): a typical mean of each, ascending
    ratios: Array  # (ranges, LEVELS)
    floor: Array  # (1,): 0 if y was never negative, and otherwise -inf

    def at(self, levels: Array) -> Array:
        """The ratios, (ranges, levels)."""
        return np.array([np.interp(levels, LEVELS, own) for own in self.ratios])

    def quantiles(self, mean: Array, size: Array, levels: Array) -> Array:
        ratios, place = self.at(levels), np.interp(mean, self.centres, range(len(self.centres)))
        below, part = place.astype(np.intp), place[:, None] % 1
        ratio = (1 - part) * ratios[below] + part * ratios[np.minimum(below + 1, len(ratios) - 1)]
        return np.maximum(mean[:, None] + size[:, None] * ratio, self.floor)


def env_moments(X: Array, starts: Array, mean: Array, deviation: Array) -> tuple[Array, Array]:
    """The means and deviations (environments, features) of the runs of rows from `starts`."""
    unit = np.where(deviation > 0, deviation, 1.0)
    present = np.isfinite(X[:, : len(mean)]) & (deviation > 0)
    z = np.where(present, X[:, : len(mean)] - mean, 0.0) / unit
    n, total, squares = (np.add.reduceat(own, starts) for own in (1.0 * present, z, z * z))
    scatter = (squares - total**2 / np.maximum(n, 1)).clip(0)
    variance = (scatter + _PRIOR_ROWS) / ((n - 1).clip(0) + _PRIOR_ROWS)
    return mean + unit * total / (n + _PRIOR_ROWS), unit * np.sqrt(variance)
