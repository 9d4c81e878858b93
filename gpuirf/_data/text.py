"""Numbers and dates as people write them: which text looks like one, and what it means."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"

_MOST_JUDGED = 20_000
UNIT = re.compile(r"\s?([%$€£¥₹₩₽])\s?")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_GROUP_MARKS = ".,'’ \u00a0\u2009\u202f"
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th)?", r"(19|20)\d\d"
# 2020-01-31, 31.1.2020, 1/31/20, 31JAN2020, Friday, March 3rd, 2020; each with any time of day.
# Also 20200131T093000.
LOOKS_LIKE_A_DATE = re.compile(
    r"(?!\s*\d\.\d\d?\.\d\s*$)"  # a version such as 1.10.2 has no year
    rf"\s*{_WEEKDAY}((\d{{4}}|\d\d?)(?P<mark>[-/.])(0?[1-9]|[1-3]\d|{MONTH_NAME})(?P=mark)"
    rf"|{_DAY}\.?[-/ ]?{MONTH_NAME},?[-/ ]?|{MONTH_NAME}[-/ ]{_DAY},?[-/ ])(\d{{4}}|\d\d?)"
    rf"([T,:\s].*)?|\s*{_YEAR}[01]\d[0-3]\d(?-i:T)\d{{4}}(\d\d)?(\.\d+)?(Z|[-+][\d:]+)?\s*",
    re.IGNORECASE,
)
# 2020-01, 1/2020, 2020Q1, 2020-W05, Jan 2020, Dec-11, 12:30, 9:30:15 PM
LOOKS_LIKE_A_MONTH_OR_TIME = re.compile(
    rf"\s*({_YEAR}([-/][01]?\d|[- ]?[QW]\d\d?)|[01]?\d[-/]{_YEAR}|{MONTH_NAME}[- ](\d\d){{1,2}}"
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?|\d\d?\.\d\d\.\d\d)\s*",
    re.IGNORECASE,
)
# The forms of a day once its marks are spaces and its month's name is cut to three letters.
FORMS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%m %Y"),
    *("%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%b %y", "%Y %b"),
)
_DAY_AND_TIME = rf"(?i)^{_WEEKDAY}(.*?)(?:(?:(?<=\d)[T:]|[,\s]+(?:at )?)(\d\d?[:.]\d\d\b.*))?$"


def kind_of_text(labels: Collection[str], counts: Any) -> str:
    """DATE or NUMBER if most of a column looks so; else CATEGORY.

    `labels` are its distinct values, and `counts` says how many rows hold each.
    """
    if mostly(LOOKS_LIKE_A_DATE.fullmatch, labels, counts):
        return DATE
    return NUMBER if mostly(is_number, labels, counts) else CATEGORY


def mostly(matches: Callable[[str], Any], labels: Collection[str], counts: Any) -> bool:
    """Whether most of the distinct labels match, or most of the rows. Of many, a sample decides."""
    counts = np.asarray(counts)
    judged = np.argsort(-counts, kind="stable")[:: 1 + len(counts) // _MOST_JUDGED]
    alike = np.array([bool(matches(v)) for v in np.array(list(labels), object)[judged]], bool)
    return bool(
        2 * alike.sum() > len(alike) or 2 * counts[judged][alike].sum() > counts[judged].sum()
    )


def loosely(text: str) -> str:
    """One spelling for every letter case, spacing and way to store an accent."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@cache
def number_parser(decimal: str, thousands: str = "", more_marks: str = "") -> Callable[..., float]:
    """From text to its number, or to NaN.

    `thousands` is dropped wherever it stands. The usual marks between groups of digits, and
    `more_marks`, are dropped only where they part thousands, or lakhs as in 12,34,567.
    """
    groups = (_GROUP_MARKS + more_marks).replace(decimal, "")
    group, point = f"[{re.escape(groups)}]", re.escape(decimal)
    whole = rf"[1-9]\d{{0,2}}({'' if decimal == ',' else '(,[0-9]{2})*'})({group}\d{{3}})+|\d*"
    form = re.compile(rf"[-+]?((?={point}?\d)({whole})({point}\d*)?(e[-+]?\d+)?|inf)", re.I)
    to_plain = str.maketrans(decimal, ".", groups)

    def parse(text: str) -> float:
        text = UNIT.sub("", text.strip(), count=1).replace("−", "-").replace(thousands, "")
        if negative := _NEGATIVE.fullmatch(text):
            text = f"-{negative[1] or negative[2]}"
        return float(text.translate(to_plain)) if form.fullmatch(text) else math.nan

    return parse


def may_be_grouped(column: pd.Series) -> bool:
    """Whether floats could have been written like 1.234 and meant as whole numbers."""
    values = column.dropna()
    return bool(((values.round(3) == values) & ((values.abs() < 1000) | (values % 1 == 0))).all())


def is_number(text: str) -> bool:
    return bool(numbers_among([text]))


def numbers_among(texts: Iterable[str], decimal: str | None = None) -> list[float]:
    """Those that are numbers under `decimal`, or else under a point or a comma."""
    parsers = [number_parser(mark) for mark in (decimal, ".", ",") if mark]
    read = ([parse(text) for parse in parsers] for text in texts)
    return [found[0] for row in read if (found := [n for n in row if not math.isnan(n)])]


def parse_dates(texts: pd.Series, form: str) -> pd.Series:
    """Times in UTC, and NaT where a text is not of that form."""
    return pd.to_datetime(texts, format=form, errors="coerce", utc=True)


def iso_dates(texts: pd.Series) -> pd.Series:
    """As `parse_dates`, for ISO 8601. pandas alone would also read "now" and "today"."""
    return parse_dates(texts.where(texts.astype(str).str.match(r"\s*\d{4}")), "ISO8601")


def best_readings(texts: pd.Series, forms: tuple[str, ...] = FORMS) -> pd.DataFrame:
    """The dates under each form that reads the most days. A column has one form for all values."""
    parts = texts.str.extract(_DAY_AND_TIME)
    codes, written = pd.factorize(parts[0].fillna(""))
    days = pd.Series([_plain_day(day) for day in written])
    read = pd.DataFrame({form: parse_dates(days, form) for form in forms})
    best = read.loc[:, read.count() == read.count().max()].iloc[codes].set_axis(texts.index)
    times = _times_of_day(parts[1])
    return pd.DataFrame({form: dates + times for form, dates in best.items()})


def what_a_number_may_be(text: str) -> str:
    """Advice on a count of days or seconds that stands for a date, which no date format reads."""
    if re.fullmatch(r"[1-7]\d{4}([.,]\d+)?", text):
        return (
            "That looks like one of Excel's serial dates, which count days since 1899. Format the "
            "column as dates in Excel and save it again, or convert it with "
            'pandas.to_datetime(column, unit="D", origin="1899-12-30").'
        )
    if re.fullmatch(r"1\d{9}(\d{3})?(\.\d+)?", text):
        return (
            "That looks like a Unix time. Write it as a date, as with pandas.to_datetime(column, "
            'unit="s"), or "ms" if it has 13 digits.'
        )
    return ""


def _plain_day(day: str) -> str:
    words = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", day))
    return " ".join(word if word.isdecimal() else word[:3] for word in words)


def _times_of_day(times: pd.Series) -> pd.Series:
    codes, written = pd.factorize(times.fillna("0:00"))
    plain = written.str.replace(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", regex=True)
    moments = parse_dates(
        "1970-01-01 " + plain.str.replace(r"^(\d\d?)\.", r"\1:", regex=True), "mixed"
    )
    return pd.Series((moments - pd.Timestamp(0, unit="s", tz="UTC"))[codes], times.index)
