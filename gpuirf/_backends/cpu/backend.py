"""The CPU side of the protocol."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpuirf._backends.boosting import Objective, RoundPlan
from gpuirf._backends.host.bootstrap import class_scale, times_drawn
from gpuirf._backends.host.jit import frozen, in_threads
from gpuirf._backends.host.sampling import list_entries
from gpuirf._backends.host.score import score_branches
from gpuirf._backends.protocol import Bins, Branches, Plan, Sample, Scores, Table, Wanted
from gpuirf._model.forest import Forest
from gpuirf._types import Array, Matrix, on_host

from .binning import bin_matrix
from .boost import CpuBooster
from .grow import FULL, grow_tree
from .predict import walk
from .tally import tally
from .workspace import make_output, make_workspace

# A thread's first room for splits. A tree that overflows it is grown again in four times as much.
FIRST_OUTPUT_BYTES = 64 << 20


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
        codes, sums, penalties = frozen(table.bins.codes), frozen(table.sums), frozen(penalties)
        entries, place = frozen(table.entries.view(np.int64)), frozen(table.place)
        most_splits = len(penalties) * min(len(entries), 2 ** min(plan.rule.max_depth, 31))
        capacity = min(most_splits, FIRST_OUTPUT_BYTES // (200 + 16 * table.n_totals))
        cancelled = np.zeros(1, np.bool_)
        own = threading.local()

        def grow_one(tree: int) -> Branches:
            if not hasattr(own, "work"):
                own.work = make_workspace(table, plan, len(penalties))
                own.out = make_output(capacity + 1, table, plan)
            own.work.class_scale[:] = class_scale(table, plan, tree)
            plain = plan.rule.plain_every > 0 and tree % plan.rule.plain_every == 1
            asked = frozen(np.zeros(1)) if plain else penalties
            while True:
                size = list_entries(entries, place, times_drawn(table, plan, tree), own.work.sample)
                n = grow_tree(
                    codes, sums, plan.seed, tree, size, asked, own.work, own.out, cancelled
                )
                if n != FULL:
                    break
                own.out = make_output(4 * len(own.out.splits), table, plan)
            out = own.out
            if plain:
                out.splits["until"][:n] = len(penalties)
            used = out.splits[:n], out.first[: 2 * n], out.totals[: 2 * n], out.bounds[: 2 * n]
            return Branches(range(tree, tree + 1), range(len(penalties)), *map(np.copy, used))

        try:
            yield from in_threads(grow_one, trees, self.threads, interruptible=True)
        finally:
            cancelled[0] = True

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
        return CpuBooster(self, table, objective, plan, rounds, self.threads)

    def predict(self, forest: Forest, X: Array) -> Array:
        total = np.zeros((len(X), forest.value.shape[1]))
        walk(forest, X, total, np.empty((len(X), 0), np.int32), self.threads)
        total /= forest.n_trees
        return total

    def apply(self, forest: Forest, X: Array) -> Array:
        leaves = np.empty((len(X), forest.n_trees), np.int32)
        walk(forest, X, np.empty((len(X), 0)), leaves, self.threads)
        return leaves
