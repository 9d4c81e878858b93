"""What a backend is given and what it gives back.

A `Table` holds the binned training rows, sorted by (environment, class). A tree's sample is a list
of *entries*, one 64-bit word for each distinct row that it drew:

    bits 63-48 environment | 47-36 class | 35-5 row of the table | 4-0 times drawn

Splits partition that list stably, so every node's entries stay sorted. A tree makes at most
MOST_SHARE draws for each row of an environment. So a row is drawn 32 times with probability under
1e-21, which is why five bits do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gpuirf._model.forest import Forest
from gpuirf._types import Array, Matrix

from .boosting import Booster, Objective, RoundPlan
from .rules import Criterion

ENV_SHIFT, CLASS_SHIFT, ROW_SHIFT = 48, 36, 5
MAX_DRAWS, MOST_SHARE = 31, 3

N_CODES = 256
MISSING_CODE = 255
# A split at this bin sends every value left: it parts the missing rows from the rest.
ALL_VALUES = 254
MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN = 0, 1, 2
N_BUCKETS = 8

# Columns of `Table.sums`. Weighted classification has the first, and regression has all four.
N_SUMS = 4
WEIGHT, TARGET, SQUARE, LEVEL = range(N_SUMS)

# A split scores base + penalty * disagreement. `until` ends the run of penalties that chose it,
# which begins where the run of the node's previous split ends. Codes up to `bin` go left.
# `next_bin` is the lowest code above it that the node holds, but for the missing one; ALL_VALUES if
# `bin` is.
SPLIT = np.dtype(
    [("base", "f8"), ("disagreement", "f8")]
    + [(name, "i4") for name in ("feature", "bin", "next_bin", "missing", "until")],
    align=True,
)


class Units(NamedTuple):
    """How a table's integers map to weights and targets. All but `origin` are powers of two."""

    one: float = 1.0  # the integer that stands for a weight of 1
    origin: float = 0.0  # mean y = origin + target * sum(TARGET) / sum(WEIGHT)
    target: float = 1.0
    square: float = 1.0  # takes sum(SQUARE) / sum(WEIGHT) to squared target units


class Bins(NamedTuple):
    """A value's code is the number of its feature's `high` below it. No code is skipped."""

    codes: Any  # uint8 (rows, features): a NumPy array, or a buffer of the backend that binned it
    low: Array  # float64 (features, 255): each code's lowest value (never -0.0), padded with +inf
    high: Array  # its highest
    weight: Array  # int64 (features, 256): the weight that each code holds


@dataclass(frozen=True)
class Table:
    bins: Bins
    entries: Array  # uint64 (rows,): each row's entry, drawn 0 times
    # int32 (rows,): each row's place when sorted by environment alone. The bootstrap draws places,
    # so that a sample does not depend on how the classes are named.
    place: Array
    env_start: Array  # int64 (environments + 1,)
    sums: Array  # int64 (rows, 0, 1 or 4)
    n_classes: int  # 0 for regression
    weighted: bool
    units: Units

    @property
    def n_totals(self) -> int:
        """Sums kept for each node: a weight per class, or WEIGHT and TARGET."""
        return self.n_classes or 2


class Rule(NamedTuple):
    """How one node is split."""

    criterion: Criterion | int
    max_depth: int
    max_features: int
    min_samples_split: int
    min_samples_leaf: int
    min_samples_env: int
    min_weight_leaf: float  # in the table's units
    min_decrease: float  # in the table's units
    noise: float  # the variance of a tree's sums, over that of as many independent rows
    plain_every: int = 0  # of each so many trees, the second ignores the penalty; 0 for none


@dataclass(frozen=True)
class Plan:
    """All that a tree depends on, but for the table, its own number and the penalty."""

    rule: Rule
    seed: int
    features: Array  # int32: the columns that may be drawn
    draw_start: Array  # int64 (environments + 1,): the cumulative number of draws
    bootstrap: bool  # if not, an environment's rows are drawn in turn
    balance_classes: bool  # reweigh the classes of each tree's own sample
    # int8 per column, or None if all would be 0: 1 or -1 where a node's value may only rise or only
    # fall with the column. That value is the share of class 1, or TARGET / WEIGHT.
    monotonic: Array | None = None
    resample_envs: bool = False  # each tree shares the draws among the environments at random
    # bool per column, or None if all would be False. In trees whose number has `tree % 4 >= 2`,
    # these columns are drawn as usual but count as constant in every node.
    hedged: Array | None = None

    def for_penalty(self, penalty: float) -> "Plan":
        """With no penalty, the environments count for nothing in a tree's sample either."""
        return self if penalty else replace(self, resample_envs=False)


class Branches(NamedTuple):
    """Some trees, grown for some penalties at once, with shared nodes stored once.

    Split s has the nodes 2s and 2s + 1 as children. The first `len(trees)` splits are placeholders
    whose left children are the roots. A node's splits, one for each run of penalties that agree,
    lie together from `first[node]` on; a leaf has -1 there.
    """

    trees: range
    penalties: range  # indices into the sorted penalties; `until` counts from its start
    splits: Array  # SPLIT (splits,)
    first: Array  # int32 (2 * splits,)
    totals: Array  # int64 (2 * splits, n_totals)
    # float64 (2 * splits, 2): the least and most that a node's value may be. Empty if nothing is
    # constrained.
    bounds: Array = np.empty((0, 2))


class Metric(IntEnum):
    AUC = 0
    ACCURACY = 1
    MSE = 2


SUM_RUN = 256
WEIGHT_UNIT = 2.0**-61


class Sample(NamedTuple):
    """Rows to score, sorted by (environment, class). No environment is empty.

    A prediction is the sum of the leaf values in tree order, divided by the number of trees. A
    metric is a weighted mean of a float64 for each row: 1 if the first of the largest shares is its
    class's; or its squared error; or, for AUC and over the positive rows alone,
    0.5 * (2 * the weight of the negatives below it + that of those tied with it). The terms
    `weight * WEIGHT_UNIT * value` are added one after another in runs of `SUM_RUN` rows from the
    environment's start, and then the runs' sums likewise. The divisor is `WEIGHT_UNIT` times the
    total weight or, for AUC, times the positives' and then the negatives'.
    """

    X: Matrix  # as `Backend.send` gave it
    rows: Array  # int64: the rows of X
    env_start: Array  # int64 (environments + 1,)
    # For each of `rows`. MSE: float64. Accuracy: the int32 class, or -1 for one that the trees do
    # not know. AUC: int32, 1 for the last class and 0 for any other.
    y: Array
    weight: Array  # int64, for each of `rows`: above 0, and under 2**62 in an environment's total
    metric: Metric


class Wanted(NamedTuple):
    """One forest among those that grow together."""

    penalty: int  # an index into the sorted penalties
    max_depth: int
    n_trees: int


class Scores(NamedTuple):
    by_env: list[Array]  # for each sample, float64 (wanted, environments); NaN if undefined
    n_nodes: list[Array]  # for each wanted forest, the number of nodes in each tree


class Backend(Protocol):
    name: ClassVar[str]

    def send(self, X: Matrix) -> Callable[[], Matrix]:
        """Start moving a float matrix to where this backend reads it. The result waits for that."""

    def bin(self, X: Matrix, order: Array, weight: Array | None, max_bins: int) -> Bins:
        """Bin the rows `X[order]`, whose integer weights are `weight`."""

    def host_codes(self, bins: Bins) -> Array:
        """`bins.codes` as a NumPy array. Any backend takes a table that holds one."""

    def tally(self, table: Table, run_start: Array, buckets: Array, features: range) -> Array:
        """Sum the table by (feature, run, total, bucket), for some features.

        Run i is the rows `run_start[i]:run_start[i + 1]`, and none is empty. The totals are WEIGHT
        and, for regression, TARGET.
        `buckets` is uint8 (all features, 256) and maps codes to at most `N_BUCKETS` buckets.
        """

    def grow(self, table: Table, plan: Plan, trees: range, penalties: Array) -> Iterator[Branches]:
        """Grow `trees` for the distinct, ascending `penalties`, yielding them in tree order."""

    def score(
        self,
        table: Table,
        plan: Plan,
        penalties: Array,
        wanted: Sequence[Wanted],
        samples: Sequence[Sample],
    ) -> Scores:
        """Grow as many trees as the largest of `wanted` has, and score each of those forests."""

    def start_boosting(
        self, table: Table, objective: Objective, plan: Plan, rounds: RoundPlan
    ) -> Booster:
        """`table` is a weighted regression whose sums are not read: the booster writes its own."""

    def predict(self, forest: Forest, X: Matrix) -> Array:
        """The mean of the leaf values, float64 (rows, outputs)."""

    def apply(self, forest: Forest, X: Matrix) -> Array:
        """Each row's leaf, numbered within its tree, int32 (rows, trees)."""
