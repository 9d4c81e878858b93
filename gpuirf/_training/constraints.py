"""From `monotonic_cst` to a direction for each column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuirf._data.columns import Columns
from gpuirf._types import Array


def monotonic_directions(constraints: Any, columns: Columns, n_classes: int) -> Array | None:
    """`Plan.monotonic`, for constraints whose values are known to be -1, 0 or 1."""
    if constraints is None:
        return None
    if isinstance(constraints, Mapping):
        constraints = _by_position(constraints, columns.names)
    directions = np.array(constraints, np.int8)
    if len(directions) != len(columns.kinds):
        raise ValueError(
            f"monotonic_cst has {len(directions)} entries, but X has {len(columns.kinds)} "
            "features. Give one for each, leaving out env_column, or a dict by column name."
        )
    if not directions.any():
        return None
    if n_classes > 2:
        raise ValueError(
            f"monotonic_cst needs regression or two classes, but y has {n_classes} classes. "
            "Leave it out, or fit one class against the rest."
        )
    for j in np.flatnonzero(directions).tolist():
        if j in columns.categories and j not in columns.ordered:
            raise ValueError(
                f"monotonic_cst constrains {columns.names[j] if columns.names else j!r}, whose "
                "categories have no order of their own. Make it an ordered categorical, or leave "
                "it free."
            )
    return directions


def _by_position(constraints: Mapping[Any, int], names: tuple[str, ...] | None) -> list[int]:
    if names is None:
        raise ValueError(
            "monotonic_cst is a dict, but X has no column names. Pass a data frame, or a list "
            "with an entry for each feature."
        )
    if unknown := [name for name in constraints if name not in names]:
        raise ValueError(
            f"monotonic_cst names {unknown}, which X does not have as features. "
            f"Choose from {list(names[:50])}."
        )
    return [constraints.get(name, 0) for name in names]
