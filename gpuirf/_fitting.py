"""Fit several forests on one training set, sharing all the growth that they have in common."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from ._cpu.extract import extract
from ._forest import Forest
from ._planning import depth_limit, make_plan
from ._seam import Branches, Plan
from ._training import Training
from ._types import Array

# Forests that differ only in these are grown together: a penalty forks the trees, and a shallower
# or smaller forest is a prefix of a deeper or larger one.
SHARED_AXES = ("invariance_penalty", "max_depth", "n_estimators")

# Penalties are grown in groups whose trees would fit in this, were no node shared.
GROUP_BYTES = 1 << 30

Grower = Callable[[Training, Plan, range, Array], Iterable[Branches]]


def grow_here(training: Training, plan: Plan, trees: range, penalties: Array) -> Iterable[Branches]:
    return training.backend.grow(training.table, plan, trees, penalties)


def fit_together(
    estimators: Sequence[Any],
    training: Training,
    seed: int,
    *,
    kept: Forest | None = None,
    grow: Grower = grow_here,
    progress: bool = False,
) -> Iterator[tuple[int, Any]]:
    """Yield (index, fitted copy) for estimators that differ only along `SHARED_AXES`.

    They come in order of penalty, and none is held on to, so a caller that drops each one needs
    little memory. `kept` are the first trees of a warm start.
    """
    if len(training.envs) == 1 and not all(e._is_plain() for e in estimators):
        warnings.warn(
            "The rows come from a single environment, so this is a plain random forest. "
            "Pass env= with two or more environments, or set env_column.",
            stacklevel=2,
        )
    deepest = max(estimators, key=depth_limit)
    plan = make_plan(deepest, training, seed)
    trees = range(kept.n_trees if kept else 0, max(e.n_estimators for e in estimators))
    asked = [float(e._penalty()) if len(training.envs) > 1 else 0.0 for e in estimators]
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
                    own = forest.trees(0, estimators[i].n_estimators - trees.start)
                    if depth_limit(estimators[i]) < plan.rule.max_depth:
                        own = own.cut(depth_limit(estimators[i]))
                    own = Forest.join([kept, own]) if kept else own
                    yield i, estimators[i]._fitted_copy(training, plan, own)


def _tree_bytes(training: Training, plan: Plan) -> int:
    splits = min(len(training.order) // 2 + 1, 2 ** min(plan.rule.max_depth, 31))
    return splits * (40 + 16 * training.table.n_totals)
