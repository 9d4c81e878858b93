"""Pictures of sweeps, scores, targets and effects. Install with the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the matplotlib Axes.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ._report import InstabilityReport
from ._sweep import PLAIN, SweepResult
from ._types import Array
from ._vectors import as_vector, check_targets, encode_classes, encode_environments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["instability", "penalty_curve", "scores_by_env", "target_by_env"]

_SCORE_NAMES = {"roc_auc": "AUC", "neg_mean_squared_error": "negative mean squared error"}
_MARKERS = "osD^vP"
# Decades. Without a limit, a last penalty of 1e21 would squeeze the others into a corner.
_WIDEST_GAP = 2.0
_MOST_PENALTY_TICKS, _MOST_ENV_TICKS, _MOST_ENV_COLOURS = 12, 30, 10


def penalty_curve(result: SweepResult, ax: "Axes | None" = None) -> "Axes":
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
    if not isinstance(result, SweepResult):
        raise TypeError(f"result is a {type(result).__name__}. Pass what penalty_sweep returned.")
    scores = result.scores
    curves = [("train", "train", "mean", "C7"), ("holdout", "holdout", "mean", "C0")]
    if scores["env"][scores["split"] == "holdout"].nunique() > 1:
        curves.append(("worst holdout", "holdout", "worst", "C1"))
    swept = scores[scores["model"] != PLAIN]
    penalties = np.unique(swept["penalty"])

    ax = _axes(ax)
    _scale_for_penalties(ax, penalties)
    for label, split, statistic, color in curves:
        table = result.summary(split).set_index("penalty")
        band, is_plain = table[[statistic, f"{statistic}_std"]], table["model"] == PLAIN
        middle, spread = band[~is_plain].reindex(penalties).to_numpy().T
        size = 5 if len(penalties) <= 40 else 0
        ax.plot(penalties, middle, color=color, marker="o", markersize=size, label=label)
        plain, plain_spread = band[is_plain].iloc[0]
        ax.axhline(plain, color=color, linestyle="--", linewidth=1.2, label=f"{label}, plain")
        if np.isfinite(plain_spread):
            ax.fill_between(
                penalties, middle - spread, middle + spread, color=color, alpha=0.2, linewidth=0
            )
            ax.axhspan(
                plain - plain_spread, plain + plain_spread, color=color, alpha=0.08, linewidth=0
            )
    ax.set(
        title=f"The {swept['model'].iloc[0]} forest against a plain one",
        xlabel="invariance penalty",
        ylabel=_SCORE_NAMES.get(result.scoring, result.scoring.replace("_", " ")),
    )
    _legend(ax)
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

    ax = _axes(ax)
    step = min(0.6 / len(tables), 0.12)
    for i, (name, table) in enumerate(tables.items()):
        table = table.reindex(envs)
        ax.errorbar(
            np.arange(len(envs)) + (i - (len(tables) - 1) / 2) * step,
            table.mean(axis=1),
            yerr=table.std(axis=1) if table.shape[1] > 1 else None,
            fmt=_MARKERS[i % len(_MARKERS)],
            capsize=3,
            label=str(name),
        )
    for i in range(1, len(envs), 2):
        ax.axvspan(i - 0.5, i + 0.5, color="0.5", alpha=0.07, linewidth=0, zorder=0)
    _label_environments(ax, envs)
    ax.set_ylabel("score")
    _legend(ax)
    return ax


def target_by_env(y: Any, env: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the classes' shares, or the target's mean, in each environment.

    Two classes are drawn as the share of the second, and more as stacked shares. Numbers with more
    than two values are drawn as their mean; where they stand for classes, pass them as text or as a
    pandas category. A dashed line marks the share or the mean over all rows.

    Parameters
    ----------
    y, env : array-like of shape (n_samples,)
    ax : matplotlib Axes, default=None
    """
    name = getattr(y, "name", None) or "y"
    categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    y = pd.Series(as_vector(y, "y", len(y))).infer_objects().to_numpy()
    envs, codes = encode_environments(as_vector(env, "env", len(y)))
    sizes, places = np.bincount(codes), np.arange(len(envs))

    if y.dtype.kind in "iuf" and not categorical and not _is_two_whole_numbers(y):
        values, label = check_targets(y), f"mean of {name}"
    else:
        classes, index = encode_classes(y)
        if len(classes) > 2:
            return _stacked_shares(_axes(ax), name, envs, codes, classes, index)
        values, label = index == len(classes) - 1, f"share of {name} = {classes[-1]}"

    ax = _axes(ax)
    ax.bar(places, np.bincount(codes, values) / sizes, width=0.7)
    ax.axhline(values.mean(), color="0.25", linestyle="--", linewidth=1.2, label="all rows")
    _label_environments(ax, envs)
    ax.set_ylabel(label)
    _legend(ax)
    return ax


def instability(
    report: InstabilityReport, ax: "Axes | None" = None, *, n_features: int = 15
) -> "Axes":
    """Draw the least stable features' effects in each environment.

    A row is a feature and a point is an environment. A stable feature's points lie together; an
    unstable one's reach 0 or cross it. With few environments, bars span two standard errors.

    Parameters
    ----------
    report : InstabilityReport
        From `instability_report`.
    ax : matplotlib Axes, default=None
    n_features : int, default=15
        How many features to show.
    """
    if not isinstance(report, InstabilityReport):
        raise TypeError(
            f"report is a {type(report).__name__}. Pass what instability_report returned."
        )
    shown = report.features.head(n_features)
    by_env = report.effects.groupby("env", sort=False)
    few = len(by_env) <= _MOST_ENV_COLOURS

    ax = _axes(ax)
    for i, (label, effects) in enumerate(by_env):
        effects = effects.set_index("feature").reindex(shown.index)
        ax.errorbar(
            effects["effect"],
            np.arange(len(shown)) + 0.6 * ((i + 0.5) / len(by_env) - 0.5),
            xerr=2 * effects["error"] if few else None,
            fmt=_MARKERS[i % len(_MARKERS)] if few else ".",
            color=f"C{i}" if few else "C0",
            alpha=1 if few else 0.4,
            markersize=4,
            elinewidth=0.8,
            label=_literal(label),
        )
    for i in range(1, len(shown), 2):
        ax.axhspan(i - 0.5, i + 0.5, color="0.5", alpha=0.07, linewidth=0, zorder=0)
    ax.axvline(0, color="0.25", linewidth=1)
    labels = [f"{_literal(name)} ({value:.2f})" for name, value in shown["instability"].items()]
    ax.set_yticks(range(len(shown)), labels)
    ax.grid(axis="y", visible=False)
    ax.set(
        xlabel=f"effect of a high value ({report.unit})",
        ylabel="feature (instability)",
        ylim=(len(shown) - 0.5, -0.5),
    )
    if few:
        _legend(ax, title="environment")
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib. Install it with: pip install 'gpuirf[plot]'."
        ) from error
    _, new = pyplot.subplots(figsize=(8, 4.2), layout="constrained")
    new.spines[["top", "right"]].set_visible(False)
    new.grid(axis="y", color="0.9")
    new.set_axisbelow(True)
    return new


def _legend(ax: "Axes", **options: Any) -> None:
    """Beside the axes, since lines that span them leave no free corner."""
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options)


def _by_repeat(name: str, given: pd.Series | Sequence[pd.Series]) -> pd.DataFrame:
    repeats = list(given) if isinstance(given, Sequence) else [given]
    if not repeats or not all(isinstance(repeat, pd.Series) for repeat in repeats):
        raise TypeError(f"scores[{name!r}] must be a result of score_by_env, or a list of those.")
    return pd.concat(repeats, axis=1, ignore_index=True)


def _is_two_whole_numbers(y: Array) -> bool:
    values = np.unique(y)
    return len(values) == 2 and bool((values == np.floor(values)).all())


def _stacked_shares(
    ax: "Axes", name: str, envs: Array, codes: Array, classes: Array, index: Array
) -> "Axes":
    bottom = np.zeros(len(envs))
    for k, label in enumerate(classes):
        share = np.bincount(codes, index == k) / np.bincount(codes)
        ax.bar(np.arange(len(envs)), share, width=0.7, bottom=bottom, label=_literal(label))
        bottom = bottom + share
    _label_environments(ax, envs)
    ax.set(ylabel="share of rows", ylim=(0, 1))
    _legend(ax, title=name, reverse=True)
    return ax


def _label_environments(ax: "Axes", envs: Array) -> None:
    places = np.arange(0, len(envs), -(-len(envs) // _MOST_ENV_TICKS))
    labels = [_literal(label) for label in pd.Index(envs[places]).astype(str)]
    crowded = len(labels) * (max(map(len, labels)) + 1) > 64
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, labels, **slant if crowded else {})
    ax.set(xlabel="environment", xlim=(-0.5, len(envs) - 0.5))


def _literal(label: Any) -> str:
    """matplotlib would read the text between two dollar signs as a formula."""
    return str(label).replace("$", r"\$")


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
    ticks = [candidates[0]]
    for candidate in candidates[1:]:
        if forward(candidate) - forward(ticks[-1]) >= 0.8 * width / _MOST_PENALTY_TICKS:
            ticks.append(candidate)
    ax.set_xticks(ticks, [f"{float(f'{tick:.3g}'):g}".replace("e+", "e") for tick in ticks])


def _to_decades(penalty: Array, unit: float) -> Array:
    """0 at 0, rising straight to 1 at `unit`, and by 1 for each decade from there."""
    return np.minimum(penalty, unit) / unit + np.log10(np.maximum(penalty, unit)) - np.log10(unit)


def _to_place(penalty: Array, unit: float, decades: Array, places: Array) -> Array:
    decade = _to_decades(penalty, unit)
    return decade + np.interp(decade, decades, places - decades)


def _from_place(place: Array, unit: float, decades: Array, places: Array) -> Array:
    decade = place + np.interp(place, places, decades - places)
    return unit * np.minimum(decade, 1) * 10 ** np.maximum(decade - 1, 0)
