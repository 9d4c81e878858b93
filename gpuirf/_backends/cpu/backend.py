"""The CPU side of the protocol."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpuirf._backends.boosting import Objective, RoundPlan
from gpuirf._backends.host.jit import frozen
from gpuirf._backends.host.sampling import class_scale
from gpuirf._backends.host.score import score_branches
from gpuirf._backends.protocol import Bins, Branches, Plan, Sample, Scores, Table, Wanted
from gpuirf._backends.threads import in_threads
from gpuirf._model.forest import Forest
from gpuirf._types import Array, Matrix, on_host

from .binning import bin_matrix, tally
from .boost import CpuBooster
from .grow import begin, draws_for, grower_for
from .predict import walk
from .workspace import CANCELLED, FULL, N_SPLITS, STOP, Team, first_capacity, make_output, make_team


@dataclass(frozen=True)
class CpuBackend:
    name: ClassVar[str] = "cpu"
    threads: int

    def send(self, X: Matrix) -> Callable[[], Array]:
        return lambda: on_host(X)

    def bin(self, X: Array, order: Array, weight: Array | None, max_bins: int) -> Bins:
        return bin_matrix(X, order, weight, max_bins, self.threads)

    def host_codes(self, bins: Bins) -> Array:
        return bins.codes

    def tally(self, table: Table, run_start: Array, buckets: Array, features: range) -> Array:
        return tally(table, run_start, buckets, features, self.threads)

    def grow(self, table: Table, plan: Plan, trees: range, penalties: Array) -> Iterator[Branches]:
        least = frozen(np.array([plan.rule.min_weight_leaf]), np.float64)
        no_leaves, own = np.empty((1, 0), np.int32), threading.local()
        teams: list[Team] = []
        cancelled, grow_trees = False, grower_for(table, plan, penalties)

        def grow_one(tree: int) -> Branches:
            """Trees are many, so each thread is a team of its own."""
            if not hasattr(own, "team"):
                own.team, [own.work] = make_team(
                    table, plan, table.sums[None], no_leaves, len(penalties)
                )
                own.out = make_output(first_capacity(table, plan, 1, len(penalties)), table, plan)
                teams.append(own.team)
            own.work.class_scale[:] = class_scale(table, plan, tree)
            plain = plan.rule.plain_every > 0 and tree % plan.rule.plain_every == 1
            asked, progress = frozen(np.zeros(1) if plain else penalties), own.team.progress
            while not cancelled:
                begin(own.team)
                draws = draws_for(table, plan, tree)
                grow_trees(draws, tree, asked, least, own.work, own.team, own.out)
                if progress[STOP] != FULL:
                    break
                own.out = make_output(4 * len(own.out.splits), table, plan)
            out = own.out.copy(progress[N_SPLITS])
            if plain:
                out.splits["until"] = len(penalties)
            return Branches(range(tree, tree + 1), range(len(penalties)), *out)

        try:
            yield from in_threads(grow_one, trees, self.threads, interruptible=True)
        finally:
            cancelled = True
            for team in teams:
                team.progress[STOP] = CANCELLED

    def score(
        self,
        table: Table,
        plan: Plan,
        penalties: Array,
        wanted: Sequence[Wanted],
        samples: Sequence[Sample],
    ) -> Scores:
        parts = self.grow(table, plan, range(max(own.n_trees for own in wanted)), penalties)
        return score_branches(parts, table, wanted, samples, self.threads)

    def start_boosting(
        self, table: Table, objective: Objective, plan: Plan, rounds: RoundPlan
    ) -> CpuBooster:
        return CpuBooster(table, objective, plan, rounds, self.threads)

    def predict(self, forest: Forest, X: Array) -> Array:
        total = np.zeros((len(X), forest.value.shape[1]))
        walk(forest, X, total, np.empty((len(X), 0), np.int32), self.threads)
        total /= forest.n_trees
        return total

    def apply(self, forest: Forest, X: Array) -> Array:
        leaves = np.empty((len(X), forest.n_trees), np.int32)
        walk(forest, X, np.empty((len(X), 0)), leaves, self.threads)
        return leaves
