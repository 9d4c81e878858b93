"""Every command and flag. A flag that sets a parameter of gpuirf or pandas has its name."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from gpuirf._version import __version__

from .demo import demo
from .environments import PERIODS
from .fit import fit
from .forests import BOOSTING, FORESTS, TASKS
from .info import info
from .predict import predict
from .sweep import sweep

_LONGEST_RANGE = 10_000
_MODEL = "a file from `gpuirf fit` or gpuirf.save"
_LIST: dict[str, Any] = {"nargs": "+", "action": "extend"}
_COLUMNS: dict[str, Any] = {**_LIST, "default": [], "metavar": "COLUMN"}
_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_DEBUG: dict[str, Any] = {"action": "store_true", "help": "show the traceback of an error"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpuirf: error: {message}. See: {self.prog} --help\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gpuirf", description="Invariant Random Forests.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"gpuirf {__version__}")
    parser.add_argument("--debug", **_DEBUG)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None], purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            run.__name__, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False
        )
        added.set_defaults(run=run)
        added.add_argument("--debug", **_DEBUG, default=argparse.SUPPRESS)
        return added

    _add_sweep(command(sweep, "score a forest at several penalties, beside a plain forest"))
    _add_fit(command(fit, "fit a forest and save it"))
    _add_predict(command(predict, "write a saved forest's predictions for a table"))
    command(info, "describe a saved model, or else the versions and the GPU").add_argument(
        "model", type=Path, nargs="?", help=_MODEL
    )
    _add_backend(command(demo, "compare the forests on a synthetic task"))
    return parser


def _add_sweep(parser: argparse.ArgumentParser) -> None:
    _add_training(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FOLDER", help="write the scores and the curve there")
    scored = parser.add_mutually_exclusive_group().add_argument
    scored(
        "--holdout",
        **_LIST,
        metavar="ENV",
        help="environments to score on (default: leave each out in turn)",
    )
    scored(
        "--walk-forward",
        action="store_true",
        help="score each environment in order, training only on those before it",
    )
    add(
        "--penalties",
        **_LIST,
        type=_penalties,
        metavar="PENALTY",
        help="numbers, or FIRST:LAST:COUNT for a logarithmic range (default: 0 0.1 1 10 100)",
    )
    add("--n-repeats", **_COUNT, default=3, help="seeds to take the spread over (default: 3)")
    add(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn scorer (default: roc_auc, accuracy or neg_mean_squared_error)",
    )
    _add_forest(parser, ["stable", "invariant", BOOSTING])
    _add_reading(parser)


def _add_fit(parser: argparse.ArgumentParser) -> None:
    _add_training(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="file to write")
    add = _add_forest(parser, list(FORESTS))
    add(
        "--invariance-penalty",
        type=float,
        default=argparse.SUPPRESS,
        metavar="PENALTY",
        help="not for the time-robust forest (default: 1; boosting chooses it)",
    )
    add(
        "--env-criterion",
        choices=["max", "mean"],
        default=argparse.SUPPRESS,
        help="time-robust forest only (default: max)",
    )
    _add_reading(parser)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help=_MODEL)
    _add_table(parser)
    add("--out", type=Path, metavar="FILE", help="CSV or .parquet (default: standard output)")
    add(
        "--keep",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="columns to copy beside the predictions (default: all that are not features)",
    )
    add = _add_reading(parser)
    add("--forget-reading", action="store_true", help="ignore how the model's table was read")


def _add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a CSV file, or a Parquet file (.parquet, .pq)")


def _add_training(parser: argparse.ArgumentParser) -> None:
    _add_table(parser)
    add = parser.add_argument_group("columns").add_argument
    add("--target", required=True, metavar="COLUMN", help="what to predict")
    add("--env", required=True, metavar="COLUMN", help="each row's environment; not a feature")
    add("--env-period", choices=PERIODS, help="--env holds dates, to be grouped by this period")
    add("--task", choices=TASKS, help="needed when the target has three or more whole numbers")
    add("--drop", **_COLUMNS, help="leave these out of the features")
    add("--categories", **_COLUMNS, help="read these as labels, even if they look like numbers")
    add("--dates", **_COLUMNS, help="read these as dates, even if they look like numbers or text")


def _add_forest(parser: argparse.ArgumentParser, kinds: list[str]) -> Callable[..., Any]:
    # A flag that is not given stays out of the namespace, so the forest's own default holds.
    group = parser.add_argument_group("forest", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--forest", choices=kinds, default="stable", help="(default: stable)")
    add(
        "--n-estimators",
        **_COUNT,
        help="trees (default: 100), or rounds of boosting (default: chosen)",
    )
    add("--max-depth", type=_value, metavar="N", help="or none (default: 10; 6 for boosting)")
    add(
        "--max-features",
        type=_value,
        metavar="N",
        help="a count, a share, sqrt or log2 (default: sqrt; in regression 1.0, or 0.5 boosted)",
    )
    add("--min-samples-leaf", type=_value, metavar="N", help="a count or a share (default: 1)")
    add(
        "--min-samples-env",
        **_COUNT,
        help="rows of each environment in a leaf (default: 0 for stable, otherwise 1)",
    )
    add("--min-impurity-decrease", type=float, metavar="AMOUNT", help="(default: 0)")
    add(
        "--max-instability",
        type=_value,
        metavar="AMOUNT",
        help="stable forest and boosting only: drop features above this; none keeps all",
    )
    add("--learning-rate", type=float, metavar="RATE", help="boosting only (default: 0.2)")
    add("--split-rule", choices=["stable", "directional"], help="boosting only (default: stable)")
    add("--increasing", **_COLUMNS, help="predictions may only rise with these features")
    add("--decreasing", **_COLUMNS, help="predictions may only fall with these features")
    add("--random-state", **_COUNT, default=0, help="the seed (default: 0)")
    _add_backend(group)
    add("--n-jobs", **_COUNT, help="CPU threads (default: every core)")
    add("--verbose", action="store_true", help="show progress even outside a terminal")
    return add


def _add_backend(group: Any) -> None:
    group.add_argument(
        "--backend", choices=["auto", "cuda", "cpu"], default="auto", help="(default: auto)"
    )


def _add_reading(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("reading the table").add_argument
    mark: dict[str, Any] = {"type": _character, "metavar": "CHAR"}
    add("--sep", **mark, help="between fields, such as ';' or tab (default: detected)")
    add("--decimal", **mark, help="the decimal mark (default: detected)")
    add("--thousands", **mark, help="the mark between groups of digits (default: detected)")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", **_COUNT, help="lines above the header (default: detected)")
    add("--no-header", action="store_true", help="the columns have no names; call them 1, 2, ...")
    add("--multiline", action="store_true", help="a quoted cell may hold lines that look like rows")
    add("--na-values", **_LIST, default=[], metavar="MARK", help="more marks for a missing value")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y (default: detected)")
    return add


def _character(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii():
        raise argparse.ArgumentTypeError(f"{text!r} is neither one ASCII character nor tab")
    return character


def _penalties(text: str) -> list[float]:
    try:
        if ":" not in text:
            return [float(text)]
        first, last, n = text.split(":")
        if 0 < float(first) < float(last) < np.inf and 2 <= int(n) <= _LONGEST_RANGE:
            # Six digits, as they are printed, so that `fit` can be given the very same penalty.
            return [float(f"{p:g}") for p in np.geomspace(float(first), float(last), int(n))]
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r} is neither a number nor a range such as 0.01:100:9, which has 9 penalties from "
        f"0.01 to 100. A range starts above 0, rises, and has 2 to {_LONGEST_RANGE:,} of them"
    )


def _value(text: str) -> int | float | str | None:
    """For a parameter that takes several types. The forest checks the value."""
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return None if text.lower() == "none" else text
