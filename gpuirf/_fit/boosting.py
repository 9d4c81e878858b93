"""Boosting: each round is a small forest on the Newton steps, from the forests' own grower."""

import math
from dataclasses import replace
from types import TracebackType
from typing import Self

import numpy as np

from gpuirf._backends.boosting import (
    ERROR,
    GRADIENT,
    HESSIAN,
    TARGET_SPAN,
    TOTALS_SCALE,
    LossKind,
    Objective,
    RoundPlan,
)
from gpuirf._backends.protocol import CLASS_SHIFT, WEIGHT, Criterion, Units
from gpuirf._model.forest import Forest
from gpuirf._model.limits import MAX_CLASSES
from gpuirf._types import Array

from .fixed_point import weight_unit
from .planning import make_plan
from .settings import BoostSettings, stable_multiplier
from .training import Training

# The rows that a leaf weighs at least, as is usual. A small table, or a rare class, is left room
# for as many leaves.
_LEAF_ROWS = 20.0
# A row's Hessian is rounded to no fewer steps than this, however heavy the weights are.
_FINEST_UNIT = 2.0**24
# A quantile's residuals count as no smaller than this share of their typical size.
_SMOOTHING = 0.25


class BoostingRun:
    """One fit, a round at a time. Use it in a `with`, which frees its threads and memory.

    Only the environments marked in `learned` grow the trees, but all are scored.
    """

    def __init__(
        self,
        training: Training,
        settings: BoostSettings,
        seed: int,
        features: Array,
        learned: Array | None = None,
    ) -> None:
        loss, table, trees = settings.loss, training.table, settings.trees
        y, weight = training.y.astype(np.float64, copy=False), row_weights(training)
        keep_trees = learned is None
        self._learned = learned = np.ones(len(training.envs), bool) if learned is None else learned
        self._loss, self._scaling = loss, (scaling := loss.scaling(y, weight))
        self._env_weight = np.add.reduceat(weight, table.env_start[:-1])
        rows = slice(None) if learned.all() else np.repeat(learned, np.diff(table.env_start))
        self.base = loss.best_constant(y[rows], weight[rows])
        self._intercepts = np.zeros((loss.n_outputs, len(learned)))
        # Softmax moves all its outputs at once, and each step alone would do the work of all.
        self._damping = 1 - 1 / loss.n_outputs if loss.n_outputs > 1 else 1.0
        self._smoothing = 0.0
        if loss.kind == LossKind.QUANTILE:
            typical = np.minimum(loss.value(y[rows], self.base[None]), scaling.max_step)
            self._smooth(np.average(typical, weights=weight[rows]))

        one = weight_unit(weight) / scaling.max_hessian
        least = _least_hessians(settings, y[rows], weight[rows], self.base, scaling.hessian_unit)
        asked = (settings.penalty or 0.0) if learned.sum() > 1 else 0.0
        rounds = RoundPlan(
            penalty=stable_multiplier(asked) if trees.criterion == Criterion.STABLE else asked,
            trees_per_output=trees.n_estimators,
            min_weight_leaf=one * least,
            shrinkage=self._damping * settings.learning_rate / trees.n_estimators,
            keep_trees=keep_trees,
        )
        plan = make_plan(trees, training, seed, features)
        draw_start = np.concatenate([[0], np.cumsum(np.diff(plan.draw_start) * learned)])
        objective = Objective(
            y if scaling.y_unit == 1 else y / scaling.y_unit,
            weight if one >= _FINEST_UNIT else weight * (one / _FINEST_UNIT),
            loss.kind,
            loss.parameter,
            loss.n_outputs,
            scaling.max_step,
            scaling.max_hessian,
            max(one, _FINEST_UNIT),
        )
        steps = Units(
            one, -scaling.max_step, 2 * scaling.max_step / TARGET_SPAN, float(TARGET_SPAN)
        )
        entries = table.entries
        if table.n_classes:
            entries = entries & ~np.uint64((MAX_CLASSES - 1) << CLASS_SHIFT)
        table = replace(table, entries=entries, n_classes=0, weighted=True, units=steps)
        self._unit = one * TOTALS_SCALE
        self._booster = training.backend.start_boosting(
            table, objective, replace(plan, draw_start=draw_start), rounds
        )
        self._totals: Array | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._booster.close()

    def grow_round(self, intercepts: bool = False) -> None:
        """With `intercepts`, the round learns only from differences within the environments."""
        if intercepts:
            self._intercepts += self._newton_step(self.totals) * self._learned
            self._totals = None
        elif self._intercepts.any():
            self._intercepts[:], self._totals = 0.0, None
        totals = self.totals
        self._booster.grow_round()
        self._totals = None
        if self._smoothing:
            level, learned = self._loss.parameter, self._learned
            mean = totals[0, learned, ERROR].sum() / self._env_weight[learned].sum()
            self._smooth(mean * max(level, 1 - level) * self._scaling.max_step)

    @property
    def totals(self) -> Array:
        """`Booster.evaluate` for the rounds so far, as float64 with a weight of 1 for its unit."""
        if self._totals is None:
            offsets = (self.base - math.log(self._scaling.y_unit))[:, None] + self._intercepts
            self._totals = self._booster.evaluate(offsets, self._smoothing) / self._unit
        return self._totals

    def scores(self) -> Array:
        """float64 (rows, outputs), without the intercepts."""
        return self.base + self._booster.scores().T

    def trees(self) -> Forest:
        return self._booster.trees()

    def _newton_step(self, totals: Array) -> Array:
        """With one more row, whose gradient is 0."""
        step = totals[..., GRADIENT] / (totals[..., HESSIAN] + 1)
        return -self._damping * self._scaling.max_step * step

    def _smooth(self, mean_loss: float) -> None:
        level, max_step = self._loss.parameter, self._scaling.max_step
        typical = mean_loss / (2 * level * (1 - level))
        self._smoothing = float(np.clip(_SMOOTHING * typical, 2.0**-30 * max_step, max_step))


def row_weights(training: Training) -> Array:
    table = training.table
    return table.sums[:, WEIGHT] / table.units.one if table.weighted else np.ones(len(training.y))


def _least_hessians(
    settings: BoostSettings, y: Array, weight: Array, base: Array, hessian_unit: float
) -> Array:
    """The sum of Hessians that a leaf needs, for each output, as the backends count them."""
    if settings.min_child_weight is not None:
        return np.full(len(base), settings.min_child_weight / hessian_unit)
    at_first = np.ones(len(base))
    if settings.loss.kind in (LossKind.LOGISTIC, LossKind.SOFTMAX):
        at_first = settings.loss.derivatives(y[:1], base[None])[1][0] / hessian_unit
    return np.minimum(_LEAF_ROWS, at_first * weight.sum() / _LEAF_ROWS)
