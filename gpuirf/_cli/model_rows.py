"""The rows that a command takes from a table for a saved model."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from gpuirf._input.text import CATEGORY, NUMBER
from gpuirf._reader.cells import respelled
from gpuirf._reader.files import TableFile
from gpuirf._reader.reading import Reading
from gpuirf._reader.table import read_for_model

from .environments import plain_values
from .training_rows import rows_with


class ModelRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series | None
    file: TableFile


def read_model_rows(
    args: Namespace, model: Any, target: str | None = None, needed: Sequence[str] = ()
) -> ModelRows:
    """The model's features and any `target`. The table must have the columns `needed` too."""
    if args.forget_reading:
        model._amend(reading=None)
    given = Reading.of(vars(args))
    if target is None:
        file, X = read_for_model(args.table, given, model, {}, needed)
        return ModelRows(X, None, file)
    if target in (model._columns.names or ()):
        raise ValueError(f"--target {target!r} is one of the model's features. Name another.")
    labels = [label for label in getattr(model, "classes_", ()) if isinstance(label, str)]
    kind = CATEGORY if labels else NUMBER
    file, table = read_for_model(args.table, given, model, {target: kind}, needed)
    table = rows_with(table, target)
    y = respelled(table[target], labels) if labels else table[target]
    return ModelRows(table.drop(columns=target), plain_values(y), file)
