"""Hand a fitted model to Treelite or to SHAP. Both then take the matrix of `model.encode(X)`."""

from typing import Any

import numpy as np

from gpuirf._estimators.model import BaseModel
from gpuirf._extras import import_extra
from gpuirf._model.forest import Forest
from gpuirf._model.links import IDENTITY, LOG, SOFTMAX
from gpuirf._types import Array

from .layout import Layout
from .shap_thresholds import safe_in_float32

# SHAP's rounding errors about double with each further feature on a path. Here they are near 1e-9.
_MOST_FEATURES_ON_A_PATH = 32


def to_treelite(model: BaseModel) -> Any:
    """Convert a fitted model to a Treelite model in float64. Needs the extra ``export``.

    Parameters
    ----------
    model : fitted gpuirf estimator

    Returns
    -------
    treelite.Model
        It takes ``model.encode(X)``. Its output has the shape (n_samples, 1, n_classes) and equals
        `predict_proba`, or (n_samples, 1, 1) and equals a regressor's `predict`.
    """
    layout = Layout.of(model)
    model_builder = import_extra("treelite", "to_treelite", "export").model_builder
    trees, n_outputs, width = layout.trees(), len(layout.base), layout.forest.value.shape[1]
    # Treelite's multiclass task needs two classes or more, and one class is one output like a mean.
    several = n_outputs > 1
    identity = "identity_multiclass" if several else "identity"
    link = {IDENTITY: identity, LOG: "exponential", SOFTMAX: "softmax"}[layout.link]
    outputs = layout.output_of_tree
    if outputs is None:
        outputs = np.full(len(trees), -1 if several else 0)
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(
            num_feature=len(model._columns.sources),
            task_type="kMultiClf" if several else "kRegressor",
            average_tree_output=layout.averaged,
            num_target=1,
            num_class=[n_outputs],
            leaf_vector_shape=(1, width),
        ),
        tree_annotation=model_builder.TreeAnnotation(
            num_tree=len(trees),
            target_id=[0] * len(trees),
            class_id=outputs.tolist(),
        ),
        postprocessor=model_builder.PostProcessorFunc(link),
        base_scores=layout.base.tolist(),
    )
    for tree in trees:
        _build_tree(builder, tree, tree.value if width > 1 else tree.value[:, 0])
    return builder.commit()


def to_shap(model: BaseModel) -> dict[str, Any]:
    """Convert a fitted model to the dictionary of trees that ``shap.TreeExplainer`` takes.

    Parameters
    ----------
    model : fitted gpuirf estimator

    Returns
    -------
    dict
        Explain ``model.encode(X)`` with it. A row's SHAP values and the expected value add up to
        a regressor's `predict` (its logarithm, under a Poisson, gamma or Tweedie loss), a forest's
        `predict_proba`, or the `decision_function` of a booster or an ensemble.

    Warns
    -----
    GpuirfWarning
        If the trees are so deep that SHAP's rounding errors may spoil its values.

    Notes
    -----
    Further rankings of a column's labels have columns, and so values, of their own here.
    `gpuirf.inspection.shap_explanation` adds them to that column's.

    Given background rows, SHAP rounds the thresholds to float32. They are placed so that this
    changes nothing for categories, days, hours, and numbers under 16 million that are whole, in
    float32 or of six digits. `gpuirf.inspection.shap_explanation` is exact for any column.
    """
    layout = Layout.of(model)
    return shap_model(model, layout._replace(forest=safe_in_float32(layout.forest)))


def shap_model(model: BaseModel, layout: Layout) -> dict[str, Any]:
    """`to_shap`, with the thresholds as they are in `layout`."""
    _refuse_if_too_deep_for_shap(layout.forest)
    trees, base = layout.trees(), layout.base
    output, objective = "probability" if model._classifies else "raw_value", None
    if not model._classifies and layout.link == IDENTITY:
        objective = "squared_error"
    if layout.output_of_tree is None:
        values = [tree.value / len(trees) for tree in trees]  # SHAP adds the trees up
    elif len(base) == 2:
        values, base = [tree.value.copy() for tree in trees], base[1:]
        output, objective = "log_odds", "binary_crossentropy"
    else:
        pairs = zip(trees, layout.output_of_tree, strict=True)
        values = [tree.value * (np.arange(len(base)) == k) for tree, k in pairs]
        output = "raw_value"
    return {
        "trees": list(map(_shap_tree, trees, values)),
        "base_offset": base.copy() if len(base) > 1 else float(base[0]),
        "tree_output": output,
        "objective": objective,
        "input_dtype": np.float64,
        "internal_dtype": np.float64,
    }


def _refuse_if_too_deep_for_shap(forest: Forest) -> None:
    parent, depth = forest.ancestry()
    deep = np.flatnonzero((forest.left < 0) & (depth > _MOST_FEATURES_ON_A_PATH))
    most = 0
    for leaves in np.array_split(deep, 1 + len(deep) * depth.max() // 2**22):
        node, path = leaves, []
        while (depth[node] > 0).any():
            node = np.where(depth[node] > 0, parent[node], node)
            path.append(forest.feature[node])
        if path:
            most = max(most, 1 + (np.diff(np.sort(path, axis=0), axis=0) > 0).sum(axis=0).max())
    if most > _MOST_FEATURES_ON_A_PATH:
        raise ValueError(
            f"The trees reach a depth of {depth.max()}, with {most} features on one path. Beyond "
            f"{_MOST_FEATURES_ON_A_PATH}, SHAP's rounding errors grow fast: its values may be "
            f"wrong and not add up. Fit with max_depth={_MOST_FEATURES_ON_A_PATH} or less."
        )


def _build_tree(builder: Any, tree: Forest, outputs: Array) -> None:
    arrays = tree.left, tree.feature, tree.threshold, tree.missing_left, tree.weight, outputs
    nodes = zip(*(array.tolist() for array in arrays), strict=True)
    builder.start_tree()
    for node, (left, feature, threshold, missing_left, weight, output) in enumerate(nodes):
        builder.start_node(node)
        if left < 0:
            builder.leaf(output)
        else:
            builder.numerical_test(
                feature_id=feature,
                threshold=threshold,
                default_left=missing_left,
                opname="<=",
                left_child_key=left,
                right_child_key=left + 1,
            )
        builder.sum_hess(weight)
        builder.end_node()
    builder.end_tree()


def _shap_tree(tree: Forest, values: Array) -> dict[str, Array]:
    """Every array is a copy, because SHAP overwrites some of those that it is given."""
    right = np.where(tree.left < 0, tree.left, tree.left + 1)
    return {
        "children_left": np.array(tree.left),
        "children_right": right,
        "children_default": np.where(tree.missing_left, tree.left, right),
        "features": np.array(tree.feature),
        "thresholds": np.array(tree.threshold),
        "values": values,
        "node_sample_weight": np.array(tree.weight),
    }
