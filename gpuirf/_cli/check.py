"""`gpuirf check`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pandas as pd

import gpuirf
from gpuirf._deploy.drift import MEND, drift_report, problems_that_matter
from gpuirf._evaluation.metrics import choose_scoring, name_of_scoring
from gpuirf._explain.wording import Scale
from gpuirf._reader.reading import Reading, count, some
from gpuirf._warnings import warn

from . import flags
from .environments import PERIODS
from .forests import load_model
from .model_rows import ModelRows, read_model_rows
from .output import in_columns

FOUND_A_PROBLEM = 3  # 1 is for an error, and 2 for a wrong flag


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = f"The exit status is {FOUND_A_PROBLEM} if a column that matters has a problem."
    flags.add_model(parser)
    flags.add_table(parser)
    add = parser.add_argument_group("with labels, also why the model errs").add_argument
    add("--env", nargs="+", metavar="COLUMN", help="each row's environment, as in `gpuirf fit`")
    add("--env-period", choices=PERIODS, help="--env holds dates, to be grouped by this period")
    add("--target", metavar="COLUMN", help="the labels (default: as in `gpuirf fit`)")
    flags.add_weights(add)
    flags.add_model_reading(parser)


def check(args: Namespace) -> int:
    """Check a table against a saved model's training rows and, with --env, explain its errors."""
    if args.target and not args.env:
        raise ValueError("Errors are explained for each environment. Name its column in --env.")
    model = load_model(args.model)
    remembered = Reading.of(model._reading or {})
    rows = read_model_rows(args, model)
    X, report = rows.X, drift_report(model, rows.X)
    print(_as_text(report), end="\n\n")
    if args.env:
        args.exposure = args.exposure or remembered.exposure
        if args.target or remembered.target in rows.file.names():
            labelled = read_model_rows(args, model, args.target or remembered.target, env=args.env)
            print(_errors(model, labelled), end="\n\n")
        else:
            warn("The errors cannot be explained without labels. Name their column in --target.")
    checked, serious = f"Checked {count(len(X), 'row')}.", problems_that_matter(report)
    if len(serious):
        print(f"{checked} The model relies on {some(serious.index)}, so it may be off. {MEND}")
        return FOUND_A_PROBLEM
    if report["problem"].notna().any():
        print(f"{checked} The model hardly uses the columns that have a problem.")
    else:
        print(f"{checked} No column has a problem.")
    return 0


def _as_text(report: pd.DataFrame) -> str:
    cells = {
        "column": report.index,
        "drift": report["drift"].map("{:5.2f}".format),
        "importance": report["importance"].map("{:10.1%}".format),
        "problem": report["problem"].fillna(""),
    }
    return in_columns(cells)


def _errors(model: Any, rows: ModelRows) -> str:
    """The worst environment comes first."""
    report = gpuirf.error_report(model, rows.X, rows.y, env=rows.env, sample_weight=rows.weight)
    report = report.sort_values("score", kind="stable")
    scoring = name_of_scoring(choose_scoring(None, [model], getattr(model, "classes_", None)))
    scale = Scale(scoring, report["score"])
    cells = {
        "environment": report.index,
        "score": report["score"].map(scale.write),
        "bias": [scale.number(bias, "+") for bias in report["bias"]],
        "level share": report["level_share"].map("{:11.0%}".format),
        "changed columns": [some(names, 3) for names in report["changed_columns"]],
        "advice": report["advice"],
    }
    return f"{scale.explained}\n{in_columns(cells)}"
