"""Write the results files' figures into the docs: python -m benchmarks.tables [page ...].

A page marks the place of a table with a line `<!-- table: NAME -->`, and the table follows it.
A single figure stands in running text as `<!-- figure: NAME -->26<!-- -->`, but never first on its
line, where Markdown would take it for a block of HTML. The functions in `_FIGURES` name them.
"""

import json
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from . import (
    ablation,
    adapt,
    categories,
    drift,
    forecast,
    gpu,
    gpu_rounds,
    headlines,
    kernels,
    partitions,
    quality_tables,
    scaling,
    sharing,
    sites,
    speed,
    structures,
    time_to_score,
)
from .reporting import Table, markdown

RESULTS = Path(__file__).parent / "results"
_ROOT = Path(__file__).parents[1]
PAGES = [_ROOT / "README.md", *sorted((_ROOT / "docs").rglob("*.md"))]
_FROM_CSV = {
    "ablation": ablation.tables,
    "adapt": adapt.tables,
    "categories": categories.tables,
    "drift": drift.tables,
    "forecast": forecast.tables,
    "gpu_rounds": gpu_rounds.tables,
    "kernels": kernels.tables,
    "partitions": partitions.tables,
    "quality": quality_tables.tables,
    "rankings": categories.ranking_tables,
    "scaling": scaling.tables,
    "sharing": sharing.tables,
    "sites": sites.tables,
    "speed": speed.tables,
    "structures": structures.tables,
    "time_to_score": time_to_score.tables,
}
_FIGURES = {
    "ablation": headlines.of_ablation,
    "quality": quality_tables.figures,
    "speed": headlines.of_speed,
}


def _json(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def _all_tables() -> Iterator[tuple[str, Table]]:
    """By name. A results file is read only if the search comes as far as it."""
    yield from _json("published").items()
    yield "gpu", gpu.table(_json("gpu"))
    for name, tables in _FROM_CSV.items():
        if (path := RESULTS / f"{name}.csv").exists():
            yield from tables(pd.read_csv(path)).items()


def _table(name: str) -> str:
    for own, table in _all_tables():
        if own == name:
            return markdown(*table)
    raise LookupError(f"No file in {RESULTS} holds the table {name!r}. Run its benchmark.")


def _figure(name: str) -> str:
    if name not in (figures := _figures(RESULTS)):
        raise LookupError(f"No file in {RESULTS} holds the figure {name!r}. Run its benchmark.")
    return figures[name]


@cache
def _figures(folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, figures in _FIGURES.items():
        if (path := folder / f"{name}.csv").exists():
            found |= figures(pd.read_csv(path))
    return found


def filled_in(page: Path) -> str:
    text = re.sub(
        r"^(<!-- table: (.+) -->\n)(\|.*\n)*",
        lambda found: f"{found[1]}{_table(found[2])}\n",
        page.read_text(encoding="utf-8"),
        flags=re.M,
    )
    return re.sub(
        r"(<!-- figure: (.+?) -->)[^<]*(?=<!-- -->)",
        lambda found: found[1] + _figure(found[2]),
        text,
    )


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or PAGES):
        page.write_text(filled_in(page), encoding="utf-8")
