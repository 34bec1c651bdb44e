"""The default classifier. Trees disagree about what is unlike their lessons, so it is `unknown`."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.ensemble import ExtraTreesClassifier

from fieldear import Array

TREES, LEAVES = 60, 220


def grow(rows: Array, labels: Array, seed: int) -> ExtraTreesClassifier:
    forest = ExtraTreesClassifier(
        TREES, max_features=0.5, min_samples_leaf=2, max_leaf_nodes=LEAVES, random_state=seed
    )
    return forest.fit(rows, labels)


def to_onnx(forest: ExtraTreesClassifier) -> onnx.ModelProto:
    """`predict_proba` for one row, by table look-ups, a level of all the trees at a time.

    ONNX's own tree operator would take 20 MiB to hold the same forest.
    """
    trees = [each.tree_ for each in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

    def children(side: str) -> Array:
        """A leaf leads to itself."""
        steps = [getattr(tree, side) for tree in trees]
        own = [np.where(each < 0, np.arange(len(each)), each) for each in steps]
        return np.concatenate([root + each for root, each in zip(roots, own, strict=True)])

    tables = {
        "at0": roots.astype(np.int32),
        "columns": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        "thresholds": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
        "lower": children("children_left").astype(np.int32),
        "higher": children("children_right").astype(np.int32),
        "votes": np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
    }
    nodes, depth = (
        [helper.make_node("Squeeze", ["features"], ["row"])],
        max(tree.max_depth for tree in trees),
    )
    for level in range(depth):
        for operator, inputs, output in (
            ("Gather", ["columns", f"at{level}"], f"column{level}"),
            ("Gather", ["row", f"column{level}"], f"value{level}"),
            ("Gather", ["thresholds", f"at{level}"], f"threshold{level}"),
            ("Gather", ["lower", f"at{level}"], f"lower{level}"),
            ("Gather", ["higher", f"at{level}"], f"higher{level}"),
            ("Greater", [f"value{level}", f"threshold{level}"], f"above{level}"),
            ("Where", [f"above{level}", f"higher{level}", f"lower{level}"], f"at{level + 1}"),
        ):
            nodes.append(helper.make_node(operator, inputs, [output]))
    nodes.append(helper.make_node("Gather", ["votes", f"at{depth}"], ["ballots"]))
    nodes.append(helper.make_node("ReduceMean", ["ballots"], ["shares"], axes=[0]))
    graph = helper.make_graph(
        nodes,
        "forest",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [1, forest.n_features_in_])],
        [helper.make_tensor_value_info("shares", TensorProto.FLOAT, [1, forest.n_classes_])],
        [numpy_helper.from_array(table, name) for name, table in tables.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
