"""Small pieces of work whose results on the CPU are known. A GPU is used only if it gives them too.

Together they take every path of the grower, and run the threaded upload, binning, the screen, a
sweep's scoring and prediction. A process runs only those that its work needs.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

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
from gpuirf._types import Array, on_host

from . import source
from .sizing import Tuning

# Nodes of a few hundred rows are large, and have several tiles. A slice has one feature, or many.
TUNING = Tuning(large_rows=120, large_rows_per_env=1, large_tile=70, cut_tile=64, most_slices=4)
# So small that the tables are uploaded as large ones are, and each pinned buffer is used again.
CHUNK_BYTES = 4096
_ROWS, _COLUMNS, _ENVS = 360, 35, 3
_RULE = Criterion.STABLE
_GROWING = ("bin.cu", "sample.cu", "partition.cu", "split.cu", "select.cu")


class Check(NamedTuple):
    results: Callable[[Backend], Iterator[Array]]
    known: str  # a test holds this to the CPU's digest, and prints the new one when that changes
    files: tuple[str, ...]  # the kernels that it runs,
    n_classes: int = 0  # in the variant for these
    weighted: bool = False


def digest(name: str, backend: Backend) -> str:
    arrays = CHECKS[name].results(backend)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def programs(names: Iterable[str]) -> list[str]:
    """What those checks run, so that it can be compiled side by side beforehand."""
    texts = (
        source.program(file, source.variant_of(own.n_classes, own.weighted, _RULE, False))
        for own in map(CHECKS.__getitem__, names)
        for file in own.files
    )
    return list(dict.fromkeys(texts))


def _upload(backend: Backend) -> Iterator[Array]:
    yield on_host(backend.send(np.arange(32.0 * CHUNK_BYTES // 8 + 8).reshape(-1, 8))())


def _prediction(backend: Backend) -> Iterator[Array]:
    """Two stumps, which send missing values to opposite sides."""
    forest = Forest(
        start=np.array([0, 3, 6], np.int64),
        feature=np.array([0, -1, -1, 1, -1, -1], np.int32),
        threshold=np.array([20.0, 0, 0, 30, 0, 0]),
        missing_left=np.arange(6) == 0,
        left=np.array([1, -1, -1, 1, -1, -1], np.int32),
        score=np.zeros(6),
        weight=np.ones(6),
        value=np.arange(12).reshape(6, 2) / 7,
    )
    X, *_ = _rows(n_classes=2)
    yield backend.predict(forest, X)
    yield backend.apply(forest, X)


def _forest(backend: Backend) -> Iterator[Array]:
    X, order, y, table = _table(backend, n_classes=2)
    plan = replace(_plan(table, 4, 5), resample_envs=True, hedged=np.arange(_COLUMNS) % 2 == 0)
    penalties = np.array([0.0, 1.0])
    parts = list(backend.grow(table, plan, range(3), penalties))
    for index in range(len(penalties)):
        yield from _arrays(forest := extract(parts, penalties, index, table))
    yield backend.predict(forest, X)
    yield _tally(backend, table)
    rows, weight = order.astype(np.int64), np.ones(_ROWS, np.int64)
    sample = Sample(backend.send(X)(), rows, table.env_start, y, weight, Metric.AUC)
    plan = _plan(table, _COLUMNS, 2)
    yield from backend.score(table, plan, penalties, [Wanted(1, 2, 1)], [sample]).by_env


def _many_classes(backend: Backend) -> Iterator[Array]:
    *_, table = _table(backend, n_classes=5)
    penalties = np.ones(1)
    parts = backend.grow(table, _plan(table, 3, 4), range(1), penalties)
    yield from _arrays(extract(parts, penalties, 0, table))


def _booster(backend: Backend) -> Iterator[Array]:
    """Three classes. The last environment is scored, but grows no tree."""
    *_, y, table = _table(backend, n_classes=0)
    yield _tally(backend, table)
    one, max_step = 2.0**37, 4.0  # so fine that the totals show the last bits of a probability
    units = Units(one, -max_step, 2 * max_step / TARGET_SPAN, float(TARGET_SPAN))
    draw_start = np.minimum(table.env_start, table.env_start[-2])
    features = np.arange(1, 11, 2, dtype=np.int32)  # every one is tried
    plan = replace(_plan(table, 5, 3), features=features, bootstrap=False, draw_start=draw_start)
    target, weight = y.astype(np.float64), 1.0 + np.arange(_ROWS) % 2
    objective = Objective(target, weight, LossKind.SOFTMAX, 0.0, 3, max_step, 1.0, one)
    rounds = RoundPlan(1.0, 1, one * np.arange(1.0, 4.0), 0.5, keep_trees=True)
    table = replace(table, weighted=True, units=units)
    with closing(backend.start_boosting(table, objective, plan, rounds)) as booster:
        for offset in (0.0, 0.125):
            yield np.asarray(booster.evaluate(offset * np.eye(3, _ENVS), 0.0))
            booster.grow_round()
        yield booster.scores()
        yield from _arrays(booster.trees())


def _tally(backend: Backend, table: Table) -> Array:
    buckets = np.tile(np.arange(N_CODES) % N_BUCKETS, (_COLUMNS, 1)).astype(np.uint8)
    return backend.tally(table, table.env_start, buckets, range(2))


def _rows(n_classes: int) -> tuple[Array, Array, Array]:
    """X, y and the environments. A regression has three labels."""
    random = np.random.RandomState(n_classes)  # unlike a Generator's, its numbers never change
    whole = random.randint(400, size=(_ROWS, _COLUMNS), dtype=np.int32)
    env = np.arange(_ROWS) % _ENVS
    signal = whole[:, 1::3].sum(axis=1) + env * whole[:, 0]
    y = (signal // 400 % (n_classes or 3)).astype(np.int32)
    X = np.where(whole % 11, whole / 8, np.nan).astype(np.float32 if n_classes else np.float64)
    return X, y, env


def _table(backend: Backend, n_classes: int) -> tuple[Array, Array, Array, Table]:
    """X, its sorted rows, their labels, and the table."""
    X, y, env = _rows(n_classes)
    order, _, place, entries, env_start = sort_rows(env, y if n_classes else None, _ENVS, n_classes)
    bins = backend.bin(X, order, None if n_classes else 1 + np.arange(_ROWS, dtype="i8") % 2, 100)
    sums = np.add.outer(order, np.arange(1, 1 if n_classes else 5, dtype=np.int64))
    table = Table(bins, entries, place, env_start, sums, n_classes, False, Units())
    return X, order, y[order], table


def _plan(table: Table, max_features: int, max_depth: int) -> Plan:
    rule = Rule(int(_RULE), max_depth, max_features, 2, 1, 0, 0.0, 0.0, 1.0)
    return Plan(rule, 0, np.arange(_COLUMNS, dtype=np.int32), table.env_start, True, False)


def _arrays(forest: Forest) -> Iterator[Array]:
    yield from (forest.feature, forest.threshold, forest.missing_left, forest.score, forest.value)


CHECKS = {
    "upload": Check(_upload, "08c12feea66fee3c", ()),
    "prediction": Check(_prediction, "ba0e3111c54e709e", ("predict.cu",)),
    "forest": Check(
        _forest,
        "549a1f7405d3e9ce",
        (*_GROWING, "tally.cu", "predict.cu", "shared_trees.cu", "metrics.cu"),
        n_classes=2,
    ),
    "many-class forest": Check(_many_classes, "0552e30429017e20", _GROWING, n_classes=5),
    "booster": Check(
        _booster, "70804bf11b3e3354", (*_GROWING, "tally.cu", "boost.cu"), weighted=True
    ),
}
FOR_PREDICTION = ("upload", "prediction")
FOR_FORESTS = (*FOR_PREDICTION, "forest", "many-class forest")
FOR_BOOSTERS = (*FOR_PREDICTION, "booster")
