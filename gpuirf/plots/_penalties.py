"""A sweep's scores against the penalty."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpuirf._model.kinds import KINDS
from gpuirf._types import Array

from ._axes import axes_for, legend, literal, score_in_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Decades. Without a limit, a last penalty of 1e21 would squeeze the others into a corner.
_WIDEST_GAP = 2.0
_MOST_PENALTY_TICKS = 12
_AXIS_CHARACTERS = 55  # about so many fit along the axis


def draw_curve(
    scores: pd.DataFrame,
    summaries: Mapping[str, pd.DataFrame],
    scoring: str,
    best: float,
    ax: "Axes | None",
) -> "Axes":
    swept = scores[scores["model"] != "plain"]
    penalties = np.unique(swept["penalty"])
    is_new, ax = ax is None, axes_for(ax)
    _scale_for_penalties(ax, penalties)
    holdout = _draw_scores(ax, summaries["holdout"], penalties, "mean", "holdout", "C0")
    if scores["env"][scores["split"] == "holdout"].nunique() > 1:
        _draw_scores(ax, summaries["holdout"], penalties, "worst", "worst holdout", "C1")
    label = f"best penalty, {best:.3g}"
    ax.plot([best], holdout[penalties == best], "*", color="C3", markersize=15, label=label)
    ax.set(xlabel="invariance penalty", ylabel=literal(score_in_words(scoring)))
    legend(ax)

    # Training scores lie far above, and on one scale would flatten the differences that matter.
    strip = ax.inset_axes((0, 1.08, 1, 0.3), sharex=ax)
    _draw_scores(strip, summaries["train"], penalties, "mean", "train", "C7")
    strip.tick_params(labelbottom=False)
    strip.spines[["top", "right"]].set_visible(False)
    strip.margins(y=0.2)
    legend(strip)
    ax.set_title(f"The {KINDS[swept['model'].iloc[0]].title} against a plain one", y=1.4)
    if is_new:  # the strip grows with the axes, so one pass does not settle the layout
        ax.figure.canvas.draw()
    return ax


def _draw_scores(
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
