"""A booster's rounds, grown one output at a time by a backend's forest grower."""

from dataclasses import replace

import numpy as np

from gpuirf._backends.boosting import RoundPlan
from gpuirf._backends.protocol import Backend, Plan, Table
from gpuirf._model.forest import Forest

from .extract import extract


class Rounds:
    def __init__(self, backend: Backend, plan: Plan, rounds: RoundPlan) -> None:
        self._backend, self._plan, self._rounds, self._n_trees = backend, plan, rounds, 0
        self._grown: list[list[Forest]] = [[] for _ in rounds.min_weight_leaf]

    def _steps(self, output: int) -> Table:
        raise NotImplementedError

    def _add(self, output: int, forest: Forest) -> None:
        raise NotImplementedError

    def grow_round(self) -> None:
        rounds, penalty = self._rounds, np.array([self._rounds.penalty])
        for k, least in enumerate(rounds.min_weight_leaf):
            plan = replace(self._plan, rule=self._plan.rule._replace(min_weight_leaf=least))
            steps = self._steps(k)
            trees = range(self._n_trees, self._n_trees + rounds.trees_per_output)
            self._n_trees = trees.stop
            forest = extract(
                list(self._backend.grow(steps, plan, trees, penalty)), penalty, 0, steps
            )
            forest = replace(forest, value=rounds.shrinkage * forest.value)
            below = steps.bins.high[forest.feature] <= forest.threshold[:, None]
            self._add(k, replace(forest, threshold=np.count_nonzero(below, axis=1) - 1.0))
            if rounds.keep_trees:
                self._grown[k].append(forest)

    def trees(self) -> Forest:
        return Forest.join(forest for output in self._grown for forest in output)

    def close(self) -> None:
        pass
