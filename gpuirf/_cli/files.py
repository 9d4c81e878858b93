"""Read a CSV or Parquet file with pandas, and say which flag would mend what it cannot read."""

import difflib
import re
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from gpuirf._warnings import warn

from .formats import is_parquet, need_pyarrow
from .wording import count, flag, some

CSV_OPTIONS = ("sep", "decimal", "thousands", "encoding", "skip_rows", "no_header")
UNNAMED = "Unnamed: "
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# 2004-03-10, 10/03/2004, 10.03.04, 10-Mar-04, March 10, 2004; each with or without a time
LOOKS_LIKE_A_DATE = re.compile(
    rf"((\d{{4}}|\d\d?)([-/.])\d\d?\3|\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )"
    r"(\d{4}|\d\d?)([T,\s].*)?"
)

_LAYOUT = "If the header is not where or what it should be, pass --sep, --skip-rows or --no-header."


class TableFile:
    """A table without its wholly empty rows. Its index counts the rows under the header, from 1."""

    def __init__(self, args: Namespace, needed: Iterable[str]) -> None:
        self.path: Path = args.table
        self.is_typed = is_parquet(self.path)
        self._args = args
        if not self.path.is_file():
            raise FileNotFoundError(
                f"{self.path} is not a file. Give a CSV or Parquet file's path."
            )
        if self.path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            raise ValueError(f"{self.path} is a workbook. Save the sheet as CSV.")
        values = self._open_parquet(needed) if self.is_typed else self._open_csv(needed)
        self.values: pd.DataFrame = _numbered(values)
        if not self.is_typed:
            self._leave_out_empty_rows()
        if self.values.empty:
            raise ValueError(f"{self.path} has no rows under its header. {_LAYOUT}")

    def as_written(self, names: list[str]) -> pd.DataFrame:
        """Some columns with nothing inferred, so that 007 and NA stay as they are."""
        if self.is_typed:
            return self._stored[names]
        if not names:
            return self.values[[]]
        text = self._read_csv(**self._header, usecols=names, dtype=str, na_filter=False)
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

    def _open_csv(self, needed: Iterable[str]) -> pd.DataFrame:
        args = self._args
        if (args.decimal or ".") == args.thousands:
            raise ValueError(
                f"--thousands {args.thousands} is the decimal mark. Set --decimal too."
            )
        first = self._read_csv(header=None, nrows=1, dtype=str, na_filter=False).iloc[0]
        names = [
            str(i + 1) if args.no_header else name.strip() or f"{UNNAMED}{i}"
            for i, name in enumerate(first)
        ]
        self._check_names(names, needed)
        self._header = {"names": names, "header": None if args.no_header else 0}
        # With --thousands ., pandas would take the date 10.03.2004 for a number.
        top = self._read_csv(**self._header, nrows=100, dtype=object).dropna(axis=1, how="all")
        dates = [name for name in top if top[name].str.fullmatch(LOOKS_LIKE_A_DATE).any()]
        return self._read_csv(
            **self._header,
            dtype=dict.fromkeys(dates, object),
            decimal=args.decimal or ".",
            thousands=args.thousands,
            na_values=args.na_values,
        )

    def _read_csv(self, **options: Any) -> pd.DataFrame:
        args = self._args
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # text is read again
                warnings.simplefilter("error", pd.errors.ParserWarning)
                return pd.read_csv(
                    self.path,
                    sep=args.sep or ",",
                    encoding=args.encoding,
                    skiprows=args.skip_rows,
                    skipinitialspace=True,
                    index_col=False,
                    **options,
                )
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {args.encoding or 'UTF-8'} text. Name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16."
            ) from error
        except LookupError as error:
            raise ValueError(f"{error}. Pass an --encoding such as cp1252 or utf-16.") from error
        except pd.errors.EmptyDataError as error:
            raise ValueError(f"{self.path} is empty, or --skip-rows passes its end.") from error
        except pd.errors.ParserWarning as error:
            raise ValueError(
                f"{self.path} has rows with more fields than its header. {_LAYOUT}"
            ) from error
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("C error: ")[2].strip()
            raise ValueError(
                f"{self.path} is not a table: {cause}. Mend that line's fields and quotes, or pass "
                "--sep or --skip-rows."
            ) from error

    def _open_parquet(self, needed: Iterable[str]) -> pd.DataFrame:
        if given := [name for name in CSV_OPTIONS if getattr(self._args, name)]:
            raise ValueError(f"{flag(given[0])} is for CSV, and {self.path} is Parquet. Drop it.")
        need_pyarrow()
        try:
            stored = pd.read_parquet(self.path, engine="pyarrow")
        except ValueError as error:
            raise ValueError(f"{self.path} is not readable as Parquet: {error}") from error
        named = [name for name in stored.index.names if name and name not in stored]
        self._stored = _numbered(stored.reset_index(named).rename(columns=str))
        self._check_names(list(self._stored), needed)
        marks = pd.Series(self._args.na_values, dtype=object)
        marked = self._stored.isin([*marks, *pd.to_numeric(marks, errors="coerce").dropna()])
        return self._stored.mask(marked)

    def _check_names(self, names: list[str], needed: Iterable[str]) -> None:
        for name in needed:
            if name not in names:
                lower = {other.lower(): other for other in names}
                close = difflib.get_close_matches(name.lower(), lower, n=1, cutoff=0.8)
                mend = f"Is it {lower[close[0]]!r}?" if close else _LAYOUT
                raise ValueError(
                    f"{self.path} has no column {name!r}, but "
                    f"{count(len(names), 'column')}: {some(names)}. {mend}"
                )
        if repeated := list(pd.Index(names)[pd.Index(names).duplicated()].unique()):
            raise ValueError(
                f"{self.path} has several columns named {some(repeated)}. Rename them."
            )


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))
