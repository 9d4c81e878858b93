"""`gpuirf info`."""

import platform
from argparse import ArgumentParser, Namespace
from importlib.metadata import distributions
from typing import Any

import joblib
import numpy as np
import pandas as pd

import gpuirf
from gpuirf._data.text import CATEGORY, DATE
from gpuirf._reader.reading import Reading, count, some
from gpuirf._training.screen import REVERSED

from . import flags
from .forests import load_model
from .output import in_columns

_MOST_IMPORTANT = 5
_PACKAGES = ("numpy", "numba", "pandas", "scikit-learn", "matplotlib", "pyarrow", "distributed")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser, nargs="?")


def info(args: Namespace) -> None:
    """Describe a saved model, or else the versions and the GPU."""
    model = args.model and load_model(args.model)
    facts = _of_machine() if model is None else _of_model(model)
    for name, fact in facts.items():
        print(f"{name:<14}{fact}")
    if model is not None and model._kind.stable:
        print(f"\n{_verdicts(model)}")


def _of_machine() -> dict[str, str]:
    installed = {str(package.name).lower(): package.version for package in distributions()}
    cupy = sorted(name for name in installed if name.startswith("cupy")) or ["cupy"]
    usable, detail = gpuirf.cuda_status()
    return {
        "gpuirf": gpuirf.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: installed.get(name, "not installed") for name in (*_PACKAGES, *cupy)},
        "CPU cores": str(joblib.cpu_count()),
        "CUDA": f"in use, on {detail}" if usable else f"not in use. {detail}",
    }


def _of_model(model: Any) -> dict[str, str]:
    kinds = pd.Series(model._columns.kinds, getattr(model, "feature_names_in_", None))
    shares = pd.Series(model.feature_importances_, kinds.index).nlargest(_MOST_IMPORTANT)
    parameters = (f"{name}={value!r}" for name, value in model.get_params().items())
    reading = Reading.of(model._reading or {})
    facts = {
        "Model": type(model).__name__,
        "Trees": f"{len(model.n_nodes_):,}, with {count(model.n_nodes_.sum(), 'node')} in all",
        **(_of_a_sum(model) if model._kind.sums_trees else {}),
        "Fitted on": f"{model.backend_}, with the seed {model.seed_}",
        "Classes": some(getattr(model, "classes_", np.array([])).tolist(), 24),
        "Environments": f"{len(model.envs_):,}: {some(map(str, model.envs_), 24)}",
        "Predicts": f"per unit of {reading.exposure!r}" if reading.exposure else "",
        "Features": f"{len(kinds):,}: {some(kinds.index, 24)}",
        "Categories": some(kinds.index[kinds == CATEGORY], 24),
        "Dates": some(kinds.index[kinds == DATE], 24),
        "Dropped": some(kinds.index[~getattr(model, "features_kept_", kinds.notna())], 24),
        "Hedged": some(kinds.index[getattr(model, "features_hedged_", kinds.isna())], 24),
        "Importances": ", ".join(f"{name!r} {share:.0%}" for name, share in shares.items()),
        "Out of bag": f"{model.oob_score_:.4g}" if hasattr(model, "oob_score_") else "",
        "Read as with": reading.as_flags(),
        "Units": ", ".join(f"{name!r} {unit}" for name, unit in reading.units.items()),
        "Parameters": ", ".join(parameters),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _verdicts(model: Any) -> str:
    """Which columns the model drops, hedges and trusts, and why."""
    names, rows = model._columns.names or range(model.n_features_in_), []
    for j in np.lexsort(
        (-model.feature_importances_, ~model.features_hedged_, model.features_kept_)
    ):
        instability = model.feature_instability_[j]
        change = "reverses" if instability > REVERSED else f"loses {instability:.0%} of its size"
        found = f"Its effect {change} in the weakest environment"
        if not model.features_kept_[j]:
            row = "dropped", getattr(model, "drop_reasons_", {}).get(names[j], f"{found}.")
        elif model.features_hedged_[j]:
            row = "hedged", f"{found}, but dropping it is in doubt. Only part of the model uses it."
        elif instability:
            row = "trusted", f"{found}, which was not enough to drop it."
        else:
            row = "trusted", "Its effect does not differ between environments beyond chance."
        rows.append((names[j], *row))
    return in_columns(dict(zip(("column", "verdict", "why"), zip(*rows, strict=True), strict=True)))


def _of_a_sum(model: Any) -> dict[str, str]:
    loss = getattr(model, "loss", "log_loss")
    if setting := {"quantile": "quantile", "tweedie": "tweedie_power"}.get(loss):
        loss += f", with {setting}={getattr(model, setting):g}"
    ordered = f"yes: it predicts for the period after {model.envs_[-1]}" if model.ordered_ else "no"
    facts = {"Loss": loss, "Ordered": ordered}
    if model._kind.has_members:
        return facts | {"Weights": weights_of(model)}
    intercepts = ", with an intercept for each environment" if model.env_intercepts_ else ""
    rounds = count(model.n_estimators_, "round")
    return facts | {
        "Boosting": f"{rounds} at the penalty {model.invariance_penalty_:g}{intercepts}"
    }


def weights_of(ensemble: Any) -> str:
    return ", ".join(f"{member} {weight:.2f}" for member, weight in ensemble.weights_.items())
