"""Pieces of the messages."""

from collections.abc import Iterable

import pandas as pd


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def some(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, with text quoted and cut short."""
    shown = [repr(item[:60]) if isinstance(item, str) else str(item) for item in items]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def cell(values: pd.Series) -> str:
    """Point at the first of a column's values."""
    return f"Column {values.name!r} has {str(values.iloc[0])!r} in data row {values.index[0]}"
