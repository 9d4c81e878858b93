"""Pick one penalty's trees out of `Branches`, whichever backend grew them."""

from collections.abc import Sequence

import numpy as np

from gpuirf._backends.protocol import MISSING_LEFT, MISSING_UNSEEN, TARGET, WEIGHT, Branches, Table
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .jit import entry_point, frozen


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


def _pick(part: Branches, penalty: int) -> tuple[Array, Array, Array, Array]:
    """Tree sizes, which nodes are inner, their splits, and all the nodes' totals."""
    sizes = np.empty(len(part.trees), np.int64)
    nodes, chosen = np.empty((2, len(part.first)), np.int64)
    n = _list_nodes(frozen(part.splits), frozen(part.first), penalty, sizes, nodes, chosen)
    inner = chosen[:n] >= 0
    return sizes, inner, part.splits.take(chosen[:n][inner]), part.totals.take(nodes[:n], axis=0)


def extract(parts: Sequence[Branches], penalties: Array, index: int, table: Table) -> Forest:
    """The forest of `penalties[index]`."""
    picked = [_pick(p, index - p.penalties.start) for p in parts if index in p.penalties]
    sizes, inner, splits, totals = (np.concatenate(arrays) for arrays in zip(*picked, strict=True))
    start = np.concatenate([[0], np.cumsum(sizes)])
    units = table.units
    if table.n_classes:
        weight = np.einsum("ij->i", totals)
        value = totals / weight[:, None]
    else:
        weight = totals[:, WEIGHT]
        value = (units.origin + units.target * (totals[:, TARGET] / weight))[:, None]

    # Breadth first, the children of the i-th inner node follow i pairs and the roots so far.
    at = np.flatnonzero(inner)
    tree = np.searchsorted(start, at, side="right") - 1
    child = 2 * np.arange(len(at)) + tree + 1
    unseen = splits["missing"] == MISSING_UNSEEN

    with np.errstate(over="ignore"):
        score = (splits["base"] + penalties[index] * splits["loss"]) * units.target * units.target

    def spread(values: Array, at_leaf: float, dtype: type) -> Array:
        full: Array = np.full(len(inner), at_leaf, dtype)
        full[at] = values
        return full

    return Forest(
        start=start,
        feature=spread(splits["feature"], -1, np.int32),
        threshold=spread(table.bins.edges[splits["feature"], splits["bin"]], 0, np.float64),
        missing_left=spread(
            np.where(unseen, weight[child] >= weight[child + 1], splits["missing"] == MISSING_LEFT),
            False,
            np.bool_,
        ),
        left=spread(child - start[tree], -1, np.int32),
        score=spread(score, 0, np.float64),
        weight=weight / units.one,
        value=value,
    )
