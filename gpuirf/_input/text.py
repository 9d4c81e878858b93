"""Spot numbers and dates that were left as text."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"

CURRENCIES = "$€£¥₹₩₽"
# 12, -1.5e3, 1,5, 1 234,5, $1,234.50, 12,34,567, (12), 12.5-, 12 %
LOOKS_LIKE_A_NUMBER = re.compile(
    rf"\s*\(?[-+−]?[{CURRENCIES}]?\s?[-+−]?(?=[.,]?\d)"
    r"(\d{1,3}(,\d\d)*([.,'’\s]\d{3})+|\d*)([.,]\d*)?"
    rf"([eE][-+]?\d+)?-?\s?[%{CURRENCIES}]?\)?\s*"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"\d\d?(st|nd|rd|th)?"
# 2020-01-31, 31.1.2020, 1/31/20, 31JAN2020, Friday, March 3rd, 2020; each with any time of day.
# Also 20200131T093000.
LOOKS_LIKE_A_DATE = re.compile(
    rf"\s*{_WEEKDAY}((\d{{4}}|\d\d?)(?P<mark>[-/.])(0?[1-9]|[1-3]\d|{_MONTH})(?P=mark)"
    rf"|{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{_DAY},?[-/ ])(\d{{4}}|\d\d?)([T,:\s].*)?"
    r"|\s*(19|20)\d\d[01]\d[0-3]\d(?-i:T)\d{4}(\d\d)?(\.\d+)?(Z|[-+][\d:]+)?\s*",
    re.IGNORECASE,
)
# 2020-01, 1/2020, 2020Q1, 2020-W05, Jan 2020, Dec-11, 12:30, 9:30:15 PM
LOOKS_LIKE_A_MONTH_OR_TIME = re.compile(
    rf"\s*((19|20)\d\d([-/][01]?\d|[- ]?[QW]\d\d?)|[01]?\d[-/](19|20)\d\d|{_MONTH}[- ](\d\d){{1,2}}"
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?|\d\d?\.\d\d\.\d\d)\s*",
    re.IGNORECASE,
)


def kind_of_text(labels: Collection[str], counts: Any) -> str:
    """DATE or NUMBER if most of a column looks so; else CATEGORY.

    `labels` are its distinct values, and `counts` says how many rows hold each.
    """
    if mostly(LOOKS_LIKE_A_DATE, labels, counts):
        return DATE
    return NUMBER if mostly(LOOKS_LIKE_A_NUMBER, labels, counts) else CATEGORY


def mostly(pattern: re.Pattern[str], labels: Collection[str], counts: Any) -> bool:
    """Whether most of the distinct labels match, or most of the rows."""
    alike = np.array([pattern.fullmatch(label) is not None for label in labels], bool)
    counts = np.asarray(counts)
    return bool(2 * alike.sum() > len(alike) or 2 * counts[alike].sum() > counts.sum())
