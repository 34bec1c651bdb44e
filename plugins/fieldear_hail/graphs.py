"""Writes the fitted models as ONNX graphs. Each takes `features`, one row a window."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from fieldear import Array
from fieldear_hail import features, texture
from fieldear_hail.grnn import Grnn

FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE


def grnn_graph(grnn: Grnn) -> onnx.ModelProto:
    """Gives `shares`, one for each label, for a single row."""
    nodes = [
        _constant("columns", grnn.columns, np.int64),
        _constant("mean", grnn.mean, np.float64),
        _constant("spread", grnn.spread, np.float64),
        _constant("patterns", grnn.patterns, np.float64),
        _constant("targets", grnn.targets, np.float64),
        _constant("sharpness", -0.5 / grnn.width**2, np.float64),
        helper.make_node("Gather", ["features", "columns"], ["kept"], axis=1),
        helper.make_node("Sub", ["kept", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "spread"], ["point"]),
        helper.make_node("Sub", ["patterns", "point"], ["offsets"]),
        helper.make_node("ReduceSumSquare", ["offsets"], ["distances"], axes=[1], keepdims=0),
        helper.make_node("Mul", ["distances", "sharpness"], ["exponents"]),
        helper.make_node("Softmax", ["exponents"], ["weights"]),
        helper.make_node("MatMul", ["weights", "targets"], ["shares"]),
    ]
    return _model(nodes, DOUBLE, len(features.NAMES), "shares")


def generic_graph(
    weights: Array, biases: Array, forest: Any, bar: float, steepness: float
) -> onnx.ModelProto:
    """Gives `generic`: the sigmoid of the least of some linear scores and a forest's margin."""
    nodes = [
        _constant("weights", weights),
        _constant("biases", biases),
        _constant("bar", bar),
        _constant("steepness", steepness),
        helper.make_node("MatMul", ["features", "weights"], ["weighted"]),
        helper.make_node("Add", ["weighted", "biases"], ["lines"]),
        helper.make_node("ReduceMin", ["lines"], ["least_line"], axes=[1]),
        _forest_node(forest, [1], "weather"),
        helper.make_node("Sub", ["weather", "bar"], ["margin"]),
        helper.make_node("Mul", ["margin", "steepness"], ["weatherness"]),
        helper.make_node("Min", ["least_line", "weatherness"], ["least"]),
        helper.make_node("Sigmoid", ["least"], ["generic"]),
    ]
    return _model(nodes, FLOAT, len(texture.NAMES), "generic")


def add_forest(model: onnx.ModelProto, forest: Any, classes: Sequence[Any], output: str) -> None:
    """Give the model one more output: the forest's probability of each of these classes."""
    model.graph.node.append(_forest_node(forest, classes, output))
    model.graph.output.append(helper.make_tensor_value_info(output, FLOAT, None))


def _forest_node(forest: Any, classes: Sequence[Any], output: str) -> onnx.NodeProto:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    tree_ids = np.concatenate([np.full(tree.node_count, at) for at, tree in enumerate(trees)])
    node_ids = np.concatenate([np.arange(tree.node_count) for tree in trees])
    left, right, feature, threshold, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold", "value")
    )
    is_leaf = left < 0
    shares = value[:, 0] @ (forest.classes_[:, None] == np.array(classes)) / len(trees)
    leaves, targets = np.nonzero(np.broadcast_to(is_leaf[:, None], shares.shape))
    return helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        [output],
        domain="ai.onnx.ml",
        n_targets=len(classes),
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in is_leaf],
        nodes_featureids=np.maximum(feature, 0).tolist(),
        nodes_values=threshold.tolist(),
        nodes_truenodeids=np.maximum(left, 0).tolist(),
        nodes_falsenodeids=np.maximum(right, 0).tolist(),
        target_treeids=tree_ids[leaves].tolist(),
        target_nodeids=node_ids[leaves].tolist(),
        target_ids=targets.tolist(),
        target_weights=shares[leaves, targets].tolist(),
    )


def _constant(name: str, value: ArrayLike, dtype: type = np.float32) -> onnx.NodeProto:
    tensor = numpy_helper.from_array(np.asarray(value, dtype))
    return helper.make_node("Constant", [], [name], value=tensor)


def _model(nodes: list[onnx.NodeProto], kind: int, width: int, output: str) -> onnx.ModelProto:
    inputs = [helper.make_tensor_value_info("features", kind, [None, width])]
    outputs = [helper.make_tensor_value_info(output, kind, None)]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "hail", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
