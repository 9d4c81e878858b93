"""A tree's splits in the user's own terms: names, categories, dates and durations."""

import math
import sys
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._data.columns import CATEGORY, DATE, DURATION, Columns
from gpuirf._model.forest import Forest

# A rule names as many categories as fit in this many characters, and counts the rest.
_ROOM_FOR_LABELS = 40


def feature_names(columns: Columns) -> list[str]:
    return list(columns.names or (f"x{j}" for j in range(len(columns.kinds))))


def describe_splits(tree: Forest, columns: Columns) -> pd.DataFrame:
    """Each node's `feature`, `rule`, `threshold`, `categories` and `missing`; None at a leaf."""
    names = feature_names(columns)
    # For a node: by categorical feature, the numbers of the categories that can still reach it.
    reaching: dict[int, dict[int, range]] = {0: {}}
    rows: list[tuple[Any, ...]] = []
    arrays = tree.left, tree.feature, tree.threshold, tree.missing_left
    nodes = zip(*(array.tolist() for array in arrays), strict=True)
    for node, (left, j, cut, missing_left) in enumerate(nodes):
        ranges = reaching.pop(node)
        if left < 0:
            rows.append((None,) * 5)
            continue
        threshold = categories = None
        reaching[left] = reaching[left + 1] = ranges
        if columns.kinds[j] == CATEGORY:
            labels = columns.categories[j]
            here = ranges.get(j, range(len(labels)))
            first_right = math.floor(min(max(cut + 1, here.start), here.stop))
            reaching[left] = ranges | {j: range(here.start, first_right)}
            reaching[left + 1] = ranges | {j: range(first_right, here.stop)}
            categories = labels[here.start : first_right]
            condition = _membership(categories, labels[first_right : here.stop])
        else:
            threshold, condition = _comparison(cut, columns.kinds[j])
        missing = "left" if missing_left else "right"
        rows.append((names[j], f"{names[j]} {condition}", threshold, categories, missing))
    headings = ["feature", "rule", "threshold", "categories", "missing"]
    return pd.DataFrame(rows, columns=headings, dtype=object)


def _membership(left: tuple[str, ...], right: tuple[str, ...]) -> str:
    """Name the shorter side."""
    if not (left and right):
        return "is not missing" if left else "is missing"
    negate = len(right) < len(left)
    side = right if negate else left
    if len(side) == 1:
        return f"{'!=' if negate else '='} {side[0]}"
    ends = np.cumsum([len(label) + 2 for label in side[:_ROOM_FOR_LABELS]])
    n = max(1, int((ends <= _ROOM_FOR_LABELS).sum()))
    rest = [f"and {len(side) - n:,} more"] if len(side) > n else []
    return f"{'not in' if negate else 'in'} {{{', '.join([*side[:n], *rest])}}}"


def _comparison(cut: float, kind: str) -> tuple[Any, str]:
    """The threshold as a value of the column's kind, and the condition with that value rounded.

    A threshold may lie just below a round value, so the sign says where the value shown goes.
    """
    if cut == math.inf:
        return cut, "is not missing"
    if kind not in (DATE, DURATION) or cut == -math.inf:
        # Six digits, but the half that parts two long whole numbers is kept.
        whole_digits = len(f"{abs(cut):.0f}")
        digits = whole_digits + 1 if 5 < whole_digits < 16 else 6
        text = "0" if abs(cut) < sys.float_info.min else f"{cut:.{digits}g}"
        return cut, f"{'<' if float(text) > cut else '<='} {text}"
    microseconds = round(cut * 1e6)
    if kind == DATE:
        value = pd.Timestamp(np.datetime64(microseconds, "us"))
        text = str(value).removesuffix(" 00:00:00").removesuffix(":00")
    else:
        value = pd.Timedelta(np.timedelta64(microseconds, "us"))
        text = str(value).removesuffix(" 00:00:00").removeprefix("0 days ")
    if microseconds / 1e6 > cut:
        return value - np.timedelta64(1, "us"), f"< {text}"
    return value, f"<= {text}"
