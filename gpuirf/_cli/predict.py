"""`gpuirf predict`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TextIO

import pandas as pd
from sklearn.base import is_classifier

from gpuirf._io.atomic import replacing
from gpuirf._warnings import warn

from .cells import read_cells, respelled
from .files import UNNAMED, TableFile
from .forests import load_model
from .formats import is_parquet, need_pyarrow
from .numbers import warn_of_changed_units
from .output import check_outputs, with_folder, write_csv
from .reading import Reading
from .wording import count, some


def predict(args: Namespace) -> None:
    if args.out is None:
        _write_as_csv(_predictions(args), sys.stdout)
        return
    if is_parquet(args.out):
        need_pyarrow()
    check_outputs([args.out], [args.model, args.table])
    table = _predictions(args)
    with replacing(with_folder(args.out)) as [draft]:
        if is_parquet(args.out):
            table.to_parquet(draft, engine="pyarrow", index=False)
        else:
            _write_as_csv(table, draft)
    print(f"Wrote {count(len(table), 'prediction')} to {args.out}.")


def _write_as_csv(table: pd.DataFrame, to: Path | TextIO) -> None:
    if marked := write_csv(table, to):
        warn(
            f"Text in {some(marked)} got a leading apostrophe, as a spreadsheet would run it as a "
            "formula. To keep it as it is, give an --out that ends in .parquet."
        )


def _predictions(args: Namespace) -> pd.DataFrame:
    model = load_model(args.model)
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            f"{args.model} was fitted without column names, so a table cannot be matched to it. "
            "Fit it on a data frame, or predict in Python."
        )
    kinds = dict(zip(model.feature_names_in_, model._columns.kinds, strict=True))
    remembered = Reading() if args.forget_reading else Reading.from_model(model)
    file = TableFile(args.table, [*kinds, *(args.keep or [])], Reading.from_flags(args), remembered)
    X = read_cells(file, kinds)
    for j, labels in model._columns.categories.items():
        X.isetitem(j, respelled(X.iloc[:, j], labels))
    warn_of_changed_units(X, file)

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
