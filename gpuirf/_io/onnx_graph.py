"""A fitted model as an ONNX graph around one `TreeEnsemble`, the tree operator that has float64."""

from typing import Any

import numpy as np

from gpuirf._estimators.model import BaseModel
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._version import __version__

from .ensemble import Ensemble
from .export import import_extra

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
# Protocol buffers end at 2 GiB, and a node takes up to 24 bytes for each output.
_MAX_NODES = 2**31 // 24


def to_onnx(model: BaseModel) -> Any:
    """Convert a fitted model to ONNX, in float64. Needs the extra ``export``.

    Parameters
    ----------
    model : fitted gpuirf estimator

    Returns
    -------
    onnx.ModelProto
        Its input "X" is ``model.encode(X)``. A regressor's output is "prediction". A classifier's
        outputs are "label" and "probabilities"; labels that are not numbers become text.
    """
    ensemble = Ensemble.of(model)
    onnx = import_extra("onnx", "to_onnx")
    make, tensor = onnx.helper, onnx.numpy_helper.from_array
    forest, width = ensemble.forest, ensemble.forest.value.shape[1]
    if forest.value.size > _MAX_NODES:
        raise ValueError(
            f"The model has {len(forest.left):,} nodes with {width:,} values each, and an "
            f"ONNX file holds {_MAX_NODES:,} in all. Use fewer or shallower trees, or to_treelite."
        )
    # A leaf adds to one output, so each output of a forest gets its own copy of the trees.
    targets = ensemble.output_of_tree
    if targets is None:
        targets = np.repeat(np.arange(width), forest.n_trees)
    trees = _attributes(Forest.join([forest] * width), forest.value.T.ravel(), targets)
    as_tensors = ("nodes_modes", "nodes_splits", "leaf_weights")
    options = {k: tensor(v) if k in as_tensors else v.tolist() for k, v in trees.items()}
    options |= {"domain": "ai.onnx.ml", "n_targets": len(ensemble.base)}
    nodes = [make.make_node("TreeEnsemble", ["X"], ["sums"], **options)]
    values = "probabilities" if model._classifies else "values"
    if ensemble.averaged:
        constants = {"n_trees": np.array(float(forest.n_trees))}
        nodes.append(make.make_node("Div", ["sums", "n_trees"], [values]))
    else:
        constants = {"base": ensemble.base}
        nodes.append(make.make_node("Add", ["sums", "base"], ["scores"]))
        link = "Softmax" if ensemble.softmax else "Identity"
        nodes.append(make.make_node(link, ["scores"], [values]))

    def port(name: str, dtype: Any, *width: int) -> Any:
        kind = make.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return make.make_tensor_value_info(name, kind, ["rows", *width])

    if model._classifies:
        labels = constants["classes"] = _labels(model.classes_)
        nodes.append(make.make_node("ArgMax", [values], ["best"], axis=1, keepdims=0))
        nodes.append(make.make_node("Gather", ["classes", "best"], ["label"]))
        outputs = [port("label", labels.dtype), port(values, np.float64, len(labels))]
    else:
        constants["axis"] = np.array([1], np.int64)
        nodes.append(make.make_node("Squeeze", [values, "axis"], ["prediction"]))
        outputs = [port("prediction", np.float64)]
    inputs = [port("X", np.float64, model.n_features_in_)]
    given = [tensor(value, name) for name, value in constants.items()]
    return make.make_model(
        make.make_graph(nodes, type(model).__name__, inputs, outputs, given),
        opset_imports=[make.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="gpuirf",
        producer_version=__version__,
    )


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
