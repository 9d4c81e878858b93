"""Give each column of a file its type: numbers, dates or categories."""

import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._data.text import CATEGORY, DATE, DURATION, NUMBER, kind_of_text
from gpuirf._warnings import warn

from .dates import to_dates, to_durations
from .files import TableFile
from .numbers import choose_decimal, may_be_grouped, to_numbers, without_marks
from .wording import option, some

_TEXT = ("string", "mixed", "mixed-integer")
_TRUTH = {"true": True, "false": False}
_MOST_FAULTS = 10
_FEW_ROWS = 5


def read_cells(file: TableFile, kinds: Mapping[str, str | None]) -> pd.DataFrame:
    """The columns that `kinds` names. One whose kind is None gets it from its values."""
    columns = {name: file.values[name] for name in kinds}
    as_text = [
        name
        for name, kind in kinds.items()
        if _is_text(columns[name]) or (kind in (CATEGORY, DATE) and not file.is_typed)
    ]
    unread: dict[str, dict[str, pd.Series]] = {NUMBER: {}, DATE: {}, DURATION: {}}
    for name, labels in _labels(file, as_text).items():
        # NA, null and the like are missing among numbers and dates, and labels among labels.
        values = labels.mask(columns[name].isna())
        counts = values.value_counts()
        kind = kinds[name] or kind_of_text(counts.index, counts)
        if kinds[name] in (None, NUMBER) and _TRUTH.keys() >= set(counts.index.str.lower()):
            columns[name] = values.str.lower().map(_TRUTH).astype("boolean")
        elif kind in unread:
            unread[kind][name] = values
        elif kind == CATEGORY:
            columns[name] = labels.astype(object).astype("category")
    floats = {}
    for name in (name for name in kinds if name not in as_text):
        if kinds[name] == CATEGORY:
            columns[name] = columns[name].astype("category")
        elif kinds[name] == DATE and columns[name].dtype.kind != "M":
            unread[DATE][name] = columns[name].convert_dtypes()
        elif columns[name].dtype.kind in "if" and not file.is_typed:
            columns[name] = without_marks(columns[name], file)
            if file.values[name].dtype.kind == "f":
                floats[name] = columns[name]
    unread[NUMBER] |= _settle_decimal(file, unread[NUMBER], floats)

    faults = []
    for name, asked in kinds.items():
        hint = "" if asked else f" If the column holds labels, name it in {option('categories')}."
        try:
            if name in unread[NUMBER]:
                columns[name] = to_numbers(unread[NUMBER][name], file, hint)
            elif name in unread[DATE]:
                columns[name] = to_dates(unread[DATE][name], file, hint)
            elif name in unread[DURATION]:
                columns[name] = to_durations(unread[DURATION][name])
        except ValueError as error:
            faults.append((name, str(error)))
    if faults:
        others = ", ".join(repr(name) for name, _ in faults[_MOST_FAULTS:])
        shown = [fault for _, fault in faults[:_MOST_FAULTS]]
        raise ValueError(" ".join([*shown, f"Nor do these read: {others}."] if others else shown))
    table = pd.DataFrame(columns)
    _warn_of_a_footer(table, file)
    return table


def respelled(column: pd.Series, known: Iterable[str] = ()) -> pd.Series:
    """An accent may be stored within its letter or after it. Store it as in `known`, or within."""
    labels = list(column.cat.categories)
    if all(not isinstance(label, str) or label.isascii() for label in labels):
        return column
    exact = set(known)
    by_form = {unicodedata.normalize("NFC", label): label for label in sorted(exact)}
    forms = {label: unicodedata.normalize("NFC", str(label)) for label in labels}
    spelled = {v: v if v in exact else by_form.get(form, form) for v, form in forms.items()}
    return column.map(spelled).astype("category")


def _warn_of_a_footer(table: pd.DataFrame, file: TableFile) -> None:
    """A total or a note under the table reads like one more row."""
    last, filled = table.index[-1], file.values.tail(_FEW_ROWS).notna().sum(axis=1)
    sums = [name for name, column in table.items() if _ends_in_sum(column)]
    if sums:
        warn(
            f"Data row {last}, the last, holds the sums of {some(sums, 3)}. If a total, remove it."
        )
    elif filled[last] == 1 and filled.median() > 2:
        warn(f"Data row {last}, the last, has only one cell. If it is a note, remove it.")


def _ends_in_sum(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf":
        return False
    values = column.to_numpy(float, na_value=0)
    rest, last = values[:-1], values[-1]
    stands_out = np.count_nonzero(rest) >= _FEW_ROWS and np.abs(rest).max() < abs(last) < np.inf
    return bool(stands_out and np.isclose(rest.sum(), last, rtol=1e-4, atol=0))


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and infer_dtype(column, skipna=True) in _TEXT


def _labels(file: TableFile, names: list[str]) -> dict[str, pd.Series]:
    written = {name: c.astype("string").str.strip() for name, c in file.as_written(names).items()}
    return {name: c.mask(c.isin(["", *file.reading.na_values])) for name, c in written.items()}


def _settle_decimal(
    file: TableFile, texts: dict[str, pd.Series], floats: dict[str, pd.Series]
) -> dict[str, pd.Series]:
    """Set the file's decimal mark. Return, as text, those of `floats` that it may change."""
    reading = file.reading
    if reading.decimal:
        return {}
    in_doubt = texts or reading.sep == ";" or file.remembered.decimal == ","
    if reading.thousands or not in_doubt or not all(map(may_be_grouped, floats.values())):
        reading.decimal = "."
        return {}
    again = {n: text.mask(floats[n].isna()) for n, text in _labels(file, list(floats)).items()}
    reading.decimal = choose_decimal([*texts.values(), *again.values()], file)
    return {} if reading.decimal == "." else again
