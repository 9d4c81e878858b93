"""Find a table's header by the column names that are needed."""

import csv
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuirf._data.text import loosely

from .wording import count, option, some

SEPARATORS = ",;\t|"
_SNIFFED_LINES = 10
# The header of R's write.table, which is no valid row under another separator.
_QUOTED_WITH_SPACES = re.compile(r'"[^"]*"( "[^"]*")+\s*')


class Header(NamedTuple):
    skip_rows: int
    title: tuple[int, ...]  # the rows above it, less the blank ones
    sep: str
    names: list[str]


def layout_advice() -> str:
    options = f"{option('sep')}, {option('skip_rows')} or {option('no_header', True)}"
    return f"If the header is not where or what it should be, pass {options}."


def find_header(
    lines: list[str], needed: Sequence[str], separators: str, skip_rows: int | None
) -> Header | None:
    """The first row that holds the most of `needed`, or else the row after `skip_rows`.

    A title is thus passed over however it is padded, and no row of data is taken for one.
    """
    if excel := re.match(r'"?sep=([^"\n])', lines[0], re.IGNORECASE):
        separators = separators if len(separators) == 1 else excel[1]
    wanted, best, most = {loosely(name) for name in needed}, None, -1
    for row in _rows(lines, separators, int(bool(excel)) if skip_rows is None else skip_rows):
        held = len(wanted.intersection(map(loosely, row.names)))
        if held == len(wanted) or skip_rows is not None:
            return row
        if held > most:
            best, most = row, held
    return best


def _rows(lines: list[str], separators: str, first: int) -> Iterator[Header]:
    """Each row from the `first` on, as a header. A quoted cell can make a row of several lines."""
    start = number = 0
    title: list[int] = []
    while start < len(lines):
        sep = _separator(lines[start : start + _SNIFFED_LINES], separators)
        rest = (lines[i] for i in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=sep, skipinitialspace=True)
        names = [name.strip() for name in next(reader)]
        if number >= first and names not in ([], [""]):
            yield Header(number, tuple(title), sep, names)
        title += [number] if names else []
        start, number = start + reader.line_num, number + 1


def _separator(lines: list[str], separators: str) -> str:
    if separators.startswith(SEPARATORS) and _QUOTED_WITH_SPACES.fullmatch(lines[0]):
        return " "
    present = "".join(sep for sep in separators if sep in lines[0]) or separators[0]
    try:
        return csv.Sniffer().sniff("".join(lines), present).delimiter
    except csv.Error:  # one column, or rows of unequal length
        return max(present, key=lines[0].count)


def match_names(names: list[str], needed: Sequence[str], path: Path) -> list[str]:
    """`names`, with those that are needed spelled as in `needed`. An exact match comes first."""
    spare: dict[str, list[str]] = {}
    present, wanted = set(names), dict.fromkeys(needed)
    for name in names:
        if name not in wanted:
            spare.setdefault(loosely(name), []).append(name)
    spelled = {}
    for name in (name for name in wanted if name not in present):
        alike = spare.pop(loosely(name), [])
        if len(alike) > 1:
            raise ValueError(f"{path} has no column {name!r}, but {some(alike)}. Which is meant?")
        if not alike:
            by_spelling = {loosely(other): other for other in names}
            close = difflib.get_close_matches(loosely(name), by_spelling, n=1, cutoff=0.8)
            mend = f"Is it {by_spelling[close[0]]!r}?" if close else layout_advice()
            raise ValueError(
                f"{path} has no column {name!r}, but {count(len(names), 'column')}: "
                f"{some(names)}. {mend}"
            )
        spelled[alike[0]] = name
    if repeated := [name for name, n in Counter(names).items() if n > 1]:
        raise ValueError(
            f"{path} has several columns named {some(repeated)}. Rename them. {layout_advice()}"
        )
    return [spelled.get(name, name) for name in names]
