"""Features' effects in each environment."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpuirf._types import Array

from ._axes import MARKERS, axes_for, label_environments, legend, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ENV_COLOURS = 10
_NAME_LENGTH = 28


def draw_effects(
    shown: pd.DataFrame, all_effects: pd.DataFrame, unit: str, ax: "Axes | None"
) -> "Axes":
    envs = all_effects["env"].unique()
    rows = all_effects["feature"][:: len(envs)].pipe(pd.Index).get_indexer(shown.index)
    effect, error = (
        all_effects[name].to_numpy().reshape(-1, len(envs))[rows] for name in ("effect", "error")
    )
    ax, label = axes_for(ax), f"effect of a high value ({unit})"
    if len(envs) <= _MOST_ENV_COLOURS:
        _draw_points(ax, effect, error, envs, label)
    else:
        _draw_grid(ax, effect, np.asarray(envs), label)
    # A feature with nothing to draw says why.
    notes = shown["instability"].map("{:.2f}".format)
    notes = notes.mask(shown["pattern"].isin(["tracks env", "unjudged"]), shown["pattern"])
    labels = [f"{shorten(name, _NAME_LENGTH)} ({note})" for name, note in notes.items()]
    ax.set_yticks(range(len(shown)), labels)
    ax.grid(visible=False)
    ax.set(ylabel="feature (instability)", ylim=(len(shown) - 0.5, -0.5))
    return ax


def _draw_points(ax: "Axes", effect: Array, error: Array, envs: Array, label: str) -> None:
    for i, env in enumerate(envs):
        ax.errorbar(
            effect[:, i],
            np.arange(len(effect)) + 0.6 * ((i + 0.5) / len(envs) - 0.5),
            xerr=2 * error[:, i],
            fmt=MARKERS[i % len(MARKERS)],
            color=f"C{i}",
            markersize=4,
            elinewidth=0.8,
            label=shorten(env, _NAME_LENGTH),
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
