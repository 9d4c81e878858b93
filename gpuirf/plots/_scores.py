"""Several models' scores in each environment."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuirf._types import Array

from ._axes import MARKERS, axes_for, label_environments, legend, literal, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAME_LENGTH = 28


def draw_scores(
    tables: Mapping[Any, pd.DataFrame], envs: Array, label: str, ax: "Axes | None"
) -> "Axes":
    """Each model's table has a row for each environment, and a column for each repeat."""
    ax = axes_for(ax)
    step = min(0.6 / len(tables), 0.12)
    for i, (name, table) in enumerate(tables.items()):
        table = table.reindex(envs)
        ax.errorbar(
            np.arange(len(envs)) + (i - (len(tables) - 1) / 2) * step,
            table.mean(axis=1),
            yerr=table.std(axis=1) if table.shape[1] > 1 else None,
            fmt=MARKERS[i % len(MARKERS)],
            capsize=3,
            label=shorten(name, _NAME_LENGTH),
        )
    for i in range(1, len(envs), 2):
        ax.axvspan(i - 0.5, i + 0.5, color="0.5", alpha=0.07, linewidth=0, zorder=0)
    label_environments(ax, envs)
    ax.set_ylabel(literal(label))
    legend(ax, handles=ax.containers[-len(tables) :])  # also a name that starts with _
    return ax
