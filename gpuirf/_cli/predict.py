"""`gpuirf predict`."""

import copy
import secrets
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
from sklearn.base import is_classifier

from gpuirf._deploy.atomic import replacing
from gpuirf._deploy.drift import warn_of_drift
from gpuirf._extras import import_extra
from gpuirf._reader.files import is_parquet
from gpuirf._reader.reading import count, some
from gpuirf._training.cluster import send
from gpuirf._warnings import warn

from . import flags
from .folders import Folder, add_scheduler, connect
from .forests import load_model
from .model_rows import read_model_rows, read_sites
from .output import check_outputs, with_folder, write_csv


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_model(parser)
    flags.add_table(parser)
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="CSV, .parquet or, for a folder, a new folder (default: standard output)",
    )
    add(
        "--keep",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="columns to copy beside the predictions (default: all that are not features)",
    )
    add(
        "--quantiles",
        type=float,
        nargs="+",
        metavar="LEVEL",
        help="for a regression ensemble: add these quantiles, such as 0.1 0.9",
    )
    add_scheduler(parser)
    flags.add_model_reading(parser)


def predict(args: Namespace) -> None:
    """Write a saved model's predictions for a file, or for a folder of Parquet files."""
    if args.table.is_dir():
        _predict_folder(args)
        return
    if args.scheduler:
        raise ValueError("--scheduler is for a folder of Parquet files. Leave it out for one file.")
    if args.out is None:
        _write_as_csv(_predictions(args, load_model(args.model)), sys.stdout)
        return
    if is_parquet(args.out):
        import_extra("pyarrow", "Parquet", "cli")
    check_outputs([args.out], [args.model, args.table])
    table = _predictions(args, load_model(args.model))
    with replacing(with_folder(args.out)) as [draft]:
        if is_parquet(args.out):
            table.to_parquet(draft, engine="pyarrow", index=False)
        else:
            _write_as_csv(table, draft)
    print(f"Wrote {count(len(table), 'prediction')} to {args.out}.")


def _predict_folder(args: Namespace) -> None:
    """Each file's predictions go to a file of the same name. The folder appears once all have."""
    out = args.out and args.out.resolve()
    if not out or out.exists() or out.is_relative_to(args.table.resolve()):
        raise ValueError(
            f"The predictions for a folder are a folder too. Give an --out that does not exist "
            f"yet, and lies outside {args.table}."
        )
    check_outputs([out], [])
    model, folder = load_model(args.model), Folder(args)
    draft = out.with_name(f".gpuirf-{secrets.token_hex(8)}")
    try:
        for path in folder.files:  # here, or a task that outlived an error would make them again
            with_folder(draft / path)
        with connect(args) as client:
            task = partial(_predict_file, draft)
            n_rows = sum(folder.each(client, "Predicting", task, send(client, model)))
        draft.rename(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    print(f"Wrote {count(n_rows, 'prediction')} to {args.out}.")


def _predict_file(draft: Path, args: Namespace, model: Any) -> int:
    table = _predictions(args, copy.copy(model), args.keys)
    table.to_parquet(draft / args.within, engine="pyarrow", index=False)
    return len(table)


def _write_as_csv(table: pd.DataFrame, to: Path | TextIO) -> None:
    if marked := write_csv(table, to):
        warn(
            f"Text in {some(marked)} got a leading apostrophe, as a spreadsheet would run it as a "
            "formula. To keep it as it is, give an --out that ends in .parquet."
        )


def _predictions(args: Namespace, model: Any, keys: Sequence[str] = ()) -> pd.DataFrame:
    """`keys` are columns that the file's path gives. Its predictions' path will give them too."""
    X, _, file, *_ = read_model_rows(args, model, needed=[*(args.keep or ()), *keys])
    sites = read_sites(file, model)
    if is_classifier(model):
        shares = model.predict_proba(X, **sites)
        made = {"prediction": model.classes_[shares.argmax(axis=1)]}
        made |= {f"probability_{label}": shares[:, k] for k, label in enumerate(model.classes_)}
    else:
        made = {"prediction": model.predict(X, **sites)}
    if args.quantiles:
        if not hasattr(model, "predict_quantiles"):
            raise ValueError(
                "--quantiles needs an ensemble for regression. Fit one, or leave it out."
            )
        found = model.predict_quantiles(X, args.quantiles, **sites)
        made |= {
            f"quantile_{level}": own for level, own in zip(args.quantiles, found.T, strict=True)
        }
    keep = [name for name in file.names() if name not in X] if args.keep is None else args.keep
    if taken := [name for name in keep if name in made]:
        raise ValueError(
            f"{args.table} already has {some(taken)}. Name the other columns to copy with --keep."
        )
    warn_of_drift(model, X)
    keep = [name for name in dict.fromkeys(keep) if name not in keys]
    return file.as_written(keep).assign(**made)
