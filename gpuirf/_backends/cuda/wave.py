"""Grow a wave of trees level by level, with at most eight launches and one read-back a level."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.host.bootstrap import class_scale
from gpuirf._backends.protocol import SPLIT, Branches, Criterion, Plan, Table
from gpuirf._types import Array

from . import source
from .device import Buffer, Launcher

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
    entries: Buffer
    n_cuts: int
    n_tiles: int
    room: _Room


def variant_of(table: Table, plan: Plan) -> source.Variant:
    criterion = plan.rule.criterion
    return (
        ("VARIANT_CLASSES", table.n_classes if table.n_classes in (0, 2) else 3),
        ("VARIANT_WEIGHTED", int(table.weighted)),
        (
            "VARIANT_CRITERION",
            int(Criterion.WORST_ENV if criterion == Criterion.MEAN_ENV else criterion),
        ),
    )


def table_record(gpu: Launcher, table: Table) -> dict[str, Any]:
    codes = table.bins.codes
    return {
        "codes": codes if isinstance(codes, Buffer) else gpu.upload("u8", codes),
        "entries": gpu.upload("u64", table.entries),
        "sums": gpu.upload("i64", table.sums),
        "varies": gpu.upload("u8", np.count_nonzero(table.bins.weight, axis=1) > 1),
        "n_rows": len(table.entries),
        "n_features": len(table.bins.edges),
        "n_sums": table.sums.shape[1],
        "n_envs": len(table.env_start) - 1,
        "n_totals": table.n_totals,
        "n_classes": table.n_classes,
        "weighted": table.weighted,
        "one": table.units.one,
        "square_unit": table.units.square,
    }


class WaveGrower:
    """Holds on the device what all the waves of one `grow` share."""

    def __init__(self, gpu: Launcher, tuning: Tuning, table: Table, plan: Plan) -> None:
        self._gpu, self._tuning, self._table, self._plan = gpu, tuning, table, plan
        self._variant = variant_of(table, plan)
        self._fit = {"table": table_record(gpu, table), "rule": plan.rule._asdict()}
        self._features = gpu.upload("i32", plan.features)
        self._place = gpu.upload("i32", table.place)
        self._draws = {
            "env_start": gpu.upload("i64", table.env_start),
            "draw_start": gpu.upload("i64", plan.draw_start),
            "bootstrap": plan.bootstrap,
        }

    def bytes_per_tree(self, penalties: Array) -> int:
        """Roughly what a tree needs at its widest level, if its penalties fork a few times."""
        n_rows, rule = len(self._table.entries), self._plan.rule
        n_nodes = min(2 ** min(rule.max_depth, 31), n_rows // 4 + 2)
        per_node = 300 + 16 * self._table.n_totals + 44 * rule.max_features
        large_rows, large_envs = self._large_path(penalties)
        per_large = 8 * source.constant("histogram.cuh", "LARGE_WORDS") * large_envs
        per_fork = 20 * n_rows + min(n_nodes, n_rows // large_rows) * rule.max_features * per_large
        return per_fork * len(penalties).bit_length() + n_nodes * per_node * len(penalties)

    def grow(self, trees: range, penalties: Array, which: range) -> Branches:
        """Grow `trees` for `penalties[which]`."""
        gpu, wave = self._gpu, self._wave(trees, penalties[which.start : which.stop])
        cuts = self._plant(wave)
        levels: list[tuple[Buffer, Buffer]] = []
        splits, n_splits = [], len(trees)
        while cuts.n_cuts:
            level = self._part(wave, cuts, depth=len(levels))
            levels.append((level["first"], level["totals"]))
            if len(levels) > self._plan.rule.max_depth:
                break
            room = cuts.room
            del cuts  # frees the parents' entries
            self._score(wave, level, room)
            found, cuts = self._select(wave, level, room.n_slots, n_splits)
            del level
            splits.append((found, cuts.n_cuts))
            n_splits += cuts.n_cuts
        return Branches(
            trees,
            which,
            np.concatenate(
                [
                    np.zeros(len(trees), SPLIT),
                    *(gpu.download(b, n).view(SPLIT) for b, n in splits if n),
                ]
            ),
            np.concatenate([gpu.download(first) for first, _ in levels]),
            np.concatenate([gpu.download(totals) for _, totals in levels]),
        )

    def _large_path(self, penalties: Array) -> tuple[int, int]:
        """`Wave.large_rows` and `Wave.large_envs`."""
        tuning, table, rule = self._tuning, self._table, self._plan.rule
        n_envs = len(table.env_start) - 1
        robust = rule.criterion in (Criterion.WORST_ENV, Criterion.MEAN_ENV)
        by_env = robust or penalties[-1] > 0 or rule.min_samples_env > 0 or rule.min_decrease > 0
        # The large path keeps one pair of sums per code, so it cannot take many classes.
        large_envs = (n_envs if by_env else 1) if table.n_classes in (0, 2) else 0
        return max(tuning.large_rows, tuning.large_rows_per_env * large_envs), large_envs

    def _wave(self, trees: range, penalties: Array) -> dict[str, Any]:
        gpu, tuning, table = self._gpu, self._tuning, self._table
        large_rows, large_envs = self._large_path(penalties)
        return {
            "penalties": gpu.upload("f64", penalties),
            "features": self._features,
            "class_scale": gpu.upload(
                "f64", np.array([class_scale(table, self._plan, t) for t in trees])
            ),
            "root_weight": gpu.zeros("i64", len(trees), len(table.env_start) - 1),
            "seed": self._plan.seed,
            "first_tree": trees.start,
            "n_trees": len(trees),
            "n_penalties": len(penalties),
            "n_features": len(self._plan.features),
            "tiny_rows": tuning.tiny_rows,
            "large_rows": large_rows,
            "large_tile": tuning.large_tile,
            "large_envs": large_envs,
            "cut_tile": tuning.cut_tile,
        }

    def _plant(self, wave: dict[str, Any]) -> _Cuts:
        gpu, n_trees, n_rows = self._gpu, wave["n_trees"], len(self._table.entries)
        drawn, n_draws = gpu.zeros("u32", n_trees, n_rows), n_trees * int(self._plan.draw_start[-1])
        args = {"table": self._fit["table"], "wave": wave, "drawn": drawn}
        gpu.launch("sample.cu", "draw_places", n_draws, **args, **self._draws)
        entries, cuts = gpu.empty("u64", n_trees, n_rows), gpu.empty("Cut", n_trees)
        args = {
            "wave": wave,
            "place": self._place,
            "drawn": drawn,
            "entries": entries,
            "cuts": cuts,
        }
        gpu.launch("sample.cu", "plant_trees", n_trees * n_rows, **self._fit, **args)
        n_tiles = n_trees * -(-n_rows // wave["cut_tile"])
        n_large = n_trees if wave["large_envs"] and n_rows >= wave["large_rows"] else 0
        room = _Room(
            n_entries=n_trees * n_rows,
            n_slots=2 * n_trees * wave["n_penalties"],
            n_large=n_large,
            n_large_tiles=n_large * -(-n_rows // wave["large_tile"]),
        )
        return _Cuts(cuts, entries, n_trees, n_tiles, room)

    def _part(self, wave: dict[str, Any], cuts: _Cuts, depth: int) -> dict[str, Any]:
        """Make the `Level` of the cuts' children, all but what scoring them needs."""
        gpu, n_nodes = self._gpu, 2 * cuts.n_cuts
        last = depth == self._plan.rule.max_depth
        parting = {
            "cuts": cuts.cuts,
            "entries": cuts.entries,
            "goes_left": gpu.empty("u32", cuts.n_tiles, wave["cut_tile"] // _WARP),
            "tile_left": gpu.empty("i32", cuts.n_tiles),
            "n_cuts": cuts.n_cuts,
            "n_tiles": cuts.n_tiles,
        }
        level = {
            "nodes": gpu.empty("Node", n_nodes),
            "entries": None if last else gpu.empty("u64", cuts.room.n_entries),
            "totals": gpu.zeros("i64", n_nodes, self._table.n_totals),
            "extents": gpu.zeros("Extent", n_nodes),
            "first": gpu.empty("i32", n_nodes),
            "tiny_nodes": gpu.empty("i32", n_nodes),
            "block_nodes": gpu.empty("i32", n_nodes),
            "large_nodes": gpu.empty("LargeNode", n_nodes),
            "counters": gpu.zeros("Counters", 1),
            "n_nodes": n_nodes,
            "depth": depth,
            **dict.fromkeys(["features", "candidates", "large_sums"]),
        }
        args = {"wave": wave, "parting": parting, "level": level}
        gpu.launch(
            "partition.cu", "count_sides", cuts.n_tiles * _WARP, table=self._fit["table"], **args
        )
        gpu.launch("partition.cu", "open_nodes", cuts.n_cuts * _WARP, **self._fit, **args)
        if not last:
            gpu.launch("partition.cu", "move_entries", cuts.n_tiles * _WARP, **args)
        return level

    def _score(self, wave: dict[str, Any], level: dict[str, Any], room: _Room) -> None:
        """Fill the level's candidates."""
        gpu, n_nodes, m = self._gpu, level["n_nodes"], self._plan.rule.max_features
        words = source.constant("histogram.cuh", "LARGE_WORDS")
        level["features"] = gpu.empty("i32", n_nodes, m)
        level["candidates"] = gpu.empty("Candidate", room.n_slots, m)
        level["large_sums"] = gpu.zeros("i64", room.n_large, m, wave["large_envs"], words)
        args = {**self._fit, "wave": wave, "level": level}
        gpu.launch("sample.cu", "draw_features", n_nodes * _WARP, **args)
        if room.n_large:
            planes = source.constant(
                "histogram.cuh", "WEIGHTED_PLANES" if self._table.weighted else "COUNT_PLANES"
            )
            n_groups = -(-m // planes)
            gpu.launch(
                "split.cu",
                "count_large",
                room.n_large_tiles * n_groups * gpu.threads,
                self._variant,
                **args,
                per_block=-(-m // n_groups),
            )
        n_blocks = min(n_nodes, room.n_entries // (wave["tiny_rows"] + 1)) * m
        gpu.launch("split.cu", "score_blocks", n_blocks * gpu.threads, self._variant, **args)
        gpu.launch("split.cu", "score_tiny", n_nodes * m * _WARP, self._variant, **args)

    def _select(
        self, wave: dict[str, Any], level: dict[str, Any], n_slots: int, n_splits: int
    ) -> tuple[Buffer, _Cuts]:
        gpu = self._gpu
        splits, cuts = gpu.empty("Split", n_slots), gpu.empty("Cut", n_slots)
        args = {"rule": self._fit["rule"], "wave": wave, "level": level, "first_split": n_splits}
        gpu.launch("select.cu", "select_splits", level["n_nodes"], **args, splits=splits, cuts=cuts)
        [counters] = gpu.download(level["counters"])
        n_cuts, n_tiles = divmod(int(counters["cuts_and_tiles"]), 2**32)
        large = divmod(int(counters["next_large_and_tiles"]), 2**32)
        room = _Room(int(counters["entries"]), int(counters["slots"]), *large)
        return splits, _Cuts(cuts, level["entries"], n_cuts, n_tiles, room)
