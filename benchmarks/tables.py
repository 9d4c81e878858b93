"""Write the results files' figures into the docs: python -m benchmarks.tables.

A page marks the place of a table with a line `<!-- table: NAME -->`, and the table follows it.
"""

import json
import re
from pathlib import Path

import pandas as pd

from . import quality_tables, scaling, speed
from .reporting import markdown

RESULTS = Path(__file__).parent / "results"
PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))


def filled_in(page: Path) -> str:
    tables = {
        **speed.tables(pd.read_csv(RESULTS / "speed.csv")),
        **quality_tables.tables(pd.read_csv(RESULTS / "quality.csv")),
        **scaling.tables(pd.read_csv(RESULTS / "scaling.csv")),
        **json.loads((RESULTS / "published.json").read_text(encoding="utf-8")),
    }
    return re.sub(
        r"^(<!-- table: (.+) -->\n)(\|.*\n)*",
        lambda found: f"{found[1]}{markdown(*tables[found[2]])}\n",
        page.read_text(encoding="utf-8"),
        flags=re.M,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled_in(page), encoding="utf-8")
