"""`gpuirf predict`."""

import sys
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import gpuirf
from gpuirf._io.atomic import replacing
from gpuirf._warnings import warn

from .cells import read_cells
from .files import UNNAMED, TableFile
from .formats import is_parquet, need_pyarrow
from .output import check_outputs, with_folder, write_csv
from .wording import count, some


def predict(args: Namespace) -> None:
    if args.out is None:
        write_csv(_predictions(args), sys.stdout)
        return
    if is_parquet(args.out):
        need_pyarrow()
    check_outputs([args.out], [args.model, args.table])
    table = _predictions(args)
    with replacing(with_folder(args.out)) as [draft]:
        if is_parquet(args.out):
            table.to_parquet(draft, engine="pyarrow", index=False)
        else:
            write_csv(table, draft)
    print(f"Wrote {count(len(table), 'prediction')} to {args.out}.")


def _predictions(args: Namespace) -> pd.DataFrame:
    if not args.model.is_file():
        raise FileNotFoundError(f"{args.model} is not a file. Make a model with `gpuirf fit`.")
    model = gpuirf.load(args.model)
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            f"{args.model} was fitted without column names, so a table cannot be matched to it. "
            "Fit it on a data frame, or predict in Python."
        )
    kinds = dict(zip(model.feature_names_in_, model._columns.kinds, strict=True))
    file = TableFile(args, [*kinds, *(args.keep or [])])
    X = read_cells(file, kinds, args)
    _warn_of_new_categories(model, X)

    if is_classifier(model):
        shares = model.predict_proba(X)
        made = {"prediction": model.classes_[shares.argmax(axis=1)]}
        made |= {f"probability_{label}": shares[:, k] for k, label in enumerate(model.classes_)}
    else:
        made = {"prediction": model.predict(X)}
    keep = _spare_columns(file.values, list(kinds)) if args.keep is None else args.keep
    if taken := [name for name in keep if name in made]:
        raise ValueError(
            f"{args.table} already has {some(taken)}. Name the other columns to copy with --keep."
        )
    return file.as_written(list(dict.fromkeys(keep))).assign(**made)


def _spare_columns(values: pd.DataFrame, features: list[str]) -> list[str]:
    return [
        name
        for name, column in values.items()
        if name not in features and not (name.startswith(UNNAMED) and column.isna().all())
    ]


def _warn_of_new_categories(model: Any, X: pd.DataFrame) -> None:
    lost = np.isnan(model.encode(X)) & X.notna()
    for name in lost.columns[lost.any()]:
        new = X[name][lost[name]]
        warn(
            f"Column {name!r} has labels that the forest never saw, in {count(len(new), 'row')}: "
            f"{some(new.unique(), 5)}. They count as missing."
        )
