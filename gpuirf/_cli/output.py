"""Write results: whole or not at all, and with text that a spreadsheet will not run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import pandas as pd

_FORMULA = re.compile(r"(?![-+][\d.,]+([eE][-+]?\d+)?\Z)(\s*[-+=@]|[\t\r])")


@contextmanager
def drafts_of(paths: Sequence[Path], inputs: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a draft for each file of one folder, and move them into place if nothing is raised.

    Enter it before the work, so that an unusable path is found at once.
    """
    for path in paths:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} exists and is not a file. Choose another --out.")
        if path.resolve() in [given.resolve() for given in inputs]:
            raise ValueError(f"Writing {path} would replace an input. Choose another --out.")
    home = next(folder for folder in paths[0].resolve().parents if folder.exists())
    try:
        scratch = TemporaryDirectory(prefix=".gpuirf-", dir=home)
    except OSError as error:
        raise OSError(f"Cannot write in {home}: {error.strerror}. Choose another --out.") from error
    with scratch:
        drafts = [Path(scratch.name, path.name) for path in paths]
        yield drafts
        paths[0].resolve().parent.mkdir(parents=True, exist_ok=True)
        for draft, path in zip(drafts, paths, strict=True):
            draft.replace(path.resolve())


def write_csv(table: pd.DataFrame, to: Path | TextIO) -> None:
    safe = table.apply(lambda c: c.astype(object).map(_as_text) if c.dtype.kind == "O" else c)
    safe.rename(columns=_as_text).to_csv(to, index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula. Numbers need none."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
