"""A fitted forest: flat, fixed-width host arrays, the same whichever backend grew it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from gpuirf._types import Array

# What prediction reads of a node. `column` is 2 * feature, plus 1 if missing values go right.
ROUTE = np.dtype([("threshold", "f8"), ("column", "u4"), ("left", "u4")])


@dataclass(frozen=True, eq=False)
class Forest:
    """Tree t owns the nodes `start[t]:start[t + 1]`, numbered from 0 in breadth-first order."""

    start: Array  # int64 (trees + 1,)
    feature: Array  # int32; -1 at a leaf
    threshold: Array  # float64; x <= threshold goes left; 0 at a leaf
    missing_left: Array  # bool
    left: Array  # int32, within the tree; the right child follows it; -1 at a leaf
    score: Array  # float64: the split's score; 0 at a leaf
    weight: Array  # float64: the training weight that reached the node
    value: Array  # float64 (nodes, outputs): class shares, or the mean; inner nodes have it too

    @property
    def n_trees(self) -> int:
        return len(self.start) - 1

    @property
    def n_nodes(self) -> Array:
        return np.diff(self.start)

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        return self.arrays()

    @cached_property
    def routes(self) -> Array:
        """The nodes as `ROUTE` records. A leaf sends every row back to itself."""
        leaf = self.left < 0
        own = np.arange(len(leaf)) - self._root_of_each_node()
        routes = np.empty(len(leaf), ROUTE)
        routes["threshold"] = np.where(leaf, np.inf, self.threshold)
        routes["column"] = np.where(leaf, 0, 2 * self.feature + ~self.missing_left)
        routes["left"] = np.where(leaf, own, self.left)
        return routes

    @cached_property
    def depths(self) -> Array:
        """Each tree's, which is that of its last node."""
        return self.ancestry()[1][self.start[1:] - 1]

    def trees(self, first: int, stop: int) -> "Forest":
        """The trees `first:stop`, as views."""
        nodes = slice(self.start[first], self.start[stop])
        parts = {name: array[nodes] for name, array in self._node_arrays().items()}
        return Forest(self.start[first : stop + 1] - self.start[first], **parts)

    def parts(self, n: int) -> "list[Forest]":
        """The trees in n equal runs. They are kept, so that each works out its routes once."""
        if n not in self._parts:
            size = self.n_trees // n
            self._parts[n] = [self.trees(k * size, (k + 1) * size) for k in range(n)]
        return self._parts[n]

    @cached_property
    def _parts(self) -> "dict[int, list[Forest]]":
        return {}

    def cut(self, max_depth: int) -> "Forest":
        """The forest that growing only to `max_depth` would have given."""
        root = self._root_of_each_node()
        keep = np.zeros(len(root), bool)
        level = self.start[:-1]
        for _ in range(max_depth):
            keep[level] = True
            inner = level[self.left[level] >= 0]
            left = root[inner] + self.left[inner]
            level = np.concatenate([left, left + 1])
            if not len(level):
                return self
        keep[level] = True
        parts = {name: array[keep] for name, array in self._node_arrays().items()}
        kept_before = np.concatenate([[0], np.cumsum(keep)])
        for name, at_leaf in _AT_A_LEAF.items():
            parts[name][kept_before[level]] = at_leaf
        return Forest(kept_before[self.start], **parts)

    def ancestry(self) -> tuple[Array, Array]:
        """Each node's parent (-1 for a root), counted through the whole forest, and its depth."""
        root = self._root_of_each_node()
        parent, depth = np.full(len(root), -1), np.zeros(len(root), np.int64)
        level = self.start[:-1]
        while len(inner := level[self.left[level] >= 0]):
            left = root[inner] + self.left[inner]
            level, above = np.concatenate([left, left + 1]), np.tile(inner, 2)
            parent[level], depth[level] = above, depth[above] + 1
        return parent, depth

    def importances(self, n_features: int, power: float = 0.0) -> Array:
        """Each feature's share of the decrease in impurity.

        A tree counts by its whole decrease to this `power`: alike at 0, and in proportion at 1.
        """
        inner = np.flatnonzero(self.left >= 0)
        tree = np.searchsorted(self.start, inner, side="right") - 1
        left = self.start[tree] + self.left[inner]
        # Gini is the variance of the one-hot class, so one formula serves both tasks.
        gap = self.value[left] - self.value[left + 1]
        gap /= np.abs(gap).max(initial=0.0) or 1.0
        decrease = self.weight[left] / self.weight[inner] * self.weight[left + 1] * (gap**2).sum(1)
        of_tree = np.bincount(tree, decrease, self.n_trees)[tree]
        share = np.divide(decrease, of_tree, out=np.zeros(len(inner)), where=of_tree > 0)
        total = np.bincount(self.feature[inner], share * of_tree**power, n_features)
        return total / (total.sum() or 1.0)

    @staticmethod
    def join(forests: Iterable["Forest"]) -> "Forest":
        """One or more forests as one. Its arrays grow in place, so none need be held twice."""
        sizes, n_nodes = [np.zeros(1, np.int64)], 0
        parts: dict[str, Array] = {}
        for forest in forests:
            sizes.append(forest.n_nodes)
            stop = n_nodes + int(forest.start[-1])
            for name, array in forest._node_arrays().items():
                part = parts.setdefault(name, np.empty((0, *array.shape[1:]), array.dtype))
                if stop > len(part):
                    part.resize((stop + n_nodes // 8, *array.shape[1:]), refcheck=False)
                part[n_nodes:stop] = array
            n_nodes = stop
        for part in parts.values():
            part.resize((n_nodes, *part.shape[1:]), refcheck=False)
        return Forest(np.concatenate(sizes).cumsum(), **parts)

    def _node_arrays(self) -> dict[str, Array]:
        return {name: array for name, array in self.arrays().items() if name != "start"}

    def _root_of_each_node(self) -> Array:
        return np.repeat(self.start[:-1], self.n_nodes)


_AT_A_LEAF = {"feature": -1, "threshold": 0.0, "missing_left": False, "left": -1, "score": 0.0}
