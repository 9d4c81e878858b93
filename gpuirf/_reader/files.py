"""Find a file's header and read its cells with pandas, or name the option that would."""

import copy
import csv
import difflib
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd

from gpuirf._data.text import loosely
from gpuirf._extras import import_extra
from gpuirf._warnings import warn

from .reading import CSV_OPTIONS, Reading, count, option, some

UNNAMED = "Unnamed: "
_LINES_SEARCHED, _ROWS_JUDGED = 100, 20
SEPARATORS = ",;\t|"
_SNIFFED_LINES = 10
# The header of R's write.table, which is no valid row under another separator.
_QUOTED_WITH_SPACES = re.compile(r'"[^"]*"( "[^"]*")+\s*')


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


class TableFile:
    """A table without its wholly empty rows. Its index counts the rows under the header, from 1.

    `reading` starts as what the user gives, and gains what the file shows. `remembered` is how a
    model's table was read, and settles only what the user and the file leave open.
    """

    def __init__(
        self, path: Path, needed: Sequence[str], given: Reading, remembered: Reading | None = None
    ) -> None:
        self.path, self.is_typed = path, is_parquet(path)
        self.reading, self.remembered = copy.deepcopy(given), remembered or Reading()
        self.reading.na_values = list(dict.fromkeys(given.na_values + self.remembered.na_values))
        if not path.is_file():
            raise FileNotFoundError(f"{path} is not a file. Give a CSV or Parquet file's path.")
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            raise ValueError(f"{path} is a workbook. Save the sheet as CSV.")
        values = self._open_parquet(needed) if self.is_typed else self._open_csv(needed)
        self.values: pd.DataFrame = _numbered(values)
        if not self.is_typed:
            self._check_cells_of_several_lines()
            self._leave_out_empty_rows()
        if self.values.empty:
            raise ValueError(f"{path} has no rows under its header. {layout_advice()}")

    def names(self) -> list[str]:
        """The columns, but for those with neither a name nor a value."""
        columns = self.values.items()
        return [name for name, c in columns if not (name.startswith(UNNAMED) and c.isna().all())]

    def as_written(self, names: list[str]) -> pd.DataFrame:
        """Some columns with nothing inferred, so that 007 and NA stay as they are."""
        if self.is_typed:
            return self._stored[names]
        if not names:
            return self.values[[]]
        text = self._read_csv(**self._layout, usecols=names, dtype=str, na_filter=False)
        return _numbered(text).loc[self.values.index, names]

    def _leave_out_empty_rows(self) -> None:
        """Spreadsheets leave rows of bare separators. A row of NA marks is a real one."""
        suspects = self.values.isna().all(axis=1)
        if suspects.any():
            written = self.as_written(list(self.values))[suspects]
            empty = written.index[(written.fillna("") == "").all(axis=1)]
            self.values = self.values.drop(index=empty)
            if len(empty):
                warn(f"Left out {count(len(empty), 'empty row')}.")

    def _check_cells_of_several_lines(self) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        if self.reading.multiline or self.remembered.multiline:
            return
        sep, per_row = self._layout["sep"], self.values.shape[1] - 1

        def holds_rows(cell: str) -> bool:
            seps = [line.count(sep) for line in f"<{cell}>".splitlines() if line.strip()]
            inner = seps[1:-1]
            return sum(seps) >= (len(seps) - 1) * per_row or 2 * inner.count(per_row) > len(inner)

        for name, column in self.values.items():
            cells = {0: name} | (column.to_dict() if _has_line_break(column) else {})
            tall = {row: cell for row, cell in cells.items() if _has_line_break([cell])}
            if rows := [row for row, cell in tall.items() if holds_rows(cell)]:
                place = f"data row {rows[0]}, column {name!r}" if rows[0] else "the header"
                raise ValueError(
                    f"One cell took {len(tall[rows[0]].splitlines()):,} lines of {self.path} that "
                    f"look like rows, starting in {place}. Remove the stray quote there, and the "
                    "one that closes it. If the cell does hold several lines, pass "
                    f"{option('multiline', True)}."
                )

    def _open_csv(self, needed: Sequence[str]) -> pd.DataFrame:
        reading, remembered = self.reading, self.remembered
        if (reading.decimal or ".") == reading.thousands:
            raise ValueError(
                f"{option('thousands', reading.thousands)} is the decimal mark. Set "
                f"{option('decimal')} too."
            )
        reading.no_header |= remembered.no_header
        if reading.no_header and reading.skip_rows is None:
            if remembered.skip_rows:
                raise ValueError(
                    f"The model's table had no header, under {count(remembered.skip_rows, 'line')} "
                    f"of title. Say how many this one has, as in {option('skip_rows', 0)}."
                )
            reading.skip_rows = 0
        separators = reading.sep or SEPARATORS + (remembered.sep or "")
        lines = self._top_lines()
        header = find_header(lines, needed, separators, reading.skip_rows)
        if header is None:
            raise ValueError(f"{self.path} is empty, or {option('skip_rows')} passes its end.")
        reading.sep, reading.skip_rows = header.sep, header.skip_rows
        body = lines[header.skip_rows :]
        row_names = not reading.no_header and _has_row_names(body, header.sep)
        names = [
            str(i + 1) if reading.no_header else name or f"{UNNAMED}{i}"
            for i, name in enumerate([""] * row_names + header.names)
        ]
        self._layout: dict[str, Any] = {
            "sep": header.sep,
            # Told to skip a blank line that ends in CR, pandas skips two.
            "skiprows": [*header.title, *[header.skip_rows] * row_names],
            "header": None if reading.no_header or row_names else 0,
            "names": match_names(names, needed, self.path),
            "skipinitialspace": header.sep != " " or (not row_names and _is_aligned(body)),
        }
        if len(names) == 1:  # a blank line is then a row with an empty cell
            self._layout |= {"skiprows": header.skip_rows, "skip_blank_lines": False}
        values = self._read_csv(
            **self._layout, decimal=reading.decimal or ".", na_values=reading.na_values
        )
        if row_names:
            if values.iloc[:, 0].dropna().duplicated().any():
                raise self._too_many_fields()
            warn(
                f"The rows of {self.path} have one field more than its header, so the first is "
                "taken for a row name, as R writes them. If it is not, name every column."
            )
        return values

    def _too_many_fields(self) -> ValueError:
        return ValueError(
            f"{self.path} has rows with more fields than its header. Name every column, and quote "
            f"cells that hold the separator. {layout_advice()}"
        )

    def _top_lines(self) -> list[str]:
        """pandas decompresses and decodes them, as a table of one column."""
        top = self._read_csv(
            sep="\0",
            quoting=csv.QUOTE_NONE,
            names=["line"],
            usecols=[0],
            nrows=_LINES_SEARCHED + (self.reading.skip_rows or 0),
            skip_blank_lines=False,
            dtype=str,
            na_filter=False,
        )
        return [f"{line}\n" for line in top["line"]] or ["\n"]

    def _read_csv(self, **options: Any) -> pd.DataFrame:
        encoding = self.reading.encoding
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # text is read again
                warnings.simplefilter("error", pd.errors.ParserWarning)
                # pandas would take a relative path for an address if it began like one.
                path = self.path.absolute()
                return pd.read_csv(path, encoding=encoding, index_col=False, **options)
        except UnicodeError as error:
            example = f"{option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
            if self.remembered.encoding not in (None, encoding):
                example = option("encoding", self.remembered.encoding)
                example += ", which the model's table had"
            raise ValueError(
                f"{self.path} is not {encoding or 'UTF-8'} text. Name its encoding, "
                f"as in {example}."
            ) from error
        except LookupError as error:
            raise ValueError(
                f"{error}. Pass one such as {option('encoding', 'cp1252')}."
            ) from error
        except pd.errors.ParserWarning as error:
            raise self._too_many_fields() from error
        except pd.errors.ParserError as error:
            raise ValueError(
                f"{self.path} is not a table ({str(error).strip()}). Mend that line's fields and "
                f"quotes, or pass {option('sep')} or {option('skip_rows')}."
            ) from error

    def _open_parquet(self, needed: Sequence[str]) -> pd.DataFrame:
        if given := [name for name in CSV_OPTIONS if getattr(self.reading, name)]:
            raise ValueError(f"{option(given[0])} is for CSV, and {self.path} is Parquet. Drop it.")
        import_extra("pyarrow", "Parquet", "cli")
        from pyarrow import parquet, types

        try:
            with self.path.open("rb") as file:
                table = parquet.read_table(file)
        except ValueError as error:
            raise ValueError(f"{self.path} is not readable as Parquet: {error}") from error
        # As floats, whole numbers with a gap would lose their digits past the sixteenth.
        stored = table.to_pandas(integer_object_nulls=True)
        named = [name for name in stored.index.names if name and name not in stored]
        stored = stored.reset_index(named).rename(columns=str)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in stored and types.is_integer(column.type) and column.null_count:
                stored[name] = column.to_pandas(types_mapper=pd.ArrowDtype).array
        # A writer that splits a table by a column moves it into folders' names, as in year=2024.
        for name, mark, value in (part.partition("=") for part in self.path.parent.parts):
            if mark and name not in stored and loosely(name) in map(loosely, needed):
                stored[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        stored.columns = match_names(list(stored), needed, self.path)
        self._stored = _numbered(stored)
        marks = pd.Series(self.reading.na_values, dtype=object)
        gaps = [*marks, *pd.to_numeric(marks, errors="coerce").dropna()]
        return self._stored.apply(_without, gaps=gaps) if gaps else self._stored


def _has_row_names(lines: list[str], sep: str) -> bool:
    """Whether each of the first rows starts with a field that the header has no name for."""
    fields = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ")
    header, *rows = [row for row in fields if row][:_ROWS_JUDGED]
    longer = all(len(row) == len(header) + 1 and row[0].strip() for row in rows)
    return longer and any(row[-1].strip() for row in rows)  # or else they end in a separator


def _is_aligned(lines: list[str]) -> bool:
    """Whether runs of spaces line the columns up. If not, two spaces hold an empty cell."""
    rows = [row for row in csv.reader(lines, delimiter=" ") if row]
    return "" in rows[0][1:] or len(set(map(len, rows))) > 1


def _has_line_break(cells: Any) -> bool:
    if isinstance(cells, pd.Series):
        cells = cells.unique() if cells.dtype.kind == "O" else []
    return any(isinstance(cell, str) and ("\n" in cell or "\r" in cell) for cell in cells)


def _without(column: pd.Series, gaps: list[Any]) -> pd.Series:
    marked = column.astype(object).isin(gaps)
    exact = column.convert_dtypes() if column.dtype.kind in "iu" else column
    return exact.mask(marked) if marked.any() else column


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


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
