"""Give each column of a file its type: numbers, dates or categories."""

import re
from argparse import Namespace
from collections.abc import Mapping

import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._input.columns import CATEGORY, DATE, LOOKS_LIKE_A_NUMBER, NUMBER

from .files import LOOKS_LIKE_A_DATE, TableFile

_TEXT = ("string", "mixed", "mixed-integer")


def read_cells(file: TableFile, kinds: Mapping[str, str | None], args: Namespace) -> pd.DataFrame:
    """The columns that `kinds` names. One whose kind is None gets it from its values."""
    columns = {name: file.values[name] for name in kinds}
    as_text = [
        name
        for name, kind in kinds.items()
        if _is_text(columns[name]) or (kind in (CATEGORY, DATE) and not file.is_typed)
    ]
    for name, written in file.as_written(as_text).items():
        text = written.astype("string").str.strip()
        labels = text.mask(text.isin(["", *args.na_values]))
        # NA, null and the like are missing among numbers and dates, and labels among labels.
        values = labels.mask(columns[name].isna())
        kind = kinds[name] or _kind_of_text(values)
        if kind == DATE:
            columns[name] = _to_dates(values, args.date_format)
        elif kind == NUMBER:
            hint = "" if kinds[name] else " If the column holds labels, name it in --categories."
            columns[name] = _to_numbers(values, args, hint)
        elif kind == CATEGORY:
            columns[name] = labels.astype(object).astype("category")
    for name, asked in kinds.items():
        if asked == CATEGORY:
            columns[name] = columns[name].astype("category")
        elif asked == DATE and columns[name].dtype.kind != "M":
            columns[name] = _to_dates(columns[name].convert_dtypes(), args.date_format)
    return pd.DataFrame(columns)


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and infer_dtype(column, skipna=True) in _TEXT


def _kind_of_text(values: pd.Series) -> str:
    """Numbers or dates if most values look so, by rows or by distinct values."""
    counts = values.value_counts()
    for kind, pattern in (DATE, LOOKS_LIKE_A_DATE), (NUMBER, LOOKS_LIKE_A_NUMBER):
        alike = counts[[bool(pattern.fullmatch(value)) for value in counts.index]]
        if 2 * len(alike) > len(counts) or 2 * alike.sum() > counts.sum():
            return kind
    return CATEGORY


def _to_dates(values: pd.Series, date_format: str | None) -> pd.Series:
    dates = pd.to_datetime(
        values.astype("string"), format=date_format or "ISO8601", errors="coerce", utc=True
    )
    unread = values[dates.isna() & values.notna()]
    if len(unread):
        raise ValueError(
            f"{_first(unread)}, which is not a date of the form {date_format or '%Y-%m-%d'}. Give "
            "the form, as in --date-format %d/%m/%Y, or a missing value's mark with --na-values. "
            "If the column is not dates, train with it in --drop or --categories."
        )
    return dates


def _to_numbers(values: pd.Series, args: Namespace, hint: str) -> pd.Series:
    """pandas left this column as text. Unless padding was the only cause, point at the value."""
    plain = values.str.replace(args.thousands, "") if args.thousands else values
    mark = args.decimal or "."
    plain = plain.str.translate(str.maketrans(mark + ".", "." + mark))
    numbers = pd.to_numeric(plain.astype(object), errors="coerce")
    unread = values[numbers.isna() & values.notna()]
    if unread.empty:
        return plain.astype(float)
    if not LOOKS_LIKE_A_NUMBER.fullmatch(unread.iloc[0]):
        mend = "If that marks a missing value, add it to --na-values; otherwise mend the row."
    elif re.fullmatch(r"[-+\d.,'\seE]+", unread.iloc[0], re.ASCII):
        mend = "Name its marks with --decimal and --thousands."
    else:
        mend = "Save the column as plain numbers, without units or formatting."
    raise ValueError(f"{_first(unread)}, which does not read as a number. {mend}{hint}")


def _first(values: pd.Series) -> str:
    return f"Column {values.name!r} has {str(values.iloc[0])!r} in data row {values.index[0]}"
