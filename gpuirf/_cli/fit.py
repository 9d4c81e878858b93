"""`gpuirf fit`."""

import shlex
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

import gpuirf
from gpuirf._reader.reading import count, some

from . import flags
from .folders import add_scheduler, connect, read_folder
from .forests import make_forest
from .info import weights_of
from .output import check_outputs, with_folder
from .training_rows import read_training_rows

_MOST_REASONS = 12


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_training(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="file to write")
    add = flags.add_forest(parser, default=None)
    add(
        "--invariance-penalty",
        type=flags.value,
        default=SUPPRESS,
        metavar="PENALTY",
        help="a number (default: 1) or, with --forest invariant or boosting, auto (their default)",
    )
    add(
        "--env-criterion",
        choices=["max", "mean"],
        default=SUPPRESS,
        help="time-robust forest only (default: max)",
    )
    add(
        "--known-envs",
        action="store_true",
        help="ensemble only: predict rows of the training sites with knowledge of their site",
    )
    add(
        "--align-envs",
        action="store_true",
        help="ensemble only: let `gpuirf adapt` work on a table with no target",
    )
    add_scheduler(parser)
    flags.add_reading(parser)


def fit(args: Namespace) -> None:
    """Fit a model to a file, or to a folder of Parquet files, and save it."""
    check_outputs([args.out], [args.table])
    is_folder = args.table.is_dir()
    with connect(args) if is_folder or args.scheduler else nullcontext() as client:
        rows, parts = read_folder(client, args) if is_folder else (read_training_rows(args), None)
        forest = make_forest(args, rows)
        rows.check_envs_to_train_on(len(rows.env_names()))
        print(rows.describe(), flush=True)
        forest.set_params(verbose="verbose" in args or sys.stderr.isatty())
        n_jobs = forest.n_jobs
        if client and not args.scheduler:
            forest.set_params(n_jobs=-1)  # the local worker has --n-jobs threads for all its tasks
        run = partial(gpuirf.distributed.fit, client, forest) if client else forest.fit
        run(parts or rows.X, rows.y, sample_weight=rows.weight, env=rows.env)
        forest.set_params(n_jobs=n_jobs)
    sites = {"site_columns": args.env, "site_period": args.env_period}
    forest._amend(reading=asdict(rows.reading) | (sites if "known_envs" in args else {}))
    gpuirf.save(forest.set_params(verbose=type(forest)().verbose), with_folder(args.out))
    where = "a Dask cluster" if client else forest.backend_
    print(f"\nFitted the {forest._kind.title} on {where}, and wrote {args.out}.")
    if getattr(forest, "ordered_", False):
        print(f"It predicts for the period after {forest.envs_[-1]}.")
    if forest._kind.has_members:
        print(f"Its members' weights: {weights_of(forest)}.")
    if forest._kind.stable:
        print(_dropped(forest.drop_reasons_, forest.n_features_in_))
        if hedged := list(rows.X.columns[forest.features_hedged_]):
            print(f"It hedged {some(hedged)}: in doubt, so used by only part of the model.")
    words = ["gpuirf", "predict", str(args.out), str(args.table)]
    words += ["--encoding", args.encoding] if args.encoding else []
    words += ["--out", "predictions"] if is_folder else []
    print(f"To predict a {'folder' if is_folder else 'file'} like this one: {shlex.join(words)}")


def _dropped(reasons: dict[str | int, str], n_features: int) -> str:
    if not reasons:
        return "It dropped no feature."
    lines = [f"  {name!r}: {reason}" for name, reason in list(reasons.items())[:_MOST_REASONS]]
    if rest := list(reasons)[_MOST_REASONS:]:
        lines.append(f"  And {some(rest)}. The model's drop_reasons_ has them all.")
    return "\n".join([f"It dropped {len(reasons):,} of {count(n_features, 'feature')}:", *lines])
