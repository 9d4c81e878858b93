"""A booster's running scores. The twin of `kernels/boost.cu`, expression for expression.

`Objective` in the protocol defines a row's pull g and its curvature h.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from gpuirf._backends.host.jit import entry_point, frozen, in_threads, inline
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import (
    CURVATURE,
    ERROR,
    LEVEL,
    MEASURE_SCALE,
    MISSING_CODE,
    PULL,
    SQUARE,
    TARGET,
    TARGET_SPAN,
    WEIGHT,
    Link,
    Objective,
    Table,
)
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .criteria import larger, smaller

_IDENTITY, _SIGMOID, _SOFTMAX = int(Link.IDENTITY), int(Link.SIGMOID), int(Link.SOFTMAX)
_TASK_ROWS = 1 << 16
_BLOCK_ROWS = 128
# A node, for codes. One goes right if it is above `limit` once `turn` is added, which wraps the
# missing code round to 0. A leaf's `left` is itself.
_FORK = np.dtype([("left", "u4"), ("feature", "u4"), ("turn", "u1"), ("limit", "u1")], align=True)


@inline
def decay(x: float) -> float:
    """exp(-x) for x >= 0, to about 1e-12, from + and * alone: libraries differ in the last bit."""
    t = smaller(x, 64.0) * (-1.0 / 256.0)
    total = 1.0
    for n in range(10, 0, -1):
        total = 1.0 + total * (t * (1.0 / n))
    for _ in range(8):
        total *= total
    return total


@inline
def pull_and_curvature(
    y: float, expected: float, output: int, link: int, reach: float
) -> tuple[float, float]:
    if link == _IDENTITY:
        return larger(smaller((y - expected) / reach, 1.0), -1.0), 1.0
    g = (1.0 if y == (1 if link == _SIGMOID else output) else 0.0) - expected
    return g, larger(4.0 * expected * (1.0 - expected), abs(g))


@inline
def weighed(weight: float, amount: float) -> Any:
    """A row's amount is rounded first, so that a weight of 3 gives what three rows give."""
    return np.int64(np.rint(weight * np.rint(amount)))


@entry_point
def _expect(
    first: int, stop: int, link: int, entries: Array, scores: Array, intercepts: Array, out: Array
) -> None:
    for row in range(u64(first), u64(stop)):
        env = u64(env_of(entries[row]))
        score = scores[0, row] + intercepts[0, env]
        if link == _IDENTITY:
            out[0, row] = score
        elif link == _SIGMOID:
            odds = decay(abs(score))
            out[0, row] = (odds if score < 0.0 else 1.0) / (1.0 + odds)
        else:
            for k in range(1, len(scores)):
                score = larger(score, scores[k, row] + intercepts[k, env])
            total = 0.0
            for k in range(len(scores)):
                out[k, row] = decay(score - (scores[k, row] + intercepts[k, env]))
                total += out[k, row]
            for k in range(len(scores)):
                out[k, row] /= total


@entry_point
def _measure(
    first: int, stop: int, own: Objective, entries: Array, expected: Array, totals: Array
) -> None:
    unit = own.one * MEASURE_SCALE
    for k in range(len(expected)):
        for row in range(u64(first), u64(stop)):
            g, h = pull_and_curvature(own.y[row], expected[k, row], k, own.link, own.reach)
            weight, env = own.weight[row], u64(env_of(entries[row]))
            totals[k, env, CURVATURE] += weighed(weight, h * unit)
            totals[k, env, PULL] += weighed(weight, g * unit)
            totals[k, env, ERROR] += weighed(weight, g * g * unit)


@entry_point
def _write_sums(
    first: int, stop: int, own: Objective, output: int, expected: Array, sums: Array
) -> None:
    for row in range(u64(first), u64(stop)):
        g, h = pull_and_curvature(own.y[row], expected[row], output, own.link, own.reach)
        level = 0.5 + 0.5 * (g / h) if h > 0.0 else 0.5
        weight, whole = own.weight[row], larger(np.rint(h * own.one), 1.0)
        target = whole * TARGET_SPAN * level
        sums[row, WEIGHT] = max(weighed(weight, whole), 1)
        sums[row, TARGET] = weighed(weight, target)
        sums[row, SQUARE] = weighed(weight, target * level)
        sums[row, LEVEL] = np.int64(level * 2.0**44)


@entry_point
def _add_leaves(
    first: int,
    stop: int,
    codes: Array,
    forks: Array,
    start: Array,
    value: Array,
    node: Array,
    scores: Array,
) -> None:
    """A block of rows descends a level at a time, with no branch on the data."""
    for begin in range(first, stop, len(node)):
        n = min(len(node), stop - begin)
        for tree in range(len(start) - 1):
            root = u64(start[tree])
            for i in range(n):
                node[i] = 0
            moved = 1
            while moved:
                moved = 0
                for i in range(n):
                    fork = forks[root + node[i]]
                    code = np.uint8(codes[u64(begin + i), fork.feature] + fork.turn)
                    moved |= fork.left ^ node[i]
                    node[i] = fork.left + np.uint32(code > fork.limit)
            for i in range(n):
                scores[u64(begin + i)] += value[root + node[i], 0]


def _forks(forest: Forest) -> Array:
    routes, forks = forest.routes, np.empty(len(forest.left), _FORK)
    forks["left"], forks["feature"] = routes["left"], routes["column"] >> 1
    forks["turn"] = forest.missing_left
    forks["limit"] = np.where(forest.left < 0, MISSING_CODE, forest.threshold + forest.missing_left)
    return forks


class CpuScores:
    def __init__(self, table: Table, objective: Objective, threads: int) -> None:
        n_rows = len(table.entries)
        self._table = replace(table, sums=np.empty((n_rows, 4), np.int64))
        self._entries, self._threads = frozen(table.entries.view(np.int64)), threads
        self._objective = objective._replace(
            y=frozen(objective.y), weight=frozen(objective.weight), link=int(objective.link)
        )
        self._scores, self._expected = np.zeros((2, objective.n_outputs, n_rows))

    def measure(self, intercepts: Array) -> Array:
        own, intercepts = self._objective, frozen(intercepts)

        def run(first: int, stop: int) -> Array:
            totals = np.zeros((*intercepts.shape, 3), np.int64)
            _expect(first, stop, own.link, self._entries, self._scores, intercepts, self._expected)
            _measure(first, stop, own, self._entries, self._expected, totals)
            return totals

        return reduce(np.add, self._in_runs(run))

    def table(self, output: int) -> Table:
        rest = self._objective, output, self._expected[output], self._table.sums
        list(self._in_runs(lambda first, stop: _write_sums(first, stop, *rest)))
        return self._table

    def add(self, output: int, forest: Forest) -> None:
        codes = frozen(self._table.bins.codes)
        read = codes, frozen(_forks(forest)), frozen(forest.start), frozen(forest.value)

        def run(first: int, stop: int) -> None:
            _add_leaves(first, stop, *read, np.empty(_BLOCK_ROWS, np.uint32), self._scores[output])

        list(self._in_runs(run))

    def _in_runs(self, run: Callable[[int, int], Any]) -> Any:
        n_rows = len(self._entries)
        firsts = range(0, n_rows, _TASK_ROWS)
        return in_threads(lambda at: run(at, min(at + _TASK_ROWS, n_rows)), firsts, self._threads)
