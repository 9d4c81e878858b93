"""What a column holds, and its values as numbers or labels, whatever dtype it came in."""

import datetime as dt
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._types import Array

from .frames import to_pandas
from .text import CATEGORY, DATE, DURATION, NUMBER, is_number, iso_dates, what_a_number_may_be

_KIND_OF_DTYPE = {**dict.fromkeys("biuf", NUMBER), "M": DATE, "m": DURATION}
# Durations come first, as NumPy's count as integers.
_TYPES_OF_KIND: dict[str, Any] = {
    DURATION: (dt.timedelta, dt.time, np.timedelta64),
    DATE: (dt.date, np.datetime64, pd.Period),
    NUMBER: (Real, Decimal, np.bool_),
}


def without_backing(column: pd.Series) -> pd.Series:
    """A sparse or Arrow-backed column in pandas' own dtypes."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype):
        return to_pandas(column.array.__arrow_array__())
    return column


def is_ordered(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def kind_of(name: Any, column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    if column.dtype.kind in _KIND_OF_DTYPE:
        return _KIND_OF_DTYPE[column.dtype.kind]
    if infer_dtype(column) == "string":
        return CATEGORY
    types = set(map(type, column.dropna().to_numpy(object)))
    if any(issubclass(found, complex | np.complexfloating) for found in types):
        raise ValueError(f"Complex data not supported, as in column {name!r}. Take its real part.")
    kinds = {
        next((kind for kind, own in _TYPES_OF_KIND.items() if issubclass(found, own)), CATEGORY)
        for found in types
    }
    return kinds.pop() if len(kinds) == 1 else CATEGORY


def to_numbers(name: Any, column: pd.Series, kind: str) -> Array:
    """Numbers as they are, dates as seconds since 1970 in UTC, and durations as seconds."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.isna().all():
        return np.full(len(column), np.nan)
    if kind_of(name, column) != kind:
        present = column.dropna()
        if kind == DATE:
            codes, values = factorize(name, column)
            texts = pd.Series([spellings(value)[0] for value in values], dtype=object)
            seconds = to_numbers(name, iso_dates(texts), DATE)
            unread = np.isnan(seconds) & (texts != "") | texts.map(is_number)
            if not unread.any():
                return np.append(seconds, np.nan)[codes]
            present = pd.Series(values, dtype=object)[unread]
        odd = next((v for v in present if isinstance(v, str) and not is_number(v)), None)
        odd = present.iloc[:1].tolist()[0] if odd is None else odd
        convert = {NUMBER: "to_numeric", DATE: "to_datetime", DURATION: "to_timedelta"}[kind]
        mend = what_a_number_may_be(str(odd)) if kind == DATE else ""
        raise ValueError(
            f"Column {name!r} held a {kind} at fit, but now holds {odd!r}. "
            + (mend or f"Convert it with pandas.{convert}, or read it with gpuirf.read_table.")
        )
    if kind == NUMBER:
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind not in "Mm":
        column = column.astype(object).map(_as_time, na_action="ignore")
    if kind == DATE:
        return _seconds(pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC"))
    return _seconds(pd.to_timedelta(column))


def _as_time(value: Any) -> Any:
    if isinstance(value, pd.Period):
        return value.start_time
    return value.isoformat() if isinstance(value, dt.time) else value


def _seconds(spans: pd.Series) -> Array:
    """Nanoseconds that are whole microseconds are read as those, to round alike in any unit."""
    seconds = spans.dt.total_seconds().to_numpy()
    if spans.dt.unit != "ns":
        return seconds
    return np.where(spans.dt.nanoseconds, seconds, spans.dt.as_unit("us").dt.total_seconds())


def factorize(name: Any, column: pd.Series) -> tuple[Array, list[Any]]:
    """Each row's index (-1 if missing) among the column's distinct values, and those."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"The X argument must be made of strings, numbers or dates, but column {name!r} holds "
            f"an {error}. Drop that column, or spread it over several."
        ) from error
    return codes, list(values)


def spellings(value: Any) -> list[str]:
    """A value's label as a category, and then the labels that it may have had in another dtype.

    A missing value alone can turn True into 1, and 1 into 1.0.
    """
    if isinstance(value, str):
        return [str(value)]
    if isinstance(value, bool | np.bool_):
        return [str(value), str(int(value))]
    if isinstance(value, bytes):
        return [value.decode(errors="backslashreplace"), str(value)]
    if isinstance(value, dt.date | np.datetime64):
        stamp = pd.Timestamp(value)
        return [str(stamp.tz_convert(None) if stamp.tz else stamp), str(value)]
    if isinstance(value, dt.timedelta | np.timedelta64):
        return [str(pd.Timedelta(value)), str(value)]
    if isinstance(value, _TYPES_OF_KIND[NUMBER]):
        whole = isinstance(value, Integral) or float(value).is_integer()
        label = str(int(value)) if whole else str(float(value))
        return [label, str(value), *([str(bool(value))] if value in (0, 1) else [])]
    if isinstance(value, tuple):  # zip gives NumPy's scalars for arrays, and Python's for series
        scalars = np.number, np.str_, np.bool_
        plain = tuple(own.item() if isinstance(own, scalars) else own for own in value)
        return [str(plain if type(value) is tuple else value), str(value)]
    return [str(value)]
