"""Tell the user of a column that is not what they take it for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuirf._model.fitted import Profile
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._warnings import warn

from .text import (
    DATE,
    LOOKS_LIKE_A_MONTH_OR_TIME,
    NUMBER,
    is_number,
    kind_of_text,
    loosely,
    mostly,
    numbers_among,
    parse_dates,
)
from .values import spellings

if TYPE_CHECKING:
    from .columns import Columns

# A few new categories are ordinary. Every row, or more rows than both of these, is not.
_UNSEEN_ROWS, _UNSEEN_SHARE = 4, 0.1
# Whole numbers that never repeat are a key if measurements would have repeated this often.
_EXPECTED_REPEATS = 10
_FIRST_ROWS = 1024
# Labels that some program writes for a missing value, or reads as one.
_GAP_MARKS = frozenset(
    ["", "?", "na", "n/a", "n.a.", "#na", "#n/a", "<na>", "nan", "-nan", "none", "null", "\\n"]
)
_READ_AGAIN = "Read the file with gpuirf.read_table(path, model=model)."


def check_text(name: Any, labels: list[str], counts: Array) -> None:
    """Refuse numbers left as text, and warn of dates left as text and of identifiers."""
    kind = kind_of_text(labels, counts)
    if kind == NUMBER:
        numeric = np.array([is_number(label) for label in labels])
        unreadable = np.isnan(pd.to_numeric(labels, errors="coerce").astype(float))
        example = labels[np.argmax(unreadable.astype(int) + ~numeric)]
        raise ValueError(
            f"Column {name!r} is text but holds mostly numbers; one value is {example!r}. If it is "
            "numeric, read it with the right decimal, thousands or na_values option, or convert it "
            'with pandas.to_numeric. If the values are labels, say so with .astype("category").'
        )
    if kind == DATE or mostly(LOOKS_LIKE_A_MONTH_OR_TIME.fullmatch, labels, counts):
        warn(
            f"Column {name!r} holds dates or times as text, such as {labels[0]!r}. They count as "
            "unordered categories, and every later one will be unseen. Convert it with "
            'pandas.to_datetime. If the values are labels, say so with .astype("category").'
        )
    else:
        warn_of_identifier(name, counts)


def warn_of_identifier(name: Any, counts: Array) -> None:
    if len(counts) > max(20, counts.sum() / 2):
        warn(
            f"Column {name!r} has {len(counts):,} different labels in {counts.sum():,} rows, like "
            "an identifier. A label that is seen once says nothing of new rows. Drop the column, "
            "or group its labels."
        )


def check_numbers(name: Any, column: pd.Series) -> None:
    """Warn of a serial number, and of whole numbers that a float64 cannot tell apart."""
    first = column.iloc[:_FIRST_ROWS].to_numpy(np.float64, na_value=np.nan)
    first = first[np.isfinite(first)]
    if not len(first) or (first != np.floor(first)).any():
        return
    huge = column.dtype.kind != "f" and np.abs(first).max() >= 2**53
    if not huge and len(np.unique(first)) < len(first):
        return
    values = np.sort(column.dropna().to_numpy(np.float64))
    n_values, n_distinct = len(values), 1 + np.count_nonzero(values[1:] != values[:-1])
    if huge and n_distinct < column.nunique():
        warn(
            f"Column {name!r} holds whole numbers above 2**53, and some of them become equal as "
            "floats. Drop it if it is an identifier, or subtract its minimum."
        )
    elif (
        n_distinct == n_values
        and (values == np.floor(values)).all()
        and n_values**2 / 2 > _EXPECTED_REPEATS * (float(values[-1]) - float(values[0]) + 1)
    ):
        warn(
            f"Column {name!r} has a different whole number in each of {n_values:,} rows, like an "
            "identifier or a row number. The trees will learn the order of the rows from it. Drop "
            "the column, unless that order is a feature."
        )


def warn_of_unseen(
    name: Any, values: list[Any], counts: Array, unseen: Array, known: Sequence[str]
) -> None:
    """Warn if many rows are `unseen` among `values`, or if those are `known` ones in disguise."""
    new = [values[i] for i in np.flatnonzero(unseen)[np.argsort(-counts[unseen], kind="stable")]]
    n_unseen, n_rows = counts[unseen].sum(), counts.sum()
    alike = {loosely(label): label for label in known}
    respelled = next((v for v in new if isinstance(v, str) and loosely(v) in alike), None)
    if respelled is not None:
        mend = f"At fit, {respelled!r} was {alike[loosely(respelled)]!r}. Spell the labels alike."
    elif is_number(str(new[0])) and not any(map(is_number, known)):
        mend = f"At fit it held labels such as {known[0]!r}. Pass those, not their codes."
    elif n_unseen and (
        (n_unseen > _UNSEEN_ROWS and n_unseen > _UNSEEN_SHARE * n_rows) or n_unseen == n_rows
    ):
        mend = (
            f"At fit it held labels such as {known[0]!r}. Check that it is the same column, "
            "written the same way, or fit again with the new labels."
        )
    else:
        return
    warn(
        f"Column {name!r} has labels that the model never saw in {n_unseen:,} of {n_rows:,} rows, "
        f"such as {', '.join(map(repr, new[:3]))}. Unseen categories count as missing. {mend}"
    )


def gap_marks(labels: Iterable[Any]) -> list[str]:
    return [v for v in labels if isinstance(v, str) and v.strip().lower() in _GAP_MARKS]


def warn_of_gaps(name: Any, n_gaps: int, mark: str) -> None:
    warn(
        f"Column {name!r} has a missing value in {n_gaps:,} of its rows, and at fit it had the "
        f"label {mark!r}, which the model tells from one. If they mean the same, fit again with "
        f"{mark!r} as missing (--na-values or na_values=). If pandas.read_csv has blanked the "
        "label, read the file with gpuirf.read_table(path, model=model)."
    )


def respellable(known: Iterable[str]) -> dict[float, str]:
    """The labels, such as 007, 1.50 and TRUE, that are spelled otherwise once read as numbers."""
    labels = pd.Series(list(known), dtype=object)
    numbers = pd.to_numeric(
        labels.str.lower().replace({"true": "1", "false": "0"}), errors="coerce"
    )
    read = zip(numbers.dropna().tolist(), labels[numbers.notna()], strict=True)
    return {n: label for n, label in read if abs(n) < 2**53 and label not in spellings(n)}


def warn_of_lost_spelling(name: Any, value: Any, label: str) -> None:
    warn(
        f"Column {name!r} holds {value}, and at fit it had the label {label!r}, which is spelled "
        "otherwise. Read the column as text, as gpuirf.read_table(path, model=model) does."
    )


def warn_of_order(name: Any, given: list[Any], known: Sequence[str]) -> None:
    warn(
        f"Column {name!r} now declares the order {given[:10]}, but the model keeps the order of "
        f"the fit, {list(known[:10])}. Declare that one, or fit again."
    )


def warn_of_misreading(
    X: Any,
    columns: "Columns",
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
