"""Further rankings of a column's labels, so that thresholds can group them in more than one way.

A column's own rank sorts its labels by mean target. That cannot bring together the products that
respond alike to their price. So a small pilot booster is fitted, and the labels are also sorted by
what it misses: by their mean residual, or by their residuals' slope on another column. Each such
ranking is one more column for the trees, after the user's.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gpuirf._backends.protocol import MISSING_CODE, Criterion
from gpuirf._data.columns import Ranking
from gpuirf._model.fitted import Fitted
from gpuirf._types import Array, on_host

from .boosting import TreeSum, grow_booster
from .losses import Loss
from .sampling import binned, observations, regrouped, sample_rows, with_columns
from .settings import BoostSettings, TreeSettings
from .training import Training
from .validation import LEAST_ROWS, SAMPLE_ROWS, Checkpoint, Fold, InnerCV, Job, OutOfFold

_FEWEST_LABELS = 5  # two or three splits on the column's own rank make any group of fewer
_MOST_RANKINGS = 10
# A ranking must explain this share of the residuals, and so many standard errors more than chance.
_LEAST_SHARE, _STANDARD_ERRORS = 0.002, 3.0
_RECURRING = 0.5  # the share of that which must recur from one environment to another
# Bounds on the time: the rows that rank the labels, and the columns and classes that are searched.
_MOST_ROWS, _MOST_PARTNERS, _MOST_OUTPUTS = 250_000, 64, 8
_PILOT_ROUNDS, _PILOT_RATE, _PILOT_DEPTH = 10, 0.4, 3


class Ranker:
    """Finds the further rankings of one training set, and of each of its inner folds."""

    def __init__(self, training: Training, loss: Loss, kept: Array) -> None:
        """`kept` marks the columns that may be ranked, and that a slope may be on."""
        columns, features = training.columns, np.flatnonzero(kept)
        self._loss, self._features = loss, features
        self._ranked = [
            j
            for j in features.tolist()
            if len(columns.categories.get(j, ())) >= _FEWEST_LABELS and j not in columns.ordered
        ]
        self.rankings: list[Ranking] = []  # from all the rows
        if self._ranked and len(training.y) >= LEAST_ROWS:
            self._rows = sample_rows(training, _MOST_ROWS)
            self._sample = sample_rows(self._rows, SAMPLE_ROWS)
            self.rankings = self._learn(np.ones(len(training.X), bool))

    def of_fold(self, cv: InnerCV, fold: Fold) -> list[Ranking]:
        """Its validation rows play no part, in the pilot or in the choice or in the order."""
        allowed = np.ones(len(self._rows.X), bool)
        dealt = self._rows if cv.by_environment else cv.sample
        allowed[dealt.order] = fold.train[dealt.env_of_rows()]
        return self._learn(allowed)

    def jobs(
        self, cv: InnerCV, settings: BoostSettings, seed: int, features: Array, most_steps: float
    ) -> list[Job[OutOfFold]]:
        """As `InnerCV.jobs`, for a booster that has each fold's own rankings."""
        jobs = []
        for fold in cv.folds:
            sample, more = with_rankings(cv.sample, features, self.of_fold(cv, fold))
            jobs += replace(cv, sample=sample, folds=[fold]).jobs(settings, seed, more, most_steps)
        return jobs

    def _learn(self, allowed: Array) -> list[Ranking]:
        """From the marked rows of X. A sample proposes rankings, and all the rows check them."""
        if not allowed[self._sample.order].any():
            return []
        sample, rows = (_part(own, allowed) for own in (self._sample, self._rows))
        trees = TreeSettings(Criterion.STABLE, 1, 0.0, _PILOT_DEPTH, None, bootstrap=False)
        settings = BoostSettings(self._loss, trees, _PILOT_RATE, None, _PILOT_ROUNDS, 0.0, False)
        pilot = grow_booster(sample, settings, 0, self._features, lambda: None)
        importance = pilot.forest.importances(len(sample.columns.kinds), 1.0)[self._features]
        partners = self._features[np.argsort(-importance, kind="stable")[:_MOST_PARTNERS]]
        residuals = _Residuals(observations(sample), self._ranked, pilot, self._loss)
        if not (proposed := residuals.propose(partners)):
            return []
        residuals, rankings = _Residuals(rows, self._ranked, pilot, self._loss), []
        for proposal in proposed:
            share, slopes = residuals.take_out(proposal)
            if share:
                rankings.append((proposal.column, _ranks(slopes)))
        return rankings[:_MOST_RANKINGS]


class _Proposal(NamedTuple):
    column: int
    output: int
    partner: int | None = None  # the column that the slope is on; None for the labels' levels


class _Labels(NamedTuple):
    """One column's labels in some rows. A cell is the rows of one label in one environment."""

    of_row: Array
    cell_sums: sparse.csc_array  # (cells, rows)
    label_sums: sparse.csc_array  # (labels, cells)

    @staticmethod
    def of(rows: Training, j: int) -> "_Labels":
        labels, n_labels = _labels(rows, j), len(rows.columns.categories[j]) + 1
        cell, keys = pd.factorize(rows.env_of_rows() * n_labels + labels)
        return _Labels(labels, _summing(cell, len(keys)), _summing(keys % n_labels, n_labels))

    def fit(self, pull: Array, size: Array, weight: Array) -> tuple[Array, Array]:
        """For each partner, the share of the residuals that the labels explain, and their slopes.

        `pull` and `size` are (rows, partners), and a label's slope is the ratio of their sums. The
        share is 0 if it is small, may be chance, or is not repeated in other environments. The
        slopes are shrunk toward 0.
        """
        cells = [self.cell_sums @ own for own in (pull, size, pull**2, weight * size)]
        pull, size, scatter, spread = (self.label_sums @ own for own in cells)
        noise = _ratio(scatter.sum(axis=0), spread.sum(axis=0))
        # If no label had a slope, the square of its pull would on average be its scatter. One whose
        # rows happen to agree, as with a rare target, is still as noisy as the rest.
        gain = _ratio(pull**2 - scatter, size).sum(axis=0)
        error = np.sqrt(2 * (_ratio(np.maximum(scatter, noise * spread), size) ** 2).sum(axis=0))
        variance = _ratio(gain.clip(0), size.sum(axis=0))  # of the true slopes
        slopes = _ratio(variance * pull, variance * size + noise * _ratio(spread, size))
        # The products of a label's different cells show how much of that variance recurs.
        seen, possible = (
            _ratio(whole**2 - self.label_sums @ parts**2, size).sum(axis=0)
            for whole, parts in zip((pull, size), cells, strict=False)
        )
        share, recurs = _ratio(gain, noise * weight.sum()), seen >= _RECURRING * variance * possible
        return share * (recurs & (share > _LEAST_SHARE) & (gain > _STANDARD_ERRORS * error)), slopes


class _Residuals:
    """What the pilot misses in some rows, as gradients and Hessians (rows, outputs)."""

    def __init__(self, rows: Training, ranked: list[int], pilot: TreeSum, loss: Loss) -> None:
        self._bins, self._weight = rows.table.bins, rows.row_weights()[:, None]
        by_code = np.pad(self._bins.low, [(0, 0), (0, 1)], constant_values=np.nan)
        X = by_code[np.arange(len(by_code)), self._bins.codes]
        outputs = pilot.forest.parts(len(pilot.base))
        sums = np.hstack([trees.n_trees * rows.backend.predict(trees, X) for trees in outputs])
        gradient, hessian = loss.derivatives(rows.y.astype(np.float64), pilot.base + sums)
        self._gradient = gradient / (np.abs(gradient).max() or 1.0)
        self._hessian = hessian / (hessian.max() or 1.0)
        self._labels = {j: _Labels.of(rows, j) for j in ranked}

    def propose(self, partners: Array) -> list[_Proposal]:
        """The most promising rankings. Those by level come first, or they would pass for slopes."""
        values, shares = np.column_stack([self._values(k) for k in partners]), {}
        hardest = np.argsort(-(self._weight * self._hessian).sum(axis=0), kind="stable")
        for output in hardest[:_MOST_OUTPUTS]:
            for j in self._labels:
                shares[_Proposal(j, output)] = self.take_out(_Proposal(j, output))[0]
            terms = self._terms(output, values)
            for j, labels in self._labels.items():
                found = zip(partners, labels.fit(*terms)[0], strict=True)
                shares |= {_Proposal(j, output, k): share for k, share in found if k != j}
        best = sorted(filter(shares.get, shares), key=lambda own: -round(shares[own], 9))
        return sorted(best[: 2 * _MOST_RANKINGS], key=lambda own: own.partner is not None)

    def take_out(self, proposal: _Proposal) -> tuple[float, Array]:
        """`_Labels.fit` for one proposal. What it explains is removed from the residuals."""
        (j, output, partner), ones = proposal, np.ones(len(self._weight))
        x, labels = ones if partner is None else self._values(partner), self._labels[j]
        share, slopes = labels.fit(*self._terms(output, x[:, None]))
        self._gradient[:, output] += self._hessian[:, output] * x * slopes[labels.of_row, 0]
        return float(share[0]), slopes[:, 0]

    def _values(self, j: int) -> Array:
        """A column's centred ranks. A missing value is in the middle."""
        weight = self._bins.weight[j, :MISSING_CODE]
        by_code = (np.cumsum(weight) - weight / 2) / max(weight.sum(), 1) - 0.5
        return np.append(by_code * weight.any(), 0.0)[self._bins.codes[:, j]]

    def _terms(self, output: int, x: Array) -> tuple[Array, Array, Array]:
        """The arguments of `_Labels.fit`, without the slope that all the labels share."""
        pull = -self._weight * self._gradient[:, [output]] * x
        size = self._weight * self._hessian[:, [output]] * x**2
        return pull - size * _ratio(pull.sum(axis=0), size.sum(axis=0)), size, self._weight


def _summing(group: Array, n_groups: int) -> sparse.csc_array:
    """The matrix that adds up the rows of each group."""
    n = len(group)
    return sparse.csc_array((np.ones(n), group, np.arange(n + 1)), (n_groups, n))


def _ratio(above: Array, below: Array) -> Array:
    return above / np.where(below > 0, below, np.inf)


def _ranks(effects: Array) -> tuple[int, ...]:
    """Rounding lets equal effects tie, whatever the order in which they were summed."""
    rounded = (effects / np.abs(effects).max()).round(9)
    return tuple(np.unique(rounded, return_inverse=True)[1].tolist())


def _part(training: Training, allowed: Array) -> Training:
    """The rows that are marked in X."""
    rows = np.flatnonzero(allowed[training.order])
    envs, env = np.unique(training.env_of_rows()[rows], return_inverse=True)
    return regrouped(training, rows, env, training.envs[envs])


def _labels(training: Training, j: int) -> Array:
    """Each row's label, with the missing one last. A code would not do: labels may share one."""
    numbers = on_host(training.X[:, j])[training.order]
    return np.nan_to_num(numbers, nan=len(training.columns.categories[j])).astype(np.intp)


def with_rankings(
    training: Training, features: Array, rankings: Sequence[Ranking]
) -> tuple[Training, Array]:
    """The training set with a column for each ranking, and `features` with those of their own."""
    if not rankings:
        return training, features
    ranks = [np.array(own, np.float32)[_labels(training, j)] for j, own in rankings]
    first = len(training.columns.kinds)
    more = [k for k, (j, _) in enumerate(rankings, first) if j in features]
    bins = binned(training, np.column_stack(ranks), training.settings.max_bins)
    return with_columns(training, bins), np.array([*features, *more], np.intp)


def grow_with_rankings(
    training: Training,
    settings: BoostSettings,
    seed: int,
    rankings: Sequence[Ranking],
    features: Array,
    checkpoint: Checkpoint,
) -> TreeSum:
    """`grow_booster` as a job. On a cluster, the further columns are made where they are used."""
    training, features = with_rankings(training, features, rankings)
    after_round = partial(checkpoint, 1 / (settings.n_rounds or 1))
    return grow_booster(training, settings, seed, features, after_round)


def keep_used_rankings(fitted: Fitted, rankings: Sequence[Ranking]) -> Fitted:
    """The record with those of `rankings` that its trees split on, numbered without gaps."""
    if not rankings:
        return fitted
    first, feature = len(fitted.columns.kinds), fitted.forest.feature.copy()
    further = feature >= first
    used, feature[further] = np.unique(feature[further], return_inverse=True)
    feature[further] += first
    columns = replace(fitted.columns, rankings=tuple(rankings[j - first] for j in used))
    return replace(fitted, columns=columns, forest=replace(fitted.forest, feature=feature))
