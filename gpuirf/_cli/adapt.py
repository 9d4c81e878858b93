"""`gpuirf adapt`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from sklearn.base import is_classifier

import gpuirf
from gpuirf._deploy.drift import warn_of_drift
from gpuirf._reader.reading import count

from . import flags
from .forests import load_model
from .model_rows import read_model_rows
from .output import check_outputs, with_folder


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_table(parser)
    add = parser.add_argument
    add("--target", metavar="COLUMN", help="what the model predicts; --align-envs needs none")
    add("--out", type=Path, required=True, metavar="MODEL", help="file to write the copy to")
    flags.add_weights(add)
    flags.add_model_reading(parser)


def adapt(args: Namespace) -> None:
    """Fit a copy of a saved model to some rows of one new site or period."""
    check_outputs([args.out], [args.model, args.table])
    model = load_model(args.model)
    if args.target is None and not getattr(model, "align_envs", False):
        raise ValueError("Name the table's --target, or fit the model with --align-envs.")
    if args.target is None and (args.sample_weight or args.exposure):
        raise ValueError("--sample-weight and --exposure need a --target. Leave them out.")
    rows = read_model_rows(args, model, target=args.target)
    warn_of_drift(model, rows.X)
    adapted = gpuirf.adapt(model, rows.X, rows.y, rows.weight)
    gpuirf.save(adapted, with_folder(args.out))
    print(f"Adapted the {model._kind.title} to {count(len(rows.X), 'row')}, and wrote {args.out}.")

    method = "predict_proba" if is_classifier(model) else "predict"
    before, after = (getattr(each, method)(rows.X) for each in (model, adapted))
    if np.allclose(after, before, rtol=1e-9, atol=0):
        print("It predicts as before: these rows show no change that would help, beyond chance.")
    else:
        what = "probabilities" if is_classifier(model) else "predictions"
        print(f"On these rows, its {what} moved by {np.abs(after - before).mean():.3g} on average.")
