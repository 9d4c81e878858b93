"""Spot numbers and dates that were left as text."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"

CURRENCIES = "$€£¥₹₩₽"
# 12, -1.5e3, 1,5, 1 234,5, $1,234.50, (12), 12-, 12 %
LOOKS_LIKE_A_NUMBER = re.compile(
    rf"\s*\(?[-+−]?[{CURRENCIES}]?\s?[-+−]?(?=[.,]?\d)"
    r"(\d{1,3}(,\d\d)*([.,'’\s]\d{3})+|\d*)([.,]\d*)?([eE][-+]?\d+)?"
    rf"\s?[%{CURRENCIES}]?[-)]?\s*"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
# 2020-01-31, 31.1.2020, 1/31/20, 31 Jan 2020, Friday, January 31, 2020; each with any time of day
LOOKS_LIKE_A_DATE = re.compile(
    rf"\s*{_WEEKDAY}((\d{{4}}|\d\d?)(?P<mark>[-/.])(\d\d?|{_MONTH})(?P=mark)"
    rf"|{_DAY}\.? ?{_MONTH},? ?|{_MONTH}[-/ ]{_DAY}(,? |[-/]))(\d{{4}}|\d\d?)([T,\s].*)?",
    re.IGNORECASE,
)


def kind_of_text(labels: Iterable[str], counts: Any) -> str:
    """DATE or NUMBER if most of a column looks so, by rows or by distinct labels; else CATEGORY.

    `labels` are its distinct values, and `counts` says how many rows hold each.
    """
    labels, counts = list(labels), np.asarray(counts)
    for kind, pattern in (DATE, LOOKS_LIKE_A_DATE), (NUMBER, LOOKS_LIKE_A_NUMBER):
        alike = np.array([pattern.fullmatch(label) is not None for label in labels], bool)
        if 2 * alike.sum() > len(labels) or 2 * counts[alike].sum() > counts.sum():
            return kind
    return CATEGORY
