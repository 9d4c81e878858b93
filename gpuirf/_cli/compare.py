"""`gpuirf compare`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

import gpuirf
from gpuirf._data.vectors import CLASSIFICATION
from gpuirf._evaluation.compare import default_models
from gpuirf._explain.wording import Scale, summary_in_words
from gpuirf._extras import import_extra
from gpuirf._reader.reading import count

from . import flags
from .folds import plan
from .output import check_outputs, with_folder
from .training_rows import TrainingRows, read_training_rows

_SETTINGS = ("random_state", "backend", "n_jobs", "verbose", "loss", "gap")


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
        import_extra("jinja2", "Writing the page", "cli")
        check_outputs([args.out], [args.table])
    rows = read_training_rows(args, args.baseline)
    result = _run(args, rows)
    print(f"\n{result.method}\n{Scale(result.scoring, result.by_env()).explained}")
    table = summary_in_words(result.summary(), result.by_env(), result.scoring)
    print(f"{table.to_string(index=False)}\n\n{result.verdict()}", flush=True)
    if args.out:
        left_out = f"Left out {count(rows.n_left_out, 'row')} with no target or no environment."
        result.to_html(with_folder(args.out), notes=[left_out] if rows.n_left_out else [])
        print(f"Wrote {args.out}.")


def _run(args: Namespace, rows: TrainingRows) -> gpuirf.Comparison:
    if "loss" in args and rows.task == CLASSIFICATION:
        raise ValueError("--loss is for regression. Leave it out, or pass --task regression.")
    given, folds = plan(args, rows)
    ordered = folds.ordered if args.ordered is None and "gap" not in args else rows.ordered
    settings = {name: getattr(args, name) for name in _SETTINGS if name in args}
    models = default_models(rows.task == CLASSIFICATION, ordered, **settings)
    scored = given["holdout"][0] if args.holdout else given["X"]
    baseline = rows.others.loc[scored.index] if args.baseline else None
    return gpuirf.compare(**given, models=models, baseline=baseline)
