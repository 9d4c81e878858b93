"""Write results, with text that a spreadsheet will not run."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO

import pandas as pd

_FORMULA = re.compile(r"(?![-+][\d.,]+([eE][-+]?\d+)?\Z)(\s*[-+=@]|[\t\r])")


def check_outputs(paths: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Find an unusable path before the work, and without leaving a trace."""
    for path in paths:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} exists and is not a file. Choose another --out.")
        if path.resolve() in [given.resolve() for given in inputs]:
            raise ValueError(f"Writing {path} would replace an input. Choose another --out.")
        home = next(folder for folder in path.resolve().parents if folder.exists())
        try:
            TemporaryFile(dir=home).close()
        except OSError as error:
            raise OSError(
                f"Cannot write in {home}: {error.strerror}. Choose another --out."
            ) from error


def with_folder(path: Path) -> Path:
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    return path


def in_columns(cells: Mapping[str, Iterable[Any]]) -> str:
    """A table for the terminal, aligned on the left. Text that would not print is quoted."""
    columns = [
        [text if text.isprintable() else repr(text) for text in map(str, [heading, *values])]
        for heading, values in cells.items()
    ]
    widths = [max(map(len, column)) for column in columns]
    rows = zip(*columns, strict=True)
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def write_csv(table: pd.DataFrame, to: Path | TextIO) -> list[str]:
    """Return the columns in which some text had to be marked as such."""
    safe = table.apply(lambda c: c.astype(object).map(_as_text) if c.dtype.kind == "O" else c)
    texts = {name: column.unique() for name, column in table.items() if column.dtype.kind == "O"}
    # The writer quotes a line break only if it ends rows with the same one.
    has_return = any("\r" in str(v) for values in (table.columns, *texts.values()) for v in values)
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    safe.rename(columns=_as_text).to_csv(to, index=False, lineterminator="\n", quoting=quoting)
    return [name for name, values in texts.items() if any(_as_text(v) is not v for v in values)]


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula. Numbers need none."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
