"""From a forest's settings and a training set to the `Plan` that a backend grows."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gpuirf._backends.protocol import WEIGHT, Criterion, Plan, Rule
from gpuirf._data.columns import Columns
from gpuirf._types import Array

from .settings import TreeSettings
from .training import Training


def make_plan(settings: TreeSettings, training: Training, seed: int, features: Array) -> Plan:
    """`features` are the columns that the trees may split on."""
    table = training.table
    n_rows, invariant = len(table.entries), len(training.envs) > 1
    draw_start = _draw_start(settings.max_samples, table.env_start)
    drawn_share, bootstrap = float(draw_start[-1]) / n_rows, bool(settings.bootstrap)
    tree_weight = drawn_share * table.bins.weight[0].sum()
    balanced = training.settings.class_weight == "balanced_subsample"
    rule = Rule(
        criterion=int(settings.criterion if invariant else Criterion.INVARIANT),
        max_depth=settings.max_depth,
        max_features=_features_per_node(settings.max_features, len(features)),
        min_samples_split=_row_count(settings.min_samples_split, n_rows),
        min_samples_leaf=_row_count(settings.min_samples_leaf, n_rows),
        min_samples_env=int(settings.min_samples_env) if invariant else 0,
        min_weight_leaf=float(settings.min_weight_fraction_leaf * tree_weight),
        min_decrease=float(settings.min_impurity_decrease)
        / table.units.target
        / table.units.target,
        noise=(1.0 + bootstrap * drawn_share) * _class_weight_noise(training, balanced),
        plain_every=settings.plain_every,
    )
    monotonic = monotonic_directions(settings.monotonic_cst, training.columns, table.n_classes)
    if monotonic is not None:  # the period, where there is one, is free
        monotonic = np.pad(monotonic, (0, len(table.bins.low) - len(monotonic)))
    # A tree that draws little of an environment could make no split that needs rows of each. And
    # of many classes, one may live in few environments, and would be outvoted by such trees.
    resample = settings.resample_envs and invariant and bootstrap
    resample &= rule.min_samples_env == 0 and table.n_classes <= 2
    features = features.astype(np.int32)
    return Plan(rule, seed, features, draw_start, bootstrap, balanced, monotonic, resample)


def _row_count(minimum: Any, n_rows: int) -> int:
    return int(minimum) if isinstance(minimum, Integral) else math.ceil(minimum * n_rows)


def _features_per_node(max_features: Any, n_features: int) -> int:
    if max_features is None:
        wanted = n_features
    elif isinstance(max_features, str):
        wanted = int(math.sqrt(n_features) if max_features == "sqrt" else math.log2(n_features))
    elif isinstance(max_features, Integral):
        wanted = int(max_features)
    else:
        wanted = int(max_features * n_features)
    return min(max(wanted, 1), n_features)


def _draw_start(max_samples: Any, env_start: Array) -> Array:
    """Share the draws among the environments by size, with at least one for each."""
    if max_samples is None:
        return env_start
    n_rows = int(env_start[-1])
    total = int(max_samples) if isinstance(max_samples, Integral) else round(max_samples * n_rows)
    if total > n_rows:
        raise ValueError(
            f"max_samples={max_samples} is more than the {n_rows} training rows. "
            "Lower it, or pass a share such as 0.5."
        )
    draws = np.maximum(np.diff(env_start * total // n_rows), 1)
    return np.concatenate([[0], np.cumsum(draws)])


def _class_weight_noise(training: Training, balanced: bool) -> float:
    """The variance of a node's odds over what its sums suggest, as class weights inflate them."""
    if training.classes is None:
        return 1.0
    weight = training.table.sums[:, WEIGHT] if training.table.weighted else None
    totals = np.bincount(training.y, weight, len(training.classes))
    seen, factor = totals[totals > 0], training.class_weight[totals > 0]
    real = seen / factor
    if balanced:
        seen = np.full(len(seen), seen.mean())
    return float((1 / real).sum() / (1 / seen).sum())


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
