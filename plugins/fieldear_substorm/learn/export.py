"""One model file for both networks, and the way back from it to their weights."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, compose, helper, numpy_helper

from fieldear import FieldearError
from fieldear.toolkit.model import Model, ModelCard, save_model
from fieldear_substorm.detector import ONSET, SubstormDetector
from fieldear_substorm.features import (
    CONTEXT,
    FEATURES,
    FLOW_PLANES,
    IMAGE_PLANES,
    MAP_CHANNELS,
    MAP_STRIDE,
    SHAPES,
    Kind,
)
from fieldear_substorm.learn.network import Network

INPUTS = ("image", "flow", "history")
OUTPUTS = ("next_history", "score", "activation")
OPSET, IR_VERSION = 17, 8


def save_networks(networks: Mapping[Kind, Network], trained_on: Sequence[str], out: Path) -> None:
    """The graph's input `sky` chooses the network. Each weight is named `KIND/its torch name`."""
    graphs = {kind: _branch(network, kind) for kind, network in networks.items()}
    weights = [weight for graph in graphs.values() for weight in graph.initializer]
    for graph in graphs.values():
        graph.ClearField("initializer")
    oval, sky = (graphs.get(kind, next(iter(graphs.values()))) for kind in ("oval", "sky"))
    choice = helper.make_node("If", ["sky"], OUTPUTS, then_branch=sky, else_branch=oval)
    inputs = [*map(_floats, INPUTS), helper.make_tensor_value_info("sky", TensorProto.BOOL, [])]
    whole = helper.make_graph([choice], "substorm", inputs, list(map(_floats, OUTPUTS)), weights)
    card = ModelCard(
        detector=SubstormDetector.name,
        method=next(iter(networks.values())).method,
        labels=[ONSET],
        features=FEATURES,
        trained_on=trained_on,
        extra={"kinds": list(networks)},
    )
    opsets = [helper.make_opsetid("", OPSET)]
    save_model(helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION), card, out)


def load_networks(path: Path, model: Model) -> dict[Kind, Network]:
    """`model` is the same file, as the detector loaded and checked it."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    networks = {}
    for kind in model.card.extra["kinds"]:
        network = networks[kind] = Network("paper" if model.card.method == "paper" else "local")
        try:
            state = {name: torch.tensor(weights[f"{kind}/{name}"]) for name in network.state_dict()}
        except KeyError as missing:
            raise FieldearError(f"cannot go on training {path}: it lacks {missing}") from None
        network.load_state_dict(state)
    return networks


def _branch(network: Network, kind: Kind) -> onnx.GraphProto:
    """A graph that takes its inputs from the one around it."""
    shape = SHAPES[kind]
    history = torch.zeros(2 * CONTEXT, MAP_CHANNELS, *(size // MAP_STRIDE for size in shape))
    example = torch.zeros(1, IMAGE_PLANES, *shape), torch.zeros(1, FLOW_PLANES, *shape), history
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            example,
            file,
            input_names=INPUTS,
            output_names=OUTPUTS,
            opset_version=OPSET,
            dynamo=False,
        )
    graph = compose.add_prefix_graph(onnx.load_from_string(file.getvalue()).graph, f"{kind}/")
    graph.ClearField("input")
    for node in graph.node:
        for position, name in enumerate(node.input):
            if (outer := name.removeprefix(f"{kind}/")) in INPUTS:
                node.input[position] = outer
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    return graph


def _floats(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
