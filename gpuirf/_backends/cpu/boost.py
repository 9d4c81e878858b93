"""A booster's rounds, each of which is two compiled calls on all of its threads.

The grower notes the leaf of each row that it drew. The next pass over the rows adds those leaves to
the scores, and works out the gradients and what the next trees are grown on.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from gpuirf._backends.boosting import LossKind, Objective, RoundPlan
from gpuirf._backends.host.extract import extract_rounds
from gpuirf._backends.host.jit import compiled, entry_point, frozen, variant
from gpuirf._backends.host.sampling import u64
from gpuirf._backends.protocol import (
    MISSING_CODE,
    MISSING_LEFT,
    MISSING_UNSEEN,
    N_SUMS,
    TARGET,
    WEIGHT,
    Branches,
    Plan,
    Table,
    Units,
)
from gpuirf._backends.threads import Pool
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from . import workspace
from .criteria import larger, smaller
from .grow import begin, draws_for, grower_for
from .intrinsics import fetch_add
from .losses import BLOCK_ROWS, SPARE_ROWS, evaluate_block
from .rows import Draws, test_of
from .workspace import CANCELLED, FULL, N_SPLITS, STOP, Output, first_capacity, make_output

# A leaf's `left` is itself, and no code is above its `limit`.
_NODE = np.dtype(
    [("value", "f8"), ("left", "u4"), ("feature", "u4"), ("turn", "u1"), ("limit", "u1")],
    align=True,
)


@compiled
def _list_nodes(
    out: Output, n_trees: int, n_splits: int, units: Units, shrinkage: float, nodes: Array
) -> None:
    for i in range(2 * n_splits):
        node, first = nodes[i], out.first[i]
        if first >= 0:
            split = out.splits[u64(first)]
            missing_left = split.missing == MISSING_LEFT
            if split.missing == MISSING_UNSEEN:
                missing_left = out.totals[2 * first, WEIGHT] >= out.totals[2 * first + 1, WEIGHT]
            node.left, node.feature = 2 * first, split.feature
            node.turn, node.limit = test_of((split.bin + split.next_bin) >> 1, missing_left)
        elif i >= 2 * n_trees or i & 1 == 0:  # a root has no sibling
            mean = out.totals[i, TARGET] / out.totals[i, WEIGHT]
            if len(out.bounds):
                mean = smaller(larger(mean, out.bounds[i, 0]), out.bounds[i, 1])
            node.value = shrinkage * (units.origin + units.target * mean)
            node.left, node.feature, node.turn, node.limit = i, 0, 0, MISSING_CODE


@compiled
def _add_leaves(
    nodes: Array,
    root: int,
    max_depth: int,
    codes: Array,
    leaf_of: Array,
    walking: Array,
    scores: Array,
) -> None:
    """Add one tree to some rows' scores, and clear `leaf_of`.

    Rows that have no leaf there descend together, a level at a time, with no branch on the data.
    """
    row, at, n = walking[0], walking[1], 0
    for i in range(len(leaf_of)):
        n += leaf_of[i] == 0
    if n:
        n = 0
        for i in range(len(leaf_of)):
            row[u64(n)], at[i] = i, root
            n += leaf_of[i] == 0
    moved, depth = n, 0
    while moved and depth < max_depth:
        moved, depth = 0, depth + 1
        for i in range(n):
            node = nodes[at[i]]
            code = np.uint8(codes[row[i], node.feature] + node.turn)
            moved |= node.left ^ at[i]
            at[i] = node.left + np.uint32(code > node.limit)
    for i in range(n):
        leaf_of[row[i]] = at[i]
    for i in range(len(leaf_of)):
        scores[i] += nodes[np.uint32(leaf_of[i])].value
        leaf_of[i] = 0


# A round uses one thread for each this many rows × trees.
_ROWS_PER_THREAD = 4096
# A pass over the rows uses one for each this many rows × outputs.
_SCORES_PER_THREAD = 1 << 14
# A round of more rows × trees × features than this may take over a tenth of a second.
_LONG_ROUND = 1 << 26


class _Shared(NamedTuple):
    """What all the threads of a pass over the rows use."""

    codes: Array
    leaf_of: Array  # as in `Team`; 0 for a row that the tree did not draw
    scores: Array  # float64 (outputs, rows)
    sums: Array  # int64 (outputs, N_SUMS * rows)
    offsets: Array
    next_row: Array  # one word: the first that no thread has taken
    piece: int
    max_depth: int
    units: Units
    shrinkage: float


class _Own(NamedTuple):
    nodes: Array
    walking: Array  # uint32 (2, BLOCK_ROWS)
    scratch: Array  # float64 (outputs + SPARE_ROWS, BLOCK_ROWS)
    totals: Array


@entry_point
def _pass_over_rows(
    n_splits: int,
    evaluates: bool,
    smoothing: float,
    objective: Objective,
    draws: Draws,
    out: Output,
    shared: _Shared,
    own: _Own,
) -> None:
    """Add the trees in `out`, unless they have no splits, and then evaluate the loss, if asked."""
    n_trees, n_rows = shared.leaf_of.shape
    if n_splits:
        _list_nodes(out, n_trees, n_splits, shared.units, shared.shrinkage, own.nodes)
    begin = fetch_add(shared.next_row, 0, shared.piece)
    while begin < n_rows:
        end = min(begin + shared.piece, n_rows)
        for first in range(begin, end, BLOCK_ROWS):
            stop = min(first + BLOCK_ROWS, end)
            codes = shared.codes[first:stop]
            for tree in range(n_trees if n_splits else 0):
                scores = shared.scores[u64(tree * len(shared.scores) // n_trees)][first:stop]
                leaf_of = shared.leaf_of[tree][first:stop]
                _add_leaves(
                    own.nodes, 2 * tree, shared.max_depth, codes, leaf_of, own.walking, scores
                )
            if evaluates:
                given = shared.scores, shared.offsets, smoothing
                evaluate_block(
                    first, stop, objective, draws, given, own.scratch, shared.sums, own.totals
                )
        begin = fetch_add(shared.next_row, 0, shared.piece)


_PASSES = {loss: variant(_pass_over_rows, LOSS=int(loss)) for loss in LossKind}


class CpuBooster:
    def __init__(
        self, table: Table, objective: Objective, plan: Plan, rounds: RoundPlan, threads: int
    ) -> None:
        n_rows, n_envs, n_outputs = (
            len(table.entries),
            len(table.env_start) - 1,
            objective.n_outputs,
        )
        self._n_trees = n_outputs * rounds.trees_per_output
        self._table, self._plan, self._rounds = table, plan, rounds
        self._objective = Objective(
            frozen(objective.y, np.float64),
            frozen(objective.weight, np.float64),
            int(objective.loss),
            float(objective.parameter),
            int(n_outputs),
            float(objective.max_step),
            float(objective.max_hessian),
            float(objective.one),
        )
        self._draws = draws_for(table, plan, 0)
        self._limits = (
            frozen(np.array([rounds.penalty]), np.float64),
            frozen(rounds.min_weight_leaf, np.float64),
        )
        self._grow_trees = grower_for(table, plan, self._limits[0])
        threads = max(1, min(threads, n_rows * self._n_trees // _ROWS_PER_THREAD))
        worth_waking = n_rows * n_outputs // _SCORES_PER_THREAD
        # Each thread keeps 3 totals per environment, which together must not outgrow the scores.
        self._pass_threads = max(1, min(threads, worth_waking, n_rows // (3 * n_envs)))
        sums = np.empty((n_outputs, n_rows, N_SUMS), np.int64)
        leaf_of = np.zeros((self._n_trees, n_rows), np.int32)
        self._team, self._workspaces = workspace.make_team(
            table, plan, sums, leaf_of, n_threads=threads, by_env=rounds.penalty > 0
        )
        self._shared = _Shared(
            self._team.codes,
            leaf_of,
            np.zeros((n_outputs, n_rows)),
            sums.reshape(n_outputs, -1),
            np.zeros((n_outputs, n_envs)),
            np.zeros(1, np.int64),
            max(workspace.PIECE // n_outputs, min(workspace.PIECE, BLOCK_ROWS)),
            int(plan.rule.max_depth),
            Units(*map(float, table.units)),
            float(rounds.shrinkage),
        )
        self._totals = np.zeros((self._pass_threads, n_outputs, n_envs, 3), np.int64)
        self._make_room(first_capacity(table, plan, self._n_trees))
        self._n_grown = 0
        self._n_splits = 0  # of the last round, until its leaves are added
        self._kept: list[Branches] = []
        # The caller's thread is one of the team, unless it has to stay free to take Ctrl-C.
        self._caller_works = n_rows * self._n_trees * len(plan.features) <= _LONG_ROUND
        self._pool = Pool(threads - self._caller_works, daemon=True)
        weakref.finalize(self, self._pool.close)

    def evaluate(self, offsets: Array, smoothing: float) -> Array:
        self._shared.offsets[:], self._totals[:] = offsets, 0
        self._pass(evaluates=True, smoothing=float(smoothing))
        return self._totals.sum(axis=0)

    def grow_round(self) -> None:
        self._add_last_round()
        team, first, grow_trees = self._team, self._n_grown, self._grow_trees

        def grow(thread: int) -> None:
            grow_trees(self._draws, first, *self._limits, self._workspaces[thread], team, self._out)

        while True:
            begin(team)
            self._run(grow, len(self._workspaces))
            if team.progress[STOP] != FULL:
                break
            self._make_room(4 * len(self._out.splits))
        self._n_grown += self._n_trees
        self._n_splits = int(team.progress[N_SPLITS])
        if self._rounds.keep_trees:
            trees = range(first, self._n_grown)
            self._kept.append(Branches(trees, range(1), *self._out.copy(self._n_splits)))

    def scores(self) -> Array:
        self._add_last_round()
        return self._shared.scores.copy()

    def trees(self) -> Forest:
        return extract_rounds(self._kept, self._rounds, self._table)

    def close(self) -> None:
        self._pool.close()  # a finalizer does nothing once the interpreter is exiting
        self._pool.join()
        for name in "_team", "_workspaces", "_shared", "_own", "_out":
            vars(self).pop(name, None)

    def _make_room(self, capacity: int) -> None:
        self._out = make_output(capacity, self._table, self._plan)
        self._own = [
            _Own(
                np.empty(2 * capacity, _NODE),
                np.empty((2, BLOCK_ROWS), np.uint32),
                np.empty((len(totals) + SPARE_ROWS, BLOCK_ROWS)),
                totals,
            )
            for totals in self._totals
        ]

    def _add_last_round(self) -> None:
        if self._n_splits:
            self._pass(evaluates=False, smoothing=0.0)

    def _pass(self, evaluates: bool, smoothing: float) -> None:
        given = self._n_splits, evaluates, smoothing, self._objective, self._draws, self._out
        self._shared.next_row[0] = self._n_splits = 0
        pass_over_rows = _PASSES[LossKind(self._objective.loss)]
        self._run(
            lambda thread: pass_over_rows(*given, self._shared, self._own[thread]),
            self._pass_threads,
        )

    def _run(self, task: Callable[[int], None], n_threads: int) -> None:
        """Call `task` with each thread's number. Number 0 can do it all, if the rest are late."""
        if not self._pool or (n_threads == 1 and self._caller_works):
            task(0)
            return

        def run(thread: int) -> None:
            try:
                task(thread)
            except BaseException:
                self._team.progress[STOP] = CANCELLED
                raise

        calls: list[Future[None]] = []
        try:
            calls += (self._pool.submit(run, i) for i in range(self._caller_works, n_threads))
            if self._caller_works:
                run(0)
            else:
                calls[0].result()
            for call in calls:
                if not call.cancel():
                    call.result()
        except BaseException:
            self._team.progress[STOP] = CANCELLED
            raise
