"""From flags to a model, and from a model's parameters back to flags."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from gpuirf._data.vectors import CLASSIFICATION, REGRESSION
from gpuirf._deploy.storage import load
from gpuirf._estimators.model import MODELS
from gpuirf._reader.reading import flag, some

from .training_rows import TrainingRows

TASKS = (CLASSIFICATION, REGRESSION)
# By the value of --forest, the kind of model.
FORESTS = {name.removeprefix("stable-"): name for name, _ in MODELS}
_PARAMETERS = (
    "n_estimators",
    "invariance_penalty",
    "env_criterion",
    "learning_rate",
    "split_rule",
    "loss",
    "quantile",
    "tweedie_power",
    "max_instability",
    "gap",
    "known_envs",
    "align_envs",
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
    given = {name: getattr(args, name) for name in _PARAMETERS if name in args}
    if both := sorted({*args.increasing} & {*args.decreasing}):
        raise ValueError(f"{some(both)} cannot be both --increasing and --decreasing. Choose one.")
    if directions := dict.fromkeys(args.increasing, 1) | dict.fromkeys(args.decreasing, -1):
        given["monotonic_cst"] = directions
    for name, loss in ("quantile", "quantile"), ("tweedie_power", "tweedie"):
        if name in given and given.setdefault("loss", loss) != loss:
            raise ValueError(f"{flag(name)} is for --loss {loss}. Leave one of them out.")
    forest = _default(args.forest or _implied_kind(given, rows.task), rows.task)
    if given.get("invariance_penalty") == "auto" and forest._name == "stable":
        raise ValueError("Only --forest invariant and boosting have --invariance-penalty auto.")
    if args.ordered or "ordered" in forest.get_params():
        given["ordered"] = rows.ordered
    if "walk_forward" in args and "gap" not in forest.get_params():
        given.pop("gap", None)  # it still spaces the folds
    if foreign := [name for name in given if name not in forest.get_params()]:
        others = [kind for kind in FORESTS if foreign[0] in _default(kind, rows.task).get_params()]
        mend = f"pass --forest {' or '.join(others)}" if others else "pass --task regression"
        raise ValueError(
            f"The {forest._kind.title} has no {flag(foreign[0])}. Leave it out, or {mend}."
        )
    return forest.set_params(**given)


def _implied_kind(given: dict[str, Any], task: str) -> str:
    """The ensemble, unless a forest has more of the parameters."""
    kinds = "ensemble", "stable", "time-robust"
    return max(kinds, key=lambda kind: len(given.keys() & _default(kind, task).get_params()))


def _default(kind: str, task: str) -> Any:
    return MODELS[FORESTS[kind], task == CLASSIFICATION]()


def load_model(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Make a model with `gpuirf fit`.")
    return load(path)


def in_flags(message: str) -> str:
    """The library's message, with `max_depth=0` spelled `--max-depth 0`."""
    message = re.sub(r"\bmonotonic_cst\b", "--increasing or --decreasing", message)
    message = message.replace("ordered=True", "--ordered").replace("ordered=False", "--no-ordered")
    names = "|".join([*_PARAMETERS, "n_repeats"])
    return re.sub(rf"\b({names})=", lambda match: f"{flag(match[1])} ", message)
