"""The memory in which one thread grows trees.

Sums are kept in *channels* of int64. Unweighted classification packs two classes into each, 32
bits apiece; weighted classification has one per class; regression has WEIGHT and TARGET. Where
weights hide row counts that a minimum needs, one more channel counts rows.

A *lane* is one candidate threshold. Loops over lanes are what the compiler vectorises.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.protocol import N_CODES, SPLIT, Plan, Rule, Table
from gpuirf._backends.rules import SplitRule, look_up
from gpuirf._types import Array

from .shuffles import WIDEST

# Features counted in one pass over a node's rows. Their histograms fit a 32 KB cache.
# A shuffle picks at most 16.
BLOCK = 12
# The same for regression, whose cells are twice as wide, where one pass will not do anyway.
PAIRED_BLOCK = 7
# Rows between asking for a row's data and reading it: about one trip to memory.
AHEAD = 32
FAR_AHEAD = 128  # the same, in a loop that does little with each row
# The most that one thread keeps in slots for subtraction.
_SLOT_BYTES = 16 << 20
_LINE = 64  # bytes in a cache line
# Rows take turns among so many copies of a few sums, or each would wait for the one before.
COPIES = 4
# Lanes in a row of sums, with room for the total after the last. Not a power of two, so that
# rows fall into different cache sets.
ROW = N_CODES + 8


def _record(**fields: Any) -> np.dtype:
    """Large fields start on a cache line, so that no vector lies across two."""
    kinds, offsets, size = [np.dtype(kind) for kind in fields.values()], [], 0
    for kind in kinds:
        size += -size % (_LINE if kind.itemsize >= _LINE else 8)
        offsets.append(size)
        size += kind.itemsize
    layout: Any = {"names": list(fields), "formats": kinds, "offsets": offsets}
    return np.dtype(layout | {"itemsize": size + -size % 8}, align=True)


def _aligned_zeros(length: int, kind: Any) -> Array:
    n_bytes = length * np.dtype(kind).itemsize
    memory = np.zeros(n_bytes + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:n_bytes].view(kind)


_PER_LANE = ("f8", ROW)

# Set once for a fit: its `Rule`, that rule's row in the table of rules, and the table's layout.
FIT = _record(
    **{name: "f8" if kind is float else "i8" for name, kind in Rule.__annotations__.items()},
    **dict.fromkeys(SplitRule._fields, "i8"),
    one="f8",
    square_unit="f8",
    n_classes="i8",
    weighted="i8",
    pack="i8",  # 1 if a channel holds two classes
    n_channels="i8",
    count_channel="i8",  # -1 if there is none
    plane="i8",  # between two channels in `histogram`
    n_usable="i8",  # features that may be drawn
    widest="i8",  # the most features in a block
    pitch="i8",  # between two rows in `gathered`
    n_slots="i8",  # for subtraction
    least_for_slot="i8",  # rows, under which counting them is cheaper than subtracting
    constrained="i8",  # whether any feature is monotonic
)

# The node that is being searched.
NODE = _record(
    weight="f8",
    impurity="f8",
    lower="f8",  # the bounds on its value
    upper="f8",
    slot="i8",  # that holds its histograms, or -1
    hedges="i8",  # whether its tree takes the hedged columns to be constant
    commonest="i8",  # class
    n_envs="i8",
    first_penalty="i8",
    stop_penalty="i8",
    penalised="i8",  # whether any of its penalties needs the disagreement
)

# The features of one pass over the node's rows. Candidate c sends the first c + 1 of a feature's
# occupied bins left, and its missing values to one `side`: MISSING_LEFT or MISSING_RIGHT.
FEATURES = _record(
    first_rank="i8",  # how many the node drew before these
    width="i8",
    first_place="i8",  # in `w.histogram`, where they are counted
    gathered="i8",  # which of them `w.gathered` holds: see `counting`
    feature=("i8", BLOCK),
    place_in_row=("u1", WIDEST),  # where a shuffle finds it
    direction=("i8", BLOCK),  # of its monotonic constraint, or 0
    n_bins=("i8", BLOCK),  # bins that hold a row of the node, but for the missing one
    has_missing=("i8", BLOCK),
    bin=("u1", (BLOCK, ROW)),  # those bins
    # The G of each (feature, side, candidate) that is still in the running, and +inf for the rest.
    pooled=("f8", (BLOCK, 2, ROW)),
    lowest=("f8", (BLOCK, 2)),  # no such G of a (feature, side) is lower
    middle=("f8", (BLOCK, 2, ROW)),  # of the children's values, where there is a direction
)

# The candidates of one feature and side, while they are scored across the environments.
LANES = _record(
    of_code=("u1", N_CODES),  # the first lane that sends a code left
    candidate=("i8", ROW),
    pooled=_PER_LANE,
    base=_PER_LANE,
    disagreement=_PER_LANE,
    fewest=_PER_LANE,  # rows of one environment in one child
    decrease=_PER_LANE,  # in impurity, as `min_decrease` measures it
)

# Working room for each lane, which outlasts no environment and no feature.
SCRATCH = _record(
    **dict.fromkeys(("wl", "pl", "wr", "pr"), _PER_LANE),  # as named in `criteria`
    smaller_child=_PER_LANE,
    own_impurity=_PER_LANE,  # G inside one environment
    least_disagreement=_PER_LANE,
    can_win=("i8", ROW),
    new_lane=("u1", ROW),
)

# All that has a fixed size, so that compiled functions pass one pointer, `s`, for it.
STATE = _record(fit=FIT, node=NODE, block=FEATURES, lanes=LANES, scratch=SCRATCH)

# The best split so far for one penalty. `order` breaks ties: feature's rank, bin, missing side.
BEST = _record(
    **dict.fromkeys(("score", "pooled", "base", "disagreement", "middle"), "f8"),
    **dict.fromkeys(("order", "feature", "bin", "next_bin", "missing", "direction"), "i8"),
)

# A node to open or, if `split` is not -1, one of its splits whose rows are still to be parted.
TASK = _record(
    **dict.fromkeys(("node", "split", "depth", "first_penalty", "stop_penalty"), "i8"),
    begin="i8",  # the node's rows are `sample[begin:end]`
    end="i8",
    to="i8",  # where a split writes them, parted
    top="i8",  # the sample is free from here on
    slot="i8",  # the first that no waiting node needs
    counted="i8",  # whether that slot holds this node's histograms
    key="u8",  # of the last node opened on the way here, and that node's weight
    weight="f8",
)


class Workspace(NamedTuple):
    state: Array  # STATE (1,)
    monotonic: Array  # int8 per column
    hedged: Array  # bool per column
    place_in_slot: Array  # per column
    # For a tree.
    sample: Array  # entries: the tree's, then a copy for each fork in progress
    root_weight: Array  # float64 per environment
    class_scale: Array  # float64 per class
    # For a node.
    amount: Array  # what each of its entries adds to its channel, or to WEIGHT and TARGET
    env_end: Array  # where each of its environments ends
    features: Array  # shuffled in place, and put back afterwards
    swaps: Array  # that shuffle's steps
    best: Array  # BEST (penalties,)
    gone_right: Array  # entries, while they are parted
    # For a block of features.
    gathered: Array  # uint8 (rows, pitch): the node's codes; then room for a shuffle to overrun
    histogram: Array  # (channels, places, 256); the block's are all 0 between uses
    # For the lanes of one feature.
    cells: Array  # (COPIES, channels, ROW): the sums between two lanes, all 0 between uses
    left: Array  # (channels, ROW): the sums left of each lane, then the total
    accumulators: Array  # float64 (classes, 4, ROW), all 0 between uses


class Output(NamedTuple):
    splits: Array
    first: Array
    totals: Array
    bounds: Array
    tasks: Array


def make_workspace(table: Table, plan: Plan, n_penalties: int) -> Workspace:
    n_rows, n_envs, rule = len(table.entries), len(table.env_start) - 1, plan.rule
    pack = int(table.n_classes > 0 and not table.weighted)
    n_channels = (table.n_totals + pack) >> pack
    counted = table.weighted and max(rule.min_samples_leaf, rule.min_samples_env) > 1
    widest = BLOCK if table.n_classes or rule.max_features <= BLOCK else PAIRED_BLOCK
    pitch, n_usable = min(widest, rule.max_features), len(plan.features)
    per_feature = (n_channels + counted) * N_CODES
    n_slots = min(rule.max_depth, _SLOT_BYTES // (8 * per_feature * n_usable))
    if 2 * rule.max_features <= n_usable or rule.max_features <= BLOCK or n_slots < 2:
        n_slots = 0
    state = _aligned_zeros(1, STATE)
    for name, value in {
        **rule._asdict(),
        **look_up(rule.criterion)._asdict(),
        "one": table.units.one,
        "square_unit": table.units.square,
        "n_classes": table.n_classes,
        "weighted": table.weighted,
        "pack": pack,
        "n_channels": n_channels + counted,
        "count_channel": n_channels if counted else -1,
        "plane": (BLOCK + n_slots * n_usable) * N_CODES,
        "n_usable": n_usable,
        "widest": widest,
        "pitch": pitch,
        "n_slots": n_slots,
        "least_for_slot": per_feature,
        "constrained": plan.monotonic is not None,
    }.items():
        state["fit"][name] = value
    n_channels += counted
    free = np.zeros(len(table.bins.low))
    place_in_slot = np.zeros(len(free), np.int64)
    place_in_slot[plan.features] = np.arange(n_usable)
    return Workspace(
        state=state,
        monotonic=np.array(free if plan.monotonic is None else plan.monotonic, np.int8),
        hedged=np.array(free if plan.hedged is None else plan.hedged, np.bool_),
        place_in_slot=place_in_slot,
        # A fork copies rows only for the smaller sets of penalties, so copies nest log2 deep.
        sample=np.zeros(n_rows * n_penalties.bit_length() + FAR_AHEAD, np.int64),
        amount=np.empty(n_rows if table.n_classes else 2 * n_rows, np.int64),
        gone_right=np.empty(n_rows + 1, np.int64),
        gathered=np.empty(n_rows * pitch + 2 * WIDEST, np.uint8),
        histogram=_aligned_zeros((BLOCK + n_slots * n_usable) * per_feature, np.int64),
        cells=_aligned_zeros(COPIES * n_channels * ROW, np.int64),
        left=_aligned_zeros(n_channels * ROW, np.int64),
        accumulators=_aligned_zeros(max(table.n_classes, 1) * 4 * ROW, np.float64),
        env_end=np.empty(n_envs + 1, np.int64),
        root_weight=np.empty(n_envs),
        class_scale=np.ones(table.n_totals),
        features=plan.features.astype(np.int64),
        swaps=np.empty(len(plan.features), np.int64),
        best=np.empty(n_penalties, BEST),
    )


def make_output(capacity: int, table: Table, plan: Plan) -> Output:
    """Room for `capacity` splits. Pages that no node reaches are never touched."""
    return Output(
        splits=np.empty(capacity, SPLIT),
        first=np.empty(2 * capacity, np.int32),
        totals=np.empty((2 * capacity, table.n_totals), np.int64),
        bounds=np.empty((0 if plan.monotonic is None else 2 * capacity, 2)),
        tasks=np.empty(2 * capacity, TASK),
    )
