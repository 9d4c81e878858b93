"""Look inside a fitted model, in the terms of the table that it was fitted on."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ._data.columns import NUMBER
from ._data.frames import as_table
from ._data.vectors import (
    check_environment_count,
    check_targets,
    class_indices,
    encode_environments,
)
from ._deploy.export import shap_model
from ._deploy.layout import Layout
from ._deploy.shap_thresholds import on_ranks
from ._estimators.model import BaseModel
from ._estimators.parameters import check_parameters, seed_from
from ._evaluation.folds import Dataset
from ._evaluation.scoring import env_column_of, score_by_env
from ._explain.conditions import describe_splits, feature_names
from ._explain.split_effects import measure_splits
from ._extras import import_extra
from ._model.forest import Forest
from ._types import Array
from ._warnings import GpuirfWarning

__all__ = ["importances_by_env", "shap_explanation", "tree_table"]

_MOST_NODES_WITH_BACKGROUND = 2**15 - 1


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
        `left`, the others to `right`, and missing values and unseen categories to the side in
        `missing`. The rule is rounded and shortened; `threshold` and `categories` (those that go
        left) are whole. `weight` is the training weight in the node, and `value` its mean of y,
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
    table = describe_splits(nodes, model._columns).assign(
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
        sample = _read_rows(model, X, y, env, sample_weight)
        table = table.join(_effects(model, nodes, parent, followed, sample))
    return table.rename_axis("node")


def importances_by_env(
    model: Any,
    X: Any,
    y: Any,
    *,
    env: Any = None,
    sample_weight: Any = None,
    scoring: Any = None,
    n_repeats: int = 3,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Return how far each environment's score falls when a column is shuffled inside it.

    Below 0, the model would do better there without what it learnt from the column. A column that
    is constant in an environment gets 0. Use rows that the model was not fitted on, since it leans
    on noise too in those that it was. The cost is `n_repeats` predictions for each column.

    Parameters
    ----------
    model, X, y, env, sample_weight, scoring
        As in `gpuirf.model_selection.score_by_env`, so any fitted estimator will do.
    n_repeats : int, default=3
        Shuffles to average over.
    random_state : int, RandomState, Generator or None, default=0

    Returns
    -------
    pandas.DataFrame
        A row for each feature and a column for each environment, in the units of the score.
    """
    check_parameters({"n_repeats": n_repeats, "random_state": random_state})
    sample = _read_rows(model, X, y, env, sample_weight)
    original, shuffled = sample.X, sample.X.copy()
    is_frame = isinstance(original, pd.DataFrame)

    def score() -> pd.Series:
        return score_by_env(
            model, shuffled, sample.y, env=sample.env, scoring=scoring, sample_weight=sample.weight
        )

    def arrange(j: int, rows: Array) -> None:
        if is_frame:
            shuffled.isetitem(j, original.iloc[rows, j].set_axis(original.index))
        else:
            shuffled[:, j] = original[rows, j]

    codes = encode_environments(sample.env)[1]
    rng, by_env = np.random.default_rng(seed_from(random_state)), np.argsort(codes, kind="stable")
    orders = np.empty((n_repeats, len(codes)), np.intp)
    for order in orders:
        order[by_env] = np.lexsort([rng.random(len(codes)), codes])

    names = original.columns if is_frame else [f"x{j}" for j in range(original.shape[1])]
    unshuffled, falls = score(), {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GpuirfWarning)  # the first score has given them
        for j, name in enumerate(names):
            if name != env_column_of(model):
                falls[name] = 0.0
                for order in orders:
                    arrange(j, order)
                    falls[name] += (unshuffled - score()) / n_repeats
                arrange(j, np.arange(len(codes)))
    return pd.DataFrame(falls).T.rename_axis(index="feature", columns="env")


def shap_explanation(model: BaseModel, X: Any, *, background: Any = None) -> Any:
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

    Returns
    -------
    shap.Explanation
        Of ``gpuirf.to_shap(model)``. Its `data` is ``model.encode(X)``, and its `display_data`
        holds the cells of X.
    """
    layout = Layout.of(model)
    shap = import_extra("shap", "shap_explanation", "export")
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
    explanation = shap.TreeExplainer(trees, masker, feature_names=feature_names(columns))(ranks)
    explanation.data, shown = matrix, matrix.astype(object)
    cells = model._match_columns(as_table(X))
    for j, kind in enumerate(columns.kinds):
        if kind != NUMBER and isinstance(cells, pd.DataFrame):
            column = cells.iloc[:, j]
            shown[:, j] = np.where(column.isna(), "missing", column.astype(str))
    explanation.display_data = shown
    return explanation


def _read_rows(model: Any, X: Any, y: Any, env: Any, sample_weight: Any) -> Dataset:
    if X is None or y is None:
        raise ValueError("Effects are measured on rows. Pass both X and y, with their env.")
    column = env_column_of(model) if env is None else None
    sample = Dataset.read(column, X, y, env, sample_weight).without_zero_weights()
    check_environment_count(len(pd.unique(sample.env)), len(sample.env))
    return sample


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
    found = measure_splits(parent, backend.apply(nodes, matrix)[:, 0], codes, y, weight, followed)
    labels = pd.Series(envs).astype(str)
    names = ["effect", *(f"{kind} {label}" for kind in ("effect", "error") for label in labels)]
    return pd.DataFrame(np.column_stack(found), columns=names)
