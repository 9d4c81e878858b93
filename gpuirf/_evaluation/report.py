"""Which columns act differently across environments, and how."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._estimators.parameters import check_parameters
from gpuirf._fit.settings import DataSettings
from gpuirf._fit.training import prepare
from gpuirf._input.frames import as_table
from gpuirf._input.task import choose_task
from gpuirf._plots.effects import draw_effects
from gpuirf._stability.screen import MAX_INSTABILITY, screen_features

# Up to so many whole numbers are taken as classes, with a warning.
_LIKELY_CLASSES = 10


@dataclass(frozen=True, eq=False)
class InstabilityReport:
    """What `instability_report` found.

    Attributes
    ----------
    features : pandas.DataFrame
        One row per feature, the least stable first. `instability` is a stable forest's
        `feature_instability_`. `pattern` says how it acts in `weakest_env`: "reverses" (instability
        above 1), "fades" (from 0.5), "varies" (above 0), "stable", or "no effect" on its own.
    effects : pandas.DataFrame
        One row per `feature` and `env`: the `effect` on y of a high value against a low one,
        averaged over a few cuts, and a cautious standard `error`. With more than two classes, or
        with categories, compare effects between environments and ignore their overall sign.
    unit : str
        What effects are measured in.
    """

    features: pd.DataFrame
    effects: pd.DataFrame
    unit: str

    def plot(self, ax: Any = None, *, n_features: int = 15) -> Any:
        """Draw the effects, as `gpuirf.plots.instability` does, and return the axes."""
        return draw_effects(self.features.head(n_features), self.effects, self.unit, ax)


def instability_report(
    X: Any,
    y: Any,
    *,
    env: Any,
    sample_weight: Any = None,
    task: str | None = None,
    backend: str = "auto",
) -> InstabilityReport:
    """Find the columns whose effect on y differs between environments. No forest is grown.

    Parameters
    ----------
    X, y, env, sample_weight
        As in a forest's `fit`.
    task : {"classification", "regression"} or None, default=None
        None takes labels, categories and two whole numbers as classes, and fractions as a quantity.
        Up to ten whole numbers are taken as classes with a warning, and more are an error.
    backend : {"auto", "cuda", "cpu"}, default="auto"

    Examples
    --------
    >>> from gpuirf import datasets
    >>> train, _ = datasets.make_classification_task(d=1, random_state=0)
    >>> instability_report(train.X, train.y, env=train.env).features["pattern"].to_dict()
    {1: 'fades', 0: 'stable'}
    """
    X = as_table(X)
    task = choose_task(y, task, guess_up_to=_LIKELY_CLASSES)
    check_parameters({"backend": backend})
    training = prepare(
        DataSettings(task == "classification", backend=backend), X, y, sample_weight, env
    )
    if len(training.envs) < 2:
        raise ValueError("env holds a single environment. Pass two or more, to compare.")

    screen = screen_features(training.backend, training.table, training.class_weight)
    envs = training.envs
    names = X.columns if isinstance(X, pd.DataFrame) else pd.RangeIndex(X.shape[1])
    names, instability = names.to_flat_index().rename("feature"), screen.instability
    patterns = {
        "reverses": instability > 1,
        "fades": instability >= MAX_INSTABILITY,
        "varies": instability > 0,
        "stable": screen.informative,
    }
    weakest = envs[np.nan_to_num(screen.strength, nan=1.0).argmin(axis=1)]
    features = pd.DataFrame(
        {
            "instability": instability,
            "pattern": np.select(list(patterns.values()), list(patterns), "no effect"),
            "weakest_env": pd.Series(weakest, names, object).where(instability > 0, None),
        },
        index=names,
    )
    effects = pd.DataFrame(
        {
            "feature": names.repeat(len(envs)),
            "env": np.tile(envs, len(names)),
            "effect": screen.effect.ravel(),
            "error": screen.error.ravel(),
        }
    )
    order = np.lexsort((~screen.informative, -instability))
    unit = "log odds ratio" if task == "classification" else "difference in mean y"
    return InstabilityReport(features.iloc[order], effects, unit)
