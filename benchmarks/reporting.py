"""Markdown for the benchmarks that measure scores."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def print_table(
    title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    print(f"## {title}\n\n{note}\n\n{table}\n", flush=True)


def with_spread(values: Any, digits: int = 3) -> str:
    """The mean of repeated measurements and, if there are several, their standard deviation."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def yes_or_no(met: Any) -> str:
    return "yes" if met else "**no**"
