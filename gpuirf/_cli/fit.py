"""`gpuirf fit`."""

import shlex
import sys
from argparse import Namespace

import gpuirf

from .files import CSV_OPTIONS
from .forests import make_forest
from .output import check_outputs, with_folder
from .training_rows import read_training_rows
from .wording import flag


def fit(args: Namespace) -> None:
    check_outputs([args.out], [args.table])
    rows = read_training_rows(args)
    forest = make_forest(args, rows.task)
    rows.check_envs_to_train_on(len(rows.env_names()))
    print(rows.describe(), flush=True)
    forest.set_params(verbose=forest.verbose or sys.stderr.isatty())
    forest.fit(rows.X, rows.y, env=rows.env)
    gpuirf.save(forest.set_params(verbose=0), with_folder(args.out))
    print(f"\nFitted the {args.forest} forest on {forest.backend_}, and wrote {args.out}.")
    print(f"To predict a file like this one: {_predict_command(args)}")


def _predict_command(args: Namespace) -> str:
    """The model does not hold the reading flags, and a forgotten --na-values would go unseen."""
    words = ["gpuirf", "predict", str(args.out), str(args.table)]
    for name in (*CSV_OPTIONS, "date_format"):
        if value := getattr(args, name):
            text = "tab" if value == "\t" else str(value)
            words += [flag(name)] if value is True else [flag(name), text]
    return shlex.join(words + [f"--na-values={mark}" for mark in args.na_values])
