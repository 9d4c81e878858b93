"""Turn a table's columns into numbers, the same way at fit and at prediction."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._model.limits import FEWEST_ROWS
from gpuirf._types import Array, Matrix, on_device
from gpuirf._warnings import warn

from . import column_checks as checks
from .text import CATEGORY, DATE, DURATION, NUMBER
from .values import factorize, is_ordered, kind_of, spellings, to_numbers, without_backing

__all__ = ["CATEGORY", "DATE", "DURATION", "NUMBER", "Columns", "column_names", "read_columns"]

MAX_CATEGORIES = 1_000_000
_LONGEST_SCALE = 24
POOL = "(rare labels)"
# A further order of one feature's categories: the feature, then each category's rank, and last that
# of a missing one. Ranks may tie.
Ranking = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class Columns:
    """What each feature was at fit."""

    names: tuple[str, ...] | None
    kinds: tuple[str, ...]
    # By feature: its categories, as text. A category's number is its index here.
    categories: dict[int, tuple[str, ...]]
    # The features whose categories are in an order that the user declared.
    ordered: tuple[int, ...] = ()
    # The features that had missing values beside a label such as NA, which is thus not their mark.
    with_gaps: tuple[int, ...] = ()
    # By feature: the number of the category that takes every label which is not listed, and the
    # share of the rows that is expected there. Without a pool, such labels count as missing.
    pools: dict[int, tuple[int, float]] = field(default_factory=dict)
    # Each is one more column of the trees' matrix, after the features.
    rankings: tuple[Ranking, ...] = ()

    @property
    def sources(self) -> Array:
        """For each column of the trees' matrix, the feature that it is made from."""
        return np.array([*range(len(self.kinds)), *(j for j, _ in self.rankings)], np.intp)

    def by_feature(self, amounts: Array, axis: int = 0) -> Array:
        """Amounts for the columns of the trees' matrix, added up for each feature."""
        amounts = np.moveaxis(amounts, axis, 0)
        total = amounts[: len(self.kinds)].copy()
        np.add.at(total, self.sources[len(total) :], amounts[len(total) :])
        return np.moveaxis(total, 0, axis)

    def reordered(self, j: int, order: list[int]) -> Self:
        """With the categories of feature `j` in that order."""
        pools, labels = dict(self.pools), tuple(self.categories[j][i] for i in order)
        if j in pools:
            pools[j] = order.index(pools[j][0]), pools[j][1]
        return replace(self, categories=self.categories | {j: labels}, pools=pools)

    def with_labels(self, j: int, labels: Iterable[str], pooled_share: float) -> Self:
        """With these categories for feature `j`, and after them a pool if it has any share."""
        labels, pools = tuple(labels), {k: pool for k, pool in self.pools.items() if k != j}
        if pooled_share:
            labels, pools[j] = (*labels, POOL), (len(labels), pooled_share)
        return replace(self, categories=self.categories | {j: labels}, pools=pools)

    def encode(self, X: Matrix | pd.DataFrame, *, quiet: bool = False) -> Matrix:
        """The trees' float matrix, for a table with the fit's columns in the fit's order."""
        if self._all_numbers and not isinstance(X, pd.DataFrame):
            return X
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.get() if on_device(X) else X)
        dtypes = set(frame.dtypes)
        if self._all_numbers and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
            return frame.to_numpy(np.float32 if dtypes == {np.dtype("f4")} else np.float64)
        matrix = np.empty((len(frame), frame.shape[1] + len(self.rankings)), order="F")
        for j, (name, given) in enumerate(frame.items()):
            name, column = self.names[j] if self.names else name, without_backing(given)
            if self.kinds[j] == CATEGORY:
                matrix[:, j] = self._encode_categories(j, name, column, quiet)
            else:
                matrix[:, j] = to_numbers(name, column, self.kinds[j])
        for k, (j, ranks) in enumerate(self.rankings, len(self.kinds)):
            matrix[:, k] = np.take(ranks, np.nan_to_num(matrix[:, j], nan=-1).astype(np.intp))
        return matrix

    def _encode_categories(self, j: int, name: Any, column: pd.Series, quiet: bool) -> Array:
        graded = j in self.ordered and is_ordered(column)
        codes, values = _codes_and_values(name, column, graded)
        known, spelled = self.known[j], [spellings(value) for value in values]
        found = pd.Series([next((known[s] for s in own if s in known), np.nan) for own in spelled])
        unknown = found.isna().to_numpy() & np.array([own[0] != "" for own in spelled], bool)
        if known and not quiet:
            self._check_labels(j, name, codes, values, unknown & (not graded))
        if graded and not found.dropna().is_monotonic_increasing and not quiet:
            warn(
                f"Column {name!r} now declares the order {values[:10]}, but the model keeps the "
                f"order of the fit, {list(known)[:10]}. Declare that one, or fit again."
            )
        stand_in = found.ffill().bfill() if graded else self.pools.get(j, (np.nan,))[0]
        return np.append(np.where(unknown, stand_in, found).astype(float), np.nan)[codes]

    def _check_labels(
        self, j: int, name: Any, codes: Array, values: list[Any], unknown: Array
    ) -> None:
        """Whether the rows' labels mean what they meant at the fit."""
        counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(values) + 1)
        n_missing, counts = counts[0], counts[1:]
        if marks := self._missing_marks[j]:
            others = {*checks.missing_marks(values)} - {*marks}
            n_missing += sum(n for n, value in zip(counts, values, strict=True) if value in others)
            lost = [mark for mark in marks if j not in self.with_gaps or mark not in values]
            if n_missing and lost:
                checks.warn_of_missing(name, n_missing, lost[0])
        checks.refuse_lost_spelling(name, values, self._respellable[j])
        if unknown.any():
            by_label = pd.Series(counts, pd.Index(values, object, tupleize_cols=False))[unknown]
            share = self.pools.get(j, (0, 0.0))[1]
            checks.check_unseen(name, by_label, int(counts.sum()), list(self.known[j]), share)

    @cached_property
    def _all_numbers(self) -> bool:
        return set(self.kinds) == {NUMBER}

    @cached_property
    def known(self) -> dict[int, dict[str, int]]:
        """By feature, each label's number. The pool has no label, whatever it is shown as."""
        return {
            j: {label: i for i, label in enumerate(labels) if i != self.pools.get(j, (-1,))[0]}
            for j, labels in self.categories.items()
        }

    @cached_property
    def _missing_marks(self) -> dict[int, list[str]]:
        return {j: checks.missing_marks(labels) for j, labels in self.categories.items()}

    @cached_property
    def _respellable(self) -> dict[int, dict[Any, str]]:
        return {j: checks.respellable(labels) for j, labels in self.categories.items()}


class Summary(NamedTuple):
    """What some rows hold in one column."""

    kind: str
    n_rows: int
    counts: Any = None  # for labels, as from `count_labels`
    declared: bool = False  # whether its dtype is a category
    ordered: bool = False
    empty: bool = False  # whether it has no value, so that its kind shows nothing


def read_columns(X: Matrix | pd.DataFrame, rows: Array | slice) -> Columns:
    """Learn the columns from `X[rows]`. Categories with no declared order are sorted as text."""
    if not isinstance(X, pd.DataFrame):
        return Columns(None, (NUMBER,) * X.shape[1], {})
    names = column_names(X)
    summaries = ((name, summarise(name, own.iloc[rows], bool(names))) for name, own in X.items())
    return learn_columns(names, summaries)


def summarise(name: Any, column: pd.Series, named: bool) -> Summary:
    column = without_backing(column)
    if (kind := kind_of(name, column)) == CATEGORY:
        counts = count_labels(name, column)
        return Summary(kind, len(column), counts, column.dtype == "category", is_ordered(column))
    if kind == NUMBER and named:
        checks.check_numbers(name, column)
    return Summary(kind, len(column))


def learn_columns(
    names: tuple[str, ...] | None, summaries: Iterable[tuple[Any, Summary]]
) -> Columns:
    columns, kinds = Columns(names, (), {}), []
    for j, (name, (kind, n_rows, counts, declared, ordered, _)) in enumerate(summaries):
        as_text = kind == CATEGORY and not declared
        kinds.append(DATE if as_text and checks.holds_dates(name, counts) else kind)
        if kinds[j] == CATEGORY:
            checks.warn_of_rare_labels(name, counts)
            if ordered:
                columns = replace(columns, ordered=(*columns.ordered, j))
            columns = learn_labels(columns, j, counts)
            if checks.missing_marks(columns.categories[j]) and counts.sum() < n_rows:
                columns = replace(columns, with_gaps=(*columns.with_gaps, j))
    return replace(columns, kinds=tuple(kinds))


def column_names(X: pd.DataFrame) -> tuple[str, ...] | None:
    """The column labels as text, or None if they are mere positions: whole numbers, ascending."""
    if infer_dtype(X.columns) == "integer" and X.columns.is_monotonic_increasing:
        return None
    return tuple(map(str, X.columns))


def count_labels(name: Any, column: pd.Series) -> pd.Series:
    """The rows of each label, in any declared order. Empty text is no label, but missing."""
    codes, values = _codes_and_values(name, column, is_ordered(column))
    check_label_count(name, len(values))
    labels = pd.Index([spellings(value)[0] for value in values], object)
    counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(labels)), labels)
    return counts.groupby(level=0, sort=False).sum().drop("", errors="ignore")


def check_label_count(name: Any, n_labels: int) -> None:
    if n_labels > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {n_labels:,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Drop it if it is an identifier, or merge the rare ones."
        )


def learn_labels(columns: Columns, j: int, counts: pd.Series) -> Columns:
    """Keep the labels that enough rows have, and pool the rest. A pool that is rare is left out.

    A short, declared scale is kept whole, used or not, so it shows nothing of the rows. A long one
    may be a list of names, and its rare grades act as their neighbours.
    """
    labels, n_rare = counts.index[counts >= FEWEST_ROWS], counts[counts < FEWEST_ROWS].sum()
    if j in columns.ordered:
        is_a_scale = len(counts) <= _LONGEST_SCALE and 2 * n_rare <= counts.sum()
        return columns.with_labels(j, counts.index if is_a_scale else labels, 0.0)
    share = float(n_rare / counts.sum()) if n_rare >= FEWEST_ROWS else 0.0
    return columns.with_labels(j, sorted(labels), share)


def _codes_and_values(name: Any, column: pd.Series, declared: bool) -> tuple[Array, list[Any]]:
    if declared:  # with the grades that no row has
        return column.cat.codes.to_numpy(), column.cat.categories.tolist()
    return factorize(name, column)
