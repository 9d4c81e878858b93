"""Features' importances in each environment, as a grid of colours."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ._axes import axes_for, label_environments, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With more environments, their cells are too narrow for a number.
_MOST_NUMBERED = 8


def draw_importances(table: pd.DataFrame, n_features: int, ax: "Axes | None") -> "Axes":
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
    ax.set_yticks(range(len(shown)), [shorten(name, 30) for name in shown.index])
    label_environments(ax, shown.columns.to_numpy(), room=40)
    ax.grid(visible=False)
    return ax
