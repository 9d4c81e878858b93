"""Refuse a column that would be misread, and point out one that is of no use."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._model.fitted import Fitted
from gpuirf._model.limits import FEWEST_ROWS
from gpuirf._warnings import warn

from .text import (
    DATE,
    LOOKS_LIKE_A_MONTH_OR_TIME,
    NUMBER,
    is_number,
    iso_dates,
    kind_of_text,
    loosely,
    may_be_grouped,
    mostly,
    numbers_among,
)
from .values import spellings

_UNSEEN_SHARE = 0.1
# Whole numbers that never repeat are a key if measurements would have repeated this often.
_EXPECTED_REPEATS = 10
_FIRST_ROWS, _MOST_BINS = 1024, 255
# Labels that some program writes for a missing value, or reads as one.
_MISSING_MARKS = frozenset(
    ["", "?", "na", "n/a", "n.a.", "#na", "#n/a", "<na>", "nan", "-nan", "none", "null", "\\n"]
)
_IF_LABELS = 'If the values are labels, say so with .astype("category").'
_READ_AGAIN = "read the file with gpuirf.read_table(path, model=model)"


def holds_dates(name: Any, counts: pd.Series) -> bool:
    """Whether text is ISO 8601 dates. Numbers and other dates as text are refused.

    `counts` has the number of rows for each distinct text.
    """
    labels = counts.index.tolist()
    kind = kind_of_text(labels, counts)
    if kind == NUMBER:
        numeric = np.array([is_number(label) for label in labels])
        unreadable = np.isnan(pd.to_numeric(labels, errors="coerce").astype(float))
        example = labels[np.argmax(unreadable.astype(int) + ~numeric)]
        raise ValueError(
            f"Column {name!r} is text but holds mostly numbers; one value is {example!r}. If it is "
            "numeric, read it with the right decimal, thousands or na_values option, or convert it "
            f"with pandas.to_numeric. {_IF_LABELS}"
        )
    if kind != DATE and not mostly(LOOKS_LIKE_A_MONTH_OR_TIME.fullmatch, labels, counts):
        return False
    if (unread := iso_dates(pd.Series(labels)).isna()).any():
        raise ValueError(
            f"Column {name!r} holds dates or times as text, and {labels[unread.argmax()]!r} is not "
            "of the form 2024-03-15. Convert it with pandas.to_datetime(column, format=...), or "
            f"with pandas.to_timedelta. {_IF_LABELS}"
        )
    return True


def warn_of_rare_labels(name: Any, counts: pd.Series) -> None:
    if 2 * counts[counts < FEWEST_ROWS].sum() > counts.sum():
        warn(
            f"Column {name!r} has {len(counts):,} different labels in {counts.sum():,} rows, like "
            f"an identifier. Labels with under {FEWEST_ROWS} rows are pooled, so the model learns "
            "little from it. Drop the column, or group its labels."
        )


def check_numbers(name: Any, column: pd.Series) -> None:
    """Warn of a serial number, and refuse whole numbers that a float64 cannot tell apart."""
    first = column.iloc[:_FIRST_ROWS].to_numpy(np.float64, na_value=np.nan)
    first = first[np.isfinite(first)]
    if not len(first) or (first != np.floor(first)).any():
        return
    huge = column.dtype.kind != "f" and np.abs(first).max() >= 2**53
    if not huge and len(np.unique(first)) < len(first):
        return
    values = np.sort(column.dropna().to_numpy(np.float64))
    n_values, n_distinct = len(values), 1 + np.count_nonzero(values[1:] != values[:-1])
    if huge and n_distinct < min(column.nunique(), _MOST_BINS):
        raise ValueError(
            f"Column {name!r} holds whole numbers above 2**53, and some of them become equal as "
            "floats. Drop it if it is an identifier, or subtract its minimum."
        )
    if (
        n_distinct == n_values
        and (values == np.floor(values)).all()
        and n_values**2 / 2 > _EXPECTED_REPEATS * (float(values[-1]) - float(values[0]) + 1)
    ):
        warn(
            f"Column {name!r} has a different whole number in each of {n_values:,} rows, like an "
            "identifier or a row number. The trees will learn the order of the rows from it. Drop "
            "the column, unless that order is a feature."
        )


def check_unseen(
    name: Any, unknown: pd.Series, n_rows: int, known: Sequence[str], pooled_share: float
) -> None:
    """Warn if over a tenth of the rows have labels that are new. `unknown` counts each one's rows.

    A pooled label looks just like a new one. But it had few rows, and the pool had a known share.
    """
    new = unknown[unknown >= FEWEST_ROWS] if pooled_share else unknown
    if new.sum() < FEWEST_ROWS or new.sum() <= (_UNSEEN_SHARE + pooled_share) * n_rows:
        return
    values, mend = new.sort_values(ascending=False, kind="stable").index.tolist(), ""
    if new.sum() == n_rows and pd.Series(values).dtype.kind in "iuf" and not numbers_among(known):
        raise ValueError(
            f"Column {name!r} holds numbers such as {values[0]}, but at fit it held labels such as "
            f"{known[0]!r}. Pass the labels, not their codes."
        )
    alike = {loosely(label): label for label in known}
    if respelled := next((v for v in values if isinstance(v, str) and loosely(v) in alike), None):
        mend = f"At fit, {respelled!r} was {alike[loosely(respelled)]!r}. Spell the labels alike."
    warn(
        f"Column {name!r} has labels that the model never saw in {new.sum():,} of {n_rows:,} rows, "
        f"such as {', '.join(map(repr, values[:3]))}. They count as "
        f"{'rare labels' if pooled_share else 'missing'}. "
        + (mend or "Check that it is the same column, or fit again with the new labels.")
    )


def missing_marks(labels: Iterable[Any]) -> list[str]:
    return [v for v in labels if isinstance(v, str) and v.strip().lower() in _MISSING_MARKS]


def warn_of_missing(name: Any, n_missing: int, mark: str) -> None:
    warn(
        f"Column {name!r} has a missing value in {n_missing:,} of its rows, and at fit it had the "
        f"label {mark!r}, which the model tells from one. If they mean the same, fit again with "
        f"{mark!r} as missing (--na-values or na_values=). If pandas.read_csv has blanked the "
        f"label, {_READ_AGAIN}."
    )


def respellable(known: Iterable[str]) -> dict[float, str]:
    """The labels, such as 007, 1.50 and TRUE, that are spelled otherwise once read as numbers."""
    labels = pd.Series(list(known), dtype=object)
    numbers = pd.to_numeric(
        labels.str.lower().replace({"true": "1", "false": "0"}), errors="coerce"
    )
    read = zip(numbers.dropna().tolist(), labels[numbers.notna()], strict=True)
    return {n: label for n, label in read if abs(n) < 2**53 and label not in spellings(n)}


def refuse_lost_spelling(name: Any, values: list[Any], spelled: dict[float, str]) -> None:
    if any(isinstance(value, str) for value in values):
        return
    if lost := [value for value in values if value in spelled]:
        raise ValueError(
            f"Column {name!r} holds {lost[0]}, and at fit it had the label {spelled[lost[0]]!r}, "
            f"which is spelled otherwise. Pass the labels as text, or {_READ_AGAIN}."
        )


def refuse_misreading(X: pd.DataFrame, fitted: Fitted) -> None:
    """Refuse values that are valid, but do not mean what they meant in the table of the fit."""
    columns, reading = fitted.columns, fitted.reading or {}
    marks, dotted = reading.get("na_values", []), reading.get("dotted", ())
    for j, (name, dtype) in enumerate(X.dtypes.items()):
        fault, kind = "", columns.kinds[j]
        may_be_truths = kind == NUMBER and (dtype.kind == "b" or dtype == np.dtype(object))
        if may_be_truths and _held_amounts(fitted, j) and _has_truths(X.iloc[:, j]):
            fault = "held amounts at fit, but now holds True or False. Write the amounts"
        elif name in dotted and dtype.kind == "f" and _lost_thousands(X.iloc[:, j]):
            fault = "has fractions, but the fit had whole numbers, with 1.234 for 1234. Round them"
        elif marks and (j in columns.pools or j not in columns.categories):
            fault = _marked_as_missing(X.iloc[:, j], marks, reading.get("decimal"))
        if fault:
            raise ValueError(f"Column {name!r} {fault}, or {_READ_AGAIN}.")


def _held_amounts(fitted: Fitted, j: int) -> bool:
    """Whether a feature held more than 0 and 1. Without a profile, its splits show it."""
    if fitted.profile is None:
        seen = fitted.forest.threshold[fitted.forest.feature == j]
    else:
        seen = fitted.profile.percentiles[j, 1:-1]
    seen = np.unique(seen[np.isfinite(seen)])  # a rare 0 or 1 is blurred in a profile
    return len(seen) > 4 or bool(((seen < 0) | (seen > 2)).any())


def _has_truths(column: pd.Series) -> bool:
    return not {bool, np.bool_}.isdisjoint(map(type, column))


def _lost_thousands(column: pd.Series) -> bool:
    return bool((column % 1).any()) and may_be_grouped(column)


def _marked_as_missing(column: pd.Series, marks: list[str], decimal: str | None) -> str:
    if column.dtype.kind == "M":
        marked = pd.to_datetime(column, utc=True).isin(iso_dates(pd.Series(marks)).dropna())
    else:
        marked = column.astype(object).isin([*marks, *numbers_among(marks, decimal)])
    if not marked.any():
        return ""
    return (
        f"has {column[marked].iloc[0]} in {marked.sum():,} of {len(column):,} rows, which marked a "
        "missing value in the table of the fit (na_values). Replace it with NaN"
    )
