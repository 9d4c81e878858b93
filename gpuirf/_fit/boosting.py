"""Boosting: each round is a small forest on the Newton steps, from the forests' own grower."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from gpuirf._backends.host.extract import extract
from gpuirf._backends.protocol import (
    CLASS_SHIFT,
    CURVATURE,
    MEASURE_SCALE,
    PULL,
    WEIGHT,
    Bins,
    Criterion,
    Link,
    Objective,
)
from gpuirf._model.fitted import Boosting
from gpuirf._model.forest import Forest
from gpuirf._model.limits import MAX_CLASSES
from gpuirf._types import Array
from gpuirf._warnings import warn

from .fixed_point import warn_of_huge_target, weight_unit
from .planning import make_plan
from .settings import BoostSettings, levelled
from .training import Training

# The longest step in log odds. It is also 1 / the largest Hessian, so a row's step varies about as
# much at any odds, and the stable loss can tell chance from the steps as it does from a target.
_LOGIT_REACH = 4.0
# The rows that a leaf weighs at least, as is usual. A small table, or a rare class, is left room
# for as many leaves.
_LEAF_ROWS = 20.0
# A target so many times further out than the rest are apart takes up every round, to their cost.
_FARTHEST_TARGET = 2000


class Round(NamedTuple):
    trees: list[Forest]  # for each output
    base_score: Array  # (outputs,), for the trees so far
    totals: Array  # float64 (outputs, environments, 3): `RunningScores.measure` after it, in rows


def fit_rounds(
    training: Training, settings: BoostSettings, seed: int, features: Array, progress: bool = False
) -> tuple[Forest, Boosting]:
    """Grow a booster whose settings are all decided."""
    n_rounds, penalty, intercepts = settings.n_rounds, settings.penalty, settings.intercepts
    assert n_rounds is not None and penalty is not None and intercepts is not None
    if training.classes is None:
        warn_of_huge_target(training.y, np.ptp(training.y) / _FARTHEST_TARGET)
    rounds = itertools.islice(boost(training, settings, seed, features), n_rounds)
    grown = []
    for last in tqdm(rounds, total=n_rounds, unit="round", disable=not progress):
        grown.append(last.trees)
    forest = Forest.join([trees for output in zip(*grown, strict=True) for trees in output])
    if (forest.n_nodes == 1).all() and training.y.min() < training.y.max():
        warn(
            "No tree has a split, so the model predicts a constant. Pass features that vary, or "
            "lower min_child_weight or min_samples_leaf."
        )
    return forest, Boosting(last.base_score, n_rounds, penalty, intercepts)


def boost(
    training: Training,
    settings: BoostSettings,
    seed: int,
    features: Array,
    held_out: Array | None = None,
) -> Iterator[Round]:
    """Yield rounds without end. Environments marked in `held_out` are scored, but not learned."""
    backend, objective = training.backend, _objective(training)
    learned = np.ones(len(training.envs), bool) if held_out is None else ~held_out
    asked = (settings.penalty or 0.0) if learned.sum() > 1 else 0.0
    penalty = np.array([levelled(asked) if settings.trees.criterion == Criterion.STABLE else asked])
    table = replace(
        training.table,
        entries=training.table.entries & ~np.uint64((MAX_CLASSES - 1) << CLASS_SHIFT),
        n_classes=0,
        weighted=True,
        units=objective.units,
    )
    scores, n_outputs = backend.start_boosting(table, objective), objective.n_outputs
    # Softmax moves all its outputs at once, and each step alone would do the work of all.
    damping = (n_outputs - 1) / n_outputs if objective.link == Link.SOFTMAX else 1.0
    n_trees = settings.trees.n_estimators
    rate = damping * settings.learning_rate / n_trees

    unit = objective.one * MEASURE_SCALE
    base = _best_constant(objective, np.repeat(learned, np.diff(table.env_start)))
    offsets = np.zeros((n_outputs, len(learned)))

    def measure() -> Array:
        return scores.measure(base[:, None] + offsets) / unit

    def newton_step(sums: Array) -> Array:
        """With one more row, which pulls nowhere."""
        return damping * objective.reach * sums[..., PULL] / (sums[..., CURVATURE] + 1)

    totals = measure()
    plan = make_plan(settings.trees, training, seed, features)
    draw_start = np.concatenate([[0], np.cumsum(np.diff(plan.draw_start) * learned)])
    plans = [
        replace(plan, draw_start=draw_start, rule=plan.rule._replace(min_weight_leaf=least))
        for least in objective.one * _least_weights(settings, objective, totals[:, learned])
    ]
    for first in itertools.count(0, n_trees * n_outputs):
        if settings.intercepts:
            # The base is fitted with no intercepts, as it predicts with none. Their mean would not
            # do: where a class is absent, its intercept falls without end.
            pooled = scores.measure(base[:, None] + 0 * offsets)[:, learned].sum(axis=1)
            shift = newton_step(pooled / unit)
            base, offsets = base + shift, (offsets + newton_step(totals) - shift[:, None]) * learned
            measure()
        grown = []
        for k, plan in enumerate(plans):
            steps, trees = scores.table(k), range(first + k * n_trees, first + (k + 1) * n_trees)
            forest = extract(list(backend.grow(steps, plan, trees, penalty)), penalty, 0, steps)
            grown.append(replace(forest, value=rate * forest.value))
            scores.add(k, _on_codes(grown[-1], table.bins))
        totals = measure()
        yield Round(grown, base, totals)


def row_weights(training: Training) -> Array:
    table = training.table
    return table.sums[:, WEIGHT] / table.units.one if table.weighted else np.ones(len(training.y))


def _objective(training: Training) -> Objective:
    table, y = training.table, training.y.astype(np.float64, copy=False)
    weight = row_weights(training)
    one = weight_unit(weight)
    if not table.n_classes:
        reach = math.ldexp(1.0, math.frexp(np.ptp(y))[1])
        return Objective(y, weight, Link.IDENTITY, 1, reach, one)
    if table.n_classes == 2:
        return Objective(y, weight, Link.SIGMOID, 1, _LOGIT_REACH, one)
    return Objective(y, weight, Link.SOFTMAX, table.n_classes, _LOGIT_REACH, one)


def _least_weights(settings: BoostSettings, objective: Objective, totals: Array) -> Array:
    """The curvature that a leaf needs, for each output. `totals` are from before any round."""
    if settings.min_child_weight is None:
        return np.minimum(_LEAF_ROWS, totals[..., CURVATURE].sum(axis=1) / _LEAF_ROWS)
    per_hessian = 1.0 if objective.link == Link.IDENTITY else _LOGIT_REACH
    return np.full(objective.n_outputs, settings.min_child_weight * per_hessian)


def _best_constant(objective: Objective, rows: Array) -> Array:
    y, weight = objective.y[rows], objective.weight[rows]
    if objective.link == Link.IDENTITY:
        return np.array([y[0] + np.average(y - y[0], weights=weight)])
    n_classes = 2 if objective.link == Link.SIGMOID else objective.n_outputs
    totals = np.bincount(y.astype(np.intp), weight, n_classes)
    logs = np.log(np.maximum(totals / totals.sum(), np.finfo(np.float64).eps))
    return np.diff(logs) if objective.link == Link.SIGMOID else logs


def _on_codes(forest: Forest, bins: Bins) -> Forest:
    """The same trees, for walking codes. A bin that a threshold cuts through goes right."""
    below = np.count_nonzero(bins.high[forest.feature] <= forest.threshold[:, None], axis=1)
    return replace(forest, threshold=below - 1.0)
