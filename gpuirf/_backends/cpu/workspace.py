"""The memory in which one thread grows trees.

Sums are kept in *channels* of int64. Unweighted classification packs two classes into each, 32
bits apiece; weighted classification has one per class; regression has WEIGHT and TARGET. Where
weights hide row counts that a minimum needs, one more channel counts rows.

A *lane* is one candidate threshold. Loops over lanes are what the compiler vectorises.
"""

from typing import NamedTuple

import numpy as np

from gpuirf._backends.protocol import N_CODES, SPLIT, Plan, Table
from gpuirf._types import Array

# Features counted in one pass over a node's rows. Their histograms fit a 32 KB cache.
BLOCK = 12
# Lanes in a row of sums, with room for the total after the last. Not a power of two, so that
# rows fall into different cache sets.
ROW = N_CODES + 8

# Everything of fixed size, so that compiled functions pass one pointer for all of it.
STATE = np.dtype(
    [
        # The fit: a `Rule`, then the table's layout.
        ("criterion", "i8"),
        ("max_depth", "i8"),
        ("max_features", "i8"),
        ("min_samples_split", "i8"),
        ("min_samples_leaf", "i8"),
        ("min_samples_env", "i8"),
        ("min_weight_leaf", "f8"),
        ("min_decrease", "f8"),
        ("noise", "f8"),
        ("one", "f8"),
        ("square_unit", "f8"),
        ("n_classes", "i8"),
        ("weighted", "i8"),
        ("pack", "i8"),  # 1 if a channel holds two classes
        ("n_channels", "i8"),
        ("count_channel", "i8"),  # -1 if there is none
        ("stride", "i8"),  # between two features in `gathered`
        # The node.
        ("weight", "f8"),
        ("impurity", "f8"),
        ("reference", "i8"),  # its commonest class
        ("n_envs", "i8"),  # 0 until its environments are listed
        ("first_penalty", "i8"),
        ("stop_penalty", "i8"),
        ("penalised", "i8"),
        # The block of features. Side 0 sends missing values left, and side 1 right.
        ("first_rank", "i8"),
        ("width", "i8"),
        ("feature", "i8", BLOCK),
        ("n_bins", "i8", BLOCK),  # bins that hold a row of the node
        ("has_missing", "i8", BLOCK),
        ("lowest", "f8", (BLOCK, 2)),
        ("bin", "u1", (BLOCK, ROW)),
        ("pooled", "f8", (BLOCK, 2, ROW)),  # G; +inf if not allowed or already scored
        # The lanes being scored across environments.
        ("lane_of", "u1", N_CODES),  # the first lane that sends a code left
        ("candidate", "i8", ROW),
        ("renumbered", "u1", ROW),
        *[(name, "f8", ROW) for name in ("wl", "pl", "wr", "pr", "rows", "inside")],
        *[(name, "f8", ROW) for name in ("impurities", "fewest", "decrease", "base", "loss")],
    ],
    align=True,
)

# The best split so far for one penalty. `order` breaks ties: feature's rank, bin, missing side.
BEST = np.dtype(
    [(name, "f8") for name in ("score", "pooled", "base", "loss")]
    + [(name, "i8") for name in ("order", "feature", "bin", "missing")]
)

# A node to open or, if `split` is not -1, a split whose rows are still to be parted. Until a
# node is opened, its key and weight are its parent's.
TASK = np.dtype(
    [(name, "i8") for name in ("node", "split", "begin", "end", "to", "top", "depth")]
    + [("first_penalty", "i8"), ("stop_penalty", "i8"), ("key", "u8"), ("weight", "f8")]
)


class Workspace(NamedTuple):
    state: Array  # STATE (1,)
    sample: Array  # entries: the tree's, then a copy for each fork in progress
    amount: Array  # what each entry of the node adds to its channel; spare room while parting
    target: Array  # what it adds to TARGET
    gathered: Array  # uint8 (BLOCK * stride): the node's codes for the block's features
    histogram: Array  # (channels, BLOCK, 256), all 0 between uses
    cells: Array  # (channels, ROW), all 0 between uses
    left: Array  # (channels, ROW): the sums left of each lane, then the total
    folds: Array  # float64 (classes, 4, ROW)
    env_end: Array  # where each of the node's environments ends
    root_weight: Array  # float64 per environment
    class_scale: Array  # float64 per class
    features: Array  # shuffled in place, and put back after each node
    swaps: Array
    best: Array  # BEST (penalties,)


class Output(NamedTuple):
    splits: Array
    first: Array
    totals: Array
    tasks: Array


def make_workspace(table: Table, plan: Plan, n_penalties: int) -> Workspace:
    n_rows, n_envs, rule = len(table.entries), len(table.env_start) - 1, plan.rule
    pack = int(table.n_classes > 0 and not table.weighted)
    n_channels = (table.n_totals + pack) >> pack
    counted = table.weighted and max(rule.min_samples_leaf, rule.min_samples_env) > 1
    stride = (n_rows // 4096 + 1) * 4096 + 320  # keeps the features in different cache sets
    state = np.zeros(1, STATE)
    for name, value in {
        **rule._asdict(),
        "one": table.units.one,
        "square_unit": table.units.square,
        "n_classes": table.n_classes,
        "weighted": table.weighted,
        "pack": pack,
        "n_channels": n_channels + counted,
        "count_channel": n_channels if counted else -1,
        "stride": stride,
    }.items():
        state[name] = value
    n_channels += counted
    return Workspace(
        state=state,
        # A fork copies rows only for the smaller sets of penalties, so copies nest log2 deep.
        sample=np.empty(n_rows * n_penalties.bit_length() + 1, np.int64),
        amount=np.empty(n_rows + 1, np.int64),
        target=np.empty(0 if table.n_classes else n_rows, np.int64),
        gathered=np.empty(min(BLOCK, rule.max_features) * stride, np.uint8),
        histogram=np.zeros(n_channels * BLOCK * N_CODES, np.int64),
        cells=np.zeros(n_channels * ROW, np.int64),
        left=np.zeros(n_channels * ROW, np.int64),
        folds=np.zeros(max(table.n_classes, 1) * 4 * ROW),
        env_end=np.empty(n_envs + 1, np.int64),
        root_weight=np.empty(n_envs),
        class_scale=np.ones(table.n_totals),
        features=plan.features.astype(np.int64),
        swaps=np.empty(len(plan.features), np.int64),
        best=np.empty(n_penalties, BEST),
    )


def make_output(capacity: int, n_totals: int) -> Output:
    """Room for `capacity` splits. Pages that no node reaches are never touched."""
    return Output(
        splits=np.empty(capacity, SPLIT),
        first=np.empty(2 * capacity, np.int32),
        totals=np.empty((2 * capacity, n_totals), np.int64),
        tasks=np.empty(2 * capacity, TASK),
    )
