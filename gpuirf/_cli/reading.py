"""How a table is read: what the flags ask for, what was found, and what a model remembers."""

import shlex
from argparse import Namespace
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

    @classmethod
    def from_flags(cls, args: Namespace) -> Self:
        return cls._from(vars(args))

    @classmethod
    def from_model(cls, model: Any) -> Self:
        return cls._from(model._reading or {})

    @classmethod
    def _from(cls, values: dict[str, Any]) -> Self:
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
