"""A few lines that write ONNX graphs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from fieldear import Array

OPSET = 17
IR_VERSION = 8
OUTLIER = 5.0


@dataclass(frozen=True)
class Scale:
    """Z-scores, held within `OUTLIER` so that a model never extrapolates far."""

    mean: Array
    spread: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(rows.mean(axis=0), rows.std(axis=0) + 1e-6)

    def __call__(self, rows: Array) -> Array:
        return ((rows - self.mean) / self.spread).clip(-OUTLIER, OUTLIER)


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

    def columns(self, chosen: slice) -> str:
        """Of the input."""
        ends = [chosen.start or 0], [chosen.stop or np.iinfo(np.int32).max], [1]
        return self.node("Slice", "features", *(self.constant(each, np.int64) for each in ends))

    def scaled(self, values: str, scale: Scale) -> str:
        centred = self.node("Sub", values, self.constant(scale.mean))
        scores = self.node("Div", centred, self.constant(scale.spread))
        return self.node("Clip", scores, self.constant(-OUTLIER), self.constant(OUTLIER))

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
