"""Try dropping features before doing it.

A feature whose effect varies may still be the best that there is, and then dropping it loses more
than it protects. So groups of environments are held out in turn from small plain forests, with and
without the features. Both see the same held-out rows, so how hard an environment is cancels.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuirf._backends.host.extract import extract
from gpuirf._backends.protocol import WEIGHT, Criterion, Plan, Rule
from gpuirf._fit.together import Grower
from gpuirf._fit.training import Training
from gpuirf._model.forest import Forest
from gpuirf._types import Array

# These bound the cost: a trial grows about as much as one forest on 16,000 rows.
_GROUPS = 5  # of environments, at most
_TREES, _DEPTH, _LEAF_ROWS = 16, 8, 20
_ROWS = 8192  # drawn for a tree, and scored in a group, at most
_MOST_FEATURES = 16  # tried at a node, when looking for features that work only together


class Outcome(NamedTuple):
    """For each group in which y varies, in shares of its variance inside the environments."""

    before: Array  # the squared error with the features, apart from a shift in level
    after: Array  # the same without them
    help: Array  # how much they lower the error, with the level or apart from it: the greater
    chance: Array  # the standard error of `help`
    strength: Array  # their mean strength there, by the screen


class _HeldOut(NamedTuple):
    envs: Array  # bool: the group's
    rows: Array  # of the table
    env: Array  # of each row
    weight: Array  # adds up to 1
    copies: Array  # how many observations each row stands for
    variance: float


class Trial:
    """Without a bootstrap it samples no rows, so that weight 3 stays equal to three copies."""

    def __init__(
        self, training: Training, strength: Array, bootstrap: bool, thorough: bool, grow: Grower
    ) -> None:
        """Environments go together if their `strength` is alike. `thorough` grows larger trees."""
        self._training, self._grower = training, grow
        self._bootstrap, self._thorough = bootstrap, thorough
        self._most_rows = _ROWS if bootstrap else len(training.y)
        rank = np.argsort(np.argsort(strength.round(9), kind="stable"))
        group_of = rank * min(_GROUPS, len(rank)) // len(rank)
        groups = [self._hold_out(group_of == group) for group in np.unique(group_of)]
        self._groups = [group for group in groups if group.variance > 0]
        self._squares: dict[bytes, list[Array]] = {}

    @property
    def n_groups(self) -> int:
        return len(self._groups)

    def compare(self, features: Array, dropped: Array, strength: Array) -> Outcome:
        """`features` against the same less `dropped`, whose strength by environment is given."""
        found = []
        both = self._squares_with(features), self._squares_with(features & ~dropped)
        for group, before, after in zip(self._groups, *both, strict=True):
            weight, change = group.weight, after - before
            change = change[np.argmax(change @ weight)]
            mean = change @ weight
            chance = math.sqrt((change - mean) ** 2 @ (weight**2 / group.copies))
            own = strength[group.envs].mean()
            found.append((before[0] @ weight, after[0] @ weight, mean, chance, own))
        return Outcome(*np.transpose(found))

    def _hold_out(self, envs: Array) -> _HeldOut:
        training, table = self._training, self._training.table
        rows = np.flatnonzero(np.repeat(envs, np.diff(table.env_start)))
        rows = rows[:: -(-len(rows) // self._most_rows)]
        env = np.searchsorted(table.env_start, rows, side="right")
        weight = table.sums[rows, WEIGHT] if table.weighted else np.ones(len(rows))
        copies = weight / table.units.one
        if table.n_classes:
            copies /= training.class_weight[training.y[rows]]
        weight = weight / weight.sum()
        variance = weight @ _squares_within(self._targets(rows), env, weight)
        return _HeldOut(envs, rows, env, weight, copies, variance)

    def _targets(self, rows: Array) -> Array:
        y, n_classes = self._training.y[rows, None], self._training.table.n_classes
        return 1.0 * (y == np.arange(n_classes)) if n_classes else y

    def _squares_with(self, features: Array) -> list[Array]:
        """Each group's squared errors when unseen, (2, rows): apart from the level, and with it."""
        key, training = features.tobytes(), self._training
        if key not in self._squares:
            self._squares[key] = []
            for group in self._groups:
                X = training.X_binned[training.order[group.rows]]
                predicted = training.backend.predict(self._grow(group, features), X)
                error = self._targets(group.rows) - predicted
                squares = _squares_within(error, group.env, group.weight), (error**2).sum(axis=1)
                self._squares[key].append(np.array(squares) / group.variance)
        return self._squares[key]

    def _grow(self, held_out: _HeldOut, features: Array) -> Forest:
        """A small plain forest, on the other environments and on the features so marked."""
        training, table = self._training, self._training.table
        sizes = np.diff(table.env_start) * ~held_out.envs
        draws = np.ceil(sizes * min(1.0, self._most_rows / sizes.sum())).astype(np.int64)
        columns = np.flatnonzero(features).astype(np.int32)
        per_node = max(math.ceil(math.sqrt(len(columns))), _MOST_FEATURES if self._thorough else 1)
        rule = Rule(
            criterion=int(Criterion.INVARIANT),
            max_depth=_DEPTH * (1 + self._thorough),
            max_features=min(per_node, len(columns)),
            min_samples_split=2,
            min_samples_leaf=1,
            min_samples_env=0,
            min_weight_leaf=_LEAF_ROWS * _weight_of_a_row(training),
            min_decrease=0.0,
            noise=1.0,
        )
        draw_start, no_penalty = np.concatenate([[0], np.cumsum(draws)]), np.zeros(1)
        plan = Plan(rule, 0, columns, draw_start, self._bootstrap, balance_classes=False)
        parts = list(self._grower(training, plan, range(_TREES), no_penalty))
        return extract(parts, no_penalty, 0, table)


def _weight_of_a_row(training: Training) -> float:
    """The mean weight of one observation in the table, once the class weights are in."""
    table = training.table
    if not (table.n_classes and table.weighted):
        return table.units.one
    weight = table.sums[:, WEIGHT]
    return float(
        table.units.one * weight.sum() / (weight / training.class_weight[training.y]).sum()
    )


def _squares_within(values: Array, env: Array, weight: Array) -> Array:
    """Each row's squared distance from its environment's mean: a shift in level is no error."""
    _, first, index = np.unique(env, return_index=True, return_inverse=True)
    values = values - values[first][index]  # so that a constant gives exactly 0
    totals = np.add.reduceat(weight[:, None] * values, first)
    means = totals / np.add.reduceat(weight, first)[:, None]
    return ((values - means[index]) ** 2).sum(axis=1)
