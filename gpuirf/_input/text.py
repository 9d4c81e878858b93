"""Spot numbers and dates that were left as text."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from .dates import LOOKS_LIKE_A_DATE

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"

CURRENCIES = "$€£¥₹₩₽"
# 12, -1.5e3, 1,5, 1 234,5, $1,234.50, 12,34,567, (12), 12.5-, 12 %
LOOKS_LIKE_A_NUMBER = re.compile(
    rf"\s*\(?[-+−]?[{CURRENCIES}]?\s?[-+−]?(?=[.,]?\d)"
    r"(\d{1,3}(,\d\d)*([.,'’\s]\d{3})+|\d*)([.,]\d*)?"
    rf"([eE][-+]?\d+)?-?\s?[%{CURRENCIES}]?\)?\s*"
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
