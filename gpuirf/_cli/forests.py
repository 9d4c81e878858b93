"""From flags to a forest, and from a forest's parameters back to flags."""

import re
from argparse import Namespace
from typing import Any

from gpuirf._estimators import forests as ours

from .wording import flag

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
FORESTS = {
    "stable": (ours.StableForestClassifier, ours.StableForestRegressor),
    "invariant": (ours.InvariantRandomForestClassifier, ours.InvariantRandomForestRegressor),
    "time-robust": (ours.TimeRobustForestClassifier, ours.TimeRobustForestRegressor),
}
_PARAMETERS = (
    "n_estimators",
    "invariance_penalty",
    "env_criterion",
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


def make_forest(args: Namespace, task: str) -> Any:
    forest = FORESTS[args.forest][TASKS.index(task)]()
    given = {name: getattr(args, name) for name in _PARAMETERS if name in args}
    if foreign := sorted(given.keys() - forest.get_params()):
        raise ValueError(
            f"The {args.forest} forest has no {flag(foreign[0])}. "
            "Leave it out, or choose another --forest."
        )
    return forest.set_params(**given)


def in_flags(message: str) -> str:
    """The library's message, with `max_depth=0` spelled `--max-depth 0`."""
    names = "|".join([*_PARAMETERS, "n_repeats"])
    return re.sub(rf"\b({names})=", lambda match: f"{flag(match[1])} ", message)
