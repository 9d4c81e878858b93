"""Write the results files' figures into the docs: python -m benchmarks.tables [page ...].

A page marks the place of a table with a line `<!-- table: NAME -->`, and the table follows it.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from . import quality_tables, scaling, speed
from .reporting import Table, markdown

RESULTS = Path(__file__).parent / "results"
PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))


def _all_tables() -> Iterator[tuple[str, Table]]:
    """By name. A results file is read only if the search comes as far as it."""
    yield from json.loads((RESULTS / "published.json").read_text(encoding="utf-8")).items()
    for name, module in {"quality": quality_tables, "speed": speed, "scaling": scaling}.items():
        if (path := RESULTS / f"{name}.csv").exists():
            yield from module.tables(pd.read_csv(path)).items()


def _table(name: str) -> str:
    for own, table in _all_tables():
        if own == name:
            return markdown(*table)
    raise LookupError(f"No file in {RESULTS} holds the table {name!r}. Run its benchmark.")


def filled_in(page: Path) -> str:
    return re.sub(
        r"^(<!-- table: (.+) -->\n)(\|.*\n)*",
        lambda found: f"{found[1]}{_table(found[2])}\n",
        page.read_text(encoding="utf-8"),
        flags=re.M,
    )


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or PAGES):
        page.write_text(filled_in(page), encoding="utf-8")
