"""The memory in which threads grow trees: a `Workspace` for each, and the `Team` that they share.

Sums are kept in *channels* of int64. Unweighted classification packs two classes into each, 32
bits apiece; weighted classification has one per class; regression has WEIGHT and TARGET. Where
weights hide row counts that a minimum needs, one more channel counts rows.

A *lane* is one candidate threshold. Loops over lanes are what the compiler vectorises.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.host.jit import frozen
from gpuirf._backends.protocol import MISSING_CODE, N_CODES, SPLIT, Plan, Rule, Table
from gpuirf._backends.rules import SplitRule, look_up
from gpuirf._types import Array

from .intrinsics import WIDEST

# The grower is compiled in variants, each of which sets these switches: see `grow.grower_for`.
CLASSES = True  # if not, its trees are regressions
# If not, it knows only one penalty, the stable rule, and no limit on a split but a leaf's weight.
GENERAL = True

# Features counted in one pass over a node's rows. Their histograms fit a 32 KB cache.
# A shuffle picks at most 16.
BLOCK = 12
# The same for a regression that needs several passes anyway. Its cells are twice as wide.
PAIRED_BLOCK = 7
LONGEST_PICKED = 128  # bytes in a row that shuffles pick codes from
# Rows between asking for a row's data and reading it: about one trip to memory.
AHEAD = 32
FAR_AHEAD = 128  # the same, in a loop that does little with each row
# The most that one thread keeps in slots for subtraction.
_SLOT_BYTES = 16 << 20
# Rows whose codes are laid out block by block, and then counted into a slot.
PACKED_ROWS = 2048
# Costs, in additions to a histogram: of weighing a row, and of scoring one feature of a row across
# the environments.
WEIGHING, _SCORING = 3, 2
_LINE = 64  # bytes in a cache line
# Where rows are added to only a few sums, they take turns among this many copies of those sums.
# Otherwise each addition would wait for the one before.
COPIES = 4
# Cells in a histogram, and lanes in a row of sums, with room for the total after the last. Not a
# power of two, so that rows fall into different cache sets.
ROW = N_CODES + 8
# Where a node's environments have at most GRID_ROWS rows on average, many of them are summed at
# once, in a grid that fits the level-1 cache.
GRID_ROWS, GRID_CELLS = 48, 2048
# The rows that a thread takes at a time, of a pass that several share.
PIECE = 4096
# With more environments than this, one thread scores a node's candidates across them.
_MOST_SHARED_ENVS = 1024
# A thread's first room for splits. Trees that overflow it are grown again in four times as much.
FIRST_OUTPUT_BYTES = 64 << 20

# `block.gathered`, when it does not name one feature of the block.
NONE_GATHERED, ALL_GATHERED = -1, -2
# `node.left_from`: the rows, the pieces of a shared pass, or the node's slot.
FROM_ROWS, FROM_PARTIAL, FROM_SLOT = range(3)
# The words of `Team.progress`, each in a cache line of its own. UNFINISHED counts the trees, and
# the subtrees that changed hands. STOP is 0, or why the threads are to give up.
NEXT_TREE, N_SPLITS, UNFINISHED, STOP = range(0, 32, 8)
CANCELLED, FULL = 1, 2


def _record(**fields: Any) -> np.dtype:
    """Large fields start on a cache line, so that no vector lies across two."""
    kinds, offsets, size = [np.dtype(kind) for kind in fields.values()], [], 0
    for kind in kinds:
        size += -size % (_LINE if kind.itemsize >= _LINE else 8)
        offsets.append(size)
        size += kind.itemsize
    layout: Any = {"names": list(fields), "formats": kinds, "offsets": offsets}
    return np.dtype(
        layout | {"itemsize": size + -size % (_LINE if size > _LINE else 8)}, align=True
    )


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
    bootstrap="i8",
    pack="i8",  # 1 if a channel holds two classes
    n_channels="i8",
    count_channel="i8",  # -1 if there is none
    plane="i8",  # between two channels in `histogram`
    n_usable="i8",  # features that may be drawn
    widest="i8",  # the most features in a block
    pitch="i8",  # between two rows in `gathered`
    n_slots="i8",  # for subtraction
    slot_envs="i8",  # the environments that a slot keeps apart, or 1
    slot_cost="i8",  # of clearing and subtracting one, in additions to a histogram
    row_cost="i8",  # likewise, of a row in a node that has no slot
    constrained="i8",  # whether any feature is monotonic
    thread="i8",  # its number in the team
    piece="i8",
    grid_rows="i8",
    least_shared="i8",  # rows of a node whose passes are worth sharing
    least_offered="i8",  # rows of a subtree that is worth handing over
    most_offered="i8",  # so that the threads' copies take no more memory than two trees do
)

# The node that is being searched.
NODE = _record(
    tree="i8",  # counted from the first of those that grow together
    output="i8",  # whose sums it is grown on
    begin="i8",  # its rows are `sample[begin:end]`
    end="i8",
    weight="f8",
    impurity="f8",
    lower="f8",  # the bounds on its value
    upper="f8",
    slot="i8",  # that holds its histograms, or -1
    hedges="i8",  # whether its tree takes the hedged columns to be constant
    left_from="i8",  # where an environment's sums left of each lane are found
    commonest="i8",  # class
    n_envs="i8",
    n_groups="i8",  # those of them that `small_envs` lists
    n_picked="i8",  # and their rows
    first_penalty="i8",
    stop_penalty="i8",
    penalised="i8",  # whether any of its penalties needs the disagreement
)

# The features of one pass over the node's rows. Candidate c sends the first c + 1 of a feature's
# occupied bins left, and its missing values to one `side`: MISSING_LEFT or MISSING_RIGHT.
FEATURES = _record(
    first_rank="i8",  # how many the node drew before these
    width="i8",
    gathered="i8",  # which of them `w.gathered` holds
    feature=("i8", BLOCK),
    place_in_row=("u1", LONGEST_PICKED),  # where a shuffle finds it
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
    **dict.fromkeys(("j", "side", "place"), "i8"),  # the feature's, if a slot is to be read
    of_code=("u1", N_CODES),  # the first lane that sends a code left
    candidate=("i8", ROW),
    pooled=_PER_LANE,
    base=_PER_LANE,
    disagreement=_PER_LANE,
    fewest=_PER_LANE,  # rows of one environment in one child
    decrease=_PER_LANE,  # in impurity, as `min_decrease` measures it
)

# Temporary values for each lane.
SCRATCH = _record(
    **dict.fromkeys(("wl", "pl", "wr", "pr"), _PER_LANE),  # as named in `criteria`
    smaller_child=_PER_LANE,
    own_impurity=_PER_LANE,  # G inside one environment
    least_disagreement=_PER_LANE,
    can_win=("i8", ROW),
    lane_end=("i8", ROW),
    new_lane=("u1", ROW),
)

# A pass over the node's rows that other threads may join: see `sharing`.
JOB = _record(
    kind="i8",
    to_gather="i8",  # the codes to gather first, from `counting.missing_codes`
    j="i8",  # the block's feature that it reads
    argument="i8",  # a slot, a number of lanes, or the left one of two leaves
    turn="i8",  # with `limit`, the split's test: see `rows.test_of`
    limit="i8",
    signals=("i8", 24),
)

# All that has a fixed size, so that compiled functions pass one pointer, `s`, for it.
STATE = _record(fit=FIT, node=NODE, block=FEATURES, lanes=LANES, scratch=SCRATCH, job=JOB)

# The best split so far for one penalty. `order` breaks ties: feature's rank, bin, missing side.
BEST = _record(
    **dict.fromkeys(("score", "pooled", "base", "disagreement", "middle"), "f8"),
    **dict.fromkeys(("order", "feature", "bin", "next_bin", "missing", "direction"), "i8"),
)

# An environment of a node, in `small_envs`. It fills one cache line.
GROUP = _record(
    end="i8",  # of its rows in `picked`
    **dict.fromkeys(("weight", "total", "wl", "sl"), "i8"),  # of all its rows, and of the left ones
    **dict.fromkeys(("precision", "moment", "square"), "f8"),  # what it adds to an `Accumulator`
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
    offered="i8",  # whether another thread may have taken it
    squares="i8",  # the node's sum of SQUARE
    key="u8",  # of the last node opened on the way here, and that node's weight
    weight="f8",
)


class Workspace(NamedTuple):
    state: Array  # STATE (1,)
    monotonic: Array  # int8 per column
    hedged: Array  # bool per column
    place_in_slot: Array  # per column
    env_in_slot: Array  # per environment
    n_codes: Array  # per column: no code is as high, but for the missing one
    used_cells: Array  # the first of each 8 cells of a slot that can hold a row
    # For a tree.
    tasks: Array  # TASK: a stack
    sample: Array  # entries: the tree's, then a copy for each fork in progress
    root_weight: Array  # float64 per environment
    class_scale: Array  # float64 per class
    # For a node.
    amount: Array  # what each of its entries adds to its channel, or to WEIGHT and TARGET
    env_end: Array  # where each of its environments ends
    groups: Array  # GROUP
    group_of: Array  # per environment
    picked: Array  # the groups' rows
    features: Array  # shuffled in place, and put back afterwards
    swaps: Array  # that shuffle's steps
    best: Array  # BEST (penalties,)
    gone_right: Array  # entries, while they are parted
    partial: Array  # what the pieces of a shared pass leave for its owner
    # For a block of features.
    gathered: Array  # uint8 (rows, pitch): the node's codes; then room for a shuffle to overrun
    packed: Array  # uint8 (blocks, rows, width): the codes of some rows on their way into a slot
    histogram: Array  # (channels, places, ROW); the block's are all 0 between uses
    # For the lanes of one feature.
    cells: Array  # (COPIES, channels, ROW): the sums between two lanes, all 0 between uses
    grid: Array  # the same, for many environments
    left: Array  # (channels, ROW): the sums left of each lane, then the total
    accumulators: Array  # float64 (classes, 4, ROW), all 0 between uses


class Output(NamedTuple):
    """The arrays of `Branches`. Pages that no node reaches are never touched."""

    splits: Array
    first: Array
    totals: Array
    bounds: Array

    def copy(self, n_splits: int) -> "Output":
        n_nodes = 2 * n_splits
        return Output(self.splits[:n_splits].copy(), *(own[:n_nodes].copy() for own in self[1:]))


class Team(NamedTuple):
    """What the threads that grow some trees together all use."""

    codes: Array
    sums: Array  # (outputs, rows, columns)
    leaf_of: Array  # int32 (trees, rows): where each drawn row ends; no columns if not wanted
    progress: Array
    # Those fields of each thread's `Workspace`, a row for each.
    state: Array
    tasks: Array
    sample: Array
    amount: Array
    partial: Array
    gathered: Array
    histogram: Array


def _plan_slots(
    table: Table, plan: Plan, n_channels: int, n_used_cells: int, n_envs: int
) -> dict[str, int]:
    """The fields of `FIT` for subtraction. A slot may keep `n_envs` environments apart."""
    rule, n_usable = plan.rule, len(plan.features)
    n_bytes, cost = 8 * n_channels * ROW * n_usable, n_channels * n_used_cells
    tried, scored = rule.max_features, (1 + _SCORING) * rule.max_features
    # Keep the environments apart only if that still pays in a node with an eighth of the rows.
    saved = plan.draw_start[-1] // 8 * (scored + WEIGHING - n_usable // 3)
    if n_channels > 2 or 4 * n_envs * n_bytes > _SLOT_BYTES or saved < n_envs * cost:
        n_envs = 1
    additions = scored if n_envs > 1 else tried
    n_slots = min(rule.max_depth, _SLOT_BYTES // (n_envs * n_bytes))
    if 3 * additions <= n_usable or n_slots < 2 or (table.n_classes and tried <= BLOCK):
        n_slots = 0
    return {
        "plane": (BLOCK + n_slots * n_envs * n_usable) * ROW,
        "n_slots": n_slots,
        "slot_envs": n_envs,
        "slot_cost": n_envs * cost,
        "row_cost": additions + WEIGHING,
    }


def _fit_record(
    table: Table, plan: Plan, n_used_cells: int, slot_envs: int, n_threads: int
) -> dict[str, Any]:
    rule, n_usable, never = plan.rule, len(plan.features), len(table.entries) + 1
    pack = int(table.n_classes > 0 and not table.weighted)
    n_summed = (table.n_totals + pack) >> pack
    counted = table.weighted and max(rule.min_samples_leaf, rule.min_samples_env) > 1
    n_channels = n_summed + counted
    widest = BLOCK if table.n_classes or rule.max_features <= BLOCK else PAIRED_BLOCK
    # `min_decrease` needs the root's weights, which only the thread that planted the tree has.
    alone = n_threads == 1 or rule.min_decrease > 0
    return {
        **rule._asdict(),
        **look_up(rule.criterion)._asdict(),
        **_plan_slots(table, plan, n_channels, n_used_cells, slot_envs),
        "thread": 0,
        "one": table.units.one,
        "square_unit": table.units.square,
        "n_classes": table.n_classes,
        "weighted": table.weighted,
        "bootstrap": plan.bootstrap,
        "pack": pack,
        "n_channels": n_channels,
        "count_channel": n_summed if counted else -1,
        "n_usable": n_usable,
        "widest": widest,
        "pitch": min(widest, rule.max_features),
        "constrained": plan.monotonic is not None,
        "piece": PIECE,
        "grid_rows": GRID_ROWS,
        "least_shared": never if alone else 2 * PIECE,
        "least_offered": never if alone else PIECE // 8,
        "most_offered": 2 * len(table.entries) // n_threads,
    }


def make_team(
    table: Table,
    plan: Plan,
    sums: Array,
    leaf_of: Array,
    n_penalties: int = 1,
    n_threads: int = 1,
    by_env: bool = False,
) -> tuple[Team, list[Workspace]]:
    """Several threads make one team only for regression, and for one penalty.

    With `by_env`, every tree is a penalised regression, and slots may keep the environments apart.
    """
    n_rows, n_envs = len(table.entries), len(table.env_start) - 1
    n_codes = np.minimum(np.count_nonzero(table.bins.high < np.inf, axis=1) + 1, MISSING_CODE)
    cell = np.arange(0, ROW, 8)
    used = (cell < n_codes[plan.features, None]) | (cell == MISSING_CODE & -8)
    is_drawn = np.diff(plan.draw_start) > 0
    slot_envs = int(is_drawn.sum()) if by_env else 1
    fit = _fit_record(table, plan, 8 * int(used.sum()), slot_envs, n_threads)
    used_cells = 8 * np.flatnonzero(np.tile(used, (fit["slot_envs"], 1)))
    n_channels = fit["n_channels"]
    state = _aligned_zeros(n_threads, STATE)
    state["fit"] = tuple(fit[name] for name in FIT.names or ())
    state["fit"]["thread"], state["job"]["to_gather"] = np.arange(n_threads), NONE_GATHERED
    n_partial = n_envs * n_channels * ROW if n_threads > 1 and n_envs <= _MOST_SHARED_ENVS else 0
    team = Team(
        frozen(table.bins.codes),
        frozen(sums),
        leaf_of,
        progress=_aligned_zeros(STOP + 1, np.int64),
        state=state,
        tasks=np.empty((n_threads, min(plan.rule.max_depth, n_rows) + n_penalties + 1), TASK),
        # A fork copies rows only for the smaller sets of penalties, so copies nest log2 deep.
        sample=np.zeros((n_threads, n_rows * n_penalties.bit_length() + FAR_AHEAD), np.int64),
        amount=np.empty((n_threads, n_rows if table.n_classes else 2 * n_rows), np.int64),
        partial=np.empty((n_threads, max(n_partial, n_rows // PIECE + 1)), np.int64),
        gathered=np.empty((n_threads, n_rows * fit["pitch"] + 2 * WIDEST), np.uint8),
        histogram=_aligned_zeros(n_threads * n_channels * fit["plane"], np.int64).reshape(
            n_threads, -1
        ),
    )
    n_packed = min(n_rows, PACKED_ROWS) * len(plan.features) if fit["n_slots"] else 0
    free = np.zeros(len(n_codes))
    place_in_slot = np.zeros(len(n_codes), np.int64)
    place_in_slot[plan.features] = np.arange(len(plan.features))
    workspaces = [
        Workspace(
            state=state[i : i + 1],
            monotonic=np.array(free if plan.monotonic is None else plan.monotonic, np.int8),
            hedged=np.array(free if plan.hedged is None else plan.hedged, np.bool_),
            place_in_slot=place_in_slot,
            env_in_slot=np.cumsum(is_drawn) - 1,
            n_codes=n_codes,
            used_cells=used_cells,
            tasks=team.tasks[i],
            sample=team.sample[i],
            root_weight=np.empty(n_envs),
            class_scale=np.ones(table.n_totals),
            amount=team.amount[i],
            env_end=np.empty(n_envs + 1, np.int64),
            groups=_aligned_zeros(n_envs + 1, GROUP),
            group_of=np.empty(n_envs, np.int64),
            picked=np.empty(n_rows + 1, np.int64),
            features=plan.features.astype(np.int64),
            swaps=np.empty(len(plan.features), np.int64),
            best=np.empty(n_penalties, BEST),
            gone_right=np.empty(n_rows + 1, np.int64),
            partial=team.partial[i],
            gathered=team.gathered[i],
            packed=np.empty(n_packed, np.uint8),
            histogram=team.histogram[i],
            cells=_aligned_zeros(COPIES * n_channels * ROW, np.int64),
            grid=_aligned_zeros(GRID_CELLS, np.int64),
            left=_aligned_zeros(n_channels * ROW, np.int64),
            accumulators=_aligned_zeros(max(table.n_classes, 1) * 4 * ROW, np.float64),
        )
        for i in range(n_threads)
    ]
    return team, workspaces


def first_capacity(table: Table, plan: Plan, n_trees: int, n_penalties: int = 1) -> int:
    """Splits to make room for, placeholders included."""
    most = n_trees * n_penalties * min(len(table.entries), 2 ** min(plan.rule.max_depth, 31))
    return n_trees + min(most, FIRST_OUTPUT_BYTES // (64 + 16 * table.n_totals))


def make_output(capacity: int, table: Table, plan: Plan) -> Output:
    return Output(
        splits=np.empty(capacity, SPLIT),
        first=np.empty(2 * capacity, np.int32),
        totals=np.empty((2 * capacity, table.n_totals), np.int64),
        bounds=np.empty((0 if plan.monotonic is None else 2 * capacity, 2)),
    )
