"""Grow several forests on one training set, sharing all the growth that they have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from tqdm import tqdm

from gpuirf._backends.host.extract import extract
from gpuirf._backends.protocol import Branches, Plan
from gpuirf._model.forest import Forest
from gpuirf._types import Array

from .settings import TreeSettings
from .training import Training

# Penalties are grown in groups whose trees would fit in this, were no node shared.
GROUP_BYTES = 1 << 30

Grower = Callable[[Training, Plan, range, Array], Iterable[Branches]]


def grow_here(training: Training, plan: Plan, trees: range, penalties: Array) -> Iterable[Branches]:
    return training.backend.grow(training.table, plan, trees, penalties)


def grow_together(
    forests: Sequence[TreeSettings],
    training: Training,
    plan: Plan,
    *,
    first_tree: int = 0,
    grow: Grower = grow_here,
    progress: bool = False,
) -> Iterator[tuple[int, Forest]]:
    """Yield (index, trees) for forests that differ only in their penalty, depth and size.

    A penalty forks the trees, and a shallower or smaller forest is a prefix of a deeper or larger
    one. So `plan` is the deepest one's. Forests come in order of penalty, and none is held on to.
    """
    trees = range(first_tree, max(own.n_estimators for own in forests))
    asked = [own.penalty if len(training.envs) > 1 else 0.0 for own in forests]
    penalties = np.unique(asked)
    n_groups = -(-len(penalties) * len(trees) * _tree_bytes(training, plan) // GROUP_BYTES)
    with tqdm(total=len(trees) * len(penalties), unit="tree", disable=not progress) as bar:
        for group in np.array_split(penalties, min(n_groups, len(penalties))):
            parts = []
            for part in grow(training, plan, trees, group):
                parts.append(part)
                bar.update(len(part.trees) * len(part.penalties))
            for index, penalty in enumerate(group):
                forest = extract(parts, group, index, training.table)
                for i in np.flatnonzero(np.equal(asked, penalty)).tolist():
                    own = forest.trees(0, forests[i].n_estimators - first_tree)
                    if forests[i].max_depth < plan.rule.max_depth:
                        own = own.cut(forests[i].max_depth)
                    yield i, own


def _tree_bytes(training: Training, plan: Plan) -> int:
    splits = min(len(training.order) // 2 + 1, 2 ** min(plan.rule.max_depth, 31))
    return splits * (40 + 16 * training.table.n_totals)
