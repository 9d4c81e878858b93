"""`gpuirf compare`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

import gpuirf
from gpuirf._data.vectors import CLASSIFICATION
from gpuirf._evaluation.compare import default_models
from gpuirf._explain.wording import summary_in_words
from gpuirf._extras import import_extra

from . import flags
from .folds import plan
from .output import check_outputs, with_folder
from .training_rows import read_training_rows

_SETTINGS = ("random_state", "backend", "n_jobs", "verbose", "loss")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_training(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="PAGE", help="write a report there, as one HTML file")
    add(
        "--baseline",
        action="append",
        default=[],
        metavar="COLUMN",
        help="the predictions of the model in use: numbers (per unit of any --exposure), "
        "labels, or the probability of the second class; with more, repeat it for each in order",
    )
    add(
        "--loss",
        choices=["squared_error", "poisson", "gamma", "tweedie"],
        default=SUPPRESS,
        help="what the ensemble and the booster fit, in regression (default: squared_error); "
        "it does not change the score, which --scoring sets",
    )
    flags.add_folds(parser)
    flags.add_running(parser)
    flags.add_reading(parser)


def compare(args: Namespace) -> None:
    """Score the stable ensemble beside ordinary models, and beside the one in use."""
    if args.out:
        for module in ("jinja2", "matplotlib"):
            import_extra(module, "Writing the page", "cli")
        check_outputs([args.out], [args.table])
    result = _run(args)
    print(f"\n{result.method}\nThe score is {result.scoring}; higher is better.")
    table = summary_in_words(result.summary(), result.by_env())
    print(f"{table.to_string(index=False)}\n\n{result.verdict()}", flush=True)
    if args.out:
        result.to_html(with_folder(args.out))
        print(f"Wrote {args.out}.")


def _run(args: Namespace) -> gpuirf.Comparison:
    rows = read_training_rows(args, args.baseline)
    if "loss" in args and rows.task == CLASSIFICATION:
        raise ValueError("--loss is for regression. Leave it out, or pass --task regression.")
    given, folds = plan(args, rows)
    ordered = folds.ordered if args.ordered is None else args.ordered
    settings = {name: getattr(args, name) for name in _SETTINGS if name in args}
    models = default_models(rows.task == CLASSIFICATION, ordered, **settings)
    scored = given["holdout"][0] if args.holdout else given["X"]
    baseline = rows.others.loc[scored.index] if args.baseline else None
    return gpuirf.compare(**given, models=models, baseline=baseline)
