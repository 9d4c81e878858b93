"""Pictures of sweeps, scores, targets, effects and trees. Install with the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the matplotlib Axes.
"""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuirf._data.vectors import (
    CLASSIFICATION,
    as_vector,
    check_targets,
    choose_task,
    encode_classes,
    encode_environments,
    infer_task,
)
from gpuirf._types import Array

from ._axes import axes_for, label_environments, legend, literal
from ._importances import draw_importances
from ._scores import draw_scores
from ._tree import draw_tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gpuirf._evaluation.sweep import SweepResult
    from gpuirf._explain.instability import InstabilityReport

__all__ = ["importances", "instability", "penalty_curve", "scores_by_env", "target_by_env", "tree"]


def penalty_curve(result: "SweepResult", ax: "Axes | None" = None) -> "Axes":
    """Draw a sweep's scores against the penalty.

    Solid lines are means over the environments, for the training and the holdout rows. The worst
    holdout environment is added where there are several. The plain forest's scores are dashed, in
    the same colours. Bands are one standard deviation over the repeats.

    The axis is logarithmic, but it has a place for 0, and neighbouring penalties are never drawn
    more than two decades apart.

    Parameters
    ----------
    result : SweepResult
        From `penalty_sweep`.
    ax : matplotlib Axes, default=None
    """
    if not hasattr(result, "best_penalty"):
        raise TypeError(f"result is a {type(result).__name__}. Pass what penalty_sweep returned.")
    return result.plot(ax)


def scores_by_env(
    scores: Mapping[str, pd.Series | Sequence[pd.Series]], ax: "Axes | None" = None
) -> "Axes":
    """Draw several models' scores in each environment, side by side.

    Parameters
    ----------
    scores : mapping
        From a model's name to what `score_by_env` returned for it, or to a list of those, one for
        each repeat. A list is drawn as its mean, with a bar of one standard deviation.
    ax : matplotlib Axes, default=None
    """
    if not isinstance(scores, Mapping) or not scores:
        raise TypeError('scores must map names to scores, as in {"stable": score_by_env(...)}.')
    tables = {name: _by_repeat(name, given) for name, given in scores.items()}
    envs, _ = encode_environments(pd.concat(tables.values()).index.to_numpy())
    return draw_scores(tables, envs, "score", ax)


def target_by_env(y: Any, env: Any, ax: "Axes | None" = None, *, task: str | None = None) -> "Axes":
    """Draw the classes' shares, or the target's mean, in each environment.

    Two classes are drawn as the share of the second, and more as stacked shares. A quantity is
    drawn as its mean. A dashed line marks the share or the mean over all rows.

    Parameters
    ----------
    y, env : array-like of shape (n_samples,)
    ax : matplotlib Axes, default=None
    task : {"classification", "regression"} or None, default=None
        None takes labels, categories and two whole numbers as classes, and fractions as a quantity.
        More whole numbers may be either, and are drawn as their mean.
    """
    name = getattr(y, "name", None) or "y"
    task = choose_task(y, task) if task else infer_task(y)
    y = as_vector(y, "y", None)
    envs, codes = encode_environments(as_vector(env, "env", len(y)))
    sizes, places = np.bincount(codes), np.arange(len(envs))

    if task != CLASSIFICATION:
        values, label = check_targets(y), f"mean of {name}"
    else:
        classes, index = encode_classes(y)
        if len(classes) > 2:
            return _stacked_shares(axes_for(ax), name, envs, codes, classes, index)
        values, label = index == len(classes) - 1, f"share of {name} = {classes[-1]}"

    ax = axes_for(ax)
    ax.bar(places, np.bincount(codes, values) / sizes, width=0.7)
    ax.axhline(values.mean(), color="0.25", linestyle="--", linewidth=1.2, label="all rows")
    label_environments(ax, envs)
    ax.set_ylabel(label)
    legend(ax)
    return ax


def instability(
    report: "InstabilityReport", ax: "Axes | None" = None, *, n_features: int = 15
) -> "Axes":
    """Draw the least stable features' effects in each environment.

    A row is a feature. Up to ten environments are points, with bars of two standard errors: a
    stable feature's lie together, and an unstable one's reach 0 or cross it. More environments are
    coloured cells, in their order, and grey where the feature does not vary.

    Parameters
    ----------
    report : InstabilityReport
        From `instability_report`.
    ax : matplotlib Axes, default=None
    n_features : int, default=15
        How many features to show.
    """
    if not hasattr(report, "effects"):
        raise TypeError(
            f"report is a {type(report).__name__}. Pass what instability_report returned."
        )
    return report.plot(ax, n_features=n_features)


def tree(table: pd.DataFrame, ax: "Axes | None" = None, *, max_depth: int = 3) -> "Axes":
    """Draw the top of a tree, with each split's effect in each environment if the table has them.

    All the bars share one scale. One that opposes the split's effect on all rows has another
    colour. A new figure is sized to the tree; on your own axes, allow 2.7 inches for each split of
    the widest level.

    Parameters
    ----------
    table : pandas.DataFrame
        From `gpuirf.inspection.tree_table`.
    ax : matplotlib Axes, default=None
    max_depth : int, default=3
        Levels of splits, up to 6.
    """
    if not isinstance(table, pd.DataFrame) or "rule" not in table:
        raise TypeError("table is not a tree. Pass what gpuirf.inspection.tree_table returned.")
    if max_depth not in range(1, 7):
        raise ValueError(f"max_depth={max_depth!r} cannot be drawn. Pass a number from 1 to 6.")
    return draw_tree(table, max_depth, ax)


def importances(table: pd.DataFrame, ax: "Axes | None" = None, *, n_features: int = 15) -> "Axes":
    """Draw the features that matter most: blue where one helps, and red where it harms.

    Parameters
    ----------
    table : pandas.DataFrame
        From `gpuirf.inspection.importances_by_env`.
    ax : matplotlib Axes, default=None
    n_features : int, default=15
        How many features to show.
    """
    if not isinstance(table, pd.DataFrame) or "rule" in table or table.empty:
        raise TypeError(
            "table holds no importances. Pass what gpuirf.inspection.importances_by_env returned."
        )
    if not isinstance(n_features, Integral) or n_features < 1:
        raise ValueError(f"n_features={n_features!r} is not valid. Pass a whole number above 0.")
    return draw_importances(table, n_features, ax)


def _by_repeat(name: str, given: pd.Series | Sequence[pd.Series]) -> pd.DataFrame:
    repeats = list(given) if isinstance(given, Sequence) else [given]
    if not repeats or not all(isinstance(repeat, pd.Series) for repeat in repeats):
        raise TypeError(f"scores[{name!r}] must be a result of score_by_env, or a list of those.")
    return pd.concat(repeats, axis=1, ignore_index=True)


def _stacked_shares(
    ax: "Axes", name: str, envs: Array, codes: Array, classes: Array, index: Array
) -> "Axes":
    bottom = np.zeros(len(envs))
    for k, label in enumerate(classes):
        share = np.bincount(codes, index == k) / np.bincount(codes)
        ax.bar(np.arange(len(envs)), share, width=0.7, bottom=bottom, label=literal(label))
        bottom = bottom + share
    label_environments(ax, envs)
    ax.set(ylabel="share of rows", ylim=(0, 1))
    legend(ax, title=name, reverse=True)
    return ax
