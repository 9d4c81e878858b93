"""A booster's running scores. The twin of `kernels/boost.cu`, expression for expression."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from gpuirf._backends.boosting import (
    ERROR,
    GRADIENT,
    HESSIAN,
    TARGET_SPAN,
    TOTALS_SCALE,
    Objective,
    RoundPlan,
)
from gpuirf._backends.host.jit import entry_point, frozen, in_threads, inline
from gpuirf._backends.host.rounds import Rounds
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import (
    LEVEL,
    MISSING_CODE,
    SQUARE,
    TARGET,
    WEIGHT,
    Backend,
    Plan,
    Table,
)
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .criteria import larger
from .losses import SOFTMAX, decay, derivatives

_TASK_ROWS = 1 << 16
_BLOCK_ROWS = 128
# A node, for codes. One goes right if it is above `limit` once `turn` is added, which wraps the
# missing code round to 0. A leaf's `left` is itself.
_FORK = np.dtype([("left", "u4"), ("feature", "u4"), ("turn", "u1"), ("limit", "u1")], align=True)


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
        if link != SOFTMAX:
            out[0, row] = score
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
    first: int,
    stop: int,
    own: Objective,
    entries: Array,
    expected: Array,
    smoothing: float,
    totals: Array,
) -> None:
    unit = own.one * TOTALS_SCALE
    for k in range(len(expected)):
        for row in range(u64(first), u64(stop)):
            g, h, error = derivatives(own, own.y[row], expected[k, row], k, smoothing)
            weight, env = own.weight[row], u64(env_of(entries[row]))
            totals[k, env, HESSIAN] += weighed(weight, h * unit)
            totals[k, env, GRADIENT] += weighed(weight, g * unit)
            totals[k, env, ERROR] += weighed(weight, error * unit)


@entry_point
def _write_sums(
    first: int,
    stop: int,
    own: Objective,
    output: int,
    expected: Array,
    smoothing: float,
    sums: Array,
) -> None:
    for row in range(u64(first), u64(stop)):
        g, h, _ = derivatives(own, own.y[row], expected[row], output, smoothing)
        level = 0.5 - 0.5 * (g / h) if h > 0.0 else 0.5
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


class CpuBooster(Rounds):
    def __init__(
        self,
        backend: Backend,
        table: Table,
        objective: Objective,
        plan: Plan,
        rounds: RoundPlan,
        threads: int,
    ) -> None:
        super().__init__(backend, plan, rounds)
        n_rows = len(table.entries)
        self._table = replace(table, sums=np.empty((n_rows, 4), np.int64))
        self._entries, self._threads = frozen(table.entries.view(np.int64)), threads
        self._objective = objective._replace(
            y=frozen(objective.y), weight=frozen(objective.weight), loss=int(objective.loss)
        )
        self._scores, self._expected = np.zeros((2, objective.n_outputs, n_rows))

    def evaluate(self, offsets: Array, smoothing: float) -> Array:
        own, intercepts, self._smoothing = self._objective, frozen(offsets), smoothing

        def run(first: int, stop: int) -> Array:
            totals = np.zeros((*intercepts.shape, 3), np.int64)
            _expect(first, stop, own.loss, self._entries, self._scores, intercepts, self._expected)
            _measure(first, stop, own, self._entries, self._expected, smoothing, totals)
            return totals

        return reduce(np.add, self._in_runs(run))

    def scores(self) -> Array:
        return self._scores.copy()

    def _steps(self, output: int) -> Table:
        rest = self._objective, output, self._expected[output], self._smoothing, self._table.sums
        list(self._in_runs(lambda first, stop: _write_sums(first, stop, *rest)))
        return self._table

    def _add(self, output: int, forest: Forest) -> None:
        codes = frozen(self._table.bins.codes)
        read = codes, frozen(_forks(forest)), frozen(forest.start), frozen(forest.value)

        def run(first: int, stop: int) -> None:
            _add_leaves(first, stop, *read, np.empty(_BLOCK_ROWS, np.uint32), self._scores[output])

        list(self._in_runs(run))

    def _in_runs(self, run: Callable[[int, int], Any]) -> Any:
        n_rows = len(self._entries)
        firsts = range(0, n_rows, _TASK_ROWS)
        return in_threads(lambda at: run(at, min(at + _TASK_ROWS, n_rows)), firsts, self._threads)
