"""What all the pictures share."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuirf._extras import import_extra
from gpuirf._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MARKERS = "osD^vP"


def axes_for(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    return new_axes(import_extra("matplotlib.pyplot", "A plot", "plot").figure())


def new_axes(figure: "Figure", height: float = 4.2) -> "Axes":
    figure.set(size_inches=(8, height), layout_engine="constrained")
    new = figure.add_subplot()
    new.spines[["top", "right"]].set_visible(False)
    new.grid(axis="y", color="0.9")
    new.set_axisbelow(True)
    return new


def legend(ax: "Axes", **options: Any) -> None:
    """Beside the axes, since lines that span them leave no free corner."""
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options)


def label_environments(ax: "Axes", envs: Array, room: int = 64, most: int = 30) -> None:
    """At `most` so many get a label. They slant if they need more than `room` characters."""
    places = np.arange(0, len(envs), -(-len(envs) // most))
    labels = shorten_all(names_of(envs[places]), 30)
    crowded = len(labels) * (max(map(len, labels)) + 1) > room
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    if len(labels) > 15:  # slanted, they would print over each other
        slant = {"rotation": 90, "size": 8}
    ax.set_xticks(places, labels, **slant if crowded else {})
    ax.set(xlabel="environment", xlim=(-0.5, len(envs) - 0.5))


def names_of(envs: Any) -> list[str]:
    """Environments as text. Dates lose a time of day that none of them has."""
    index = pd.Index(envs, tupleize_cols=False)
    return [
        f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)
        for label in (index if index.dtype == object else index.astype(str))
    ]


def score_in_words(scoring: str) -> str:
    """A scorer's name, as a reader would say it."""
    words = {"roc": "", "auc": "AUC", "neg": "negative", "r2": "R²", "f1": "F1"}
    return " ".join(words.get(word, word) for word in scoring.split("_")).strip()


def literal(label: Any) -> str:
    """matplotlib would read the text between two dollar signs as a formula."""
    return str(label).replace("$", r"\$")


def shorten(label: Any, limit: int) -> str:
    """At most `limit` characters. Long names often differ at their ends, so the middle goes."""
    text, tail = str(label), (limit - 1) // 2
    return literal(text if len(text) <= limit else f"{text[: limit - 1 - tail]}…{text[-tail:]}")


def shorten_all(labels: Iterable[Any], limit: int) -> list[str]:
    """Names that would be shortened alike are shown from where they begin to differ."""
    texts = [str(label) for label in labels]
    alike: dict[str, set[str]] = {}
    for text in texts:
        alike.setdefault(shorten(text, limit), set()).add(text)
    short = []
    for text in texts:
        if len(others := alike[shorten(text, limit)]) > 1:
            differ = (i for i, own in enumerate(zip_longest(*others)) if len(set(own)) > 1)
            start = max(next(differ) - limit // 3, 0)
            text = f"…{text[start : start + limit - 2]}…"
        short.append(shorten(text, limit))
    return short
