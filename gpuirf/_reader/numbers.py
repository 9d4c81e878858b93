"""A file's numbers: its one decimal mark, and each column's one unit."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from gpuirf._data.numbers import UNIT, number_parser, numbers_among
from gpuirf._warnings import warn

from .files import TableFile
from .wording import cell, option, some


def may_be_grouped(column: pd.Series) -> bool:
    """Whether floats could have been written like 1.234 and meant as whole numbers."""
    values = column.dropna()
    return bool(((values.round(3) == values) & ((values.abs() < 1000) | (values % 1 == 0))).all())


def choose_decimal(columns: Sequence[pd.Series], file: TableFile) -> str:
    """A file has one decimal mark: the one that reads the most values of these text columns."""
    remembered = file.remembered
    values = pd.Series(list({v for column in columns for v in column.dropna().unique()}), dtype=str)
    marks = dict.fromkeys([".", ",", remembered.decimal or "."])
    read = pd.DataFrame({mark: values.map(_parser(mark, file)) for mark in marks}, dtype=float)
    n_read = read.count()
    tied = list(n_read.index[n_read == n_read.max()])
    doubtful = values[read[tied].nunique(axis=1) > 1]
    if doubtful.empty:
        return tied[0]
    first = next(c[c.isin(doubtful)] for c in columns if c.isin(doubtful).any())
    doubt = f"{cell(first)}, where the mark may be a decimal mark or may part thousands"
    mend = " or ".join(
        f"{option('decimal', point)} with {option('thousands', group)}"
        for point, group in (",.", ".,")
    )
    has_commas = doubtful.str.contains(",").any()
    if remembered.decimal and remembered.sep == file.reading.sep:
        if not has_commas and remembered.decimal != ".":
            warn(f"{doubt}. It parts thousands, as in the model's table, unless you pass {mend}.")
        return remembered.decimal
    if has_commas:
        raise ValueError(f"{doubt}. Pass {mend}.")
    if file.reading.sep == ";":
        warn(f"{doubt}. It is taken as a decimal point. To be sure, pass {mend}.")
    return "."


def to_numbers(values: pd.Series, file: TableFile, hint: str) -> pd.Series:
    """A unit is dropped, so 4.86% is 4.86. It must be the same down the column."""
    decimal = file.reading.decimal or "."
    distinct = values.dropna().drop_duplicates()
    numbers = distinct.map(_parser(decimal, file)).astype(float)
    unread = distinct[numbers.isna()]
    if len(unread):
        other = _parser("," if decimal == "." else ".", file)
        mend = f"If that marks a missing value, add it to {option('na_values')}; or mend the row."
        if not np.isnan(other(unread.iloc[0])):
            mend = (
                f"The decimal mark is {decimal!r} here. Use one mark, and name it with "
                f"{option('decimal')}."
            )
        raise ValueError(f"{cell(unread)}, which does not read as a number. {mend}{hint}")
    numbers = numbers.mask(numbers.isin(_missing_marks(file)))
    if decimal != "." and distinct.str.contains(".", regex=False).any() and not (numbers % 1).any():
        file.reading.dotted.append(str(values.name))

    measured = distinct[numbers.notna() & (numbers != 0)]
    units = measured.str.extract(UNIT.pattern, expand=False).fillna("")
    # Beside $5 a bare 5 is dollars, but beside 5% it may be either 5% or 500%.
    units = units if (units == "%").any() else units[units != ""]
    if units.nunique() > 1:
        examples = some(measured[units.drop_duplicates().index], 3)
        raise ValueError(f"Column {values.name!r} mixes units: {examples}. Use one.{hint}")
    if len(units):
        file.reading.units[str(values.name)] = units.iloc[0]
    return values.map(dict(zip(distinct, numbers, strict=True))).astype(float)


def without_marks(column: pd.Series, file: TableFile) -> pd.Series:
    """Numbers that pandas read, less those of --na-values in a spelling that it did not match."""
    marked = column.isin(_missing_marks(file))
    return column.mask(marked) if marked.any() else column


def warn_of_changed_units(X: pd.DataFrame, file: TableFile) -> None:
    changed = []
    for name in X.select_dtypes("number"):
        units = file.remembered.units.get(name), file.reading.units.get(name)
        if units[0] != units[1] and ("%" in units or None not in units) and X[name].any():
            changed.append(f"{name!r} had {units[0] or 'none'} and has {units[1] or 'none'}")
    if changed:
        warn(
            f"Units have changed since the fit: {'; '.join(changed)}. Numbers count as written, so "
            "5% is 5 and not 0.05. Bring them to the scale of the fit."
        )


def _missing_marks(file: TableFile) -> list[float]:
    """-200 also stands for -200,0, and the reverse."""
    return numbers_among(file.reading.na_values, file.remembered.decimal or file.reading.decimal)


def _parser(decimal: str, file: TableFile) -> Callable[[str], float]:
    return number_parser(decimal, file.reading.thousands or "", file.remembered.thousands or "")
