"""Pieces of the messages."""

from collections.abc import Iterable


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def some(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, with text quoted and cut short."""
    shown = [repr(item[:60]) if isinstance(item, str) else str(item) for item in items]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
