"""The rows that a command takes from a table for a saved model."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import pandas as pd

from gpuirf._data.text import CATEGORY, NUMBER
from gpuirf._data.vectors import CLASSIFICATION, REGRESSION
from gpuirf._reader.cells import read_cells, respelled
from gpuirf._reader.files import TableFile
from gpuirf._reader.reading import Reading
from gpuirf._reader.table import read_for_model
from gpuirf._warnings import warn

from .environments import plain_values, read_environments
from .training_rows import rows_with, weighted


class ModelRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series | None
    file: TableFile
    weight: pd.Series | None = None
    env: pd.Series | None = None


def read_model_rows(
    args: Namespace,
    model: Any,
    target: str | None = None,
    needed: Sequence[str] = (),
    env: Sequence[str] = (),
) -> ModelRows:
    """The model's features and any `target`. The table must have the columns `needed` too.

    A command with a target takes the flags of `add_weights`, and may name the columns of `env`.
    """
    exposure = Reading.of(model._reading or {}).exposure
    if args.forget_reading:
        model._amend(reading=asdict(Reading(exposure=exposure)))
    given = Reading.of(vars(args))
    if target is None:
        file, X = read_for_model(args.table, given, model, {}, needed)
        return ModelRows(X, None, file)
    if target in (model._columns.names or ()):
        raise ValueError(f"--target {target!r} is one of the model's features. Name another.")
    if exposure and not args.exposure:
        raise ValueError(
            f"The model predicts per unit of {exposure!r}. Name this table's in --exposure."
        )
    labels = [label for label in getattr(model, "classes_", ()) if isinstance(label, str)]
    others: dict[str, str | None] = dict.fromkeys(
        env, None if env and args.env_period else CATEGORY
    )
    others |= {name: NUMBER for name in (args.sample_weight, args.exposure) if name}
    others[target] = CATEGORY if labels else NUMBER
    file, table = read_for_model(args.table, given, model, others, needed)
    for name in target, *env:
        table = rows_with(table, name)
    y = plain_values(respelled(table[target], labels) if labels else table[target])
    y, weight = weighted(y, table, args, CLASSIFICATION if model._classifies else REGRESSION)
    envs = read_environments(table[list(env)], args.env_period, ()) if env else None
    return ModelRows(table[list(model._columns.names)], y, file, weight, envs)


def read_sites(file: TableFile, model: Any) -> dict[str, Any]:
    """The argument `env` for a model that knows its sites, if the table names them."""
    reading = Reading.of(model._reading or {})
    names = reading.site_columns or [model.env_column]
    if not (known := model._fitted.known):
        return {}
    if not {*names} <= {*file.names()}:
        warn("The table does not name the rows' sites, so all are predicted as at a new one.")
        return {}
    table = read_cells(file, dict.fromkeys(names, None if reading.site_period else CATEGORY))
    if len(names) == 1 and not reading.site_period:
        labels = known.columns.known[model.n_features_in_]
        sites = respelled(table[names[0]], labels)
        # A missing site is enough to have 2017 written as 2017.0.
        whole = sites.map(lambda s: s if s in labels else str(s).removesuffix(".0"), "ignore")
        return {"env": whole}
    named = table.dropna()
    sites = read_environments(named, reading.site_period, ()) if len(named) else named[names[0]]
    return {"env": sites.astype(object).reindex(table.index)}
