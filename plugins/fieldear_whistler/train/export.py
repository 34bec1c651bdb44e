"""From torch to ONNX."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch


def to_onnx(
    network: torch.nn.Module, shapes: dict[str, tuple[int, ...]], outputs: Sequence[str]
) -> onnx.ModelProto:
    """`shapes` are those of the inputs, without the leading axis that counts examples."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The light exporter announces its retirement.
        torch.onnx.export(
            network.eval(),
            tuple(torch.zeros(1, *shape) for shape in shapes.values()),
            file,
            input_names=list(shapes),
            output_names=list(outputs),
            dynamic_axes={name: {0: "examples"} for name in (*shapes, *outputs)},
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
