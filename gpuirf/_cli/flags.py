"""The flags that commands share. One that sets a parameter of gpuirf or pandas has its name."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .environments import PERIODS
from .forests import FORESTS, TASKS

LIST: dict[str, Any] = {"nargs": "+", "action": "extend"}
COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_COLUMNS: dict[str, Any] = {**LIST, "default": [], "metavar": "COLUMN"}


def add_model(parser: argparse.ArgumentParser, **options: Any) -> None:
    parser.add_argument(
        "model", type=Path, help="a file from `gpuirf fit` or gpuirf.save", **options
    )


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a CSV file, or a Parquet file (.parquet, .pq)")


def add_training(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add = parser.add_argument_group("columns").add_argument
    add("--target", required=True, metavar="COLUMN", help="what to predict")
    add(
        "--env",
        nargs="+",
        required=True,
        metavar="COLUMN",
        help="each row's environment; of several columns, each combination is one",
    )
    add("--env-period", choices=PERIODS, help="--env holds dates, to be grouped by this period")
    add(
        "--ordered",
        action=argparse.BooleanOptionalAction,
        help="the environments are periods, so boost for the next one (default: yes with "
        "--env-period, --walk-forward, --gap or names such as 2024 and 2024-03)",
    )
    add(
        "--gap",
        **COUNT,
        default=argparse.SUPPRESS,
        help="periods to leave out before those that are scored; pass as many as the target "
        "looks ahead (default: 0)",
    )
    add("--task", choices=TASKS, help="needed when the target has three or more whole numbers")
    add("--drop", **_COLUMNS, help="leave these out of the features")
    add("--categories", **_COLUMNS, help="read these as labels, even if they look like numbers")
    add("--dates", **_COLUMNS, help="read these as dates, even if they look like numbers or text")
    add_weights(add)


def add_weights(add: Callable[..., Any]) -> None:
    add("--sample-weight", metavar="COLUMN", help="how much each row counts; not a feature")
    add(
        "--exposure",
        metavar="COLUMN",
        help="fit the target per unit of this, such as claims per year, weighted by it",
    )


def add_folds(parser: argparse.ArgumentParser) -> None:
    scored = parser.add_mutually_exclusive_group().add_argument
    scored(
        "--holdout",
        **LIST,
        metavar="ENV",
        help="environments to score on (default: each in turn, and periods after earlier ones)",
    )
    scored(
        "--walk-forward",
        action="store_true",
        help="score each environment in order, training only on those before it",
    )
    parser.add_argument(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn scorer, or spearman (default: roc_auc, accuracy or the loss)",
    )


def add_forest(
    parser: argparse.ArgumentParser, default: str | None = "stable"
) -> Callable[..., Any]:
    # A flag that is not given stays out of the namespace, so the forest's own default holds.
    group = parser.add_argument_group("forest", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add(
        "--forest",
        choices=FORESTS,
        default=default,
        help=f"the kind of model (default: {default or 'ensemble, or a forest with its flags'})",
    )
    add(
        "--n-estimators",
        **COUNT,
        help="trees (default: 100), or rounds of boosting (default: chosen)",
    )
    add("--max-depth", type=value, metavar="N", help="or none (default: 10; 6 for boosting)")
    add(
        "--max-features",
        type=value,
        metavar="N",
        help="a count, a share, sqrt or log2 (default: sqrt, or 1.0 in regression; "
        "when boosting, 0.3 or 0.5)",
    )
    add("--min-samples-leaf", type=value, metavar="N", help="a count or a share (default: 1)")
    add(
        "--min-samples-env",
        **COUNT,
        help="rows of each environment in a leaf (default: 1 for time-robust, otherwise 0)",
    )
    add("--min-impurity-decrease", type=float, metavar="AMOUNT", help="(default: 0)")
    add(
        "--max-instability",
        type=value,
        metavar="AMOUNT",
        help="stable models only: question features from this instability; none keeps all",
    )
    add("--learning-rate", type=float, metavar="RATE", help="boosting only (default: 0.2)")
    add("--split-rule", choices=["stable", "directional"], help="boosting only (default: stable)")
    add(
        "--loss",
        metavar="NAME",
        help="regression by boosting or the ensemble: squared_error (default), poisson, gamma or "
        "tweedie; by boosting also absolute_error or quantile",
    )
    add("--quantile", type=float, metavar="SHARE", help="predict this quantile, such as 0.9")
    add("--tweedie-power", type=float, metavar="POWER", help="between 1 and 2 (default: 1.5)")
    add("--increasing", **_COLUMNS, help="predictions may only rise with these features")
    add("--decreasing", **_COLUMNS, help="predictions may only fall with these features")
    add_running(group)
    return add


def add_running(group: Any) -> None:
    add = group.add_argument
    add("--random-state", **COUNT, default=0, help="the seed (default: 0)")
    add_backend(group)
    unset: dict[str, Any] = {"default": argparse.SUPPRESS}
    add("--n-jobs", **COUNT, **unset, help="CPU threads (default: every core)")
    add("--verbose", action="store_true", **unset, help="show progress even outside a terminal")


def add_backend(group: Any) -> None:
    group.add_argument(
        "--backend", choices=["auto", "cuda", "cpu"], default="auto", help="(default: auto)"
    )


def add_reading(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("reading the table").add_argument
    mark: dict[str, Any] = {"type": _character, "metavar": "CHAR"}
    add("--sep", **mark, help="between fields, such as ';' or tab (default: detected)")
    add("--decimal", **mark, help="the decimal mark (default: detected)")
    add("--thousands", **mark, help="the mark between groups of digits (default: detected)")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", **COUNT, help="lines above the header (default: detected)")
    add("--no-header", action="store_true", help="the columns have no names; call them 1, 2, ...")
    add("--multiline", action="store_true", help="a quoted cell may hold lines that look like rows")
    add("--na-values", **LIST, default=[], metavar="MARK", help="more marks for a missing value")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y (default: detected)")
    return add


def add_model_reading(parser: argparse.ArgumentParser) -> None:
    add = add_reading(parser)
    add("--forget-reading", action="store_true", help="ignore how the model's table was read")


def _character(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii():
        raise argparse.ArgumentTypeError(f"{text!r} is neither one ASCII character nor tab")
    return character


def value(text: str) -> int | float | str | None:
    """For a parameter that takes several types. The forest checks the value."""
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return None if text.lower() == "none" else text
