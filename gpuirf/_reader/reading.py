"""The options of reading a table, which a model remembers, and how messages spell them."""

import shlex
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any, Self

import pandas as pd

CSV_OPTIONS = ("sep", "decimal", "thousands", "encoding", "skip_rows", "no_header", "multiline")
IN_THE_SHELL = ContextVar("in_the_shell", default=False)


@dataclass
class Reading:
    """None leaves a choice open. A model holds these fields as a dict, so their names must stay."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    no_header: bool = False
    multiline: bool = False
    date_format: str | None = None
    na_values: list[str] = field(default_factory=list)
    day_first: dict[str, bool] = field(default_factory=dict)  # by column, unless it is year first
    units: dict[str, str] = field(default_factory=dict)  # by column, such as % or $
    dotted: list[str] = field(default_factory=list)  # columns in which 1.234 is a whole number
    exposure: str | None = None  # the column that the target was divided by
    target: str | None = None  # its column, in which `gpuirf check` looks for labels
    # With known_envs: the columns that name a row's site, and the period that dates there go by.
    site_columns: list[str] = field(default_factory=list)
    site_period: str | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From the parsed flags, or from what a model holds."""
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})

    def as_flags(self) -> str:
        """The flags that read a table this way. A clean file has none."""
        words = []
        for name in (*CSV_OPTIONS, "date_format"):
            value = getattr(self, name)
            if value and (name, value) not in (("sep", ","), ("decimal", ".")):
                text = "tab" if value == "\t" else str(value)
                words += [flag(name)] if value is True else [flag(name), text]
        return shlex.join([*words, "--na-values", *self.na_values] if self.na_values else words)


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
