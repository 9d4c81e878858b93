"""The top of a tree, with a small chart of each split's effect in each environment."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ._axes import axes_for, literal, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A split's box is one unit wide and high, less its margins. In inches:
_UNIT_WIDTH, _UNIT_HEIGHT = 2.7, 2.3
_BOX_WIDTH, _BOX_HEIGHT, _LEAF_HEIGHT = 0.94, 0.76, 0.28
_LINE = 33  # characters
_AGREES, _OPPOSES = "C0", "C1"


def draw_tree(table: pd.DataFrame, max_depth: int, ax: "Axes | None") -> "Axes":
    table = table[table["depth"] <= max_depth]
    splits = table[table["left"].isin(table.index)]
    x = _place(table, splits)
    width = max(x.values()) + 0.25
    envs = [name.removeprefix("effect ") for name in table if name.startswith("effect ")]
    effects = splits[[f"effect {env}" for env in envs]]
    limit = 1.15 * np.nan_to_num(effects.abs().to_numpy()).max(initial=0) or 1.0
    box_height = _BOX_HEIGHT if envs else _LEAF_HEIGHT
    level = box_height + 1 - _BOX_HEIGHT
    height = table["depth"].max() * level + _LEAF_HEIGHT

    new, ax = ax is None, axes_for(ax)
    if new:
        size = width * _UNIT_WIDTH + 0.1, height * _UNIT_HEIGHT + (0.6 if envs else 0.1)
        ax.figure.set_size_inches(size)  # type: ignore[union-attr]
    for node, row in table.iterrows():
        centre, top = x[node], row["depth"] * level
        if node not in splits.index:
            _leaf(ax, centre, top, row, table["weight"].iloc[0])
            continue
        corner = centre - _BOX_WIDTH / 2
        ax.bar(centre, box_height, _BOX_WIDTH, top, fill=False, edgecolor="0.6", linewidth=0.8)
        _rule(ax, centre, top, row)
        if envs:
            bounds = corner + 0.22, top + 0.31, _BOX_WIDTH - 0.26, box_height - 0.42
            _bars(ax.inset_axes(bounds, transform=ax.transData), row, envs, limit)
        for side, answer in ("left", "yes"), ("right", "no"):
            ends = [centre, x[row[side]]], [top + box_height, top + level]
            ax.plot(*ends, color="0.6", linewidth=0.8)
            white: dict[str, Any] = {"facecolor": "white", "linewidth": 0, "pad": 1}
            across, down = np.mean(ends, axis=1)
            ax.text(across, down, answer, ha="center", va="center", size=8, bbox=white)
    if envs and len(splits):
        for colour, label in (_AGREES, "as in all rows"), (_OPPOSES, "reversed"):
            ax.plot([], [], "s", color=colour, label=label)
        title = f"{'share' if 'class' in table else 'mean'} for yes, less no (±2 standard errors)"
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0.01), "ncols": 2}
        ax.legend(title=title, title_fontsize=8, fontsize=8, frameon=False, **below)
    ax.set(xlim=(0, width), ylim=(height, -0.02))
    ax.set_axis_off()
    return ax


def _place(table: pd.DataFrame, splits: pd.DataFrame) -> dict[int, float]:
    """Leaves stand half a unit apart, and a split stands above the middle of its children."""
    x: dict[int, float] = {}

    def visit(node: int, start: float) -> float:
        if node not in splits.index:
            x[node] = start + 0.25
            return start + 0.5
        left, right = splits.loc[node, ["left", "right"]]
        stop = visit(right, visit(left, start))
        x[node] = (x[left] + x[right]) / 2
        return stop

    visit(table.index[0], 0.0)
    return x


def _rule(ax: "Axes", centre: float, top: float, row: pd.Series) -> None:
    name = shorten(row["feature"], _LINE - 3)
    ax.text(centre, top + 0.04, name, ha="center", va="top", size=8.5, weight="bold")
    condition = row["rule"].removeprefix(row["feature"]).strip()
    text = textwrap.fill(condition, _LINE, max_lines=2, placeholder="…", break_on_hyphens=False)
    ax.text(centre, top + 0.125, literal(text), ha="center", va="top", size=8.5)


def _class_of(row: pd.Series) -> str:
    label = row["class"]
    return shorten(label if isinstance(label, str) else f"class {label}", 11)


def _number(value: float, position: Any = None) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"


def _leaf(ax: "Axes", centre: float, top: float, row: pd.Series, total: float) -> None:
    if "step" in row:
        value = "+" * (row["step"] > 0) + _number(row["step"])
    else:
        value = f"{row['value']:.0%}" if "class" in row else _number(row["value"])
    if "class" in row:
        value = f"{_class_of(row)}: {value}"
    box = {"boxstyle": "round", "facecolor": "0.94", "linewidth": 0}
    text = f"{value}\n{row['weight'] / total:.1%} of weight"
    ax.text(centre, top + 0.02, text, ha="center", va="top", size=8, bbox=box)


def _bars(ax: "Axes", row: pd.Series, envs: list[str], limit: float) -> None:
    effect, error = (
        row[[f"{kind} {env}" for env in envs]].to_numpy(float) for kind in ("effect", "error")
    )
    places, thin = np.arange(len(envs)), min(0.8, 12 / len(envs))
    ax.bar(places, effect, 0.75, color=np.where(effect * row["effect"] < 0, _OPPOSES, _AGREES))
    ax.vlines(places, effect - 2 * error, effect + 2 * error, color="0.2", linewidth=thin)
    ax.axhline(0, color="0.25", linewidth=0.8)
    if len(envs) * (max(map(len, envs)) + 1) <= 30:
        ax.set_xticks(places, [literal(env) for env in envs])
    else:
        ax.set_xticks(places[[0, -1]], [shorten(envs[0], 13), shorten(envs[-1], 13)])
        for label, side in zip(ax.get_xticklabels(), ("left", "right"), strict=True):
            label.set_horizontalalignment(side)  # type: ignore[arg-type]
    if "class" in row:
        ax.set_ylabel(_class_of(row), size=7, labelpad=1)
    ax.set(xlim=(-0.6, len(envs) - 0.4), ylim=(-limit, limit))
    ax.locator_params(axis="y", nbins=4, symmetric=True)
    ax.yaxis.set_major_formatter(_number)
    ax.tick_params(labelsize=7, length=2, pad=1)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
