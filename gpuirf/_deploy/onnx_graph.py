"""A fitted model as an ONNX graph around one `TreeEnsemble`, the tree operator that has float64."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuirf._estimators.model import BaseModel
from gpuirf._extras import import_extra
from gpuirf._model.fitted import Fitted
from gpuirf._model.forest import Forest
from gpuirf._model.links import IDENTITY, LOG, SOFTMAX
from gpuirf._types import Array

from .layout import Layout
from .onnx_builder import ML, Graph
from .onnx_inputs import add_raw_inputs

_INVERSE_LINKS = {IDENTITY: "Identity", LOG: "Exp", SOFTMAX: "Softmax"}
# Protocol buffers end at 2 GiB, and a node takes up to 24 bytes for each output.
_MAX_NODES = 2**31 // 24


def to_onnx(model: BaseModel, raw: bool = False, quantiles: Any = None) -> Any:
    """Convert a fitted model to ONNX, in float64. Needs the extra ``export``.

    Parameters
    ----------
    model : fitted gpuirf estimator
    raw : bool, default=False
        False gives one input, "X", which is ``model.encode(X)``. True gives a vector for each
        column, under its name (or x0, x1, ...), so that serving needs no gpuirf:

        - Numbers and booleans are float64, with NaN for a gap.
        - Dates are float64 seconds since 1970-01-01 00:00 UTC, and durations are seconds. A date
          with no time zone counts as UTC.
        - Categories are text, such as "paid", "7" or "True". Pass "" for a missing one. A label
          that the model does not list counts as in `predict`.

        Each input's `doc_string` says which it is. A number or date that `gpuirf fit` was told
        to read as missing (``--na-values``) is a gap here too. A model with `known_envs` has one
        more input of text, named after its `env_column` or else "env": each row's site.
    quantiles : list of float, default=None
        For a regression ensemble: the levels of one more output, "quantiles".

    Returns
    -------
    onnx.ModelProto
        A regressor's output is "prediction". A classifier's outputs are "label" and
        "probabilities"; labels that are not numbers become text. An output that has a column's
        name takes a trailing underscore, with a warning.
    """
    Layout.of(model)  # it refuses all but a fitted model of ours
    if not isinstance(raw, bool | np.bool_):
        raise ValueError(f"raw={raw!r} is not valid. Pass True or False.")
    if quantiles is not None and not hasattr(model, "predict_quantiles"):
        raise TypeError(
            f"A {type(model).__name__} has no quantiles. Leave them out, or fit a "
            "StableEnsembleRegressor."
        )
    levels = None if quantiles is None else model._check_levels(quantiles)
    graph = Graph(import_extra("onnx", "to_onnx", "export"))
    if raw:
        matrix = add_raw_inputs(graph, model._columns, model._reading or {})
    else:
        matrix = graph.input("X", np.float64, len(model._columns.sources))
    outputs = _add_outputs(graph, matrix, model, levels)
    if raw and (known := model._fitted.known):
        outputs = _at_known_sites(graph, model, known, levels, outputs)
    values = outputs[0]
    if model._classifies:
        labels = _labels(model.classes_)
        best = graph.node("ArgMax", values, axis=1, keepdims=0)
        graph.output("label", graph.node("Gather", graph.constant(labels), best), labels.dtype)
        graph.output("probabilities", values, np.float64, len(labels))
    else:
        column = graph.node("Squeeze", values, graph.constant(np.array([1], np.int64)))
        graph.output("prediction", column, np.float64)
    if levels is not None:
        graph.output("quantiles", outputs[1], np.float64, len(levels))
    return graph.finish(type(model).__name__)


def _add_outputs(graph: Graph, matrix: str, model: BaseModel, levels: Array | None) -> list[str]:
    """The predictions, and then any quantiles, as `Spread.quantiles` has them."""
    mean, spread = _add_trees(graph, matrix, Layout.of(model)), model._fitted.spread
    if levels is None or spread is None:
        return [mean]

    def node(operator: str, *inputs: str | Array, **attributes: Any) -> str:
        named = (own if isinstance(own, str) else graph.constant(own) for own in inputs)
        return graph.node(operator, *named, **attributes)

    features = node("Gather", matrix, np.arange(model.n_features_in_, dtype=np.int64), axis=1)
    layout = Layout(spread.forest, spread.base, np.zeros(spread.forest.n_trees, int), LOG)
    size = _add_trees(graph, node("Concat", features, mean, axis=1), layout)
    ratios, centres = spread.at(levels), spread.centres
    change = node("Mul", size, ratios[0])
    if len(centres) > 1:
        passed = node("Div", node("Sub", mean, centres[:-1]), np.diff(centres))
        passed = node("Min", node("Max", passed, np.zeros(1)), np.ones(1))
        ratio = node("Add", node("MatMul", passed, np.diff(ratios, axis=0)), ratios[0])
        change = node("Mul", size, ratio)
    return [mean, node("Max", node("Add", mean, change), spread.floor)]


def _at_known_sites(
    graph: Graph, model: BaseModel, known: Fitted, levels: Array | None, usual: list[str]
) -> list[str]:
    """The outputs, with those of the model that knows the sites in the rows that lie in one."""
    columns, j = known.columns, model.n_features_in_
    assert columns.names
    site = columns.names[j] if model.env_column is None else str(model.env_column)
    named = replace(columns, names=(*columns.names[:j], site))
    matrix = add_raw_inputs(graph, named, model._reading or {})
    code = graph.node("Gather", matrix, graph.constant(np.array([j], np.int64)), axis=1)
    pooled = graph.node(
        "Equal", code, graph.constant(np.array(float(columns.pools.get(j, [-1])[0])))
    )
    unknown = graph.node("Or", graph.node("IsNaN", code), pooled)
    theirs = _add_outputs(graph, matrix, model._part(known), levels)
    return [graph.node("Where", unknown, *pair) for pair in zip(usual, theirs, strict=True)]


def _add_trees(graph: Graph, matrix: str, layout: Layout) -> str:
    """The predictions, (rows, outputs)."""
    forest, width = layout.forest, layout.forest.value.shape[1]
    if forest.value.size > _MAX_NODES:
        raise ValueError(
            f"The model has {len(forest.left):,} nodes with {width:,} values each, and an "
            f"ONNX file holds {_MAX_NODES:,} in all. Use fewer or shallower trees, or to_treelite."
        )
    # A leaf adds to one output, so each output of a forest gets its own copy of the trees.
    targets = layout.output_of_tree
    if targets is None:
        targets = np.repeat(np.arange(width), forest.n_trees)
    trees = _attributes(Forest.join([forest] * width), forest.value.T.ravel(), targets)
    as_tensors = ("nodes_modes", "nodes_splits", "leaf_weights")
    options = {k: v if k in as_tensors else v.tolist() for k, v in trees.items()}
    sums = graph.node("TreeEnsemble", matrix, domain=ML, n_targets=len(layout.base), **options)
    if layout.averaged:
        return graph.node("Div", sums, graph.constant(np.array(float(forest.n_trees))))
    scores = graph.node("Add", sums, graph.constant(layout.base))
    return graph.node(_INVERSE_LINKS[layout.link], scores)


def _labels(classes: Array) -> Array:
    if classes.dtype.kind in "biuf":
        return classes
    return np.array([str(label) for label in classes], object)


def _attributes(forest: Forest, value: Array, output_of_tree: Array) -> dict[str, Array]:
    """The operator numbers splits and leaves apart, each through the whole forest."""
    tree = np.repeat(np.arange(forest.n_trees), forest.n_nodes)
    leaf = forest.left < 0
    lone = (forest.n_nodes == 1)[tree]
    split = ~leaf | lone
    # onnxruntime 1.21 misreads a root whose two branches have one number, even where one is a split
    # and the other a leaf. So a tree of one leaf becomes a split with that leaf twice, and each
    # tree's leaves are reversed, which puts a leaf under the root above the split beside it.
    leaves = np.repeat(np.arange(len(leaf)), leaf.astype(int) + lone)
    leaves = leaves[np.lexsort([-leaves, tree[leaves]])]
    number = np.cumsum(split) - 1
    roots = number[forest.start[:-1]]
    number[leaves] = np.arange(len(leaves))
    left = (forest.start[tree] + np.maximum(forest.left, 0))[split]
    right = left + ~leaf[split]
    return {
        "tree_roots": roots,
        "nodes_modes": np.zeros(len(left), np.uint8),  # x <= threshold
        "nodes_featureids": np.maximum(forest.feature[split], 0),
        "nodes_splits": forest.threshold[split],
        "nodes_missing_value_tracks_true": forest.missing_left[split].astype(int),
        "nodes_truenodeids": number[left] - lone[split],
        "nodes_trueleafs": leaf[left].astype(int),
        "nodes_falsenodeids": number[right],
        "nodes_falseleafs": leaf[right].astype(int),
        "leaf_targetids": output_of_tree[tree[leaves]],
        "leaf_weights": value[leaves],
    }
