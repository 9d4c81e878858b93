"""Write the results files' figures into the docs: python -m benchmarks.tables [page ...].

A page marks the place of a table with a line `<!-- table: NAME -->`, and the table follows it.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from . import categories, gpu, quality_tables, scaling, sharing, speed
from .reporting import Table, markdown

RESULTS = Path(__file__).parent / "results"
PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
_FROM_CSV = {
    "categories": categories,
    "quality": quality_tables,
    "scaling": scaling,
    "sharing": sharing,
    "speed": speed,
}


def _json(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def _all_tables() -> Iterator[tuple[str, Table]]:
    """By name. A results file is read only if the search comes as far as it."""
    yield from _json("published").items()
    yield "gpu", gpu.table(_json("gpu"))
    for name, module in _FROM_CSV.items():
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
