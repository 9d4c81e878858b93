"""A file's dates. A column is read in one form, never value by value."""

import re

import pandas as pd

from gpuirf._data.dates import best_readings, parse_dates, what_a_number_may_be
from gpuirf._warnings import warn

from .files import TableFile
from .wording import cell, option

_FAR_AHEAD = pd.Timedelta(days=2 * 365)
_ZONE_BY_NAME = re.compile(r"\d:\d\d.*\b(?!UTC|GMT)([A-Z]{2,4}T|\w+/\w+)\b")


def to_dates(values: pd.Series, file: TableFile, hint: str) -> pd.Series:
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
        warn(
            f"{cell(distinct[ahead])}, which is read as {dates[ahead].iloc[0].year}: years of two "
            "digits run from 1969 to 2068. If it is earlier, write the years in full."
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
        f"{option('date_format', '%d/%m/%Y')}, or a gap's mark with {option('na_values')}."
    )


def _read_any_form(distinct: pd.Series, file: TableFile) -> tuple[pd.Series, str]:
    """The dates under the form that reads the most of them, and that form."""
    # Some versions of pandas would drop a zone's name, and read the time as UTC.
    read = best_readings(distinct.mask(distinct.map(_ZONE_BY_NAME.search).notna(), ""))
    form, *rivals = read.columns
    if read[form].notna().all():
        if rivals and not read[form].equals(read[rivals[0]]):
            form = _settle(form, rivals[0], distinct, file)
        if form in ("%d %m %y", "%m %d %y"):
            _warn_if_year_may_be_first(form, distinct, file)
    return read[form], form


def _settle(day_first: str, month_first: str, values: pd.Series, file: TableFile) -> str:
    known = _known_order(values, file)
    if known is None:
        raise ValueError(
            f"{cell(values)}, and every date in it reads both day first and month first. Say which "
            f"with {option('date_format', '%d/%m/%Y')} or {option('date_format', '%m/%d/%Y')}."
        )
    return day_first if known else month_first


def _warn_if_year_may_be_first(form: str, values: pd.Series, file: TableFile) -> None:
    year_first = best_readings(values, ("%y %m %d",))
    if year_first.notna().all(axis=None) and _known_order(values, file) is None:
        shown = re.sub(" ", re.sub(r"\d", "", values.iloc[0])[0], form)
        warn(
            f"{cell(values)}, and every date in it also reads with the year first. It is taken as "
            f"{shown}. To be sure, pass {option('date_format')}."
        )


def _known_order(values: pd.Series, file: TableFile) -> bool | None:
    given = _is_day_first(file.reading.date_format or "")
    return file.remembered.day_first.get(str(values.name)) if given is None else given


def _is_day_first(form: str) -> bool | None:
    fields = re.findall("%([dmyY])", form)
    return fields[0] == "d" if sorted(fields[:2]) == ["d", "m"] else None


def to_durations(values: pd.Series) -> pd.Series:
    """For a model that was fitted on durations or times of day, which a CSV holds as text."""
    read = pd.to_timedelta(values.astype(object), errors="coerce")
    if (unread := read.isna() & values.notna()).any():
        raise ValueError(f"{cell(values[unread])}. Write it as 09:30:00, or 2 days 09:30:00.")
    return read
