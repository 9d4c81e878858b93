"""Which columns act differently across environments, and how."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.vectors import CLASSIFICATION, choose_task
from gpuirf._estimators.parameters import check_parameters
from gpuirf._training.screen import MAX_INSTABILITY, REVERSED
from gpuirf._training.selection import judge_features
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import prepare
from gpuirf.plots import instability as draw_instability
from gpuirf.plots._axes import names_of

# The drift from which a feature that cannot be judged is said to track the environment.
_TRACKING = 0.5
_CHANGES = {
    "reverses": "Points the opposite way in",
    "fades": "Loses most of its effect in",
    "varies": "Is weakest in",
}
_MOST_NAMED = 12


@dataclass(frozen=True, eq=False, repr=False)
class InstabilityReport:
    """What `instability_report` found. Printing it gives its `verdict`.

    Attributes
    ----------
    features : pandas.DataFrame
        One row per feature: the unstable ones first, then those that cannot be judged.

        - `instability` is a stable forest's `feature_instability_`.
        - `pattern` says how it acts in `weakest_env`: "reverses" (instability above 1), "fades"
          (from 0.5), "varies" (above 0), "stable", or "no effect" on its own. A feature with no
          effect to compare between two environments "tracks env" if its drift is 0.5 or more, as
          one that is constant within each does, and is "unjudged" otherwise.
        - `drift` is how far its own distribution moves between environments, whatever y does:
          0 is not at all, and at 1 the environment gives its value away.
        - `dropped` is whether a stable forest drops it, and `hedged` whether only part of the
          forest may use it. `reason` says why, or why an unstable one stays.
    effects : pandas.DataFrame
        One row per `feature` and `env`: the `effect` on y of a high value against a low one,
        averaged over a few cuts, and a cautious standard `error`. Both are NaN where the feature
        does not vary. With more than two classes, or with categories, compare effects between
        environments and ignore their overall sign.
    unit : str
        What effects are measured in.
    """

    features: pd.DataFrame
    effects: pd.DataFrame
    unit: str

    def verdict(self) -> str:
        """Return which columns act differently and where, a line for each of the first dozen."""
        changes, features = self._changes(), self.features
        said = [
            f"{len(changes):,} of {len(features):,} columns act differently between environments."
            if len(changes)
            else "No column's effect differs between the environments by more than chance."
        ]
        for name, change in changes.head(_MOST_NAMED).items():
            own = features.loc[[name]].iloc[0]
            fate = "drops" if own["dropped"] else "hedges" if own.get("hedged") else "keeps"
            said.append(f"{name}: {change}. A stable model {fate} it.")
        if tracking := features.index[features["pattern"] == "tracks env"].tolist():
            names = ", ".join(map(str, tracking[:_MOST_NAMED]))
            said.append(f"These mostly tell the environments apart, and cannot be judged: {names}.")
        return "\n".join(said)

    def plot(self, ax: Any = None, *, n_features: int = 15) -> Any:
        """Draw the effects, as `gpuirf.plots.instability` does, and return the axes."""
        return draw_instability(self, ax, n_features=n_features)

    def _by_env(self, column: str) -> pd.DataFrame:
        """`effects` as a table of features by environments."""
        envs = self.effects["env"].unique()
        names = pd.Index(self.effects["feature"][:: len(envs)], tupleize_cols=False)
        return pd.DataFrame(self.effects[column].to_numpy().reshape(-1, len(envs)), names, envs)

    def _changes(self) -> pd.Series:
        """For each unstable feature, how it changes and in how many environments, in words."""
        unstable = self.features[self.features["pattern"].isin([*_CHANGES])]
        effects, errors = (self._by_env(name).loc[unstable.index] for name in ("effect", "error"))
        rows = zip(unstable["pattern"], effects.to_numpy(), errors.to_numpy(), strict=True)
        weakest, words = names_of(unstable["weakest_env"].infer_objects()), []
        for (pattern, effect, error), env in zip(rows, weakest, strict=True):
            usual = np.nanmedian(effect)
            limit = -error if pattern == "reverses" else (1 - MAX_INSTABILITY) * abs(usual)
            n = 1 if pattern == "varies" else np.count_nonzero(effect * np.sign(usual) < limit)
            where = f"{n:,} of {len(effect):,} environments, most of all " if n > 1 else ""
            words.append(f"{_CHANGES[pattern]} {where}{env}")
        return pd.Series(words, unstable.index, object)

    def __repr__(self) -> str:
        return self.verdict()


def instability_report(
    X: Any,
    y: Any,
    *,
    env: Any = None,
    sample_weight: Any = None,
    task: str | None = None,
    backend: str = "auto",
    env_column: str | int | None = None,
) -> InstabilityReport:
    """Find the columns whose effect on y differs between environments, and which would be dropped.

    Parameters
    ----------
    X, y, env, sample_weight
        As in a forest's `fit`.
    task : {"classification", "regression"} or None, default=None
        None takes labels, categories and two whole numbers as classes, and fractions as regression.
        More whole numbers may be either, so they need it.
    backend : {"auto", "cuda", "cpu"}, default="auto"
    env_column : str or None, default=None
        The column of a data frame that holds the environments, in place of `env`.

    Examples
    --------
    >>> from gpuirf import datasets
    >>> train, _ = datasets.make_classification_task(d=1, random_state=0)
    >>> instability_report(train.X, train.y, env=train.env).features["pattern"].to_dict()
    {1: 'fades', 0: 'stable'}
    """
    X, env = split_env_column(as_table(X), env, env_column)
    if env is None:
        raise ValueError("The report compares environments. Pass env=, or name their env_column.")
    classifies = choose_task(y, task) == CLASSIFICATION
    check_parameters({"backend": backend})
    training = prepare(DataSettings(classifies, backend=backend), X, y, sample_weight, env)
    if len(training.envs) < 2:
        raise ValueError("env holds a single environment. Pass two or more, to compare.")

    screen, verdict = judge_features(training, MAX_INSTABILITY)
    envs = training.envs
    names = X.columns if isinstance(X, pd.DataFrame) else pd.RangeIndex(X.shape[1])
    names, instability = names.to_flat_index().rename("feature"), screen.instability
    patterns = {
        "reverses": instability > REVERSED,
        "fades": instability >= MAX_INSTABILITY,
        "tracks env": screen.unjudged & (screen.drift >= _TRACKING),
        "unjudged": screen.unjudged,
        "varies": instability > 0,
        "stable": screen.informative,
    }
    rank = np.select(list(patterns.values()), range(len(patterns)), len(patterns))
    weakest = pd.Series(envs[screen.weakest], names, object)
    features = pd.DataFrame(
        {
            "instability": instability,
            "pattern": np.array([*patterns, "no effect"])[rank],
            "weakest_env": weakest.where(instability > 0, None),
            "drift": screen.drift,
            "dropped": verdict.dropped,
            "reason": verdict.reasons,
            "hedged": verdict.hedged,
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
    unit = "log odds ratio" if classifies else "difference in mean y"
    return InstabilityReport(features.iloc[np.lexsort((-instability, rank))], effects, unit)
