"""Score many forests on the `Branches` that they share, whichever backend grew those.

A block of rows passes each shared node once for all its penalties, and a leaf adds its value to the
whole run of penalties that reach it. Each sum goes tree by tree, as a prediction's does.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import Branches, Sample, Scores, Table, Wanted
from gpuirf._types import Array, on_device

from .extract import read_nodes, read_splits
from .jit import entry_point, frozen, in_threads, inline
from .metrics import judge_rows, measure, outputs_for
from .sampling import u64

# The most float64 in a thread's block of rows, and held for all the rows of a sample.
BLOCK_CELLS, HELD_CELLS = 1 << 20, 1 << 23
_BLOCK_ROWS = 1 << 13

# A split, and the penalties `begin:until` that chose it. `depth` is its children's.
_FORK = np.dtype(
    [("threshold", "f8")]
    + [(name, "i4") for name in ("feature", "missing_left", "begin", "until", "depth", "tree")]
)


class _Walkable(NamedTuple):
    trees: range
    forks: Array  # _FORK (splits,); penalties and trees are numbered as in `Wanted`
    first: Array  # as in `Branches`
    value: Array  # float64 (nodes, outputs)


def score_branches(
    parts: Iterable[Branches],
    table: Table,
    wanted: Sequence[Wanted],
    samples: Sequence[Sample],
    threads: int,
) -> Scores:
    """`Backend.score`, for trees that are grown already."""
    trees = [_make_walkable(part, table) for part in parts]
    by_env = [np.empty((len(wanted), len(sample.env_start) - 1)) for sample in samples]
    n_nodes: dict[int, Array] = {}
    for depth in {own.max_depth for own in wanted}:
        alike = sorted((own, i) for i, own in enumerate(wanted) if own.max_depth == depth)
        counts = _count_nodes(trees, depth)
        n_nodes |= {i: counts[own.penalty, : own.n_trees] for own, i in alike}
        for sample, scores in zip(samples, by_env, strict=True):
            step = max(1, HELD_CELLS // len(sample.rows))
            for first in range(0, len(alike), step):
                some, places = zip(*alike[first : first + step], strict=True)
                scores[list(places)] = _score(trees, some, sample, threads)
    return Scores(by_env, [n_nodes[i] for i in range(len(wanted))])


def _make_walkable(part: Branches, table: Table) -> _Walkable:
    n_trees, first = len(part.trees), frozen(part.first)
    forks = np.zeros(len(part.splits), _FORK)
    forks["feature"], forks["until"] = part.splits["feature"], part.splits["until"]
    forks["until"] += part.penalties.start
    roots, real = forks[:n_trees], np.arange(n_trees, len(forks))
    roots["begin"], roots["until"] = part.penalties.start, part.penalties.stop
    roots["tree"] = part.trees
    _inherit(forks, first, n_trees)
    forks["threshold"][real], forks["missing_left"][real] = read_splits(part, table, real)
    nodes = np.r_[0 : 2 * n_trees : 2, 2 * n_trees : len(first)]
    value = np.zeros((len(first), table.n_classes or 1))
    value[nodes] = read_nodes(part, table, nodes)[1]
    return _Walkable(part.trees, forks, first, value)


@entry_point
def _inherit(forks: Array, first: Array, n_trees: int) -> None:
    """Fill in `begin`, `depth` and `tree` from the placeholders down."""
    for node in range(len(first)):
        parent, at = forks[node // 2], first[node]
        if at < 0 or (node < 2 * n_trees and node % 2):
            continue
        begin = parent.begin
        while begin < parent.until:
            fork = forks[at]
            fork.begin, fork.depth, fork.tree = begin, parent.depth + 1, parent.tree
            begin, at = fork.until, at + 1


def _count_nodes(trees: Sequence[_Walkable], max_depth: int) -> Array:
    """int64 (penalties, trees)."""
    n_penalties = max(int(part.forks["until"].max()) for part in trees)
    steps = np.zeros((n_penalties + 1, trees[-1].trees.stop), np.int64)
    for part in trees:
        forks = part.forks[len(part.trees) :]
        forks = forks[forks["depth"] <= max_depth]
        np.add.at(steps, (forks["begin"], forks["tree"]), 2)
        np.add.at(steps, (forks["until"], forks["tree"]), -2)
    return 1 + steps.cumsum(axis=0)[:-1]


def _score(
    trees: Sequence[_Walkable], wanted: Sequence[Wanted], sample: Sample, threads: int
) -> list[Array]:
    """The scores of forests of one depth, which come in order of penalty."""
    penalty, depth, size = np.array(wanted).T
    outputs = range(trees[0].value.shape[1])[outputs_for(sample.metric)]
    n_rows, n_penalties = len(sample.rows), penalty[-1] + 1 - penalty[0]
    most = BLOCK_CELLS // max(sample.X.shape[1], n_penalties * len(outputs))
    block = max(1, min(most, _BLOCK_ROWS, -(-n_rows // threads)))
    judged = np.empty((len(wanted), n_rows))

    def walk(first: int) -> None:
        rows = slice(first, first + block)
        X = sample.X[sample.rows[rows]]
        columns = np.ascontiguousarray((X.get() if on_device(X) else X).T, np.float64)
        total = np.zeros((len(X), len(outputs), n_penalties))
        order = np.arange(len(X), dtype=np.uint32)
        stack = np.empty((max(len(part.forks) for part in trees) + 1, 3), np.int32)
        for done, stop in pairwise([0, *np.unique(size)]):
            for part in trees:
                for tree in range(max(done, part.trees.start), min(stop, part.trees.stop)):
                    root, limits = tree - part.trees.start, (penalty[0], depth[0], outputs.start)
                    _add_tree(*part[1:], root, *limits, columns, order, stack, total)
            ready = np.flatnonzero(size == stop)
            mean = total.take(penalty[ready] - penalty[0], axis=2).transpose(2, 0, 1)
            mean /= stop
            judged[ready, rows] = judge_rows(sample.metric, mean, sample.y[rows])

    list(in_threads(walk, range(0, n_rows, block), threads))
    return list(in_threads(lambda i: measure(sample, judged[i]), range(len(wanted)), threads))


@inline
def _part(rows: Array, column: Array, threshold: float, missing_left: int) -> int:
    """Move the rows that go left to the front, in any order, and count them."""
    n_left = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[i] = rows[u64(n_left)]
        rows[u64(n_left)] = row
        n_left += (not column[row] > threshold) if missing_left else column[row] <= threshold
    return n_left


@inline
def _add_leaf(rows: Array, value: Array, begin: int, until: int, total: Array) -> None:
    for k in range(len(value)):
        amount = value[k]
        for row in rows:
            run = total[row, k, begin:until]
            for p in range(len(run)):
                run[p] += amount


@entry_point
def _add_tree(
    forks: Array,
    first: Array,
    value: Array,
    root: int,
    lowest: int,
    max_depth: int,
    output: int,
    columns: Array,
    order: Array,
    stack: Array,
    total: Array,
) -> None:
    """Add one tree's leaf values to `total`, which holds the penalties from `lowest` on.

    The stack holds splits, each with the stretch of `order` that has reached its node.
    """
    highest = lowest + total.shape[2]
    stack[0, 0], stack[0, 1], stack[0, 2] = root, 0, len(order)
    top = 1
    while top:
        top -= 1
        split, start, end = stack[top, 0], stack[top, 1], stack[top, 2]
        fork, middle = forks[split], end
        begin, until = max(fork.begin, lowest), min(fork.until, highest)
        if begin >= until:
            continue
        if fork.depth:
            rows, column = order[start:end], columns[fork.feature]
            middle = start + _part(rows, column, fork.threshold, fork.missing_left)
        for side in range(2):
            node, a, b = 2 * split + side, middle if side else start, end if side else middle
            if a == b:
                continue
            at = first[node]
            if at < 0 or fork.depth == max_depth:
                _add_leaf(order[a:b], value[node, output:], begin - lowest, until - lowest, total)
                continue
            while True:
                stack[top, 0], stack[top, 1], stack[top, 2] = at, a, b
                top += 1
                if forks[at].until >= until:
                    break
                at += 1
