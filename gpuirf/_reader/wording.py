"""Pieces of the messages."""

import shlex
from collections.abc import Iterable
from contextvars import ContextVar

import pandas as pd

IN_THE_SHELL = ContextVar("in_the_shell", default=False)


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def option(name: str, value: object = None) -> str:
    """An option as the user writes it: `--skip-rows 0` in the shell, `skip_rows=0` in Python."""
    if not IN_THE_SHELL.get():
        return f"{name}={'' if value is None else repr(value)}"
    return (
        flag(name) if value is None or value is True else f"{flag(name)} {shlex.quote(str(value))}"
    )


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
