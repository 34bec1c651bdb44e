"""Fits the paper's BiLSTM, and writes it as ONNX together with the screening of the modes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from sklearn.linear_model import LogisticRegression

from fieldear import Array
from fieldear.training import Job
from fieldear_ship.paper import ENTROPY, FREQUENCY, REVERSE
from fieldear_ship.paper.emd import MAX_MODES
from fieldear_ship.training.graph import Graph, Scale
from fieldear_ship.training.splits import best_by_group

UNITS = 500
BATCH = 50
EPOCHS = 50
SCREENS = (0.02, 0.1, 0.2, 0.3)
"""Thresholds of reverse entropy: white noise scores 0, and a slow smooth mode nearly 1/3."""
PAIR = [ENTROPY, FREQUENCY]
ONNX_GATES = [0, 3, 1, 2]
"""torch orders the gates input, forget, cell, output; ONNX, input, output, forget, cell."""


def kept(descriptions: Array, screen: float) -> Array:
    """Which modes pass the screen. If none does, the one that comes nearest."""
    reverse = descriptions[..., REVERSE]
    return reverse >= np.minimum(screen, reverse.max(axis=-1, keepdims=True))


def pairs(descriptions: Array, screen: float) -> list[Array]:
    """For each window, the entropy and frequency of the modes that are kept."""
    return [each[kept(each, screen)][:, PAIR] for each in descriptions]


def choose_screen(descriptions: Array, classes: Array, groups: Array, seed: int) -> float:
    """A linear model stands in for the network, which is too slow to fit twenty more times."""

    def probabilities(screen: float, train: Array, test: Array) -> Array:
        masked = descriptions[..., PAIR] * kept(descriptions, screen)[..., None]
        flat = masked.reshape(len(masked), -1)
        values = Scale.of(flat[train])(flat)
        model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1_000)
        return model.fit(values[train], classes[train]).predict_proba(values[test])

    return best_by_group(SCREENS, probabilities, classes, groups, seed)


@dataclass(frozen=True)
class BiLSTM:
    scale: Scale
    lstm: Any
    head: Any

    def logits(self, sequences: Sequence[Array]) -> Any:
        steps = [torch.tensor(self.scale(each)).float() for each in sequences]
        _, (last, _) = self.lstm(torch.nn.utils.rnn.pack_sequence(steps, enforce_sorted=False))
        return self.head(torch.cat([last[0], last[1]], dim=1))

    def predict(self, sequences: Sequence[Array]) -> Array:
        with torch.no_grad():
            return self.logits(sequences).argmax(dim=1).numpy()


def fit(sequences: Sequence[Array], classes: Array, job: Job) -> BiLSTM:
    """`classes` counts from 0. Each weighs alike, as the paper's were of one size."""
    torch.manual_seed(job.seed)
    rng, steps, counts = np.random.default_rng(job.seed), np.vstack(sequences), np.bincount(classes)
    lstm = torch.nn.LSTM(steps.shape[1], UNITS, bidirectional=True)
    head = torch.nn.Linear(2 * UNITS, len(counts))
    network = BiLSTM(Scale.of(steps), lstm, head)
    optimiser = torch.optim.Adam([*lstm.parameters(), *head.parameters()], fused=True)
    loss = torch.nn.CrossEntropyLoss(torch.tensor(1 / np.maximum(counts, 1)).float())
    for _ in job.track(range(EPOCHS), "Training the BiLSTM"):
        for batch in np.array_split(rng.permutation(len(classes)), -(-len(classes) // BATCH)):
            optimiser.zero_grad()
            logits = network.logits([sequences[index] for index in batch])
            loss(logits, torch.tensor(classes[batch])).backward()
            optimiser.step()
    return network


def export(network: BiLSTM, screen: float) -> onnx.ModelProto:
    """Class 0 is background."""
    graph = Graph()

    def whole(values: int | list[int]) -> str:
        return graph.constant(values, np.int64)

    def gates(name: str) -> Array:
        both = [getattr(network.lstm, name + way).detach().numpy() for way in ("", "_reverse")]
        return np.stack([np.concatenate(np.array(np.split(each, 4))[ONNX_GATES]) for each in both])

    modes = graph.node("Transpose", "features", perm=[1, 0, 2])
    reverse = graph.node(
        "Reshape", graph.node("Gather", modes, whole(REVERSE), axis=2), whole([-1])
    )
    least = graph.node("Min", graph.constant([screen]), graph.node("ReduceMax", reverse))
    screened = graph.node("Compress", modes, graph.node("GreaterOrEqual", reverse, least), axis=0)
    steps = graph.node("Gather", screened, whole(PAIR), axis=2)

    # A byte for each recurrent weight makes the file 2 MB, not 8.
    recurrent = gates("weight_hh_l0")
    step = abs(recurrent).max() / 127
    rounded = graph.node("Cast", graph.constant(np.rint(recurrent / step), np.int8), to=1)
    last = graph.node(
        "LSTM",
        graph.scaled(steps, network.scale),
        graph.constant(gates("weight_ih_l0")),
        graph.node("Mul", rounded, graph.constant(step)),
        graph.constant(np.hstack([gates("bias_ih_l0"), gates("bias_hh_l0")])),
        skipped_outputs=1,
        direction="bidirectional",
        hidden_size=network.lstm.hidden_size,
    )
    weights, bias = (each.detach().numpy() for each in network.head.parameters())
    logits = graph.linear(graph.node("Reshape", last, whole([1, -1])), weights.T, bias)
    nothing = graph.node("Gather", graph.node("Softmax", logits), whole([0]), axis=1)
    vessels = graph.node("Gather", logits, whole(list(range(1, len(bias)))), axis=1)
    vessel = graph.node("Sub", graph.constant(1), nothing)
    return graph.model((MAX_MODES, 4), vessel, graph.node("Softmax", vessels))
