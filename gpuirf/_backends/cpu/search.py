"""Find a node's best split for each of its penalties.

A penalised score is never below its G. So the candidate with the lowest G is scored first, and
after it only those whose G alone could still win are scored across the environments.
"""

import math

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import FIRST_FEATURE, below, derive, u64
from gpuirf._backends.protocol import (
    ALL_VALUES,
    MISSING_CODE,
    MISSING_LEFT,
    MISSING_UNSEEN,
)
from gpuirf._types import Array, Record

from .counting import (
    count_block,
    even_width,
    first_place,
    gather,
    is_cold,
    keeps_codes,
    missing_codes,
    pool_environments,
)
from .environments import is_pooled, score_across
from .intrinsics import lower, one_at_a_time
from .pooled import padded, score_pooled
from .rows import list_environments
from .sharing import COUNT_BLOCK, is_shared, share, share_by_env
from .small_envs import is_worth_a_sweep, list_groups, score_in_grid, suits_a_grid
from .workspace import (
    ALL_GATHERED,
    CLASSES,
    FROM_PARTIAL,
    FROM_ROWS,
    FROM_SLOT,
    GENERAL,
    NONE_GATHERED,
    ROW,
    Team,
    Workspace,
)

# A limit that lets in every G but +inf, which marks a candidate that is ruled out or done.
_ANY = 1e300
# Where even so few lanes are worth a sweep, a tighter limit would save little.
_SWEPT_LANES = 64


@compiled
def _offer(
    best: Record,
    score: float,
    base: float,
    disagreement: float,
    j: int,
    side: int,
    c: int,
    s: Record,
) -> None:
    """Make candidate c of feature j the best, if it is."""
    block = s.block
    pooled, code = block.pooled[u64(j), u64(side), u64(c)], block.bin[u64(j), u64(c)]
    order = ((block.first_rank + j) << 9) + 2 * code + side
    if score < best.score or (
        score == best.score
        and (pooled < best.pooled or (pooled == best.pooled and order < best.order))
    ):
        best.score, best.pooled, best.order = score, pooled, order
        best.base, best.disagreement = base, disagreement
        best.feature = block.feature[u64(j)]
        if c == block.n_bins[u64(j)] - 1:
            best.bin, best.next_bin, best.direction = ALL_VALUES, ALL_VALUES, 0
        else:
            best.bin, best.next_bin = code, block.bin[u64(j), u64(c + 1)]
            best.direction = block.direction[u64(j)]
        if GENERAL and best.direction:
            best.middle = block.middle[u64(j), u64(side), u64(c)]
        best.missing = side if block.has_missing[u64(j)] else MISSING_UNSEEN


@inline
def _choose_lanes(j: int, side: int, limit: float, s: Record) -> int:
    """Give a lane to each candidate whose G is at most `limit`, and return their number."""
    block, lanes = s.block, s.lanes
    n = 0
    for c in range(block.n_bins[u64(j)]):
        lanes.of_code[block.bin[u64(j), c]] = n
        lanes.candidate[u64(n)], lanes.pooled[u64(n)] = c, block.pooled[u64(j), u64(side), c]
        n += block.pooled[u64(j), u64(side), c] <= limit
    lanes.of_code[MISSING_CODE] = 0 if side == MISSING_LEFT else n
    return n


@inline
def _offer_lanes(j: int, side: int, n: int, penalties: Array, best: Array, s: Record) -> None:
    """Offer each penalty its best allowed lane. Then set the lanes' G to +inf, as they are done."""
    fit, lanes = s.fit, s.lanes
    n_allowed = 0
    for lane in range(n):
        c = lanes.candidate[lane]
        if lanes.fewest[lane] >= fit.min_samples_env and (
            fit.min_decrease == 0.0 or lanes.decrease[lane] >= fit.min_decrease
        ):
            lanes.base[u64(n_allowed)] = lanes.base[lane]
            lanes.disagreement[u64(n_allowed)] = lanes.disagreement[lane]
            lanes.candidate[u64(n_allowed)] = c
            n_allowed += 1
        else:
            s.block.pooled[u64(j), u64(side), u64(c)] = math.inf
    for lane in range(n_allowed, padded(n_allowed)):
        one_at_a_time()
        lanes.base[u64(lane)], lanes.disagreement[u64(lane)] = math.inf, 0.0
    for p in range(s.node.first_penalty, s.node.stop_penalty):
        penalty, own = penalties[u64(p)], best[u64(p)]
        lowest = math.inf
        for lane in range(padded(n_allowed)):
            lowest = lower(lowest, lanes.base[lane] + penalty * lanes.disagreement[lane])
        for lane in range(n_allowed if lowest <= own.score else 0):
            base, disagreement = lanes.base[lane], lanes.disagreement[lane]
            if base + penalty * disagreement == lowest:
                _offer(own, lowest, base, disagreement, j, side, lanes.candidate[lane], s)
    for lane in range(n_allowed):
        one_at_a_time()
        s.block.pooled[u64(j), u64(side), u64(lanes.candidate[lane])] = math.inf


@inline
def _most_promising(s: Record) -> tuple[int, int, float]:
    """The block's (feature, side) with the lowest G, first in the order of ties, and that G."""
    block = s.block
    at, lowest = 0, math.inf
    for i in range(2 * block.width):
        if block.lowest[i >> 1, i & 1] < lowest:
            at, lowest = i, block.lowest[i >> 1, i & 1]
    return at >> 1, at & 1, lowest


@inline
def _take_lowest(best: Array, s: Record) -> None:
    """Offer the block's best candidate, where the score is G alone."""
    j, _, lowest = _most_promising(s)
    if lowest == math.inf:
        return
    for side in range(2):
        if s.block.lowest[u64(j), side] == lowest:
            c = 0
            while s.block.pooled[u64(j), side, u64(c)] != lowest:
                c += 1
            _offer(best[u64(s.node.first_penalty)], lowest, lowest, 0.0, j, side, c, s)


@inline
def _draw_block(key: int, w: Workspace, s: Record) -> None:
    """Draw the block's features, by the next steps of a Fisher-Yates shuffle."""
    block = s.block
    for j in range(block.width):
        rank = block.first_rank + j
        other = rank + below(derive(key, FIRST_FEATURE + rank), len(w.features) - rank)
        w.swaps[u64(rank)] = other
        block.feature[j] = w.features[u64(other)]
        w.features[u64(other)] = w.features[u64(rank)]
        w.features[u64(rank)] = block.feature[j]
        block.direction[j] = w.monotonic[u64(block.feature[j])]


@inline
def _place_in_slot(j: int, w: Workspace, s: Record) -> int:
    return first_place(s.node.slot, s) + w.place_in_slot[u64(s.block.feature[j])]


@inline
def needs_environments(s: Record) -> bool:
    """Whether the node's candidates are scored in each environment, and not by G alone."""
    fit = s.fit
    return bool(s.node.penalised) or not is_pooled(s) or fit.min_samples_env + fit.min_decrease > 0


@inline
def search_node(
    rows: Array,
    sums: Array,
    totals: Array,
    key: int,
    penalties: Array,
    w: Workspace,
    team: Team,
    s: Record,
) -> bool:
    """Fill `w.best` for the node's penalties. Return whether any split is allowed."""
    fit, node, block, codes = s.fit, s.node, s.block, team.codes
    for p in range(node.first_penalty, node.stop_penalty):
        w.best[u64(p)].score = w.best[u64(p)].pooled = math.inf
    harshest = w.best[u64(node.stop_penalty - 1)]
    by_env = needs_environments(s)
    if by_env:
        node.n_envs = list_environments(rows, w.env_end)
    in_grid = by_env and (node.slot < 0 or fit.slot_envs == 1) and suits_a_grid(len(rows), s)
    if in_grid:
        list_groups(rows, w, s)
    has_room = len(w.partial) >= len(w.root_weight) * fit.n_channels * ROW

    rank, varies = 0, False
    while rank < fit.max_features or (not varies and rank < len(w.features)):
        wanted = fit.max_features - rank if rank < fit.max_features else 1
        block.first_rank, block.width = rank, even_width(wanted, fit.widest)
        rank += block.width
        _draw_block(key, w, s)
        if node.slot < 0:
            block.gathered = ALL_GATHERED if keeps_codes(s) else NONE_GATHERED
            if not CLASSES and is_shared(len(rows), team, s):
                share(COUNT_BLOCK, 0, w, team, s)
            else:
                count_block(rows, codes, w.amount, w.histogram, w.gathered, is_cold(rows, codes), s)
        else:
            block.gathered = NONE_GATHERED
        for j in range(block.width):
            place, n_used = j, w.n_codes[u64(block.feature[j])]
            if node.slot >= 0:
                place = _place_in_slot(j, w, s)
                if not CLASSES and fit.slot_envs > 1:
                    pool_environments(w.histogram, place, n_used, s)
                    place = 0
            has_candidates = score_pooled(w.histogram, place, n_used, w.left, j, len(rows), s)
            if node.hedges and w.hedged[u64(block.feature[j])]:
                block.lowest[j, 0] = block.lowest[j, 1] = math.inf
            else:
                varies |= has_candidates
        if not by_env:
            _take_lowest(w.best, s)
            continue

        # Where G bounds the score, the one best candidate goes first, to set a tight limit.
        probing = is_pooled(s) and not (in_grid and is_worth_a_sweep(_SWEPT_LANES, s))
        while True:
            j, side, lowest = _most_promising(s)
            limit = harshest.score if harshest.score < _ANY and is_pooled(s) else _ANY
            if lowest > limit:
                break
            if probing:
                limit, probing = lowest, False
            else:
                block.lowest[u64(j), u64(side)] = math.inf
            n = _choose_lanes(j, side, limit, s)
            if n and in_grid:
                gather(rows, codes, missing_codes(j, s), w.gathered, s)
                n = score_in_grid(w.gathered[j:], totals, penalties, n, w, s)
            elif n:
                if not CLASSES and node.slot >= 0 and fit.slot_envs > 1:
                    node.left_from, lanes = FROM_SLOT, s.lanes
                    lanes.j, lanes.side, lanes.place = j, side, _place_in_slot(j, w, s)
                elif not CLASSES and has_room and is_shared(len(rows), team, s):
                    node.left_from, s.job.to_gather, s.job.j = FROM_PARTIAL, missing_codes(j, s), j
                    share_by_env(n, w, team, s)
                else:
                    node.left_from = FROM_ROWS
                    gather(rows, codes, missing_codes(j, s), w.gathered, s)
                n = score_across(rows, w.gathered[j:], sums, totals, penalties, n, w, s)
            _offer_lanes(j, side, n, penalties, w.best, s)

    for undone in range(rank - 1, -1, -1):
        here, other = u64(undone), u64(w.swaps[u64(undone)])
        w.features[here], w.features[other] = w.features[other], w.features[here]
    return w.best[u64(node.first_penalty)].pooled < math.inf
