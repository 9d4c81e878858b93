"""How a wave's work is dealt among blocks, and how much memory it takes."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuirf._backends.protocol import Plan, Table
from gpuirf._backends.rules import Base, look_up
from gpuirf._model.limits import MAX_ROWS
from gpuirf._types import Array

from . import source

WARP = 32
_BLOCKS_PER_PROCESSOR = 4  # the most that any counting kernel keeps on one at a time
_SCORING_BLOCKS_PER_PROCESSOR = 2  # what every variant of `score_nodes` keeps there


@dataclass(frozen=True)
class Tuning:
    """Settings that change a fit's speed, and never its result. Sizes count a node's entries."""

    tiny_rows: int = 32  # up to this (at most 32), a node is scored with no histogram
    large_rows: int = 32768  # from this on, several blocks count a node,
    large_rows_per_env: int = 4096  # if it also has this many for each environment
    large_tile: int = 8192  # what each of those blocks takes
    cut_tile: int = 1024  # what one warp parts; a multiple of 32
    wave_bytes: int = 8 << 30  # a wave is planned to take this, or half the free memory if less
    most_slices: int = 1 << 30  # the blocks that may share the scoring of a node
    subtracts: bool = True  # a sibling's histograms from the parent's, where every feature is tried
    # Where those would leave part of the card idle, they are lowered as far as these.
    least_large_rows: int = 4096
    least_large_rows_per_env: int = 512
    least_large_tile: int = 1024
    least_cut_tile: int = 256


class Large(NamedTuple):
    """As in `records.cuh`."""

    rows: int
    tile: int


class Room(NamedTuple):
    """The most that a level can hold. Its buffers and launches are sized by this."""

    n_cuts: int
    n_tiles: int
    n_entries: int
    n_slots: int
    n_large: int  # the nodes that are counted in tiles
    n_large_tiles: int
    large: Large


class Slices(NamedTuple):
    """How each node's features are dealt among the blocks that score it."""

    n_slices: int
    n_features: int  # in each
    width: int  # how many of those a block takes at a time


class Sizing:
    def __init__(self, tuning: Tuning, table: Table, plan: Plan, n_processors: int) -> None:
        self.tuning, self._table, self._rule = tuning, table, plan.rule
        self.full_blocks = _BLOCKS_PER_PROCESSOR * n_processors
        kind = "WEIGHTED" if table.weighted else "COUNT" if table.n_classes else "TARGET"
        self._planes = source.constant("histogram.cuh", f"{kind}_PLANES")
        self.n_groups = -(-plan.rule.max_features // self._planes)  # of features counted at once
        self.subtracts = tuning.subtracts and plan.rule.max_features == len(plan.features)
        self._scoring_blocks = _SCORING_BLOCKS_PER_PROCESSOR * n_processors
        self._cells_per_env = 1 if table.n_classes in (0, 2) else table.n_classes

    def large_envs(self, penalties: Array) -> int:
        """How many environments a large node's histogram tells apart."""
        rule = self._rule
        inside = look_up(rule.criterion).base != Base.POOLED
        by_env = inside or penalties[-1] > 0 or rule.min_samples_env > 0 or rule.min_decrease > 0
        return len(self._table.env_start) - 1 if by_env else 1

    def large_words(self, large_envs: int) -> int:
        """The int64 of one large node's histograms, for one feature."""
        return large_envs * self._cells_per_env * source.constant("histogram.cuh", "LARGE_WORDS")

    def slices(self, n_nodes: int) -> Slices:
        """As many as the card can run at once for so many nodes, down to one feature each."""
        most = min(self.tuning.most_slices, max(1, self._scoring_blocks // max(n_nodes, 1)))
        n_features = -(-self._rule.max_features // most)
        n_passes = -(-n_features // self._planes)
        return Slices(
            -(-self._rule.max_features // n_features), n_features, -(-n_features // n_passes)
        )

    def large(self, large_envs: int, n_nodes: int, n_entries: int) -> Large:
        """The cut-off for a level. The fewer its nodes, the more of them are shared by blocks."""
        tuning, n_runs = self.tuning, large_envs
        if self._cells_per_env > 1:  # they are counted a run of (environment, class) at a time
            n_runs = (len(self._table.env_start) - 1) * self._cells_per_env // 2
        usual = min(max(tuning.large_rows, tuning.large_rows_per_env * n_runs), MAX_ROWS)
        least = max(tuning.least_large_rows, tuning.least_large_rows_per_env * n_runs)
        tile = n_entries * self.n_groups // self.full_blocks
        return Large(
            min(usual, max(least, usual * n_nodes // self.full_blocks)),
            min(tuning.large_tile, max(tuning.least_large_tile, tile)),
        )

    def cut_tile(self, n_entries: int) -> int:
        n_threads = self.full_blocks * source.constant("common.cuh", "THREADS")
        tile = max(self.tuning.least_cut_tile, n_entries // n_threads * WARP)
        return min(self.tuning.cut_tile, tile)

    def most_room(self, n_cuts: int, n_entries: int, cut_tile: int, large: Large) -> Room:
        """What so many cuts could need, if none of them forks."""
        n_cuts = min(n_cuts, n_entries // 2)
        # The cut-off never falls with the depth, so two large siblings have a large parent.
        n_large = min(n_cuts if self.subtracts else 2 * n_cuts, n_entries // large.rows)
        n_large *= len(self._table.entries) >= large.rows
        n_large_tiles = n_large and n_entries // large.tile + n_large
        n_tiles = n_entries // cut_tile + n_cuts
        return Room(n_cuts, n_tiles, n_entries, 2 * n_cuts, n_large, n_large_tiles, large)

    def bytes_per_tree(self, penalties: Array) -> int:
        """A guess at what a tree needs at its widest level, until a wave has shown it."""
        n_rows, rule, large_envs = len(self._table.entries), self._rule, self.large_envs(penalties)
        n_nodes = min(2 ** min(rule.max_depth, 31), n_rows // 4 + 2)
        n_large = min(n_nodes, n_rows // self.large(large_envs, self.full_blocks, n_rows).rows)
        n_large *= 3 if self.subtracts else 1  # with the remainders and their parents
        per_fork = (
            (20 + 2 * rule.max_features) * n_rows
            + n_large * 8 * rule.max_features * self.large_words(large_envs)
            + n_nodes * (250 + 16 * self._table.n_totals + 4 * rule.max_features)
        )
        return int(per_fork * len(penalties) ** 0.75) + 160 * n_nodes * len(penalties)
