"""Dates in their usual spellings. A column is read in one form, never value by value."""

import re

import pandas as pd

from gpuirf._warnings import warn

from .files import TableFile
from .wording import cell

# The forms of a day once its marks are spaces and its month's name is cut to three letters.
_FORMS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%m %Y"),
    *("%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%b %y"),
)
_FAR_AHEAD = pd.Timedelta(days=2 * 365)
_DAY_AND_TIME = re.compile(
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(.*?)"
    r"(?:(?:(?<=\d)[T:]|[,\s]+(?:at )?)(\d\d?[:.]\d\d.*))?$",
    re.I,
)


def to_dates(values: pd.Series, file: TableFile) -> pd.Series:
    """Times in UTC. --date-format holds for each column in which it reads any value."""
    text, given = values.astype("string"), file.reading.date_format
    distinct = text.dropna().drop_duplicates()
    for form in filter(None, [given, file.remembered.date_format, "ISO8601"]):
        dates = pd.to_datetime(distinct, format=form, errors="coerce", utc=True)
        if dates.notna().all() or (form == given and dates.notna().any()):
            break
    else:
        found, found_form = _read_any_form(distinct, file)
        if found.count() > dates.count():
            dates, form = found, found_form
    if dates.isna().any():
        shown = "%Y-%m-%d" if form == "ISO8601" else form.replace(" ", "/")
        raise ValueError(
            f"{cell(distinct[dates.isna()])}, which is not a date of the form "
            f"{given if form == given else shown}. Mend the row, or give the form, as in "
            "--date-format %d/%m/%Y, or a missing value's mark with --na-values. If the column is "
            "not dates, train with it in --drop or --categories."
        )
    if "%y" in form and (ahead := dates > pd.Timestamp.now("UTC") + _FAR_AHEAD).any():
        warn(
            f"{cell(distinct[ahead])}, which is read as {dates[ahead].iloc[0].year}: years of two "
            "digits run from 1969 to 2068. If it is earlier, write the years in full."
        )
    if (day_first := _is_day_first(form)) is not None:
        file.reading.day_first[str(values.name)] = day_first
    return dates.set_axis(distinct).reindex(text).set_axis(text.index)


def _read_any_form(distinct: pd.Series, file: TableFile) -> tuple[pd.Series, str]:
    """The dates under the form that reads the most of them, and that form."""
    parts = distinct.str.extract(_DAY_AND_TIME.pattern, flags=re.I)
    codes, written = pd.factorize(parts[0].fillna(""))
    days = pd.Series([_plain_day(day) for day in written])
    read = pd.DataFrame(
        {form: pd.to_datetime(days, format=form, errors="coerce", utc=True) for form in _FORMS}
    )
    n_read = read.count()
    form, *rivals = n_read.index[n_read == n_read.max()]
    if n_read[form] == len(days):
        if rivals and not read[form].equals(read[rivals[0]]):
            form = _settle(form, rivals[0], distinct, file)
        if form in ("%d %m %y", "%m %d %y"):
            _warn_if_year_may_be_first(days, form, distinct, file)
    dates = read[form].iloc[codes].set_axis(distinct.index)
    return dates + _times_of_day(parts[1]), form


def _plain_day(day: str) -> str:
    words = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", day))
    return " ".join(word if word.isdecimal() else word[:3] for word in words)


def _times_of_day(times: pd.Series) -> pd.Series:
    codes, written = pd.factorize(times.fillna("0:00"))
    plain = written.str.replace(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", regex=True)
    plain = plain.str.replace(r"^(\d\d?)\.", r"\1:", regex=True)
    moments = pd.to_datetime("1970-01-01 " + plain, format="mixed", errors="coerce", utc=True)
    return pd.Series((moments - pd.Timestamp(0, unit="s", tz="UTC"))[codes], times.index)


def _settle(day_first: str, month_first: str, values: pd.Series, file: TableFile) -> str:
    known = _known_order(values, file)
    if known is None:
        raise ValueError(
            f"{cell(values)}, and every date in it reads both day first and month first. Say which "
            "with --date-format %d/%m/%Y or --date-format %m/%d/%Y."
        )
    return day_first if known else month_first


def _warn_if_year_may_be_first(
    days: pd.Series, form: str, values: pd.Series, file: TableFile
) -> None:
    year_first = pd.to_datetime(days, format="%y %m %d", errors="coerce")
    if year_first.notna().all() and _known_order(values, file) is None:
        shown = re.sub(" ", re.sub(r"\d", "", values.iloc[0])[0], form)
        warn(
            f"{cell(values)}, and every date in it also reads with the year first. It is taken as "
            f"{shown}. To be sure, pass --date-format."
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
