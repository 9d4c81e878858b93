"""Markdown for the benchmarks' tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Table: TypeAlias = tuple[list[str], list[list[Any]]]  # a header, and rows


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def print_table(
    title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    print(f"## {title}\n\n{note}\n\n{markdown(header, rows)}\n", flush=True)


def print_tables(tables: Mapping[str, Table]) -> None:
    for title, table in tables.items():
        print(f"## {title}\n\n{markdown(*table)}\n")


def with_spread(values: Any, digits: int = 3) -> str:
    """The mean of repeated measurements and, if there are several, their standard deviation."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def yes_or_no(met: Any) -> str:
    return "yes" if met else "**no**"
