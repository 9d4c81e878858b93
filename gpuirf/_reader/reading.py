"""How a table is read: what the user asks for, what was found, and what a model remembers."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from .wording import flag

CSV_OPTIONS = ("sep", "decimal", "thousands", "encoding", "skip_rows", "no_header", "multiline")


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
