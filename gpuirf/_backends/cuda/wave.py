"""Grow a wave of trees level by level, with at most nine launches and one read-back a level.

A `Recording` cannot read back, so there each level has room for all the nodes that it could have.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.boosting import RoundPlan
from gpuirf._backends.protocol import SPLIT, Branches, Plan, Table
from gpuirf._backends.rules import look_up
from gpuirf._types import Array

from . import source
from .device import Buffer, Launcher, Packed, pack
from .sizing import WARP, Large, Room, Sizing
from .table import table_record

_SHUFFLE_WORDS = 1 << 23  # for all the warps that draw features at once


class _Cuts(NamedTuple):
    """A level's splits, with the entries that they part and the room that their children need."""

    counters: Buffer
    cuts: Buffer
    splits: Buffer | None
    entries: Buffer
    gathered: Buffer | None
    large_sums: Buffer | None  # if the children subtract from them
    room: Room


class GrownLevel(NamedTuple):
    """The part of `Branches` at one depth: its nodes, and the splits that made them."""

    splits: Buffer | None  # None for the roots' placeholders; it has room for more than it holds
    first: Buffer
    totals: Buffer
    bounds: Buffer | None
    first_split: int
    n_splits: int
    depth: int

    def record(self, table: Table) -> dict[str, Any]:
        """The kernels' `Grown`."""
        sizes = {"n_totals": table.n_totals, "n_classes": table.n_classes}
        return self._asdict() | sizes | {"origin": table.units.origin, "unit": table.units.target}


class Grown(NamedTuple):
    """`Branches` that are still on the device."""

    trees: range
    penalties: range
    levels: list[GrownLevel]

    def download(self, gpu: Launcher) -> Branches:
        splits = [
            gpu.download(level.splits, level.n_splits).view(SPLIT)
            for level in self.levels
            if level.splits
        ]
        bounds = [gpu.download(level.bounds) for level in self.levels if level.bounds]
        return Branches(
            self.trees,
            self.penalties,
            np.concatenate([np.zeros(len(self.trees), SPLIT), *splits]),
            np.concatenate([gpu.download(level.first) for level in self.levels]),
            np.concatenate([gpu.download(level.totals) for level in self.levels]),
            np.concatenate([np.empty((0, 2)), *bounds]),
        )


class WaveGrower:
    """Holds on the device what all the waves of one fit share.

    A booster gives its `rounds`, and the buffer in which it writes the `sums` of a wave's outputs.
    """

    def __init__(
        self,
        gpu: Launcher,
        sizing: Sizing,
        table: Table,
        plan: Plan,
        rounds: RoundPlan | None = None,
        sums: Buffer | None = None,
    ) -> None:
        self._sizing, self._plan, self._boosts = sizing, plan, rounds is not None
        constrained = bool(plan.rule.min_decrease) or plan.monotonic is not None
        self._variant = source.variant_of(
            table.n_classes, table.weighted, plan.rule.criterion, constrained
        )
        self.table = table_record(gpu, table, sums)
        self._fit = {"table": self.table, "rule": pack("Rule", plan.rule._asdict())}
        self._n_rows, self._n_envs = len(table.entries), len(table.env_start) - 1
        self._n_totals = table.n_totals
        least = rounds.min_weight_leaf if rounds else np.array([plan.rule.min_weight_leaf])
        places = np.zeros(len(table.bins.low), np.int32)
        places[plan.features] = np.arange(len(plan.features))
        self._wave = {
            "features": gpu.upload("i32", plan.features),
            "places": gpu.upload("i32", places) if sizing.subtracts else None,
            "monotonic": None if plan.monotonic is None else gpu.upload("i32", plan.monotonic),
            "hedged": None if plan.hedged is None else gpu.upload("u8", plan.hedged),
            "min_weight_leaf": gpu.upload("f64", least),
            "seed": plan.seed,
            "n_features": len(plan.features),
            "trees_per_output": rounds.trees_per_output if rounds else 2**31 - 1,
            "n_outputs": len(least),
            "base": look_up(plan.rule.criterion).base,
            "tiny_rows": sizing.tuning.tiny_rows,
        }
        self._draws = {
            "place": gpu.resident("i32", table.place),
            "env_start": gpu.resident("i64", table.env_start),
            "starts": gpu.upload("i64", plan.draw_start),
        }

    def grow(self, gpu: Launcher, trees: range, penalties: Array, which: range) -> Grown:
        """Grow `trees` for `penalties[which]`."""
        wave = self.start(gpu, trees, penalties[which.start : which.stop])
        return Grown(trees, which, self.grow_levels(gpu, wave)[0])

    def start(self, gpu: Launcher, trees: range, penalties: Array) -> Packed:
        """The trees' `Wave`."""
        plan, n = self._plan, len(trees)
        fields = {
            "penalties": gpu.upload("f64", penalties),
            "class_scale": gpu.empty("f64", n, self._n_totals) if plan.balance_classes else None,
            "root_weight": gpu.zeros("i64", n, self._n_envs) if plan.rule.min_decrease else None,
            "first_tree": trees.start,
            "n_trees": n,
            "n_penalties": len(penalties),
            "large_envs": self._sizing.large_envs(penalties),
            "cut_tile": self._sizing.cut_tile(n * self._n_rows),
        }
        return pack("Wave", self._wave | fields)

    def grow_levels(self, gpu: Launcher, wave: Packed) -> tuple[list[GrownLevel], Buffer | None]:
        """The levels, and the last one's `leaf_of`."""
        cuts = self._plant(gpu, wave)
        levels: list[GrownLevel] = []
        n_splits = 0
        while (room := cuts.room).n_cuts:
            depth = len(levels)
            level = self._part(gpu, wave, cuts, depth)
            nodes = level["first"], level["totals"], level["bounds"]
            levels.append(GrownLevel(cuts.splits, *nodes, n_splits, room.n_cuts, depth))
            n_splits += room.n_cuts
            if depth == self._plan.rule.max_depth:
                return levels, level["leaf_of"]
            parents = cuts.large_sums
            del cuts  # frees the parents' entries
            self._score(gpu, wave, level, room, parents)
            del parents
            cuts = self._select(gpu, wave, level, room, n_splits)
            del level, nodes
        return levels, None

    def _plant(self, gpu: Launcher, wave: Packed) -> _Cuts:
        plan, n_trees, n_rows = self._plan, wave.fields["n_trees"], self._n_rows
        draws = {
            "own_starts": gpu.empty("i64", n_trees, self._n_envs + 1)
            if plan.resample_envs
            else None,
            "drawn": gpu.zeros("u32", n_trees, n_rows) if plan.bootstrap else None,
        }
        args = {"wave": wave, "draws": pack("Draws", self._draws | draws)}
        if plan.resample_envs:
            gpu.launch("sample.cu", "share_draws", n_trees, table=self.table, **args)
        if plan.bootstrap:
            n_draws = n_trees * int(plan.draw_start[-1])
            gpu.launch("sample.cu", "draw_places", n_draws, table=self.table, **args)
        if plan.balance_classes:
            counts = {"table": self.table, "counts": gpu.zeros("i64", n_trees, self._n_totals)}
            n_threads = n_trees * -(-n_rows // source.constant("sample.cu", "BALANCE_ROWS"))
            gpu.launch("sample.cu", "count_classes", n_threads, **args, **counts)
            gpu.launch("sample.cu", "scale_classes", n_trees, wave=wave, **counts)
        entries, cuts = gpu.empty("u64", n_trees, n_rows), gpu.empty("Cut", n_trees)
        counters, n_entries = gpu.zeros("Counters", 1), n_trees * n_rows
        roots = {"entries": entries, "cuts": cuts, "counters": counters}
        gpu.launch("sample.cu", "plant_trees", n_entries, **self._fit, **args, **roots)
        large = self._sizing.large(wave.fields["large_envs"], n_trees, n_entries)
        n_large = n_trees if n_rows >= large.rows else 0
        room = Room(
            n_cuts=n_trees,
            n_tiles=n_trees * -(-n_rows // wave.fields["cut_tile"]),
            n_entries=n_entries,
            n_slots=2 * n_trees * wave.fields["n_penalties"],
            n_large=n_large,
            n_large_tiles=n_large * -(-n_rows // large.tile),
            large=large,
        )
        return _Cuts(counters, cuts, None, entries, None, None, room)

    def _part(self, gpu: Launcher, wave: Packed, cuts: _Cuts, depth: int) -> dict[str, Any]:
        """Make the `Level` of the cuts' children, all but what scoring them needs."""
        room, last = cuts.room, depth == self._plan.rule.max_depth
        n_nodes, n_trees = 2 * room.n_cuts, wave.fields["n_trees"]
        parting = {
            "counters": cuts.counters,
            "cuts": cuts.cuts,
            "splits": cuts.splits,
            "entries": cuts.entries,
            "gathered": cuts.gathered,
            "goes_left": gpu.empty("u32", room.n_tiles, wave.fields["cut_tile"] // WARP),
            "tile_left": gpu.empty("i32", room.n_tiles),
            "max_features": self._plan.rule.max_features,
        }
        level = {
            "nodes": gpu.empty("Node", n_nodes),
            "entries": None if last else gpu.empty("u64", room.n_entries),
            "totals": gpu.zeros("i64", n_nodes, self._n_totals),
            "bounds": None if self._plan.monotonic is None else gpu.empty("f64", n_nodes, 2),
            "extents": gpu.zeros("Extent", n_nodes),
            "first": gpu.empty("i32", n_nodes),
            "tiny_nodes": gpu.empty("i32", n_nodes),
            "block_nodes": gpu.empty("i32", n_nodes),
            "large_nodes": gpu.empty("LargeNode", n_nodes),
            "remainders": gpu.empty("Remainder", room.n_large),
            "leaf_of": gpu.zeros("i32", n_trees, self._n_rows) if last and self._boosts else None,
            "counters": gpu.zeros("Counters", 1),
            "large": room.large._asdict(),
            "n_slots": room.n_slots,
            "n_nodes": n_nodes,
            "depth": depth,
            "first_remainder": room.n_large,
            **dict.fromkeys(["n_slices", "slice_features"], 0),
            **dict.fromkeys(["features", "candidates", "gathered", "large_sums"]),
        }
        args = {"wave": wave, "parting": pack("Parting", parting), "level": pack("Level", level)}
        variant, n_threads = self._variant, room.n_tiles * WARP
        gpu.launch("partition.cu", "count_sides", n_threads, variant, table=self.table, **args)
        gpu.launch("partition.cu", "open_nodes", room.n_cuts * WARP, variant, **self._fit, **args)
        if not last:
            gpu.launch("partition.cu", "move_entries", n_threads, variant, **args)
        return level

    def _score(
        self, gpu: Launcher, wave: Packed, level: dict[str, Any], room: Room, parents: Buffer | None
    ) -> None:
        """Fill the level's candidates. `parents` are the last level's `large_sums`, or None."""
        sizing, n_nodes, m = self._sizing, level["n_nodes"], self._plan.rule.max_features
        n_in_blocks = min(_n_open(level), room.n_entries // (wave.fields["tiny_rows"] + 1))
        n_slices, level["slice_features"], scoring_width = sizing.slices(n_in_blocks)
        level["n_slices"] = n_slices
        level["features"] = gpu.empty("i32", n_nodes, m)
        level["candidates"] = gpu.empty("Candidate", n_slices, room.n_slots)
        level["gathered"] = gpu.empty("u32", room.n_entries // 4 + n_in_blocks, m)
        n_words = sizing.large_words(wave.fields["large_envs"])
        n_remainders = min(room.n_large, room.n_cuts) if parents else 0
        level["large_sums"] = gpu.empty("i64", room.n_large + n_remainders, m, n_words)
        gpu.clear(level["large_sums"], room.n_large)
        args = {**self._fit, "wave": wave, "level": pack("Level", level)}

        n_warps, moved = n_nodes, None
        if (n_features := len(self._plan.features)) > WARP:
            full = sizing.full_blocks * gpu.threads // WARP
            n_warps = min(n_nodes, full, max(1, _SHUFFLE_WORDS // n_features))
            moved = gpu.zeros("u64", n_warps, n_features)
        gpu.launch(
            "sample.cu", "draw_features", n_warps * WARP, **args, n_warps=n_warps, moved=moved
        )

        def launch(kernel: str, n_threads: int, **own: Any) -> None:
            gpu.launch("split.cu", kernel, n_threads, self._variant, **own)

        n_tiles, counting_width = room.n_large_tiles * sizing.n_groups, -(-m // sizing.n_groups)
        launch("count_large", n_tiles * gpu.threads, **args, width=counting_width)
        sums = {"rule": args["rule"], "level": args["level"], "parents": parents}
        launch("subtract_siblings", n_remainders * m * gpu.threads, **sums, n_words=n_words)
        launch("score_nodes", n_in_blocks * n_slices * gpu.threads, **args, width=scoring_width)
        launch("score_tiny", n_nodes * WARP, **args)

    def _select(
        self, gpu: Launcher, wave: Packed, level: dict[str, Any], room: Room, n_splits: int
    ) -> _Cuts:
        n_nodes, subtracts = _n_open(level), self._sizing.subtracts
        n_counted = room.n_entries // 2 if subtracts else room.n_entries
        large = self._sizing.large(wave.fields["large_envs"], 2 * n_nodes, n_counted)
        splits, cuts = gpu.empty("Split", room.n_slots), gpu.empty("Cut", room.n_slots)
        args = {"rule": self._fit["rule"], "wave": wave, "level": level, "next": large._asdict()}
        out = {"first_split": n_splits, "splits": splits, "cuts": cuts}
        n_threads = level["n_nodes"] * (WARP if level["n_slices"] > 1 else 1)
        gpu.launch("select.cu", "select_splits", n_threads, **args, **out)
        if gpu.reads_back:
            room = _counted_room(gpu.download(level["counters"])[0], large)
        else:
            room = self._sizing.most_room(n_nodes, room.n_entries, wave.fields["cut_tile"], large)
        kept = level["entries"], level["gathered"], level["large_sums"] if subtracts else None
        return _Cuts(level["counters"], cuts, splits, *kept, room)


def _n_open(level: dict[str, Any]) -> int:
    """The most nodes that the level can have open. A root has no sibling."""
    return int(level["n_nodes"] if level["depth"] else level["n_nodes"] // 2)


def _counted_room(counters: Any, large: Large) -> Room:
    n_cuts, n_tiles = divmod(int(counters["cuts_and_tiles"]), 2**32)
    n_large, n_large_tiles = divmod(int(counters["next_large_and_tiles"]), 2**32)
    n_entries, n_slots = int(counters["entries"]), int(counters["slots"])
    return Room(n_cuts, n_tiles, n_entries, n_slots, n_large, n_large_tiles, large)
