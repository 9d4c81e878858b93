"""Grow a wave of trees level by level, with at most eight launches and one read-back a level."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.host.bootstrap import draw_start
from gpuirf._backends.protocol import SPLIT, Branches, Plan, Table
from gpuirf._backends.rules import Base, look_up
from gpuirf._model.limits import MAX_ROWS
from gpuirf._types import Array

from . import source
from .device import Buffer, Launcher, Packed, pack
from .table import table_record, variant_of

_WARP = 32


@dataclass(frozen=True)
class Tuning:
    """Settings that change a fit's speed, and never its result. Sizes count a node's entries."""

    tiny_rows: int = 32  # up to this (at most 32), a node is scored with no histogram
    large_rows: int = 32768  # from this on, several blocks count a node,
    large_rows_per_env: int = 4096  # if it also has this many for each environment
    large_tile: int = 8192  # what each of those blocks takes
    cut_tile: int = 1024  # what one warp parts; a multiple of 32
    wave_bytes: int = 8 << 30  # a wave is planned to take this, or half the free memory if less


class _Room(NamedTuple):
    """The most that a level can hold. Its launches are sized by this, to save a read-back."""

    n_entries: int
    n_slots: int
    n_large: int
    n_large_tiles: int


class _Cuts(NamedTuple):
    """A level's splits, with the entries that they part and the room that their children need."""

    cuts: Buffer
    splits: Buffer | None
    entries: Buffer
    gathered: Buffer | None
    n_cuts: int
    n_tiles: int
    room: _Room


class GrownLevel(NamedTuple):
    """The part of `Branches` at one depth: its nodes, and the splits that made them."""

    splits: Buffer | None  # None for the roots' placeholders; it has room for more than it holds
    first: Buffer
    totals: Buffer
    bounds: Buffer | None


class Grown(NamedTuple):
    """`Branches` that are still on the device."""

    trees: range
    penalties: range
    levels: list[GrownLevel]

    def download(self, gpu: Launcher) -> Branches:
        splits = [
            gpu.download(level.splits, level.first.shape[0] // 2).view(SPLIT)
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
    """Holds on the device what all the waves of one `grow` share."""

    def __init__(self, gpu: Launcher, tuning: Tuning, table: Table, plan: Plan) -> None:
        self._gpu, self._tuning, self._table, self._plan = gpu, tuning, table, plan
        self._variant = variant_of(table, plan)
        self._fit = {"table": table_record(gpu, table), "rule": pack("Rule", plan.rule._asdict())}
        self._features = gpu.upload("i32", plan.features)
        self._place = gpu.resident("i32", table.place)
        self._draws = {
            "env_start": gpu.resident("i64", table.env_start),
            "most_draws": plan.draw_start[-1],
            "bootstrap": plan.bootstrap,
        }
        kind = "WEIGHTED" if table.weighted else "COUNT" if table.n_classes else "TARGET"
        m, planes = plan.rule.max_features, source.constant("histogram.cuh", f"{kind}_PLANES")
        self._n_groups = -(-m // planes)  # of the features that a block counts at once
        self._cells_per_env = 1 if table.n_classes in (0, 2) else table.n_classes

    def bytes_per_tree(self, penalties: Array) -> int:
        """A guess at what a tree needs at its widest level, until a wave has shown it."""
        n_rows, rule = len(self._table.entries), self._plan.rule
        n_nodes = min(2 ** min(rule.max_depth, 31), n_rows // 4 + 2)
        large_rows, large_envs = self._large_path(penalties)
        per_large = 8 * _large_words() * large_envs * self._cells_per_env * rule.max_features
        per_fork = (
            (20 + 2 * rule.max_features) * n_rows
            + min(n_nodes, n_rows // large_rows) * per_large
            + n_nodes * (250 + 16 * self._table.n_totals + 4 * rule.max_features)
        )
        return int(per_fork * len(penalties) ** 0.75) + 160 * n_nodes * len(penalties)

    def grow(self, trees: range, penalties: Array, which: range) -> Grown:
        """Grow `trees` for `penalties[which]`."""
        wave = self._wave(trees, penalties[which.start : which.stop])
        cuts = self._plant(wave, trees)
        levels: list[GrownLevel] = []
        n_splits = len(trees)
        while cuts.n_cuts:
            level = self._part(wave, cuts, depth=len(levels))
            levels.append(GrownLevel(cuts.splits, level["first"], level["totals"], level["bounds"]))
            if len(levels) > self._plan.rule.max_depth:
                break
            room = cuts.room
            del cuts  # frees the parents' entries
            self._score(wave, level, room)
            cuts = self._select(wave, level, room.n_slots, n_splits)
            del level
            n_splits += cuts.n_cuts
        return Grown(trees, which, levels)

    def _large_path(self, penalties: Array) -> tuple[int, int]:
        """`Wave.large_rows` and `Wave.large_envs`."""
        tuning, rule = self._tuning, self._plan.rule
        n_envs = len(self._table.env_start) - 1
        inside = look_up(rule.criterion).base != Base.POOLED
        by_env = inside or penalties[-1] > 0 or rule.min_samples_env > 0 or rule.min_decrease > 0
        large_envs = n_envs if by_env else 1
        # Many classes are counted a run of (environment, class) at a time, by environment or not.
        n_runs = large_envs if self._cells_per_env == 1 else n_envs * self._cells_per_env // 2
        return min(max(tuning.large_rows, tuning.large_rows_per_env * n_runs), MAX_ROWS), large_envs

    def _wave(self, trees: range, penalties: Array) -> Packed:
        gpu, tuning, table, plan = self._gpu, self._tuning, self._table, self._plan
        large_rows, large_envs = self._large_path(penalties)
        n_trees, n_envs = len(trees), len(table.env_start) - 1
        fields = {
            "penalties": gpu.upload("f64", penalties),
            "features": self._features,
            "monotonic": None if plan.monotonic is None else gpu.resident("i32", plan.monotonic),
            "class_scale": gpu.empty("f64", n_trees, table.n_totals)
            if plan.balance_classes
            else None,
            "root_weight": gpu.zeros("i64", n_trees, n_envs) if plan.rule.min_decrease else None,
            "seed": plan.seed,
            "first_tree": trees.start,
            "n_trees": n_trees,
            "n_penalties": len(penalties),
            "n_features": len(plan.features),
            "base": look_up(plan.rule.criterion).base,
            "tiny_rows": tuning.tiny_rows,
            "large_rows": large_rows,
            "large_tile": tuning.large_tile,
            "large_envs": large_envs,
            "cut_tile": tuning.cut_tile,
        }
        return pack("Wave", fields)

    def _plant(self, wave: Packed, trees: range) -> _Cuts:
        gpu, n_trees, n_rows = self._gpu, len(trees), len(self._table.entries)
        drawn, n_draws = gpu.zeros("u32", n_trees, n_rows), n_trees * int(self._plan.draw_start[-1])
        args: dict[str, Any] = {"table": self._fit["table"], "wave": wave, "drawn": drawn}
        starts = np.array([draw_start(self._plan, tree) for tree in trees])
        args["draw_starts"] = gpu.upload("i64", starts)
        gpu.launch("sample.cu", "draw_places", n_draws, **args, **self._draws)
        if self._plan.balance_classes:
            args = {"table": self._fit["table"], "wave": wave}
            args["counts"] = gpu.zeros("i64", n_trees, self._table.n_classes)
            n_threads = n_trees * -(-n_rows // source.constant("sample.cu", "BALANCE_ROWS"))
            gpu.launch(
                "sample.cu", "count_classes", n_threads, **args, place=self._place, drawn=drawn
            )
            gpu.launch("sample.cu", "scale_classes", n_trees, **args)
        entries, cuts = gpu.empty("u64", n_trees, n_rows), gpu.empty("Cut", n_trees)
        args = {
            "wave": wave,
            "place": self._place,
            "drawn": drawn,
            "entries": entries,
            "cuts": cuts,
        }
        gpu.launch("sample.cu", "plant_trees", n_trees * n_rows, **self._fit, **args)
        n_tiles = n_trees * -(-n_rows // wave.fields["cut_tile"])
        n_large = n_trees if n_rows >= wave.fields["large_rows"] else 0
        room = _Room(
            n_entries=n_trees * n_rows,
            n_slots=2 * n_trees * wave.fields["n_penalties"],
            n_large=n_large,
            n_large_tiles=n_large * -(-n_rows // wave.fields["large_tile"]),
        )
        return _Cuts(cuts, None, entries, None, n_trees, n_tiles, room)

    def _part(self, wave: Packed, cuts: _Cuts, depth: int) -> dict[str, Any]:
        """Make the `Level` of the cuts' children, all but what scoring them needs."""
        gpu, n_nodes = self._gpu, 2 * cuts.n_cuts
        last = depth == self._plan.rule.max_depth
        parting = {
            "cuts": cuts.cuts,
            "splits": cuts.splits,
            "entries": cuts.entries,
            "gathered": cuts.gathered,
            "goes_left": gpu.empty("u32", cuts.n_tiles, wave.fields["cut_tile"] // _WARP),
            "tile_left": gpu.empty("i32", cuts.n_tiles),
            "n_cuts": cuts.n_cuts,
            "n_tiles": cuts.n_tiles,
            "max_features": self._plan.rule.max_features,
        }
        level = {
            "nodes": gpu.empty("Node", n_nodes),
            "entries": None if last else gpu.empty("u64", cuts.room.n_entries),
            "totals": gpu.zeros("i64", n_nodes, self._table.n_totals),
            "bounds": None if self._plan.monotonic is None else gpu.empty("f64", n_nodes, 2),
            "extents": gpu.zeros("Extent", n_nodes),
            "first": gpu.empty("i32", n_nodes),
            "tiny_nodes": gpu.empty("i32", n_nodes),
            "block_nodes": gpu.empty("i32", n_nodes),
            "large_nodes": gpu.empty("LargeNode", n_nodes),
            "counters": gpu.zeros("Counters", 1),
            "n_nodes": n_nodes,
            "depth": depth,
            **dict.fromkeys(["features", "candidates", "gathered", "large_sums"]),
        }
        args = {"wave": wave, "parting": pack("Parting", parting), "level": pack("Level", level)}
        variant, n_threads = self._variant[:1], cuts.n_tiles * _WARP
        gpu.launch(
            "partition.cu", "count_sides", n_threads, variant, table=self._fit["table"], **args
        )
        gpu.launch("partition.cu", "open_nodes", cuts.n_cuts * _WARP, variant, **self._fit, **args)
        if not last:
            gpu.launch("partition.cu", "move_entries", n_threads, variant, **args)
        return level

    def _score(self, wave: Packed, level: dict[str, Any], room: _Room) -> None:
        """Fill the level's candidates."""
        gpu, n_nodes, m = self._gpu, level["n_nodes"], self._plan.rule.max_features
        n_cells = wave.fields["large_envs"] * self._cells_per_env
        n_blocks = min(n_nodes, room.n_entries // (wave.fields["tiny_rows"] + 1))
        level["features"] = gpu.empty("i32", n_nodes, m)
        level["candidates"] = gpu.empty("Candidate", room.n_slots)
        level["gathered"] = gpu.empty("u32", room.n_entries // 4 + n_blocks, m)
        level["large_sums"] = gpu.zeros("i64", room.n_large, m, n_cells, _large_words())
        args = {**self._fit, "wave": wave, "level": pack("Level", level)}
        gpu.launch("sample.cu", "draw_features", n_nodes * _WARP, **args)
        width = -(-m // self._n_groups)
        for kernel, n in (
            ("count_large", room.n_large_tiles * self._n_groups),
            ("score_nodes", n_blocks),
        ):
            gpu.launch("split.cu", kernel, n * gpu.threads, self._variant, **args, width=width)
        gpu.launch("split.cu", "score_tiny", n_nodes * _WARP, self._variant, **args)

    def _select(self, wave: Packed, level: dict[str, Any], n_slots: int, n_splits: int) -> _Cuts:
        gpu = self._gpu
        splits, cuts = gpu.empty("Split", n_slots), gpu.empty("Cut", n_slots)
        args = {"rule": self._fit["rule"], "wave": wave, "level": level, "first_split": n_splits}
        gpu.launch("select.cu", "select_splits", level["n_nodes"], **args, splits=splits, cuts=cuts)
        [counters] = gpu.download(level["counters"])
        n_cuts, n_tiles = divmod(int(counters["cuts_and_tiles"]), 2**32)
        large = divmod(int(counters["next_large_and_tiles"]), 2**32)
        room = _Room(int(counters["entries"]), int(counters["slots"]), *large)
        return _Cuts(cuts, splits, level["entries"], level["gathered"], n_cuts, n_tiles, room)


def _large_words() -> int:
    return source.constant("histogram.cuh", "LARGE_WORDS")
