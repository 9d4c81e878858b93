"""Pictures of sweeps, scores, targets, effects and trees. Install with the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the matplotlib Axes.
"""

from collections.abc import Mapping, Sequence
from functools import partial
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
from gpuirf._model.kinds import KINDS
from gpuirf._types import Array

from ._axes import (
    MARKERS,
    axes_for,
    label_environments,
    legend,
    literal,
    names_of,
    score_in_words,
    shorten_all,
)
from ._tree import draw_tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gpuirf._explain.instability import InstabilityReport
    from gpuirf._explain.sweep_result import SweepResult

__all__ = ["importances", "instability", "penalty_curve", "scores_by_env", "target_by_env", "tree"]

# Decades. Without a limit, a last penalty of 1e21 would squeeze the others into a corner.
_WIDEST_GAP = 2.0
_MOST_PENALTY_TICKS = 12
_AXIS_CHARACTERS = 55  # about so many fit along the axis
_MOST_ENV_COLOURS = 10
_NAME_LENGTH = 28
# With more environments, their cells are too narrow for a number.
_MOST_NUMBERED = 8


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
    scores, scoring, best = result.scores, result.scoring, result.best_penalty
    summaries = {split: result.summary(split) for split in ("train", "holdout")}
    swept = scores[scores["model"] != "plain"]
    penalties = np.unique(swept["penalty"])
    is_new, ax = ax is None, axes_for(ax)
    _scale_for_penalties(ax, penalties)
    holdout = _draw_curve(ax, summaries["holdout"], penalties, "mean", "holdout", "C0")
    if scores["env"][scores["split"] == "holdout"].nunique() > 1:
        _draw_curve(ax, summaries["holdout"], penalties, "worst", "worst holdout", "C1")
    label = f"best penalty, {best:.3g}"
    ax.plot([best], holdout[penalties == best], "*", color="C3", markersize=15, label=label)
    ax.set(xlabel="invariance penalty", ylabel=literal(score_in_words(scoring)))
    legend(ax)

    # Training scores lie far above, and on one scale would flatten the differences that matter.
    strip = ax.inset_axes((0, 1.08, 1, 0.3), sharex=ax)
    _draw_curve(strip, summaries["train"], penalties, "mean", "train", "C7")
    strip.tick_params(labelbottom=False)
    strip.spines[["top", "right"]].set_visible(False)
    strip.margins(y=0.2)
    legend(strip)
    ax.set_title(f"The {KINDS[swept['model'].iloc[0]].title} against a plain one", y=1.4)
    if is_new:  # the strip grows with the axes, so one pass does not settle the layout
        ax.figure.canvas.draw()
    return ax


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

    Two classes are drawn as the share of the second, and more as stacked shares. A number is
    drawn as its mean. A dashed line marks the share or the mean over all rows.

    Parameters
    ----------
    y, env : array-like of shape (n_samples,)
    ax : matplotlib Axes, default=None
    task : {"classification", "regression"} or None, default=None
        None takes labels, categories and two whole numbers as classes, and fractions as regression.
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
    shown, unit = report.features.head(n_features), report.unit
    effects, errors = (report._by_env(name).loc[shown.index] for name in ("effect", "error"))
    effect, error, envs = effects.to_numpy(), errors.to_numpy(), effects.columns.to_numpy()
    ax, label = axes_for(ax), f"effect of a high value ({unit})"
    if len(envs) <= _MOST_ENV_COLOURS:
        _draw_points(ax, effect, error, envs, label)
    else:
        _draw_grid(ax, effect, np.asarray(envs), label)
    # A feature with nothing to draw says why.
    notes = shown["instability"].map("{:.2f}".format)
    notes = notes.mask(shown["pattern"].isin(["tracks env", "unjudged"]), shown["pattern"])
    labels = list(map("{} ({})".format, shorten_all(shown.index, _NAME_LENGTH), notes))
    ax.set_yticks(range(len(shown)), labels)
    ax.grid(visible=False)
    ax.set(ylabel="feature (instability)", ylim=(len(shown) - 0.5, -0.5))
    return ax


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
    shown = table.loc[table.abs().mean(axis=1).nlargest(n_features).index]
    values = shown.to_numpy(float)
    limit = np.nanmax(np.abs(values)) or 1.0

    ax = axes_for(ax)
    image = ax.imshow(
        values, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="fall in score when shuffled")
    if values.shape[1] <= _MOST_NUMBERED:
        decimals = max(0, 2 - int(np.floor(np.log10(limit))))
        for (i, j), value in np.ndenumerate(values):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            text = f"{value:z.{decimals}f}" if 1e-4 < limit < 1e6 else f"{value:.1e}"
            ax.text(j, i, text, ha="center", va="center", size=8, color=colour)
    ax.set_yticks(range(len(shown)), shorten_all(shown.index, _NAME_LENGTH))
    label_environments(ax, shown.columns.to_numpy(), room=40)
    ax.grid(visible=False)
    return ax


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


def draw_scores(
    tables: Mapping[Any, pd.DataFrame], envs: Array, label: str, ax: "Axes | None"
) -> "Axes":
    """Each model's table has a row for each environment, and a column for each repeat."""
    ax = axes_for(ax)
    step = min(0.6 / len(tables), 0.12)
    names = shorten_all(tables, _NAME_LENGTH)
    for i, (name, table) in enumerate(zip(names, tables.values(), strict=True)):
        table = table.reindex(envs)
        ax.errorbar(
            np.arange(len(envs)) + (i - (len(tables) - 1) / 2) * step,
            table.mean(axis=1),
            yerr=table.std(axis=1) if table.shape[1] > 1 else None,
            fmt=MARKERS[i % len(MARKERS)],
            capsize=3,
            label=name,
        )
    for i in range(1, len(envs), 2):
        ax.axvspan(i - 0.5, i + 0.5, color="0.5", alpha=0.07, linewidth=0, zorder=0)
    label_environments(ax, envs)
    ax.set_ylabel(literal(label))
    legend(ax, handles=ax.containers[-len(tables) :])  # also a name that starts with _
    return ax


def _draw_points(ax: "Axes", effect: Array, error: Array, envs: Array, label: str) -> None:
    for i, env in enumerate(shorten_all(names_of(envs), _NAME_LENGTH)):
        ax.errorbar(
            effect[:, i],
            np.arange(len(effect)) + 0.6 * ((i + 0.5) / len(envs) - 0.5),
            xerr=2 * error[:, i],
            fmt=MARKERS[i % len(MARKERS)],
            color=f"C{i}",
            markersize=4,
            elinewidth=0.8,
            label=env,
        )
    for i in range(1, len(effect), 2):
        ax.axhspan(i - 0.5, i + 0.5, color="0.5", alpha=0.07, linewidth=0, zorder=0)
    ax.axvline(0, color="0.25", linewidth=1)
    # The points set the scale, as one environment's long bar would flatten all the rest.
    low, high = np.nanmin(effect, initial=0), np.nanmax(effect, initial=0)
    margin = 0.15 * (high - low) or 1.0
    ax.set(xlabel=label, xlim=(low - margin, high + margin))
    legend(ax, title="environment")


def _draw_grid(ax: "Axes", effect: Array, envs: Array, label: str) -> None:
    """Environments run from left to right in their order. Grey is where nothing can be measured."""
    sizes = np.abs(effect[np.isfinite(effect)])
    limit = (np.quantile(sizes, 0.95) if len(sizes) else 0) or 1.0
    ax.set_facecolor("0.75")
    image = ax.imshow(
        effect, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label=label, extend="both")
    label_environments(ax, envs, room=40, most=13)


def _draw_curve(
    ax: "Axes", summary: pd.DataFrame, penalties: Array, statistic: str, label: str, color: str
) -> Array:
    """Draw one column of a summary against the plain forest's, and return it by penalty."""
    table = summary.set_index("penalty")
    band, is_plain = table[[statistic, f"{statistic}_std"]], table["model"] == "plain"
    middle, spread = band[~is_plain].reindex(penalties).to_numpy().T
    size = 5 if len(penalties) <= 40 else 0
    ax.plot(penalties, middle, color=color, marker="o", markersize=size, label=label)
    plain, plain_spread = band[is_plain].iloc[0]
    ax.axhline(plain, color=color, linestyle="--", linewidth=1.2, label=f"{label}, plain")
    if np.isfinite(plain_spread):
        ax.fill_between(penalties, middle - spread, middle + spread, color=color, alpha=0.2, lw=0)
        ax.axhspan(plain - plain_spread, plain + plain_spread, color=color, alpha=0.08, lw=0)
    return middle


def _scale_for_penalties(ax: "Axes", penalties: Array) -> None:
    """Give the x axis its scale, limits and ticks. Its data coordinates remain penalties."""
    positive = penalties[penalties > 0]
    unit = positive[0] if len(positive) else 1.0
    decades = _to_decades(penalties, unit)
    places = np.concatenate([[0], np.cumsum(np.minimum(np.diff(decades), _WIDEST_GAP))])
    forward = partial(_to_place, unit=unit, decades=decades, places=places)
    inverse = partial(_from_place, unit=unit, decades=decades, places=places)
    ax.set_xscale("function", functions=(forward, inverse))
    width = places[-1] or 1.0
    ax.set_xlim(*inverse(np.array([-0.04 * width, places[-1] + 0.04 * width])))

    candidates = penalties
    if len(penalties) > _MOST_PENALTY_TICKS:
        powers = 10.0 ** np.round(np.log10(positive))
        powers = np.unique(powers[(powers > 0.99 * positive[0]) & (powers < 1.01 * positive[-1])])
        if len(powers) > 1:
            candidates = np.concatenate([penalties[penalties == 0], powers])
    labels = {tick: f"{float(f'{tick:.3g}'):g}".replace("e+", "e") for tick in candidates}
    ticks = [candidates[0]]
    for candidate in candidates[1:]:
        characters = (len(labels[ticks[-1]]) + len(labels[candidate])) / 2 + 1
        if forward(candidate) - forward(ticks[-1]) >= width * characters / _AXIS_CHARACTERS:
            ticks.append(candidate)
    ax.set_xticks(ticks, [labels[tick] for tick in ticks])


def _to_decades(penalty: Array, unit: float) -> Array:
    """0 at 0, rising straight to 1 at `unit`, and by 1 for each decade from there."""
    return np.minimum(penalty, unit) / unit + np.log10(np.maximum(penalty, unit)) - np.log10(unit)


def _to_place(penalty: Array, unit: float, decades: Array, places: Array) -> Array:
    decade = _to_decades(penalty, unit)
    return decade + np.interp(decade, decades, places - decades)


def _from_place(place: Array, unit: float, decades: Array, places: Array) -> Array:
    decade = place + np.interp(place, places, decades - places)
    return unit * np.minimum(decade, 1) * 10 ** np.maximum(decade - 1, 0)
