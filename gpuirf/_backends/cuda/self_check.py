"""Three small fits, whose results on the CPU are known. A GPU is used only if it gives them too.

They take every path of the grower, and run binning, the screen, a sweep's scoring and prediction.
"""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from gpuirf._backends.boosting import TARGET_SPAN, LossKind, Objective, RoundPlan
from gpuirf._backends.host.extract import extract
from gpuirf._backends.host.sampling import sort_rows
from gpuirf._backends.protocol import (
    N_BUCKETS,
    N_CODES,
    Backend,
    Metric,
    Plan,
    Rule,
    Sample,
    Table,
    Units,
    Wanted,
)
from gpuirf._backends.rules import Criterion
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .sizing import Tuning

# A test holds these to the CPU backend's, and prints the new ones when its results change.
KNOWN = {
    "forest": "549a1f7405d3e9ce",
    "many-class forest": "0552e30429017e20",
    "booster": "5194597f8699bf70",
}
# Nodes of a few hundred rows are large, and have several tiles.
TUNING = Tuning(large_rows=140, large_rows_per_env=1, large_tile=70, cut_tile=64)
_ROWS, _COLUMNS, _ENVS = 360, 35, 3


def digests(backend: Backend) -> dict[str, str]:
    """A digest of each fit's results, to compare with `KNOWN`."""
    fits = _forest(backend), _many_classes(backend), _booster(backend)
    return {
        name: hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
        for name, arrays in zip(KNOWN, fits, strict=True)
    }


def _forest(backend: Backend) -> Iterator[Array]:
    X, order, y, table = _table(backend, n_classes=2)
    plan = replace(_plan(table, 4, 5), resample_envs=True, hedged=np.arange(_COLUMNS) % 2 == 0)
    penalties = np.array([0.0, 1.0])
    parts = list(backend.grow(table, plan, range(3), penalties))
    for index in range(len(penalties)):
        yield from _arrays(forest := extract(parts, penalties, index, table))
    yield backend.predict(forest, X)
    buckets = np.tile(np.arange(N_CODES) % N_BUCKETS, (_COLUMNS, 1)).astype(np.uint8)
    yield backend.tally(table, table.env_start, buckets, range(2))
    rows, weight = order.astype(np.int64), np.ones(_ROWS, np.int64)
    sample = Sample(backend.send(X)(), rows, table.env_start, y, weight, Metric.AUC)
    plan = _plan(table, _COLUMNS - 1, 2)
    yield from backend.score(table, plan, penalties, [Wanted(1, 2, 1)], [sample]).by_env


def _many_classes(backend: Backend) -> Iterator[Array]:
    *_, table = _table(backend, n_classes=5)
    penalties = np.ones(1)
    parts = backend.grow(table, _plan(table, 3, 4), range(1), penalties)
    yield from _arrays(extract(parts, penalties, 0, table))


def _booster(backend: Backend) -> Iterator[Array]:
    """Three classes. The last environment is scored, but grows no tree."""
    *_, y, table = _table(backend, n_classes=0)
    one, max_step = 2.0**30, 4.0
    units = Units(one, -max_step, 2 * max_step / TARGET_SPAN, float(TARGET_SPAN))
    draw_start = np.minimum(table.env_start, table.env_start[-2])
    plan = replace(_plan(table, 3, 3), bootstrap=False, draw_start=draw_start)
    target, weight = y.astype(np.float64), 1.0 + np.arange(_ROWS) % 2
    objective = Objective(target, weight, LossKind.SOFTMAX, 0.0, 3, max_step, 1.0, one)
    rounds = RoundPlan(1.0, 1, one * np.arange(1.0, 4.0), 0.5, keep_trees=True)
    table = replace(table, weighted=True, units=units)
    with closing(backend.start_boosting(table, objective, plan, rounds)) as booster:
        for offset in (0.0, 0.125):
            yield booster.evaluate(offset * np.eye(3, _ENVS), 0.0)
            booster.grow_round()
        yield booster.scores()
        yield from _arrays(booster.trees())


def _table(backend: Backend, n_classes: int) -> tuple[Array, Array, Array, Table]:
    """X, its sorted rows, their labels, and the table. A regression has three labels."""
    random = np.random.RandomState(n_classes)  # unlike a Generator's, its numbers never change
    whole = random.randint(400, size=(_ROWS, _COLUMNS), dtype=np.int32)
    env = np.arange(_ROWS) % _ENVS
    signal = whole[:, 1::3].sum(axis=1) + env * whole[:, 0]
    y = (signal // 400 % (n_classes or 3)).astype(np.int32)
    X = np.where(whole % 11, whole / 8, np.nan).astype(np.float32 if n_classes else np.float64)
    order, _, place, entries, env_start = sort_rows(env, y if n_classes else None, _ENVS, n_classes)
    bins = backend.bin(X, order, None if n_classes else 1 + np.arange(_ROWS, dtype="i8") % 2, 100)
    sums = np.zeros((_ROWS, 0 if n_classes else 4), np.int64)
    table = Table(bins, entries, place, env_start, sums, n_classes, False, Units())
    return X, order, y[order], table


def _plan(table: Table, max_features: int, max_depth: int) -> Plan:
    rule = Rule(int(Criterion.STABLE), max_depth, max_features, 2, 1, 0, 0.0, 0.0, 1.0)
    return Plan(rule, 0, np.arange(_COLUMNS, dtype=np.int32), table.env_start, True, False)


def _arrays(forest: Forest) -> Iterator[Array]:
    yield from (forest.feature, forest.threshold, forest.missing_left, forest.score, forest.value)
