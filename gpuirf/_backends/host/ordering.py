"""Sort the training rows by (environment, class), in one counting sort."""

from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import CLASS_SHIFT, ENV_SHIFT, ROW_SHIFT
from gpuirf._types import Array

from .jit import entry_point, frozen
from .sampling import u64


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
