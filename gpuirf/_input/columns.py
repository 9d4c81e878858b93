"""Turn a table's columns into numbers, the same way at fit and at prediction."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

from gpuirf._types import Array, Matrix, on_device

from .text import CATEGORY, DATE, DURATION, LOOKS_LIKE_A_NUMBER, NUMBER, kind_of_text

MAX_CATEGORIES = 1_000_000

_KIND_OF_DTYPE = {**dict.fromkeys("biuf", NUMBER), "M": DATE, "m": DURATION}
_KIND_OF_OBJECTS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], NUMBER),
    **dict.fromkeys(["datetime", "datetime64", "date", "period"], DATE),
    **dict.fromkeys(["timedelta", "timedelta64", "time"], DURATION),
}


@dataclass(frozen=True)
class Columns:
    """What each feature was at fit."""

    names: tuple[str, ...] | None
    kinds: tuple[str, ...]
    # By feature: its categories, as text. A category's number is its index here.
    categories: dict[int, tuple[str, ...]]
    # The features whose categories are in an order that the user declared.
    ordered: tuple[int, ...] = ()

    def encode(self, X: Matrix | pd.DataFrame) -> Matrix:
        """The float matrix for a table with the fit's columns, in the fit's order."""
        if self._all_numbers and not isinstance(X, pd.DataFrame):
            return X
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.get() if on_device(X) else X)
        dtypes = set(frame.dtypes)
        if self._all_numbers and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
            return frame.to_numpy(np.float32 if dtypes == {np.dtype("f4")} else np.float64)
        matrix = np.empty(frame.shape, order="F")
        for j, (name, column) in enumerate(frame.items()):
            if self.kinds[j] == CATEGORY:
                codes, labels = _factorize(name, column)
                numbers = [self._numbers[j].get(label, np.nan) for label in labels]
                matrix[:, j] = np.array([*numbers, np.nan])[codes]
            else:
                matrix[:, j] = _to_numbers(name, column, self.kinds[j])
        return matrix

    @cached_property
    def _all_numbers(self) -> bool:
        return set(self.kinds) == {NUMBER}

    @cached_property
    def _numbers(self) -> dict[int, dict[str, int]]:
        return {j: {v: i for i, v in enumerate(labels)} for j, labels in self.categories.items()}


def read_columns(
    X: Matrix | pd.DataFrame, rows: Array | slice, y: Array, n_classes: int, weight: Array | None
) -> Columns:
    """Learn the columns from `X[rows]`, whose class indices or targets are `y`."""
    if not isinstance(X, pd.DataFrame):
        return Columns(None, (NUMBER,) * X.shape[1], {})
    kinds, categories = [], {}
    for j, (name, whole) in enumerate(X.items()):
        column = whole.iloc[rows]
        kinds.append(_kind_of(name, column))
        if kinds[j] == CATEGORY:
            categories[j] = _order_categories(name, column, y, n_classes, weight)
    return Columns(column_names(X), tuple(kinds), categories)


def column_names(X: pd.DataFrame) -> tuple[str, ...] | None:
    """The column labels as text, or None if they are mere positions: whole numbers, ascending."""
    if infer_dtype(X.columns) == "integer" and X.columns.is_monotonic_increasing:
        return None
    return tuple(map(str, X.columns))


def _kind_of(name: Any, column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {name!r}. Take its real part.")
    if column.dtype.kind in _KIND_OF_DTYPE:
        return _KIND_OF_DTYPE[column.dtype.kind]
    return _KIND_OF_OBJECTS.get(infer_dtype(column.dropna().to_numpy(object)), CATEGORY)


def _to_numbers(name: Any, column: pd.Series, kind: str) -> Array:
    """Numbers as they are, dates as seconds since 1970 in UTC, and durations as seconds."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    present = column.dropna()
    if present.empty:
        return np.full(len(column), np.nan)
    if _kind_of(name, column) != kind:
        text = (v for v in present if isinstance(v, str) and not LOOKS_LIKE_A_NUMBER.fullmatch(v))
        convert = {NUMBER: "to_numeric", DATE: "to_datetime", DURATION: "to_timedelta"}[kind]
        raise ValueError(
            f"Column {name!r} held a {kind} at fit, but now holds {next(text, present.iloc[0])!r}. "
            f"Convert it with pandas.{convert}."
        )
    if kind == DATE:
        if isinstance(present.iloc[0], pd.Period):
            column = pd.Series(pd.PeriodIndex(column).to_timestamp())
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    elif kind == DURATION and column.dtype.kind != "m":
        column = column.astype(object).map(str, na_action="ignore")  # times of day too
    if kind != NUMBER:
        column = pd.to_timedelta(column).dt.total_seconds()
    return column.to_numpy(np.float64, na_value=np.nan)


def _factorize(name: Any, column: pd.Series) -> tuple[Array, list[str]]:
    """Each row's index (-1 if missing) among the column's labels, and those labels as text."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"The X argument must be made of strings, numbers or dates, but column {name!r} holds "
            f"an {error}. Drop that column, or spread it over several."
        ) from error
    return codes, [_as_text(value) for value in values]


def _as_text(value: Any) -> str:
    """One spelling for 1, 1.0 and "1", since a missing value can change a column's dtype."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    return str(int(value)) if whole and not isinstance(value, bool) else str(value)


def _order_categories(
    name: Any, column: pd.Series, y: Array, n_classes: int, weight: Array | None
) -> tuple[str, ...]:
    """Order the categories by their mean target, so that thresholds can part them."""
    codes, found = _factorize(name, column)
    if len(found) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(found):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Drop it if it is an identifier, or merge the rare ones."
        )
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return tuple(map(_as_text, column.cat.remove_unused_categories().cat.categories))
    if not found:
        return ()
    labels, renumber = np.unique(np.array(found, object), return_inverse=True)
    present = codes >= 0
    codes, y = renumber[codes[present]], y[present]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        _refuse_numbers_as_text(name, labels, np.bincount(codes))
    weight = np.ones(len(y)) if weight is None else weight[present]
    size = np.bincount(codes, weight)
    if n_classes > 2:
        shares = sparse.csr_array((weight / size[codes], (codes, y)), (len(size), n_classes))
        statistic = shares @ _first_component(shares, size / size.sum())
    else:
        statistic = np.bincount(codes, weight * (y - y.min())) / size
    # Rounding lets equal means tie, whatever the order in which they were summed.
    statistic = np.round(statistic / (np.abs(statistic).max() or 1.0), 12)
    return tuple(labels[np.argsort(statistic, kind="stable")])


def _first_component(shares: Any, weight: Array) -> Array:
    """The direction in which the categories' class shares vary most."""
    mean = shares.T @ weight
    covariance = (shares.T @ shares.multiply(weight[:, None])).toarray() - np.outer(mean, mean)
    direction = np.linalg.eigh(covariance)[1][:, -1]
    return direction * np.sign(direction[np.argmax(np.abs(direction).round(9))])


def _refuse_numbers_as_text(name: Any, labels: Array, counts: Array) -> None:
    if kind_of_text(labels, counts) != NUMBER:
        return
    numeric = np.array([bool(LOOKS_LIKE_A_NUMBER.fullmatch(label)) for label in labels])
    unreadable = np.isnan(pd.to_numeric(labels, errors="coerce").astype(float))
    example = labels[np.argmax(unreadable.astype(int) + ~numeric)]
    raise ValueError(
        f"Column {name!r} is text but holds mostly numbers; one value is {example!r}. If it is "
        "numeric, read it with the right decimal, thousands or na_values option, or convert it "
        'with pandas.to_numeric. If the values are labels, say so with .astype("category").'
    )
