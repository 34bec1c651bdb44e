"""A few lines that write ONNX graphs."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8


class Graph:
    """It takes `features` and gives a vessel's probability, then each label's share of it."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def constant(self, values: ArrayLike, dtype: type = np.float32, name: str = "") -> str:
        name = name or f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, skipped_outputs: int = 0, **attributes: Any) -> str:
        name = f"node{len(self._nodes)}"
        outputs = [""] * skipped_outputs + [name]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return name

    def standardised(self, values: str, mean: ArrayLike, scale: ArrayLike) -> str:
        return self.node("Div", self.node("Sub", values, self.constant(mean)), self.constant(scale))

    def linear(self, values: str, weights: ArrayLike, bias: ArrayLike) -> str:
        return self.node("Gemm", values, self.constant(weights), self.constant(bias))

    def model(self, shape: tuple[int, ...], vessel: str, classes: str) -> onnx.ModelProto:
        real = onnx.TensorProto.FLOAT
        inputs = [helper.make_tensor_value_info("features", real, (1, *shape))]
        outputs = [
            helper.make_tensor_value_info(name, real, (1, None)) for name in (vessel, classes)
        ]
        graph = helper.make_graph(self._nodes, "ship", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
