"""Warn where a frame's numbers, though valid, do not mean what those of the fit meant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._model.fitted import Profile
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._warnings import warn

from .columns import Columns
from .dates import parse_dates
from .numbers import numbers_among
from .text import NUMBER

_READ_AGAIN = "Read the file with gpuirf.read_table(path, model=model)."


def warn_of_misreading(
    X: Any,
    columns: Columns,
    forest: Forest,
    profile: Profile | None,
    reading: Mapping[str, Any] | None,
) -> None:
    """`X` has the fit's columns. `reading` is how the command line read the fit's table."""
    if not isinstance(X, pd.DataFrame):
        return
    suspects = [
        j
        for j, dtype in enumerate(X.dtypes)
        if columns.kinds[j] == NUMBER and (dtype.kind == "b" or dtype == np.dtype(object))
    ]
    for j in np.intersect1d(suspects, _amounts(forest, profile)).astype(int) if suspects else ():
        if {bool, np.bool_} & set(map(type, X.iloc[:, j])):
            warn(
                f"Column {X.columns[j]!r} held amounts at fit, but now holds True or False, which "
                "count as 1 and 0. Check that it is the same column, and write the amounts in it."
            )
    if reading and (marks := reading.get("na_values")):
        gaps = {
            "M": parse_dates(pd.Series(marks), "ISO8601").dropna(),
            **dict.fromkeys("iuf", numbers_among(marks, reading.get("decimal"))),
        }
        for j, (_, column) in enumerate(X.items()):
            if j not in columns.categories and column.dtype.kind in gaps:
                _warn_of_marks(column, gaps[column.dtype.kind])
    for name in (reading or {}).get("dotted", ()):
        if name in X and X[name].dtype.kind == "f" and (X[name] % 1).any():
            warn(
                f"Column {name!r} has fractions, but in the table of the fit it had whole numbers, "
                f"with 1.234 for 1234. {_READ_AGAIN}"
            )


def _amounts(forest: Forest, profile: Profile | None) -> Array:
    """The features that held more than 0 and 1. Without a profile, their splits show it."""
    if profile is None:
        return forest.feature[
            np.isfinite(forest.threshold) & (np.abs(forest.threshold - 0.5) > 0.5)
        ]
    return np.flatnonzero((~np.isin(np.nan_to_num(profile.percentiles), (0, 1))).any(axis=1))


def _warn_of_marks(column: pd.Series, gaps: Any) -> None:
    values = pd.to_datetime(column, utc=True) if column.dtype.kind == "M" else column
    if len(marked := column[values.isin(gaps)]):
        warn(
            f"Column {column.name!r} has {marked.iloc[0]} in {len(marked):,} of {len(column):,} "
            "rows. That marked a missing value in the table of the fit (na_values), but here it "
            f"counts as a value. {_READ_AGAIN}"
        )
