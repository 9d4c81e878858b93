"""Try dropping the unstable features before doing it.

A feature whose effect varies may still be the best that there is, and then dropping it loses more
than it protects. So the environments are held out in turn from small plain forests, with and
without the unstable features. Those go only if they are what ails the worst-served environments.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from gpuirf._backends.host.extract import extract
from gpuirf._backends.protocol import WEIGHT, Criterion, Plan, Rule
from gpuirf._fit.together import Grower
from gpuirf._fit.training import Training
from gpuirf._model.fitted import Selection
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .screen import Screen, screen_features

_GROUPS = 5  # of environments, at most
_TREES, _DEPTH, _LEAF_WEIGHT = 16, 8, 5
_ROWS = 8192  # drawn for a tree, and scored in a group, at most
_MOST_FEATURES = 16  # tried at a node, when looking for features that work only together


# By training set: its screen, and its selection for each `max_instability` and `bootstrap`.
_FOUND: WeakKeyDictionary[Training, tuple[Screen, dict[tuple[float | None, bool], Selection]]]
_FOUND = WeakKeyDictionary()


def select_features(
    training: Training, max_instability: float | None, bootstrap: bool, grow: Grower
) -> Selection:
    """The columns that a stable forest may split on. The fit's seed plays no part."""
    if training not in _FOUND:
        screen = screen_features(training.backend, training.table, training.class_weight)
        _FOUND[training] = screen, {}
    screen, selections = _FOUND[training]
    if (key := (max_instability, bootstrap)) not in selections:
        unstable = screen.instability >= (max_instability or np.inf)
        some = 0 < unstable.sum() < len(unstable)
        drop = some and _Trial(training, screen, unstable, bootstrap, grow).passes()
        selections[key] = Selection(screen.instability, ~(unstable & drop))
    return selections[key]


class _Trial:
    """Without a bootstrap it samples no rows, so that weight 3 stays equal to three copies."""

    def __init__(
        self, training: Training, screen: Screen, unstable: Array, bootstrap: bool, grow: Grower
    ) -> None:
        self._screen, self._grower = screen, grow
        self._training, self._unstable, self._bootstrap = training, unstable, bootstrap
        self._most_rows = _ROWS if bootstrap else len(training.y)
        # Environments go together if the unstable features are about as strong in them.
        strength = np.nan_to_num(screen.strength[unstable], nan=1.0).clip(-1, 2)
        rank = np.argsort(np.argsort(strength.mean(axis=0).round(9), kind="stable"))
        self._group_of = rank * min(_GROUPS, len(rank)) // len(rank)

    def passes(self) -> bool:
        """Whether to drop the unstable features."""
        # Features that show no effect stay out, so that noise columns cannot sway the result.
        stable = self._screen.informative & ~self._unstable
        if not stable.any():
            # Only such features would be left. They must at least beat a constant together.
            errors, _ = self._held_out_errors(~self._unstable, thorough=True)
            return bool(len(errors) and errors.mean() < 1)
        before, _ = self._held_out_errors(stable | self._unstable)
        after, chance = self._held_out_errors(stable)
        if len(before) < 2:
            return False
        # The worst error must fall, and its lead over the mean must halve, give or take chance.
        lead_before, lead_after = before.max() - before.mean(), after.max() - after.mean()
        return bool(after.max() < before.max() and lead_after < lead_before / 2 + chance.max())

    def _held_out_errors(self, features: Array, thorough: bool = False) -> tuple[Array, Array]:
        """Each group's squared error when unseen, over y's variance, and its standard error.

        A group in which y does not vary is left out.
        """
        training, table = self._training, self._training.table
        sizes = np.diff(table.env_start)
        found = []
        for group in np.unique(self._group_of):
            held_out = self._group_of == group
            rows = np.flatnonzero(np.repeat(held_out, sizes))
            rows = rows[:: -(-len(rows) // self._most_rows)]
            env = np.searchsorted(table.env_start, rows, side="right")
            weight = table.sums[rows, WEIGHT] if table.weighted else np.ones(len(rows))
            n_rows, weight = weight.sum() / table.units.one, weight / weight.sum()
            y = training.y[rows, None]
            y = y if training.classes is None else 1.0 * (y == np.arange(len(training.classes)))
            variance = weight @ _squares_within(y, env, weight)
            if variance > 0:
                forest = self._grow(sizes * ~held_out, features, thorough)
                predicted = training.backend.predict(
                    forest, training.X_binned[training.order[rows]]
                )
                squares = _squares_within(y - predicted, env, weight) / variance
                error = weight @ squares
                found.append((error, math.sqrt(weight @ (squares - error) ** 2 / n_rows)))
        errors, chance = np.reshape(found, (-1, 2)).T
        return errors, chance

    def _grow(self, sizes: Array, features: Array, thorough: bool) -> Forest:
        """A small plain forest, on the environments with a size and on the features so marked."""
        table = self._training.table
        draws = np.ceil(sizes * min(1.0, self._most_rows / sizes.sum())).astype(np.int64)
        columns = np.flatnonzero(features).astype(np.int32)
        per_node = max(math.ceil(math.sqrt(len(columns))), _MOST_FEATURES if thorough else 1)
        rule = Rule(
            criterion=int(Criterion.INVARIANT),
            max_depth=_DEPTH * (1 + thorough),
            max_features=min(per_node, len(columns)),
            min_samples_split=2,
            min_samples_leaf=1,
            min_samples_env=0,
            min_weight_leaf=_LEAF_WEIGHT * table.units.one,
            min_decrease=0.0,
            noise=1.0,
        )
        draw_start, no_penalty = np.concatenate([[0], np.cumsum(draws)]), np.zeros(1)
        plan = Plan(rule, 0, columns, draw_start, self._bootstrap, balance_classes=False)
        parts = list(self._grower(self._training, plan, range(_TREES), no_penalty))
        return extract(parts, no_penalty, 0, table)


def _squares_within(values: Array, env: Array, weight: Array) -> Array:
    """Each row's squared distance from its environment's mean: a shift in level is no error."""
    _, first, index = np.unique(env, return_index=True, return_inverse=True)
    values = values - values[first][index]  # so that a constant gives exactly 0
    totals = np.add.reduceat(weight[:, None] * values, first)
    means = totals / np.add.reduceat(weight, first)[:, None]
    return ((values - means[index]) ** 2).sum(axis=1)
