"""`gpuirf fit`."""

import shlex
import sys
from argparse import Namespace
from dataclasses import asdict

import gpuirf

from .forests import make_forest, name_of
from .output import check_outputs, with_folder
from .training_rows import read_training_rows
from .wording import count, some

_MOST_REASONS = 12


def fit(args: Namespace) -> None:
    check_outputs([args.out], [args.table])
    rows = read_training_rows(args)
    forest = make_forest(args, rows.task)
    rows.check_envs_to_train_on(len(rows.env_names()))
    print(rows.describe(), flush=True)
    forest.set_params(verbose=forest.verbose or sys.stderr.isatty())
    forest.fit(rows.X, rows.y, env=rows.env)
    forest._reading = asdict(rows.reading)
    gpuirf.save(forest.set_params(verbose=0), with_folder(args.out))
    print(f"\nFitted the {name_of(args)} on {forest.backend_}, and wrote {args.out}.")
    if hasattr(forest, "drop_reasons_"):
        print(_dropped(forest.drop_reasons_, forest.n_features_in_))
    words = ["gpuirf", "predict", str(args.out), str(args.table)]
    words += ["--encoding", args.encoding] if args.encoding else []
    print(f"To predict a file like this one: {shlex.join(words)}")


def _dropped(reasons: dict[str | int, str], n_features: int) -> str:
    if not reasons:
        return "It dropped no feature."
    lines = [f"  {name!r}: {reason}" for name, reason in list(reasons.items())[:_MOST_REASONS]]
    if rest := list(reasons)[_MOST_REASONS:]:
        lines.append(f"  And {some(rest)}. The model's drop_reasons_ has them all.")
    return "\n".join([f"It dropped {len(reasons):,} of {count(n_features, 'feature')}:", *lines])
