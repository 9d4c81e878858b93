"""The default metrics, and the scoring of many forests on the `Branches` that they share.

The metrics keep the fixed order of operations that `Sample` describes.

A block of rows goes through a tree's splits in order of the first penalty that chose each. So it
passes a shared split once, and from one penalty to the next only the rows under a new split get a
new leaf. Each sum goes tree by tree, as a prediction's does.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import (
    SUM_RUN,
    WEIGHT_UNIT,
    Branches,
    Metric,
    Sample,
    Scores,
    Table,
    Wanted,
)
from gpuirf._backends.threads import in_threads
from gpuirf._types import Array, Record, on_host

from .extract import read_nodes, read_splits
from .jit import entry_point, frozen, inline
from .sampling import u64


def outputs_for(metric: Metric) -> slice:
    """The columns of a prediction that a metric reads."""
    return slice(-1, None) if metric == Metric.AUC else slice(None)


def judge_rows(metric: Metric, predicted: Array, y: Array) -> Array:
    """Reduce (..., rows, outputs) to a number a row: its hit, its squared error, or its share."""
    if metric == Metric.ACCURACY:
        return predicted.argmax(axis=-1) == y
    return (predicted[..., 0] - y) ** 2 if metric == Metric.MSE else predicted[..., -1]


def measure(sample: Sample, judged: Array) -> Array:
    """One model's metric in each environment, from what `judge_rows` made of the sample's rows."""
    start, weight = frozen(sample.env_start), frozen(sample.weight)
    values, counted = np.ascontiguousarray(judged, np.float64), weight
    if sample.metric == Metric.AUC:
        envs = np.repeat(np.arange(len(start) - 1, dtype=np.uint32), np.diff(start))
        shares, values, counted = values, np.empty(len(values)), weight * sample.y
        below = np.empty(len(start) - 1, np.int64)
        _outrank(shares, _ascending(shares), envs, weight - counted, below, values)
    total = np.empty(len(start) - 1)
    _sum_in_runs(frozen(values), frozen(counted), start, total)
    with np.errstate(invalid="ignore"):
        return total / divisors(sample)


def divisors(sample: Sample) -> Array:
    """What each environment's sum of terms is divided by."""
    weight = np.add.reduceat(sample.weight, sample.env_start[:-1])
    if sample.metric != Metric.AUC:
        return weight * WEIGHT_UNIT
    positives = np.add.reduceat(sample.weight * sample.y, sample.env_start[:-1])
    return positives * WEIGHT_UNIT * (weight - positives)


def _ascending(shares: Array) -> Array:
    """`argsort` of numbers from 0 to 1. Radix sorts of 32 bits leave the last pass little to do."""
    halves = (shares * (2**32 - 1)).astype("<u4").view("<u2")
    order = np.lexsort((halves[::2], halves[1::2]))
    return order[shares[order].argsort(kind="stable")]


@entry_point
def _outrank(
    shares: Array, order: Array, envs: Array, negative: Array, below: Array, out: Array
) -> None:
    """Give each row the `negative` weight under it in its environment, and half of that tied.

    `below` ends as each environment's total.
    """
    below[:] = 0
    twice, first = out.view(np.int64), 0
    while first < len(order):
        stop, share = first + 1, shares[u64(order[first])]
        while stop < len(order) and shares[u64(order[stop])] == share:
            stop += 1
        for at in range(u64(first), u64(stop)):
            twice[u64(order[at])] = below[envs[u64(order[at])]]
        for at in range(u64(first), u64(stop)):
            below[envs[u64(order[at])]] += negative[u64(order[at])]
        for at in range(u64(first), u64(stop)):
            row = u64(order[at])
            out[row] = 0.5 * (twice[row] + below[envs[row]])
        first = stop


@entry_point
def _sum_in_runs(values: Array, weight: Array, start: Array, total: Array) -> None:
    for env in range(len(total)):
        total[env] = 0.0
        for first in range(start[env], start[env + 1], SUM_RUN):
            run = 0.0
            for row in range(first, min(first + SUM_RUN, start[env + 1])):
                run += weight[u64(row)] * WEIGHT_UNIT * values[u64(row)]
            total[env] += run


# The most float64 in a thread's block of rows, and held for all the rows of a sample.
BLOCK_CELLS, HELD_CELLS = 1 << 20, 1 << 23
_BLOCK_ROWS = 5000

# A split of `node`, for the penalties `begin:until`. `depth` is its children's, and `n_inner` of
# those split again. Fork f has the nodes 2f and 2f + 1 as children.
_FORK = np.dtype(
    [("threshold", "f8"), ("missing_left", "?"), ("n_inner", "u1")]
    + [(name, "i4") for name in ("feature", "node", "begin", "until", "depth", "tree")],
    align=True,
)


class _Walkable(NamedTuple):
    """`Branches` in the order of a walk. Penalties and trees are numbered as in `Wanted`."""

    trees: range
    start: Array  # where each tree's forks begin, with the placeholder that sends all rows left
    forks: Array  # _FORK (splits,)
    value: Array  # float64 (outputs, nodes)


class _Work(NamedTuple):
    """What a thread writes as a block of rows goes through a tree."""

    order: Array  # uint32 (rows,): the rows, with each node's together
    marked: Array  # uint32 (rows,): for the split at hand, twice each row, plus 1 if it goes right
    stretch: Array  # uint32 (nodes, 2): where each node's rows lie in `order`
    reached: Array  # float64 (outputs, rows): the leaf values, for the penalty at hand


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
    walks = _find_repeats(samples)
    for depth in {own.max_depth for own in wanted}:
        alike = sorted((own, i) for i, own in enumerate(wanted) if own.max_depth == depth)
        counts = _count_nodes(trees, depth)
        n_nodes |= {i: counts[own.penalty, : own.n_trees] for own, i in alike}
        for walked, served in walks.items():
            step = max(1, HELD_CELLS // len(samples[walked].rows))
            for first in range(0, len(alike), step):
                some, places = zip(*alike[first : first + step], strict=True)
                judged = _judge(trees, some, samples[walked], threads)
                for s, rows in served.items():
                    by_env[s][list(places)] = _measure_each(samples[s], judged, rows, threads)
    return Scores(by_env, [n_nodes[i] for i in range(len(wanted))])


def _find_repeats(samples: Sequence[Sample]) -> dict[int, dict[int, Array | slice]]:
    """For each sample to walk, the samples whose rows it has, and where in it those rows are."""
    walks: dict[int, dict[int, Array | slice]] = {}
    for s, sample in enumerate(samples):
        for walked, served in walks.items():
            other = samples[walked]
            if other.X is sample.X and other.metric == sample.metric:
                place = np.zeros(sample.X.shape[0], np.int64)
                place[other.rows] = np.arange(len(other.rows))
                at = place[sample.rows]
                if (other.rows[at] == sample.rows).all() and (other.y[at] == sample.y).all():
                    served[s] = at
                    break
        else:
            walks[s] = {s: slice(None)}
    return walks


def _measure_each(sample: Sample, judged: Array, rows: Array | slice, threads: int) -> list[Array]:
    return list(in_threads(lambda own: measure(sample, own[rows]), list(judged), threads))


def _make_walkable(part: Branches, table: Table) -> _Walkable:
    n_trees, first = len(part.trees), frozen(part.first)
    forks = np.zeros(len(part.splits), _FORK)
    forks["feature"], forks["until"] = part.splits["feature"], part.splits["until"]
    forks["until"] += part.penalties.start
    roots, real = forks[:n_trees], np.arange(n_trees, len(forks))
    roots["begin"], roots["until"] = part.penalties.start, part.penalties.stop
    roots["tree"], roots["feature"] = part.trees, 0
    roots["threshold"], roots["missing_left"] = np.inf, True
    _inherit(forks, first, n_trees)
    forks["threshold"][real], forks["missing_left"][real] = read_splits(part, table, real)
    nodes = np.r_[0 : 2 * n_trees : 2, 2 * n_trees : len(first)]
    value = np.zeros((len(first), table.n_classes or 1))
    value[nodes] = read_nodes(part, table, nodes)[1]

    order = np.lexsort((forks["begin"], forks["tree"]))  # stable, so parents stay ahead
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    forks = forks.take(order)
    forks["node"] = 2 * place[forks["node"] // 2] + forks["node"] % 2
    value = value.reshape(len(forks), -1).take(order, axis=0).reshape(value.shape)
    start = np.append(place[:n_trees], len(forks))
    return _Walkable(part.trees, start, forks, np.ascontiguousarray(value.T))


@entry_point
def _inherit(forks: Array, first: Array, n_trees: int) -> None:
    """Fill in `node`, `begin`, `depth`, `tree` and `n_inner` from the placeholders down."""
    for node in range(len(first)):
        parent, at = forks[node // 2], first[node]
        if at < 0 or (node < 2 * n_trees and node % 2):
            continue
        parent.n_inner += 1
        begin = parent.begin
        while begin < parent.until:
            fork = forks[at]
            fork.node, fork.begin = node, begin
            fork.depth, fork.tree = parent.depth + 1, parent.tree
            begin, at = fork.until, at + 1


def _count_nodes(trees: Sequence[_Walkable], max_depth: int) -> Array:
    """int64 (penalties, trees)."""
    n_penalties = max(int(part.forks["until"].max()) for part in trees)
    steps = np.zeros((n_penalties + 1, trees[-1].trees.stop), np.int64)
    for part in trees:
        forks = part.forks[(part.forks["depth"] > 0) & (part.forks["depth"] <= max_depth)]
        np.add.at(steps, (forks["begin"], forks["tree"]), 2)
        np.add.at(steps, (forks["until"], forks["tree"]), -2)
    return 1 + steps.cumsum(axis=0)[:-1]


def _judge(
    trees: Sequence[_Walkable], wanted: Sequence[Wanted], sample: Sample, threads: int
) -> Array:
    """`judge_rows` (wanted, rows), for forests of one depth that come in order of penalty."""
    penalty, depth, size = np.array(wanted).T
    lowest, outputs = penalty[0], outputs_for(sample.metric)
    shape = penalty[-1] + 1 - lowest, len(trees[0].value[outputs])
    n_rows, most = len(sample.rows), BLOCK_CELLS // max(sample.X.shape[1], shape[0] * shape[1])
    most_forks = max(np.diff(part.start).max() for part in trees)
    block = max(1, min(most, _BLOCK_ROWS, -(-n_rows // threads)))
    judged = np.empty((len(wanted), n_rows))

    def walk(first: int) -> None:
        rows = slice(first, first + block)
        X = sample.X[sample.rows[rows]]
        columns = np.ascontiguousarray(on_host(X).T, np.float64)
        total = np.zeros((*shape, len(X)))
        order, marked = np.empty((2, len(X)), np.uint32)
        stretch = np.empty((2 * most_forks, 2), np.uint32)
        work = _Work(order, marked, stretch, np.empty(total.shape[1:]))
        for done, stop in pairwise([0, *np.unique(size)]):
            for part in trees:
                for tree in range(max(done, part.trees.start), min(stop, part.trees.stop)):
                    a, b = part.start[tree - part.trees.start :][:2]
                    own = part.forks[a:b], 2 * a, part.value[outputs]
                    _add_tree(*own, lowest, depth[0], columns, work, total)
            ready = np.flatnonzero(size == stop)
            mean = total[penalty[ready] - lowest].swapaxes(1, 2)
            mean /= stop
            judged[ready, rows] = judge_rows(sample.metric, mean, sample.y[rows])

    list(in_threads(walk, range(0, n_rows, block), threads))
    return judged


@inline
def _mark(rows: Array, column: Array, fork: Record, marked: Array) -> None:
    # One comparison to a loop: joined with a test for NaN, it compiles to a branch on the data.
    threshold = fork.threshold
    if fork.missing_left:
        for i in range(len(rows)):
            marked[i] = 2 * rows[i] + np.uint32(column[rows[i]] > threshold)
    else:
        for i in range(len(rows)):
            marked[i] = 2 * rows[i] + 1 - np.uint32(column[rows[i]] <= threshold)


@inline
def _part(rows: Array, marked: Array) -> int:
    """Move the rows that go left to the front, with no branch on the data, and count them."""
    left, right = u64(0), u64(len(rows) - 1)
    for i in range(len(rows)):
        goes_right = u64(marked[i] & 1)
        rows[left] = rows[right] = marked[i] >> 1
        left, right = left + u64(1) - goes_right, right - goes_right
    return int(np.int64(left))


@inline
def _add(reached: Array, total: Array) -> None:
    for p in range(len(total)):
        for k in range(len(reached)):
            for row in range(reached.shape[1]):
                total[p, k, row] += reached[k, row]


@entry_point
def _add_tree(
    forks: Array,
    root: int,
    value: Array,
    lowest: int,
    max_depth: int,
    columns: Array,
    work: _Work,
    total: Array,
) -> None:
    """Add one tree's leaf values to `total` (penalties from `lowest` on, outputs, rows).

    All that lies under a split is done before the node's next split begins, so each may shuffle the
    node's rows in place.
    """
    order, marked, stretch, reached = work
    for row in range(len(order)):
        order[row] = row
    added = max(forks[0].begin - lowest, 0)
    for f in range(len(forks)):
        fork, left = forks[f], u64(2 * f)
        if fork.begin >= lowest + len(total):
            break
        if fork.until <= lowest or fork.depth > max_depth:
            continue
        if fork.begin - lowest > added:
            _add(reached, total[added : fork.begin - lowest])
            added = fork.begin - lowest
        start, end = np.uint32(0), np.uint32(len(order))
        if f:
            start, end = stretch[u64(fork.node - root), 0], stretch[u64(fork.node - root), 1]
        rows = order[start:end]
        _mark(rows, columns[u64(fork.feature)], fork, marked)
        n_inner = fork.n_inner if fork.depth < max_depth else 0
        for k in range(len(reached) if n_inner < 2 else 0):
            pair = value[k, root + 2 * f :]
            for i in range(len(rows)):
                reached[k, u64(marked[i] >> 1)] = pair[u64(marked[i] & 1)]
        if n_inner:
            middle = start + _part(rows, marked)
            stretch[left, 0], stretch[left, 1] = start, middle
            stretch[left + u64(1), 0], stretch[left + u64(1), 1] = middle, end
    _add(reached, total[added : max(forks[0].until - lowest, 0)])
