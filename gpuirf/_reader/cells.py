"""Give each column of a file its type: numbers, dates or categories."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._data.text import (
    CATEGORY,
    DATE,
    DURATION,
    NUMBER,
    UNIT,
    best_readings,
    kind_of_text,
    loosely,
    may_be_grouped,
    number_parser,
    numbers_among,
    parse_dates,
    what_a_number_may_be,
)
from gpuirf._warnings import warn

from .files import TableFile
from .reading import cell, option, some

_TEXT = ("string", "mixed", "mixed-integer")
_TRUTH = {"true": True, "false": False}
_MOST_FAULTS = 10
_FEW_ROWS = 5
_TOTALS = ("total", "totals", "grand total")
_FIELDS = {"d": "day", "m": "month", "b": "month", "y": "year"}
_FAR_AHEAD = pd.Timedelta(days=2 * 365)
_ZONE_BY_NAME = re.compile(r"\d:\d\d.*\b(?!UTC|GMT)([A-Z]{2,4}T|\w+/\w+)\b")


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
            # pandas misses a mark of --na-values that is spelled otherwise, as -200 is in -200,0.
            columns[name] = columns[name].mask(columns[name].isin(_missing_marks(file)))
            if file.values[name].dtype.kind == "f":
                floats[name] = columns[name]
    unread[NUMBER] |= _settle_decimal(file, unread[NUMBER], floats)

    faults = []
    for name, asked in kinds.items():
        hint = "" if asked else f" If the column holds labels, name it in {option('categories')}."
        try:
            if name in unread[NUMBER]:
                columns[name] = _to_numbers(unread[NUMBER][name], file, hint)
            elif name in unread[DATE]:
                columns[name] = _to_dates(unread[DATE][name], file, hint)
            elif name in unread[DURATION]:
                columns[name] = _to_durations(unread[DURATION][name])
        except ValueError as error:
            faults.append(str(error))
    table = pd.DataFrame(columns)
    _refuse_a_footer(table, file)  # first, as it may be the cause of the faults
    if faults:
        more = [f"{len(faults):,} columns do not read."] * (len(faults) > _MOST_FAULTS)
        raise ValueError(" ".join(faults[:_MOST_FAULTS] + more))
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


def _refuse_a_footer(table: pd.DataFrame, file: TableFile) -> None:
    """A total or a note under the table would read like one more row."""
    last, filled = table.index[-1], file.values.tail(_FEW_ROWS).notna().sum(axis=1)
    if sums := [name for name, column in table.items() if _ends_in_sum(column)]:
        sign = f"holds the sums of {some(sums, 3)}, like a total"
    elif len(table) > 1 and any(_ends_in_total(column) for _, column in file.values.items()):
        sign = "calls itself a total"
    elif filled[last] == 1 and filled.median() > 2:
        sign = "has only one cell, like a note"
    else:
        return
    raise ValueError(f"Data row {last}, the last, {sign}. Remove it or, if it is data, move it up.")


def _ends_in_total(column: pd.Series) -> bool:
    last = column.iloc[-1]
    return loosely(str(last)).rstrip(":") in _TOTALS and column.eq(last).sum() == 1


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
    reading.decimal = _choose_decimal([*texts.values(), *again.values()], file)
    return {} if reading.decimal == "." else again


def _choose_decimal(columns: Sequence[pd.Series], file: TableFile) -> str:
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
    # A point is the decimal mark, except where semicolons show a country in which it may not be.
    plain = not doubtful.str.contains(",").any()
    if remembered.decimal and remembered.sep == file.reading.sep:
        if not plain or remembered.decimal == "." or first.name in remembered.dotted:
            return remembered.decimal
    elif plain and file.reading.sep != ";":
        return "."
    raise ValueError(
        f"{cell(first)}, where the mark may be a decimal mark or may part thousands. Pass "
        f"{option('decimal', '.')} or {option('decimal', ',')}."
    )


def _to_numbers(values: pd.Series, file: TableFile, hint: str) -> pd.Series:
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


def check_units(X: pd.DataFrame, file: TableFile) -> None:
    """Only a model from a CSV file knows its units for sure. Any other may have had these."""
    changed = []
    for name in X.select_dtypes("number"):
        units = file.remembered.units.get(name), file.reading.units.get(name)
        if units[0] != units[1] and ("%" in units or None not in units) and X[name].any():
            changed.append(f"{name!r} had {units[0] or 'none'} and has {units[1] or 'none'}")
    message = (
        f"Units have changed since the fit: {'; '.join(changed)}. Numbers count as written, so 5% "
        "is 5 and not 0.05. Write them as in the table of the fit."
    )
    if changed and file.remembered.sep:
        raise ValueError(message)
    if changed:
        warn(message)


def _missing_marks(file: TableFile) -> list[float]:
    return numbers_among(file.reading.na_values, file.remembered.decimal or file.reading.decimal)


def _parser(decimal: str, file: TableFile) -> Callable[[str], float]:
    return number_parser(decimal, file.reading.thousands or "", file.remembered.thousands or "")


def _to_dates(values: pd.Series, file: TableFile, hint: str) -> pd.Series:
    """Times in UTC. A date_format holds for each column in which it reads any value."""
    text, given = values.astype("string"), file.reading.date_format
    distinct = text.dropna().drop_duplicates()
    for form in filter(None, [given, file.remembered.date_format, "ISO8601"]):
        dates = parse_dates(distinct, form)
        if dates.notna().all() or (form == given and dates.notna().any()):
            break
    else:
        found, found_form = _read_any_form(distinct, file)
        if found.count() > dates.count():
            dates, form = found, found_form
    # %Y%m%d would take Excel's 43911 for a day of the year 4391.
    unread = distinct[dates.isna() | ((dates.dt.year > 3000) & (distinct.str.len() == 5))]
    if len(unread):
        raise ValueError(f"{cell(unread)}{_why_unread(unread.iloc[0], form, given)}{hint}")
    if "%y" in form and (ahead := dates > pd.Timestamp.now("UTC") + _FAR_AHEAD).any():
        year = dates[ahead].iloc[0].year
        raise ValueError(
            f"{cell(distinct[ahead])}, which may be in {year} or {year - 100}. Write years in full."
        )
    if (day_first := _is_day_first(form)) is not None:
        file.reading.day_first[str(values.name)] = day_first
    return dates.set_axis(distinct).reindex(text).set_axis(text.index)


def _why_unread(text: str, form: str, given: str | None) -> str:
    if number := what_a_number_may_be(text):
        return f". {number}"
    if zone := _ZONE_BY_NAME.search(text):
        return (
            f", with the time zone {zone[1]}. A zone's name can mean several offsets, so write the "
            "offset instead, as in 09:30-05:00, or leave the zone out."
        )
    shown = form if form == given else "%Y-%m-%d" if form == "ISO8601" else form.replace(" ", "/")
    return (
        f", which is not a date of the form {shown}. Mend the row, or give the form, as in "
        f"{option('date_format', '%d/%m/%Y')}, or add it to {option('na_values')}."
    )


def _read_any_form(distinct: pd.Series, file: TableFile) -> tuple[pd.Series, str]:
    """The dates under the form that reads the most of them, and that form."""
    # Some versions of pandas would drop a zone's name, and read the time as UTC.
    read = best_readings(distinct.mask(distinct.map(_ZONE_BY_NAME.search).notna(), ""))
    if read.iloc[:, 0].isna().any():
        return read.iloc[:, 0], read.columns[0]
    known = _is_day_first(file.reading.date_format or "")
    known = file.remembered.day_first.get(str(distinct.name)) if known is None else known
    # Only a known order of day and month tells apart the forms that read every date.
    forms = [form for form in read if known is not None and _is_day_first(form) == known] or [*read]
    if rivals := [form for form in forms if not read[form].equals(read[forms[0]])]:
        mark, doubt = re.sub(r"\d", "", distinct.iloc[0])[0], (forms[0], rivals[0])
        orders = " and ".join(f"{_FIELDS[form[1].lower()]} first" for form in doubt)
        raise ValueError(
            f"{cell(distinct)}, and every date in it reads both {orders}. Say which with "
            f"{' or '.join(option('date_format', form.replace(' ', mark)) for form in doubt)}."
        )
    return read[forms[0]], forms[0]


def _is_day_first(form: str) -> bool | None:
    fields = re.findall("%([dmyY])", form)
    return fields[0] == "d" if sorted(fields[:2]) == ["d", "m"] else None


def _to_durations(values: pd.Series) -> pd.Series:
    """For a model that was fitted on durations or times of day, which a CSV holds as text."""
    read = pd.to_timedelta(values.astype(object), errors="coerce")
    if (unread := read.isna() & values.notna()).any():
        raise ValueError(f"{cell(values[unread])}. Write it as 09:30:00, or 2 days 09:30:00.")
    return read
