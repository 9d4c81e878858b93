"""Score some lanes of one feature across a node's environments, one environment at a time."""

import math

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import class_of, draws_of, env_of, row_of, u64
from gpuirf._backends.protocol import MAX_DRAWS, N_CODES, SQUARE, TARGET, WEIGHT, Criterion
from gpuirf._types import Array, Record

from .criteria import (
    Fold,
    contrast_add,
    contrast_loss,
    larger,
    odds_add,
    odds_loss,
    ratio_add,
    ratio_loss,
    shift_add,
    shift_loss,
    smaller,
    variance,
)
from .lanes import class_impurities, class_weight, smaller_children, target_impurities, target_sums
from .workspace import ROW, Workspace

_WORST_ENV, _MEAN_ENV = int(Criterion.WORST_ENV), int(Criterion.MEAN_ENV)
_INVARIANT, _STABLE = int(Criterion.INVARIANT), int(Criterion.STABLE)


@inline
def time_robust(s: Record) -> bool:
    return (s.criterion == _WORST_ENV) | (s.criterion == _MEAN_ENV)


@inline
def _load(folds: Array, k: int, lane: int) -> Fold:
    at = k * 4 * ROW + lane
    return (
        folds[u64(at)],
        folds[u64(at + ROW)],
        folds[u64(at + 2 * ROW)],
        folds[u64(at + 3 * ROW)],
    )


@inline
def _store(folds: Array, k: int, lane: int, fold: Fold) -> None:
    at = k * 4 * ROW + lane
    folds[u64(at)] = fold[0]
    folds[u64(at + ROW)] = fold[1]
    folds[u64(at + 2 * ROW)] = fold[2]
    folds[u64(at + 3 * ROW)] = fold[3]


@inline
def _sum_left(
    rows: Array, codes: Array, begin: int, end: int, n: int, w: Workspace, s: Record
) -> None:
    """Fill `w.left` from the rows `begin:end`."""
    cells, amount, target, pack = w.cells, w.amount, w.target, s.pack
    for i in range(u64(begin), u64(end)):
        cells[u64((class_of(rows[i]) >> pack) * ROW + s.lane_of[codes[i]])] += amount[i]
    if s.n_classes == 0:
        for i in range(u64(begin), u64(end)):
            cells[u64(TARGET * ROW + s.lane_of[codes[i]])] += target[i]
    if s.count_channel >= 0:
        for i in range(u64(begin), u64(end)):
            cells[u64(s.count_channel * ROW + s.lane_of[codes[i]])] += rows[i] & MAX_DRAWS
    for channel in range(s.n_channels):
        running = 0
        for lane in range(n + 1):
            running += cells[u64(channel * ROW + lane)]
            cells[u64(channel * ROW + lane)] = 0
            w.left[u64(channel * ROW + lane)] = running


@compiled
def _add_impurities(rows: Array, sums: Array, left: Array, n: int, root: float, s: Record) -> None:
    """Fold one environment's own G into the time-robust score and the decrease in impurity."""
    if s.n_classes:
        weight, impurity = class_impurities(left, n, s.inside, s)
    else:
        squares = 0
        for i in range(len(rows)):
            squares += draws_of(rows[i]) * sums[row_of(rows[i]), SQUARE]
        weight, total = float(left[u64(WEIGHT * ROW + n)]), float(left[u64(TARGET * ROW + n)])
        impurity = variance(weight, total, float(squares), s.square_unit)
        target_impurities(left, n, impurity, s.inside)
    share = weight / root
    if s.criterion == _WORST_ENV:
        for lane in range(n):
            s.base[lane] = larger(s.base[lane], s.inside[lane])
            s.decrease[lane] = smaller(s.decrease[lane], share * (impurity - s.inside[lane]))
    else:
        for lane in range(n):
            s.base[lane] += s.inside[lane]
            s.decrease[lane] += share * (impurity - s.inside[lane])


@inline
def _add_class_losses(left: Array, folds: Array, n: int, s: Record) -> None:
    pack, one, two = s.pack, s.one, s.n_classes == 2
    reference = 0 if two else s.reference
    n0 = class_weight(left, reference, n, pack)
    for k in range(s.n_classes):
        n1 = class_weight(left, k, n, pack)
        if k == reference or (not two and n0 * n1 == 0.0):
            continue
        if s.criterion == _STABLE:
            for lane in range(n):
                l1, l0 = (
                    class_weight(left, k, lane, pack),
                    class_weight(left, reference, lane, pack),
                )
                _store(folds, k, lane, odds_add(_load(folds, k, lane), l1, n1, l0, n0, one))
        else:
            for lane in range(n):
                l1, l0 = (
                    class_weight(left, k, lane, pack),
                    class_weight(left, reference, lane, pack),
                )
                _store(folds, k, lane, ratio_add(_load(folds, k, lane), l1, n1, l0, n0, one))


@compiled
def _add_target_losses(left: Array, folds: Array, n: int, s: Record) -> None:
    if s.criterion == _STABLE:
        for lane in range(n):
            sl, wl, sr, wr = target_sums(left, lane, n)
            _store(folds, 0, lane, contrast_add(_load(folds, 0, lane), sl, wl, sr, wr))
    else:
        for lane in range(n):
            sl, wl, sr, wr = target_sums(left, lane, n)
            _store(folds, 0, lane, shift_add(_load(folds, 0, lane), sl, wl, sr, wr))


@inline
def _loss(fold: Fold, s: Record) -> float:
    if s.criterion != _STABLE:
        return ratio_loss(fold) if s.n_classes else shift_loss(fold)
    if s.n_classes:
        return odds_loss(fold, s.impurity, s.weight, s.noise * s.one)
    return contrast_loss(fold, s.impurity, s.weight, s.noise * s.one)


@compiled
def _finish_losses(folds: Array, totals: Array, n: int, s: Record) -> None:
    """Write `s.loss`, and clear the folds for their next use."""
    many = s.n_classes > 2
    for k in range(s.n_classes if s.n_classes else 1):
        if (totals[k] == 0 or k == s.reference) if many else (k == 0 and s.n_classes == 2):
            continue
        share = totals[k] / (s.weight - totals[u64(s.reference)]) if many else 1.0
        for lane in range(n):
            s.loss[lane] += share * _loss(_load(folds, k, lane), s)
            _store(folds, k, lane, (0.0, 0.0, 0.0, 0.0))


@compiled
def _drop_beaten(folds: Array, penalties: Array, best: Array, n: int, s: Record) -> int:
    """Close up the lanes that can still win, and return their number.

    The ratio loss and the worst impurity only grow as environments are added. So a lane that is
    behind for every penalty part of the way through has lost.
    """
    ratio = s.penalised and s.criterion == _INVARIANT and s.n_classes == 2
    for lane in range(n):
        s.loss[lane] = ratio_loss(_load(folds, 1, lane)) if ratio else 0.0
        s.inside[lane] = -1.0
    for p in range(s.first_penalty, s.stop_penalty):
        for lane in range(n):
            base = s.base[lane] if s.criterion == _WORST_ENV else s.impurities[lane]
            if base + penalties[u64(p)] * s.loss[lane] <= best[u64(p)].score:
                s.inside[lane] = 1.0
    kept = 0
    for lane in range(n):
        s.renumbered[lane], s.loss[lane] = kept, 0.0
        at, fold = u64(kept), _load(folds, 1, lane)
        _store(folds, 1, lane, (0.0, 0.0, 0.0, 0.0))
        if s.inside[lane] > 0.0 and s.fewest[lane] >= s.min_samples_env:
            s.candidate[at], s.impurities[at] = s.candidate[lane], s.impurities[lane]
            s.fewest[at], s.decrease[at], s.base[at] = (
                s.fewest[lane],
                s.decrease[lane],
                s.base[lane],
            )
            _store(folds, 1, kept, fold)
            kept += 1
    s.renumbered[u64(n)] = kept
    for code in range(N_CODES):
        s.lane_of[code] = s.renumbered[s.lane_of[code]]
    return kept


@compiled
def score_across(
    rows: Array,
    codes: Array,
    sums: Array,
    totals: Array,
    penalties: Array,
    n: int,
    w: Workspace,
    s: Record,
) -> int:
    """Fill `s.base` (time-robust scores), `s.loss`, `s.fewest` and `s.decrease` for n lanes.

    Lanes may drop out on the way. Return how many are left.
    """
    prunes = s.n_classes == 2 and s.criterion != _MEAN_ENV
    worst = s.criterion == _WORST_ENV
    for lane in range(n):
        s.fewest[lane] = math.inf
        s.decrease[lane] = math.inf if worst else 0.0
        s.base[lane] = s.loss[lane] = 0.0
    begin = 0
    for env in range(s.n_envs):
        end = w.env_end[env]
        _sum_left(rows, codes, begin, end, n, w, s)
        if s.min_samples_env > 0:
            smaller_children(w.left, n, s.count_channel, s)
            for lane in range(n):
                s.fewest[lane] = smaller(s.fewest[lane], s.rows[lane])
        if time_robust(s) or s.min_decrease > 0.0:
            root = w.root_weight[env_of(rows[u64(begin)])]
            _add_impurities(rows[begin:end], sums, w.left, n, root, s)
        if s.penalised:
            if s.n_classes:
                _add_class_losses(w.left, w.folds, n, s)
            else:
                _add_target_losses(w.left, w.folds, n, s)
        begin, done = end, env + 1
        if prunes and n > 8 and done >= 4 and done & env == 0 and 2 * done <= s.n_envs:
            n = _drop_beaten(w.folds, penalties, w.best, n, s)
            if n == 0:
                return 0
    if s.penalised:
        _finish_losses(w.folds, totals, n, s)
    if not worst:
        for lane in range(n):
            s.base[lane] /= s.n_envs
            s.decrease[lane] /= s.n_envs
    return n
