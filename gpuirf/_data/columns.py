"""Turn a table's columns into numbers, the same way at fit and at prediction."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._types import Array, Matrix, on_device

from . import column_checks as checks
from .text import CATEGORY, DATE, DURATION, NUMBER
from .values import factorize, is_ordered, kind_of, spellings, to_numbers, without_backing

__all__ = ["CATEGORY", "DATE", "DURATION", "NUMBER", "Columns", "column_names", "read_columns"]

MAX_CATEGORIES = 1_000_000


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

    def encode(self, X: Matrix | pd.DataFrame, *, quiet: bool = False) -> Matrix:
        """The float matrix for a table with the fit's columns, in the fit's order."""
        if self._all_numbers and not isinstance(X, pd.DataFrame):
            return X
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.get() if on_device(X) else X)
        dtypes = set(frame.dtypes)
        if self._all_numbers and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
            return frame.to_numpy(np.float32 if dtypes == {np.dtype("f4")} else np.float64)
        matrix = np.empty(frame.shape, order="F")
        for j, (name, given) in enumerate(frame.items()):
            name, column = self.names[j] if self.names else name, without_backing(given)
            if self.kinds[j] == CATEGORY:
                matrix[:, j] = self._encode_categories(j, name, column, quiet)
            else:
                matrix[:, j] = to_numbers(name, column, self.kinds[j])
        return matrix

    def _encode_categories(self, j: int, name: Any, column: pd.Series, quiet: bool) -> Array:
        if j in self.ordered and is_ordered(column):
            codes, values = column.cat.codes.to_numpy(), column.cat.categories.tolist()
            found = pd.Series(self._look_up(j, values))
            if not found.dropna().is_monotonic_increasing and not quiet:
                checks.warn_of_order(name, values, self.categories[j])
            numbers = found.ffill().bfill().to_numpy()  # a new grade acts as its neighbour
        else:
            codes, values = factorize(name, column)
            numbers = self._look_up(j, values)
        if self.categories[j] and not quiet:
            self._check_labels(j, name, codes, values, np.isnan(numbers))
        return np.append(numbers, np.nan)[codes]

    def _check_labels(
        self, j: int, name: Any, codes: Array, values: list[Any], unseen: Array
    ) -> None:
        """Warn where the rows' labels may not mean what they meant at the fit."""
        counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(values) + 1)
        n_gaps, counts = counts[0], counts[1:]
        if marks := self._gap_marks[j]:
            n_gaps += sum(
                counts[i] for i in np.flatnonzero(unseen) if checks.gap_marks([values[i]])
            )
            lost = [mark for mark in marks if j not in self.with_gaps or mark not in values]
            if n_gaps and lost:
                checks.warn_of_gaps(name, n_gaps, lost[0])
        numbers = (value for value in values if isinstance(value, Real | np.bool_))
        if (odd := next((v for v in numbers if v in self._respellable[j]), None)) is not None:
            checks.warn_of_lost_spelling(name, odd, self._respellable[j][odd])
        elif unseen.any():
            checks.warn_of_unseen(name, values, counts, unseen, self.categories[j])

    def _look_up(self, j: int, values: list[Any]) -> Array:
        known = self._numbers[j]
        return np.array(
            [next((known[s] for s in spellings(v) if s in known), np.nan) for v in values], float
        )

    @cached_property
    def _all_numbers(self) -> bool:
        return set(self.kinds) == {NUMBER}

    @cached_property
    def _numbers(self) -> dict[int, dict[str, int]]:
        return {j: {v: i for i, v in enumerate(labels)} for j, labels in self.categories.items()}

    @cached_property
    def _gap_marks(self) -> dict[int, list[str]]:
        return {j: checks.gap_marks(labels) for j, labels in self.categories.items()}

    @cached_property
    def _respellable(self) -> dict[int, dict[Any, str]]:
        return {j: checks.respellable(labels) for j, labels in self.categories.items()}


def read_columns(X: Matrix | pd.DataFrame, rows: Array | slice) -> Columns:
    """Learn the columns from `X[rows]`. Categories with no declared order are sorted as text."""
    if not isinstance(X, pd.DataFrame):
        return Columns(None, (NUMBER,) * X.shape[1], {})
    names, kinds, categories, ordered, with_gaps = column_names(X), [], {}, [], []
    for j, (name, whole) in enumerate(X.items()):
        column = without_backing(whole.iloc[rows])
        kinds.append(kind_of(name, column))
        if kinds[j] == CATEGORY:
            categories[j] = _read_categories(name, column)
            if is_ordered(column):
                ordered.append(j)
            if checks.gap_marks(categories[j]) and column.hasnans:
                with_gaps.append(j)
        elif kinds[j] == NUMBER and names:
            checks.check_numbers(name, column)
    return Columns(names, tuple(kinds), categories, tuple(ordered), tuple(with_gaps))


def column_names(X: pd.DataFrame) -> tuple[str, ...] | None:
    """The column labels as text, or None if they are mere positions: whole numbers, ascending."""
    if infer_dtype(X.columns) == "integer" and X.columns.is_monotonic_increasing:
        return None
    return tuple(map(str, X.columns))


def _read_categories(name: Any, column: pd.Series) -> tuple[str, ...]:
    codes, values = factorize(name, column)
    if is_ordered(column):
        values = column.cat.categories.tolist()  # with those that no row has yet
    if len(values) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(values):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Drop it if it is an identifier, or merge the rare ones."
        )
    labels = [spellings(value)[0] for value in values]
    if is_ordered(column):
        return tuple(dict.fromkeys(labels))
    counts = np.bincount(codes[codes >= 0])
    if isinstance(column.dtype, pd.CategoricalDtype):
        checks.warn_of_identifier(name, counts)
    else:
        checks.check_text(name, labels, counts)
    return tuple(sorted(set(labels)))
