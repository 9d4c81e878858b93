"""Look inside a fitted model, in the terms of the table that it was fitted on."""

import math
import sys
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ._data.columns import CATEGORY, DATE, DURATION, NUMBER, Columns
from ._data.frames import as_table
from ._data.vectors import check_targets, class_indices, encode_environments
from ._deploy.export import shap_model
from ._deploy.layout import Layout
from ._deploy.shap_thresholds import on_ranks
from ._estimators.ensembles import BaseEnsemble
from ._estimators.model import BaseModel
from ._estimators.parameters import check_parameters
from ._evaluation.folds import Dataset
from ._evaluation.scoring import importances_by_env, read_rows
from ._extras import import_extra
from ._model.forest import Forest
from ._types import Array

__all__ = ["importances_by_env", "shap_explanation", "tree_table"]

_MOST_NODES_WITH_BACKGROUND = 2**15 - 1
# A rule names as many categories as fit in this many characters, and counts the rest.
_ROOM_FOR_LABELS = 40


def tree_table(
    model: BaseModel,
    X: Any = None,
    y: Any = None,
    *,
    env: Any = None,
    sample_weight: Any = None,
    tree: int = 0,
    max_depth: int | None = None,
) -> pd.DataFrame:
    """Return one tree as a table and, given rows, each split's effect in each environment.

    Parameters
    ----------
    model : fitted gpuirf estimator
    X, y, env, sample_weight : default=None
        As in `fit`: the training rows, or any others.
    tree : int, default=0
        Which tree.
    max_depth : int or None, default=None
        Show only so many levels of splits. The nodes under them appear as leaves.

    Returns
    -------
    pandas.DataFrame
        One row per node, numbered as by `apply`. Rows for which the `rule` holds go to the node
        `left`, the others to `right`, and missing values to the side in `missing`. Unseen labels
        count as "(rare labels)" if the column has those, and otherwise as missing. The rule is
        rounded and shortened; `threshold` and `categories` (those that go left) are whole.
        `weight` is the training weight in the node, and `value` its mean of y,
        or its share of `class`: the second of two, or else the one that the split moves most.
        A booster or an ensemble has `step` instead: what the node would add to the score, of its
        tree's `class`.

        Given rows, `effect` is the mean of y, or the share of `class`, on the left less that on
        the right. ``effect <env>`` is the same inside an environment, and ``error <env>`` its
        standard error. They are NaN where a side has no rows.

    Examples
    --------
    >>> from gpuirf import StableForestRegressor
    >>> X, y = pd.DataFrame({"plan": ["free", "paid"] * 20}), [1.0, 3.0] * 20
    >>> model = StableForestRegressor(1, random_state=0).fit(X, y, env=[2024] * 20 + [2025] * 20)
    >>> tree_table(model).loc[0, "rule"]
    'plan = free'
    """
    layout = Layout.of(model)
    check_parameters({"max_depth": max_depth})
    n_trees = model._forest.n_trees
    if not isinstance(tree, Integral) or not 0 <= tree < n_trees:
        raise ValueError(f"tree={tree!r} is not valid. Pass a number from 0 to {n_trees - 1}.")
    nodes = model._forest.trees(tree, tree + 1)
    if max_depth is not None:
        nodes = nodes.cut(max_depth)

    parent, depth = nodes.ancestry()
    left = pd.Series(nodes.left, dtype="Int64").where(nodes.left >= 0)
    table = _describe_splits(nodes, model._columns).assign(
        left=left, right=left + 1, weight=nodes.weight
    )
    table.insert(0, "depth", depth)
    if layout.output_of_tree is None:
        output = _followed_outputs(nodes)
        values = {"value": nodes.value[np.arange(len(table)), output]}
    else:
        output = np.full(len(table), layout.output_of_tree[tree])
        values = {"step": nodes.value[:, 0]}
    followed = output if model._classifies else None
    if followed is not None:
        table["class"] = model.classes_[followed]
    table = table.assign(**values)

    if any(given is not None for given in (X, y, env, sample_weight)):
        sample = read_rows(model, X, y, env, sample_weight)
        table = table.join(_effects(model, nodes, parent, followed, sample))
    return table.rename_axis("node")


def shap_explanation(model: BaseModel, X: Any, *, background: Any = None, env: Any = None) -> Any:
    """Return SHAP values whose plots show the table's names, labels and dates, not their codes.

    Needs the extra ``export``.

    Parameters
    ----------
    model : fitted gpuirf estimator
    X : table
        The rows to explain, as `predict` takes them.
    background : table, default=None
        Rows to compare with, by SHAP's interventional algorithm. The time grows with their number,
        so pass a sample of about 100. None compares with the training rows that each node held.
    env : array-like, default=None
        For an ensemble with `known_envs`, as in `predict`. Rows of training sites are explained
        with the site as one more column. Pass those apart from others, and with no `background`.

    Returns
    -------
    shap.Explanation
        Of ``gpuirf.to_shap(model)``. A feature's value includes those of any further rankings of
        its labels. Its `data` is the features' part of ``model.encode(X)``, and its `display_data`
        holds the cells of X.
    """
    layout = Layout.of(model)
    shap = import_extra("shap", "shap_explanation", "export")
    if isinstance(model, BaseEnsemble) and (known := model._known_rows(X, env)):
        rows, part, table = known
        if len(rows) < len(model.encode(X)) or background is not None:
            raise ValueError(
                "Rows of the training sites are predicted by trees of their own. Explain them "
                "apart from other rows, and leave background out."
            )
        return shap_explanation(part, table)
    matrix, columns = model.encode(X), model._columns
    forest, ranks = on_ranks(layout.forest, matrix)
    masker = None
    if background is not None:
        if forest.n_nodes.max() > _MOST_NODES_WITH_BACKGROUND:
            raise ValueError(
                f"A tree has {forest.n_nodes.max():,} nodes, and with background rows SHAP reads "
                f"only {_MOST_NODES_WITH_BACKGROUND:,}. Leave background out, or fit with "
                "max_depth=14 or less."
            )
        others = on_ranks(layout.forest, model.encode(background))[1]
        masker = shap.maskers.Independent(others, max_samples=len(others))
    trees = shap_model(model, layout._replace(forest=forest))
    found = shap.TreeExplainer(trees, masker)(ranks)
    matrix = matrix[:, : len(columns.kinds)]
    shown = matrix.astype(object)
    cells = model._match_columns(as_table(X))
    for j, kind in enumerate(columns.kinds):
        if kind != NUMBER and isinstance(cells, pd.DataFrame):
            column = cells.iloc[:, j]
            shown[:, j] = np.where(column.isna(), "missing", column.astype(str))
    return shap.Explanation(
        columns.by_feature(found.values, axis=1),
        found.base_values,
        matrix,
        shown,
        feature_names=_feature_names(columns),
    )


def _followed_outputs(nodes: Forest) -> Array:
    """For each node, the output of a forest that its `value` and `effect` speak of."""
    shares = nodes.value
    if shares.shape[1] <= 2:
        return np.full(len(shares), shares.shape[1] - 1)
    moved = np.abs(shares[nodes.left] - shares[nodes.left + 1])
    return np.where(nodes.left >= 0, moved.argmax(axis=1), shares.argmax(axis=1))


def _effects(
    model: BaseModel, nodes: Forest, parent: Array, followed: Array | None, sample: Dataset
) -> pd.DataFrame:
    y = check_targets(sample.y) if followed is None else class_indices(sample.y, model.classes_)
    envs, codes = encode_environments(sample.env)
    backend, matrix = model._place(model._encode(sample.X))
    weight = np.ones(len(y)) if sample.weight is None else sample.weight
    found = _measure_splits(parent, backend.apply(nodes, matrix)[:, 0], codes, y, weight, followed)
    labels = pd.Series(envs).astype(str)
    names = ["effect", *(f"{kind} {label}" for kind in ("effect", "error") for label in labels)]
    return pd.DataFrame(np.column_stack(found), columns=names)


def _measure_splits(
    parent: Array, leaf: Array, env: Array, y: Array, weight: Array, followed: Array | None
) -> tuple[Array, Array, Array]:
    """Each split's mean on the left less that on the right: on all rows, and in each environment
    with its standard error, were the split to do nothing. NaN where a side has no rows.

    `parent` is by node, in breadth-first order; `leaf`, `env`, `y` and `weight` are by row.
    For classes, `y` holds their indices, and a node measures the share of its `followed` class.
    """
    weight = weight / weight.max()
    if followed is None:
        y = y - np.median(y)
    # By side of the split, node and environment: the sums of w, w², w·y and w·y².
    sums = np.zeros((4, 2, len(parent), env.max() + 1))
    rows, child = np.arange(len(y)), leaf
    while (below_root := child > 0).any():
        rows, child = rows[below_root], child[below_root]
        node, w = parent[child], weight[rows]
        value = y[rows] if followed is None else y[rows] == followed[node]
        cell = np.ravel_multi_index((1 - child % 2, node, env[rows]), sums.shape[1:])
        for total, terms in zip(sums, (w, w * w, w * value, w * value * value), strict=True):
            np.add.at(total.reshape(-1), cell, terms)
        child = node

    size, size_squared, first, second = sums
    with np.errstate(invalid="ignore"):
        means, pooled = first / size, first.sum(axis=2) / size.sum(axis=2)
        in_node = size.sum(axis=0)
        variance = second.sum(axis=0) / in_node - (first.sum(axis=0) / in_node) ** 2
        error = np.sqrt(np.maximum(variance, 0) * (size_squared / size**2).sum(axis=0))
    return pooled[0] - pooled[1], means[0] - means[1], error


def _feature_names(columns: Columns) -> list[str]:
    return list(columns.names or (f"x{j}" for j in range(len(columns.kinds))))


def _describe_splits(tree: Forest, columns: Columns) -> pd.DataFrame:
    """Each node's `feature`, `rule`, `threshold`, `categories` and `missing`; None at a leaf."""
    names = _feature_names(columns)
    # For a node: by categorical feature, the numbers of the categories that can still reach it.
    reaching: dict[int, dict[int, Array]] = {0: {}}
    rows: list[tuple[Any, ...]] = []
    arrays = tree.left, tree.feature, tree.threshold, tree.missing_left
    nodes = zip(*(array.tolist() for array in arrays), strict=True)
    for node, (left, j, cut, missing_left) in enumerate(nodes):
        sets = reaching.pop(node)
        if left < 0:
            rows.append((None,) * 5)
            continue
        threshold = categories = ranks = None
        reaching[left] = reaching[left + 1] = sets
        if j >= len(names):
            j, ranks = columns.rankings[j - len(names)]
            missing_left = ranks[-1] <= cut
        if columns.kinds[j] == CATEGORY:
            labels = columns.categories[j]
            here = sets[j] if j in sets else np.arange(len(labels))
            goes_left = (here if ranks is None else np.take(ranks, here)) <= cut
            sides = here[goes_left], here[~goes_left]
            reaching[left], reaching[left + 1] = (sets | {j: side} for side in sides)
            categories, others = (tuple(labels[i] for i in side.tolist()) for side in sides)
            condition = _membership(categories, others)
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
