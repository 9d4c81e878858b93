"""Boosting: each round is a small forest on the Newton steps, from the forests' own grower."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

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
from gpuirf._backends.protocol import CLASS_SHIFT, Criterion, Units
from gpuirf._model.fitted import Boosting, Fitted
from gpuirf._model.forest import Forest
from gpuirf._model.limits import MAX_CLASSES
from gpuirf._model.links import IDENTITY, LOG, inverse_link
from gpuirf._types import Array

from .fixed_point import weight_unit
from .losses import Loss, SquaredError
from .period import at_last_period, with_period
from .planning import make_plan
from .settings import BoostSettings, stable_multiplier
from .training import Training

# The rows that a leaf weighs at least, as is usual. A small table, or a rare class, is left room
# for as many leaves.
LEAF_ROWS = 20.0
# A row's Hessian is rounded to no fewer steps than this, however heavy the weights are.
_FINEST_UNIT = 2.0**24
# A quantile's residuals count as no smaller than this share of their typical size.
_SMOOTHING = 0.5
_BASE_STEPS = 8  # of Newton's method


class TreeSum(NamedTuple):
    """Each output owns an equal run of the trees. Its score is its base plus their leaves."""

    base: Array
    forest: Forest
    # Under the log link: the training rows' scores, each as of its own period.
    in_sample: Array | None = None


def add_up(sums: Sequence[TreeSum], weights: Sequence[float]) -> TreeSum:
    """One sum of trees, whose score is the weighted sum of their scores."""
    outputs = zip(*(own.forest.parts(len(own.base)) for own in sums), strict=True)
    forest = Forest.join(
        replace(trees, value=weight * trees.value)
        for output in outputs
        for trees, weight in zip(output, weights, strict=True)
    )
    bases = [weight * own.base for own, weight in zip(sums, weights, strict=True)]
    scores = [
        w * own.in_sample for own, w in zip(sums, weights, strict=True) if own.in_sample is not None
    ]
    return TreeSum(np.sum(bases, axis=0), forest, np.sum(scores, axis=0) if scores else None)


def adding_up(total: TreeSum, training: Training) -> TreeSum:
    """Under the log link, with predictions that add up to the training total.

    Shrunken scores, and a mean of logarithms, would both predict too little in all.
    """
    if total.in_sample is None:
        return total
    weight = training.row_weights()
    predicted = special.logsumexp(total.in_sample[:, 0], b=weight)
    shift = math.log((weight * training.y).sum()) - predicted
    return TreeSum(total.base + shift, total.forest)


def as_record(
    blank: Fitted, training: Training, loss: Loss, total: TreeSum, **chosen: Any
) -> Fitted:
    """`chosen` are the fields of `Boosting` that a booster or an ensemble has of its own."""
    total = adding_up(total, training)
    nonnegative = isinstance(loss, SquaredError) and bool(training.y.min() >= 0)
    boosting = Boosting(
        total.base, None, None, loss.link, training.in_time, nonnegative=nonnegative
    )
    return replace(blank, forest=total.forest, boosting=boosting._replace(**chosen))


def grow_booster(
    training: Training,
    settings: BoostSettings,
    seed: int,
    features: Array,
    after_round: Callable[[], object],
) -> TreeSum:
    """Grow a booster whose settings are all decided."""
    assert settings.n_rounds is not None
    n_within = settings.n_rounds - settings.level_rounds if settings.intercepts else 0
    with BoostingRun(training, settings, seed, features) as run:
        for n in range(1, settings.n_rounds + 1):
            run.grow_round(intercepts=n <= n_within)
            if n == n_within:
                run.drop_intercepts()
            after_round()
        in_sample = run.base + run.leaf_sums() if settings.loss.link == LOG else None
        return TreeSum(run.base, run.trees(), in_sample)


class BoostingRun:
    """One fit, a round at a time. Use it in a `with`, which frees its threads and memory.

    Only the environments marked in `train` grow the trees, but all are scored.
    """

    def __init__(
        self,
        training: Training,
        settings: BoostSettings,
        seed: int,
        features: Array,
        train: Array | None = None,
    ) -> None:
        if settings.periods:
            features = np.append(features, len(training.table.bins.low))
            training = with_period(training, settings.periods)
        self._period_column = features[-1] if settings.periods else None
        loss, table, trees = settings.loss, training.table, settings.trees
        y, weight = training.y.astype(np.float64, copy=False), training.row_weights()
        keep_trees = train is None
        self._train = train = np.ones(len(training.envs), bool) if train is None else train
        self._loss, self._scaling = loss, (scaling := loss.scaling(y, weight))
        self._env_weight = np.add.reduceat(weight, table.env_start[:-1])
        rows = slice(None) if train.all() else np.repeat(train, np.diff(table.env_start))
        self._rows = rows, y[rows], weight[rows]
        self.base = loss.best_constant(*self._rows[1:])
        self._intercepts = np.zeros((loss.n_outputs, len(train)))
        # Softmax moves all its outputs at once, and each step alone would do the work of all.
        self._damping = 1 - 1 / loss.n_outputs if loss.n_outputs > 1 else 1.0
        self._smoothing, self._most_smoothing = 0.0, scaling.max_step
        if loss.kind == LossKind.QUANTILE:
            typical = np.minimum(loss.value(y[rows], self.base[None]), scaling.max_step)
            self._smooth(np.average(typical, weights=weight[rows]))
            # Where many rows tie at the quantile, a step past them raises the loss. Were the
            # smoothing to follow, the next step would be longer still.
            self._most_smoothing = self._smoothing

        one = weight_unit(weight) / scaling.max_hessian
        least = _least_hessians(settings, weight[rows].sum(), self.base, scaling.hessian_unit)
        asked = (settings.penalty or 0.0) if train.sum() > 1 else 0.0
        rounds = RoundPlan(
            penalty=stable_multiplier(asked) if trees.criterion == Criterion.STABLE else asked,
            trees_per_output=trees.n_estimators,
            min_weight_leaf=one * least,
            shrinkage=self._damping * settings.learning_rate / trees.n_estimators,
            keep_trees=keep_trees,
        )
        plan = make_plan(trees, training, seed, features)
        draw_start = np.concatenate([[0], np.cumsum(np.diff(plan.draw_start) * train)])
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
        """With `intercepts`, the round learns only from differences within the environments.

        Validation environments get one too, so their error is what remains beside their level.
        """
        if intercepts:
            self._intercepts += self._newton_step(self.totals)
            self._totals = None
        self._evaluate()
        totals = self.totals if self._smoothing else None
        self._booster.grow_round()
        self._totals = None
        if totals is not None:
            level, train = self._loss.parameter, self._train
            mean = totals[0, train, ERROR].sum() / self._env_weight[train].sum()
            self._smooth(mean * max(level, 1 - level) * self._scaling.max_step)

    def drop_intercepts(self) -> None:
        """Refit the base without them.

        Their mean would not do: where a class is absent, its intercept falls without end.
        """
        self._intercepts[:] = 0.0
        if self._loss.link == IDENTITY:
            self.base = self.base_for(self.leaf_sums())
        for _ in range(0 if self._loss.link == IDENTITY else _BASE_STEPS):
            self._totals = None
            self.base = self.base + self._newton_step(self.totals[:, self._train].sum(axis=1))
        self._totals = None

    def base_for(self, leaf_sums: Array) -> Array:
        """The best base for the leaves of any round. Under another link, the present one serves."""
        if self._loss.link != IDENTITY:
            return self.base
        rows, y, weight = self._rows
        return self._loss.best_constant(y - leaf_sums[rows, 0], weight)

    def error(self, envs: Array) -> float:
        """The error in the marked environments, which early stopping follows."""
        return float(self.totals[:, envs, ERROR].sum())

    @property
    def totals(self) -> Array:
        """`Booster.evaluate` for the rounds so far, as float64 with a weight of 1 for its unit."""
        return np.asarray(self._evaluate()) / self._unit

    def _evaluate(self) -> Array:
        """A backend may put off fetching the result until it is made an array."""
        if self._totals is None:
            offsets = (self.base - math.log(self._scaling.y_unit))[:, None] + self._intercepts
            self._totals = self._booster.evaluate(offsets, self._smoothing)
        return self._totals

    def leaf_sums(self) -> Array:
        """float64 (rows, outputs): the scores, without the base and the intercepts."""
        return self._booster.scores().T

    def trees(self) -> Forest:
        forest = self._booster.trees()
        if self._period_column is None:
            return forest
        return at_last_period(forest, self._period_column)

    def _newton_step(self, totals: Array) -> Array:
        """With one more row, whose gradient is 0."""
        step = totals[..., GRADIENT] / (totals[..., HESSIAN] + 1)
        return -self._damping * self._scaling.max_step * step

    def _smooth(self, mean_loss: float) -> None:
        level, least = self._loss.parameter, 2.0**-30 * self._scaling.max_step
        typical = mean_loss / (2 * level * (1 - level))
        self._smoothing = float(np.clip(_SMOOTHING * typical, least, self._most_smoothing))


def _least_hessians(settings: BoostSettings, weight: float, base: Array, unit: float) -> Array:
    """The sum of Hessians that a leaf needs, for each output, as the backends count them."""
    if settings.min_child_weight is not None:
        return np.full(len(base), settings.min_child_weight / unit)
    if settings.loss.classifies:
        p = inverse_link(settings.loss.link, base[None])[0, -len(base) :]
        hessian = p * (1 - p) / unit
        at_first = p * np.maximum(hessian, 1 - p) + (1 - p) * np.maximum(hessian, p)
        return np.minimum(LEAF_ROWS, at_first * weight / LEAF_ROWS)
    row = 1 / unit if settings.loss.kind == LossKind.QUANTILE else 1.0
    return np.array([row * min(LEAF_ROWS, weight / LEAF_ROWS)])
