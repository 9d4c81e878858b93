"""Try dropping the unstable features before doing it.

A feature whose effect varies may still be the best that there is, and then dropping it loses more
than it protects. So the environments are held out in turn from small plain forests, with and
without the unstable features. Those go only if they are what ails the worst-served environments.
"""

import math

import numpy as np

from ._cpu.extract import extract
from ._seam import WEIGHT, Criterion, Plan, Rule
from ._training import Training
from ._types import Array

_GROUPS = 5  # of environments, at most
_TREES, _DEPTH = 16, 8
_ROWS = 8192  # drawn for a tree, and scored in a group, at most
_MOST_FEATURES = 16  # tried at a node, when looking for features that work only together


def features_to_keep(training: Training, max_instability: float | None) -> Array:
    """The columns that a stable forest may split on. The fit's seed plays no part."""
    everything = np.arange(len(training.columns.kinds))
    if max_instability is None:
        return everything
    if max_instability not in training.kept_features:
        unstable = training.screen.instability >= max_instability
        drop = unstable.any() and not unstable.all() and _dropping_helps(training, unstable)
        training.kept_features[max_instability] = everything[~unstable] if drop else everything
    return training.kept_features[max_instability]


def _dropping_helps(training: Training, unstable: Array) -> bool:
    group_of = _group_environments(training, unstable)
    # Features that show no effect stay out, so that noise columns cannot sway the result.
    stable = training.screen.informative & ~unstable
    if not stable.any():
        # Only such features would be left. They must at least beat a constant together.
        errors, _ = _held_out_errors(training, group_of, ~unstable, thorough=True)
        return bool(len(errors) and errors.mean() < 1)
    before, _ = _held_out_errors(training, group_of, stable | unstable)
    after, chance = _held_out_errors(training, group_of, stable)
    if len(before) < 2:
        return False
    # The worst error must fall, and its lead over the mean error must halve, give or take chance.
    lead_before, lead_after = before.max() - before.mean(), after.max() - after.mean()
    return bool(after.max() < before.max() and lead_after < lead_before / 2 + chance.max())


def _group_environments(training: Training, unstable: Array) -> Array:
    """Put environments together in which the unstable features are about as strong."""
    strength = np.nan_to_num(training.screen.strength[unstable], nan=1.0).clip(-1, 2).mean(axis=0)
    rank = np.argsort(np.argsort(strength.round(9), kind="stable"))
    return rank * min(_GROUPS, len(rank)) // len(rank)


def _held_out_errors(
    training: Training, group_of: Array, features: Array, thorough: bool = False
) -> tuple[Array, Array]:
    """Each group's squared error when unseen, as a share of y's variance, and its standard error.

    A group in which y does not vary is left out.
    """
    table = training.table
    env = np.repeat(np.arange(len(group_of)), np.diff(table.env_start))
    found = []
    for group in np.unique(group_of):
        rows = np.flatnonzero(group_of[env] == group)
        rows = rows[:: -(-len(rows) // _ROWS)]
        weight = table.sums[rows, WEIGHT] if table.weighted else np.ones(len(rows))
        weight = weight / weight.sum()
        y = training.y[rows, None]
        y = y if training.classes is None else 1.0 * (y == np.arange(len(training.classes)))
        variance = weight @ _squares_within(y, env[rows], weight)
        if variance > 0:
            X = training.X[training.order[rows]]
            predicted = _predict(training, group_of != group, features, thorough, X)
            squares = _squares_within(y - predicted, env[rows], weight) / variance
            error = weight @ squares
            found.append((error, np.linalg.norm(weight * (squares - error))))
    errors, chance = np.reshape(found, (-1, 2)).T
    return errors, chance


def _predict(training: Training, envs: Array, features: Array, thorough: bool, X: Array) -> Array:
    """Predict X from a small plain forest, grown on the environments and features so marked."""
    sizes = np.diff(training.table.env_start) * envs
    draws = np.ceil(sizes * min(1.0, _ROWS / sizes.sum())).astype(np.int64)
    columns = np.flatnonzero(features).astype(np.int32)
    per_node = max(math.ceil(math.sqrt(len(columns))), _MOST_FEATURES if thorough else 1)
    rule = Rule(
        criterion=int(Criterion.INVARIANT),
        max_depth=_DEPTH * (1 + thorough),
        max_features=min(per_node, len(columns)),
        min_samples_split=2,
        min_samples_leaf=5,
        min_samples_env=0,
        min_weight_leaf=0.0,
        min_decrease=0.0,
        noise=1.0,
    )
    plan = Plan(rule, 0, columns, np.concatenate([[0], np.cumsum(draws)]), balance_classes=False)
    no_penalty = np.zeros(1)
    parts = list(training.backend.grow(training.table, plan, range(_TREES), no_penalty))
    return training.backend.predict(extract(parts, no_penalty, 0, training.table), X)


def _squares_within(values: Array, env: Array, weight: Array) -> Array:
    """Each row's squared distance from its environment's mean: a shift in level is no error."""
    _, first, index = np.unique(env, return_index=True, return_inverse=True)
    values = values - values[first][index]  # so that a constant gives exactly 0
    totals = np.add.reduceat(weight[:, None] * values, first)
    means = totals / np.add.reduceat(weight, first)[:, None]
    return ((values - means[index]) ** 2).sum(axis=1)
