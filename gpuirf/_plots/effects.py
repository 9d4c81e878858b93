"""Features' effects in each environment."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .axes import MARKERS, axes_for, legend, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ENV_COLOURS = 10


def draw_effects(
    shown: pd.DataFrame, all_effects: pd.DataFrame, unit: str, ax: "Axes | None"
) -> "Axes":
    by_env = all_effects.groupby("env", sort=False)
    few = len(by_env) <= _MOST_ENV_COLOURS

    ax = axes_for(ax)
    for i, (label, effects) in enumerate(by_env):
        effects = effects.set_index("feature").reindex(shown.index)
        ax.errorbar(
            effects["effect"],
            np.arange(len(shown)) + 0.6 * ((i + 0.5) / len(by_env) - 0.5),
            xerr=2 * effects["error"] if few else None,
            fmt=MARKERS[i % len(MARKERS)] if few else ".",
            color=f"C{i}" if few else "C0",
            alpha=1 if few else 0.4,
            markersize=4,
            elinewidth=0.8,
            label=literal(label),
        )
    for i in range(1, len(shown), 2):
        ax.axhspan(i - 0.5, i + 0.5, color="0.5", alpha=0.07, linewidth=0, zorder=0)
    ax.axvline(0, color="0.25", linewidth=1)
    labels = [f"{literal(name)} ({value:.2f})" for name, value in shown["instability"].items()]
    ax.set_yticks(range(len(shown)), labels)
    ax.grid(axis="y", visible=False)
    ax.set(
        xlabel=f"effect of a high value ({unit})",
        ylabel="feature (instability)",
        ylim=(len(shown) - 0.5, -0.5),
    )
    if few:
        legend(ax, title="environment")
    return ax
