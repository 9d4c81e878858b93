"""The README's picture of wins and losses by table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .quality_tables import leads, tally
from .tasks import HELD_BACK, MARGIN, SHAPING

_RIVALS = ["LightGBM", "CatBoost"]
_GROUPS = {"Held back": HELD_BACK, "Shaped the defaults": SHAPING}
_COLOURS = {"win": "#0072b2", "tie": "0.65", "loss": "#d55e00"}
_LIMIT = 0.06  # a longer bar is cut here, and labelled


def draw(results: pd.DataFrame, path: Path, model: str = "ensemble") -> None:
    """A column for each rival and a row for each group of tables, if the results fill them all."""
    from matplotlib.figure import Figure

    grid = [
        pd.DataFrame({rival: leads(results, model, rival, tasks) for rival in _RIVALS}).dropna()
        for tasks in _GROUPS.values()
    ]
    if not all(map(len, grid)):
        return
    figure = Figure(figsize=(9, 1.8 + 0.17 * sum(map(len, grid))), layout="constrained")
    axes = figure.subplots(2, 2, sharex=True, sharey="row", height_ratios=list(map(len, grid)))
    for row, group, lead in zip(axes, _GROUPS, grid, strict=True):
        for ax, rival in zip(row, _RIVALS, strict=True):
            _bars(ax, lead.sort_values(_RIVALS[0])[rival])
        row[0].set_ylabel(group, fontweight="bold")
    figure.align_ylabels()
    figure.suptitle(f"The {model}'s lead in environments that it was not trained on")
    figure.supxlabel(
        f"Lead in AUC or accuracy. In regression, 0.01 is 5% of MSE. Under {MARGIN} is a tie.",
        fontsize=10,
    )
    figure.savefig(path, dpi=100)


def _bars(ax: Any, lead: pd.Series) -> None:
    verdicts = np.select([lead >= MARGIN, lead <= -MARGIN], ["win", "loss"], "tie")
    bars = ax.barh(lead.index, lead.clip(-_LIMIT, _LIMIT), color=[_COLOURS[v] for v in verdicts])
    labels = [f"{value:+.2f}" if abs(value) > _LIMIT else "" for value in lead]
    ax.bar_label(bars, labels, padding=2, fontsize=8)
    ax.axvspan(-MARGIN, MARGIN, color="0.92", zorder=0)
    counts = "{wins} won, {ties} tied, {losses} lost".format(**tally(lead))
    ax.set_title(f"against {lead.name}: {counts}", fontsize=10)
    ax.set(xlim=(-1.25 * _LIMIT, 1.25 * _LIMIT), ylim=(-0.6, len(lead) - 0.4))
    ax.tick_params(labelsize=8, left=False)
    ax.grid(axis="y", color="0.95")
    ax.set_axisbelow(True)
    ax.spines[["top", "right", "left"]].set_visible(False)
