"""Make a `Forest` of one penalty's nodes in `Branches`, whichever backend grew them.

A threshold lies midway between the two bins that its split parts in its node.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuirf._backends.boosting import RoundPlan
from gpuirf._backends.protocol import (
    ALL_VALUES,
    MISSING_CODE,
    MISSING_LEFT,
    MISSING_UNSEEN,
    SPLIT,
    TARGET,
    WEIGHT,
    Bins,
    Branches,
    Table,
)
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .jit import entry_point, frozen, inline
from .sampling import u64


@inline
def threshold_between(low: float, high: float) -> float:
    middle = 0.5 * low + 0.5 * high
    return middle + 0.0 if low <= middle and middle < high and middle > -math.inf else low


@inline
def threshold_of(below: int, above: int, low: Array, high: Array, weight: Array) -> float:
    """The threshold between two codes of a feature, given its rows of `Bins`.

    In a column of whole numbers, the middle of 3 and 5 is itself a value that other rows hold.
    Always sending it left would favour one end of the column. So it goes toward the column's bulk,
    which is the same way if the column is negated.
    """
    if below == ALL_VALUES:
        return math.inf
    middle = threshold_between(high[u64(below)], low[u64(above)])
    for code in range(u64(below + 1), u64(above)):
        if low[code] <= middle and middle <= high[code]:
            lean = 0
            for other in range(u64(above), u64(MISSING_CODE)):
                lean += weight[other]
            for other in range(below + 1):
                lean -= weight[other]
            return np.nextafter(middle, -math.inf) if lean > 0 else middle
    return middle


@entry_point
def _fill(splits: Array, low: Array, high: Array, weight: Array, out: Array) -> None:
    for i in range(len(splits)):
        split = splits[i]
        j = u64(split.feature)
        out[i] = threshold_of(split.bin, split.next_bin, low[j], high[j], weight[j])


def thresholds(splits: Array, bins: Bins) -> Array:
    out = np.empty(len(splits))
    _fill(frozen(splits), frozen(bins.low), frozen(bins.high), frozen(bins.weight), out)
    return out


_BATCH_NODES = 1 << 15  # nodes that are assembled at a time, so that they stay in the cache


@entry_point
def _list_nodes(
    splits: Array, first: Array, penalty: int, sizes: Array, nodes: Array, chosen: Array
) -> int:
    """List each tree's nodes breadth first, with the split of each. Return how many there are."""
    n = 0
    for tree in range(len(sizes)):
        root = at = n
        nodes[n] = 2 * tree
        n += 1
        while at < n:
            split = first[nodes[at]]
            if split >= 0:
                while splits[split].until <= penalty:
                    split += 1
                nodes[n], nodes[n + 1] = 2 * split, 2 * split + 1
                n += 2
            chosen[at] = split
            at += 1
        sizes[tree] = n - root
    return n


def read_nodes(part: Branches, table: Table, nodes: Array) -> tuple[Array, Array]:
    """Some nodes' weights in the table's units, and their values, float64 (nodes, outputs)."""
    totals, units = part.totals.take(nodes, axis=0), table.units
    if table.n_classes:
        weight = np.einsum("ij->i", totals)
        value = totals / weight[:, None]
    else:
        weight = totals[:, WEIGHT]
        value = (totals[:, TARGET] / weight)[:, None]
    if len(part.bounds):
        value[:, -1] = value[:, -1].clip(*part.bounds.take(nodes, axis=0).T)
        value[:, :-1] = 1.0 - value[:, -1:]
    return weight, value if table.n_classes else units.origin + units.target * value


def read_splits(part: Branches, table: Table, which: Array) -> tuple[Array, Array]:
    """Some splits' thresholds, and whether they send missing values left."""
    splits = part.splits.take(which)
    children = part.totals.reshape(len(part.splits), 2, -1).take(which, axis=0)
    left, right = (np.einsum("ijk->ij", children) if table.n_classes else children[..., WEIGHT]).T
    unseen = splits["missing"] == MISSING_UNSEEN
    missing_left = np.where(unseen, left >= right, splits["missing"] == MISSING_LEFT)
    return thresholds(splits, table.bins), missing_left


def _pick(part: Branches, penalty: int, table: Table) -> tuple[Array, ...]:
    """Tree sizes, which nodes are inner, their splits, and what those and the nodes read as."""
    sizes = np.empty(len(part.trees), np.int64)
    nodes, chosen = np.empty((2, len(part.first)), np.int64)
    n = _list_nodes(frozen(part.splits), frozen(part.first), penalty, sizes, nodes, chosen)
    inner = chosen[:n] >= 0
    which = chosen[:n][inner]
    read = *read_splits(part, table, which), *read_nodes(part, table, nodes[:n])
    return sizes, inner, part.splits.take(which), *read


def extract(parts: Iterable[Branches], penalties: Array, index: int, table: Table) -> Forest:
    """The forest of `penalties[index]`. It holds on to no part, so they may come as they grow."""

    def batches() -> Iterator[Forest]:
        picked, n_nodes = [], 0
        for part in parts:
            if index in part.penalties:
                picked.append(_pick(part, index - part.penalties.start, table))
                n_nodes += picked[-1][0].sum()
            if n_nodes >= _BATCH_NODES:
                yield _assemble(picked, penalties[index], table)
                picked, n_nodes = [], 0
        if picked:
            yield _assemble(picked, penalties[index], table)

    return Forest.join(batches())


def extract_rounds(parts: Sequence[Branches], rounds: RoundPlan, table: Table) -> Forest:
    """`Booster.trees`, from parts that hold the trees in order. They are read as one, for speed."""
    sizes = [len(part.splits) for part in parts]
    start = np.cumsum([0, *sizes[:-1]])
    roots = np.concatenate(
        [at + np.arange(len(own.trees)) for at, own in zip(start, parts, strict=True)]
    )
    by_round = roots.reshape(-1, len(rounds.min_weight_leaf), rounds.trees_per_output)
    roots = by_round.transpose(1, 0, 2).ravel()
    order = np.concatenate([roots, np.delete(np.arange(sum(sizes)), roots)])
    new_place = np.empty_like(order)
    new_place[order] = np.arange(len(order))
    splits = np.frombuffer(b"".join(part.splits.tobytes() for part in parts), SPLIT)
    first, totals, bounds = (np.concatenate([part[i] for part in parts]) for i in (3, 4, 5))
    moved = new_place.take(first + np.repeat(start, 2 * np.array(sizes)), mode="clip")
    first = np.where(first < 0, -1, moved).astype(np.int32)
    nodes = (2 * order[:, None] + [0, 1]).ravel()
    whole = Branches(
        range(len(roots)),
        range(1),
        splits.take(order),
        first[nodes],
        totals.take(nodes, axis=0),
        bounds.take(nodes, axis=0) if len(bounds) else bounds,
    )
    forest = extract([whole], np.array([rounds.penalty]), 0, table)
    return replace(forest, value=rounds.shrinkage * forest.value)


def _assemble(picked: list[tuple[Array, ...]], penalty: float, table: Table) -> Forest:
    sizes, inner, splits, threshold, missing_left, weight, value = (
        np.concatenate(arrays) for arrays in zip(*picked, strict=True)
    )
    start = np.concatenate([[0], np.cumsum(sizes)])
    units = table.units

    # Breadth first, the children of the i-th inner node follow i pairs and the roots so far.
    at = np.flatnonzero(inner)
    tree = np.searchsorted(start, at, side="right") - 1
    child = 2 * np.arange(len(at)) + tree + 1

    with np.errstate(over="ignore"):
        score = (splits["base"] + penalty * splits["disagreement"]) * units.target * units.target

    def spread(values: Array, at_leaf: float, dtype: type) -> Array:
        full: Array = np.full(len(inner), at_leaf, dtype)
        full[at] = values
        return full

    return Forest(
        start=start,
        feature=spread(splits["feature"], -1, np.int32),
        threshold=spread(threshold, 0, np.float64),
        missing_left=spread(missing_left, False, np.bool_),
        left=spread(child - start[tree], -1, np.int32),
        score=spread(score, 0, np.float64),
        weight=weight / units.one,
        value=value,
    )
