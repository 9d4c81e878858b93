"""From flags to a forest, and from a forest's parameters back to flags."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from gpuirf._estimators import boosters
from gpuirf._estimators import forests as ours
from gpuirf._input.task import CLASSIFICATION, REGRESSION
from gpuirf._io.storage import load
from gpuirf._reader.wording import flag, some

from .training_rows import TrainingRows

TASKS = (CLASSIFICATION, REGRESSION)
BOOSTING = "boosting"
FORESTS = {
    "stable": (ours.StableForestClassifier, ours.StableForestRegressor),
    "invariant": (ours.InvariantRandomForestClassifier, ours.InvariantRandomForestRegressor),
    "time-robust": (ours.TimeRobustForestClassifier, ours.TimeRobustForestRegressor),
    BOOSTING: (boosters.StableBoostingClassifier, boosters.StableBoostingRegressor),
}
_PARAMETERS = (
    "n_estimators",
    "invariance_penalty",
    "env_criterion",
    "learning_rate",
    "split_rule",
    "max_instability",
    "max_depth",
    "max_features",
    "min_samples_leaf",
    "min_samples_env",
    "min_impurity_decrease",
    "random_state",
    "backend",
    "n_jobs",
    "verbose",
)


def make_forest(args: Namespace, rows: TrainingRows) -> Any:
    forest = FORESTS[args.forest][TASKS.index(rows.task)]()
    given = {name: getattr(args, name) for name in _PARAMETERS if name in args}
    if both := sorted({*args.increasing} & {*args.decreasing}):
        raise ValueError(f"{some(both)} cannot be both --increasing and --decreasing. Choose one.")
    if directions := dict.fromkeys(args.increasing, 1) | dict.fromkeys(args.decreasing, -1):
        given["monotonic_cst"] = directions
    if foreign := sorted(given.keys() - forest.get_params()):
        raise ValueError(
            f"The {name_of(args)} has no {flag(foreign[0])}. "
            "Leave it out, or choose another --forest."
        )
    return forest.set_params(**given)


def name_of(args: Namespace) -> str:
    return "booster" if args.forest == BOOSTING else f"{args.forest} forest"


def load_model(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Make a model with `gpuirf fit`.")
    return load(path)


def in_flags(message: str) -> str:
    """The library's message, with `max_depth=0` spelled `--max-depth 0`."""
    message = re.sub(r"\bmonotonic_cst\b", "--increasing or --decreasing", message)
    names = "|".join([*_PARAMETERS, "n_repeats"])
    return re.sub(rf"\b({names})=", lambda match: f"{flag(match[1])} ", message)
