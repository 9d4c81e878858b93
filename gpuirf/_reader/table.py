"""`read_table`, and reading a table as a model's was read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.text import CATEGORY, DATE

from .cells import check_units, read_cells, respelled
from .files import UNNAMED, TableFile, layout_advice
from .reading import Reading, option, some


def read_table(
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    keep: Sequence[str] | None = None,
    categories: Sequence[str] = (),
    dates: Sequence[str] = (),
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    no_header: bool = False,
    multiline: bool = False,
    na_values: Sequence[str | float] = (),
    date_format: str | None = None,
) -> pd.DataFrame:
    """Read a CSV or Parquet file as the command line does.

    The separator, the decimal mark, units such as % and $, and the form of the dates are taken from
    the file. What it leaves in doubt is an error that names the argument to pass.

    Parameters
    ----------
    path : str or path
        Parquet if it ends in .parquet or .pq, and otherwise CSV, which may be compressed.
    model : fitted gpuirf estimator, optional
        Return its features, each of the kind that it had at the fit, ready for `model.predict`. A
        model from `gpuirf fit` also remembers how its table was read, such as its `na_values`.
    keep : list of str, optional
        The columns to return, after the model's features if there is a model. The default is every
        column, or with a model no other. Lines above the header are passed over by these names.
    categories, dates : list of str, default=()
        Columns to read as labels, or as dates, whatever they look like.
    sep, decimal, thousands : str, optional
        The character between fields, before a fraction, and between groups of digits.
    encoding : str, optional
        The default is UTF-8.
    skip_rows : int, optional
        The number of lines above the header.
    no_header : bool, default=False
        Whether the columns have no names. They are then called "1", "2" and so on.
    multiline : bool, default=False
        Whether a quoted cell may hold lines that look like rows.
    na_values : list of str or numbers, default=()
        More marks for a missing value. Among numbers and dates, pandas' own marks count too. In a
        column of labels, NA is a label unless it is named here.
    date_format : str, optional
        Such as "%d/%m/%Y".

    Returns
    -------
    pandas.DataFrame
        Labels are categories, and dates are in UTC. Wholly empty rows are left out.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "prices.csv")
    >>> _ = path.write_text("shop;price\\n007;1.250,50\\n012;?\\n")
    >>> read_table(path, categories=["shop"], na_values=["?"])
      shop   price
    0  007  1250.5
    1  012     NaN
    """
    for name, mark in ("sep", sep), ("decimal", decimal), ("thousands", thousands):
        if mark is not None and not (isinstance(mark, str) and len(mark) == 1 and mark.isascii()):
            raise ValueError(f"{name}={mark!r} is not valid. Pass one ASCII character.")
    if skip_rows is not None and not (isinstance(skip_rows, Integral) and skip_rows >= 0):
        raise ValueError(f"skip_rows={skip_rows!r} is not valid. Pass a number of lines.")
    if isinstance(na_values, Mapping):
        raise TypeError("na_values is a dict, but its marks hold in every column. Pass a list.")
    layout = sep, decimal, thousands, encoding, skip_rows, no_header, multiline
    given = Reading(*layout, date_format, _texts(na_values))
    asked = asked_kinds(_texts(categories), _texts(dates))
    others = {name: asked.get(name) for name in _texts(keep)}
    if model is not None:
        if unused := [name for name in asked if name not in others]:
            raise ValueError(
                f"categories and dates name {some(unused)}, but the model says what its features "
                "are. With a model, they are for the columns in keep."
            )
        table = read_for_model(Path(path), given, model, others)[1]
    elif keep is not None and not others:
        raise ValueError("keep is empty, and there is no model. Name a column, or pass None.")
    else:
        file = TableFile(Path(path), [*others, *asked], given)
        names = file.names() if keep is None else list(others)
        unnamed = [name for name in names if name.startswith(UNNAMED)]
        if len(unnamed) > 1 and skip_rows is None:  # as when a title was taken for the header
            raise ValueError(f"{len(unnamed)} columns of {path} have no name. {layout_advice()}")
        table = read_cells(file, {name: asked.get(name) for name in names})
        for name in table.select_dtypes("category"):
            table[name] = respelled(table[name])
    return table.reset_index(drop=True)


def asked_kinds(categories: Sequence[str], dates: Sequence[str]) -> dict[str, str]:
    if both := sorted({*categories} & {*dates}):
        raise ValueError(
            f"{some(both)} cannot be both dates and in {option('categories')}. Choose one."
        )
    return dict.fromkeys(categories, CATEGORY) | dict.fromkeys(dates, DATE)


def read_for_model(
    path: Path,
    given: Reading,
    model: Any,
    others: Mapping[str, str | None],
    needed: Sequence[str] = (),
) -> tuple[TableFile, pd.DataFrame]:
    """The file, and from it the model's features and then `others`. It must have `needed` too."""
    if not hasattr(type(model), "_reading"):
        raise TypeError(f"model={model!r} is not a gpuirf model. Pass one, as from gpuirf.load.")
    check_is_fitted(model)
    columns = model._columns
    if columns.names is None:
        raise ValueError(
            "The model was fitted without column names, so a table cannot be matched to it. "
            "Fit it on a data frame, or pass an array to its predict method."
        )
    kinds = dict(zip(columns.names, columns.kinds, strict=True))
    file = TableFile(path, [*kinds, *others, *needed], given, Reading.of(model._reading or {}))
    table = read_cells(file, kinds | {n: kind for n, kind in others.items() if n not in kinds})
    for j, labels in columns.categories.items():
        table.isetitem(j, respelled(table.iloc[:, j], labels))
    check_units(table[list(kinds)], file)
    return file, table


def _texts(values: Any) -> list[str]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return [str(value) for value in (values if several else [values]) if value is not None]
