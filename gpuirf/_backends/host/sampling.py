"""The training rows as entries: their order, and which of them a tree draws.

The random draws are the twin of `kernels/sampling.cuh`. Each is a hash of where it is made (seed,
tree, path from the root, counter), so it does not depend on the order of the work.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.protocol import (
    CLASS_SHIFT,
    ENV_SHIFT,
    MAX_DRAWS,
    MOST_SHARE,
    ROW_SHIFT,
    Plan,
    Table,
)
from gpuirf._model.limits import MAX_CLASSES, MAX_ENVS, MAX_ROWS
from gpuirf._types import Array

from .jit import entry_point, frozen, inline

u64: Any = np.uint64

# Counters of a tree's key, and of a node's: its two children come before its feature draws.
BOOTSTRAP, ROOT, SHARES = 0, 1, 2
FIRST_FEATURE = 2


@inline
def env_of(entry: int) -> int:
    return (entry >> ENV_SHIFT) & (MAX_ENVS - 1)


@inline
def class_of(entry: int) -> int:
    return (entry >> CLASS_SHIFT) & (MAX_CLASSES - 1)


@inline
def row_of(entry: int) -> int:
    return (entry >> ROW_SHIFT) & MAX_ROWS


@inline
def draws_of(entry: int) -> int:
    return entry & MAX_DRAWS


@inline
def derive(key: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    z = u64(key) + u64(counter + 1) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@inline
def below(bits: int, n: int) -> Any:
    """floor(bits * n / 2**64), for n under 2**32: a uniform draw from range(n)."""
    low = (u64(bits) & u64(0xFFFFFFFF)) * u64(n)
    high = (u64(bits) >> u64(32)) * u64(n)
    return np.int64((high + (low >> u64(32))) >> u64(32))


@inline
def tree_key(seed: int, tree: int, purpose: int) -> int:
    return derive(derive(derive(seed, 0), tree), purpose)


@inline
def child_key(parent_key: int, parent_weight: float, weight: float, side: int) -> int:
    """Children are told apart by weight first, so that negating a column changes no draw."""
    return derive(
        parent_key, side if 2.0 * weight == parent_weight else 2.0 * weight < parent_weight
    )


@entry_point
def draw_uniform(seed: int, tree: int, out: Array) -> None:
    """Fill `out` with a tree's numbers in (0, 1] for the environments' shares."""
    key = tree_key(seed, tree, SHARES)
    for env in range(len(out)):
        out[env] = (below(derive(key, env), 2**30) + 1) / 2**30


@inline
def draw_places(
    seed: int, tree: int, bootstrap: bool, env_start: Array, draw_start: Array, drawn: Array
) -> None:
    """Count in `drawn` how often a tree takes each place."""
    key = tree_key(seed, tree, BOOTSTRAP)
    for place in range(env_start[-1]):
        drawn[place] = 0
    for env in range(len(env_start) - 1):
        first, size = env_start[env], env_start[env + 1] - env_start[env]
        for draw in range(draw_start[env], draw_start[env + 1]):
            pick = below(derive(key, draw), size) if bootstrap else draw - draw_start[env]
            drawn[u64(first + pick)] += 1


class Ordering(NamedTuple):
    order: Array  # int32: the given row behind each sorted one. Equal rows keep their order.
    classes: Array  # int16: each sorted row's; 0 in regression
    # The rest are the fields of `Table`.
    place: Array
    entries: Array
    env_start: Array


def sort_rows(env: Array, y: Array | None, n_envs: int, n_classes: int) -> Ordering:
    """`env` and `y` are indices. Regression has no `y`."""
    n_rows, n_classes = len(env), n_classes or 1
    cell = np.multiply(env, n_classes, dtype=np.int32)
    if y is not None:
        cell += y
    if n_envs * n_classes > n_rows:  # count only the occupied cells
        cells, cell = np.unique(cell, return_inverse=True)
    else:
        cells = np.arange(n_envs * n_classes)
    env_of, class_of = np.divmod(cells.astype(np.int64), n_classes)
    heads = env_of << ENV_SHIFT | class_of << CLASS_SHIFT
    order, place, entries = (np.empty(n_rows, dtype) for dtype in (np.int32, np.int32, np.int64))
    env_start = np.zeros(n_envs + 1, np.int64)
    cursors = np.zeros(len(cells), np.int64), np.zeros(n_envs, np.int64)
    _sort(frozen(cell, np.int32), env_of, heads, *cursors, order, place, entries, env_start)
    classes = np.repeat(class_of.astype(np.int16), np.diff(cursors[0], prepend=0))
    return Ordering(order, classes, place, entries.view(np.uint64), env_start)


@entry_point
def _sort(
    cell: Array,
    env_of: Array,
    heads: Array,
    next_row: Array,
    next_place: Array,
    order: Array,
    place: Array,
    entries: Array,
    env_start: Array,
) -> None:
    for row in range(len(cell)):
        next_row[u64(cell[row])] += 1
    total = 0
    for c in range(len(next_row)):
        total += next_row[c]
        next_row[c], env_start[u64(env_of[c] + 1)] = total - next_row[c], total
    for row in range(len(cell)):
        c = u64(cell[row])
        at, env = next_row[c], u64(env_of[c])
        order[u64(at)], entries[u64(at)] = row, heads[c] | at << ROW_SHIFT
        place[u64(at)] = env_start[env] + next_place[env]
        next_row[c] += 1
        next_place[env] += 1


def draw_start(plan: Plan, tree: int) -> Array:
    """The tree's cumulative number of draws, by environment.

    A resampled environment's rows are each drawn in proportion to a squared uniform number. That
    varies about as much as a bootstrap of whole environments, but seldom leaves one out.
    """
    if not plan.resample_envs:
        return plan.draw_start
    usual, uniform = np.diff(plan.draw_start), np.empty(len(plan.draw_start) - 1)
    draw_uniform(plan.seed, tree, uniform)
    ends = np.cumsum(uniform * uniform * usual)
    ends = np.rint(ends / ends[-1] * plan.draw_start[-1]).astype(np.int64)
    draws = np.minimum(np.diff(ends, prepend=0), MOST_SHARE * usual)
    return np.concatenate([[0], np.cumsum(draws)])


@entry_point
def _draw_places(
    seed: int, tree: int, bootstrap: bool, env_start: Array, draw_start: Array, drawn: Array
) -> None:
    draw_places(seed, tree, bootstrap, env_start, draw_start, drawn)


def times_drawn(table: Table, plan: Plan, tree: int) -> Array:
    """How often the tree draws each place."""
    drawn = np.empty(len(table.entries), np.uint8)
    starts = frozen(table.env_start), frozen(draw_start(plan, tree))
    _draw_places(plan.seed, tree, plan.bootstrap, *starts, drawn)
    return drawn


def class_scale(table: Table, plan: Plan, tree: int) -> Array:
    """What the tree multiplies each class's weights by."""
    if not plan.balance_classes:
        return np.ones(table.n_totals)
    classes = (table.entries.view(np.int64) >> CLASS_SHIFT) & (MAX_CLASSES - 1)
    counts = np.bincount(classes, times_drawn(table, plan, tree)[table.place], table.n_classes)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
