"""Spot numbers and dates that were left as text, and labels that differ only in spelling."""

import unicodedata
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .dates import LOOKS_LIKE_A_DATE
from .numbers import is_number

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"

_MOST_JUDGED = 20_000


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
