"""The paper's network, and its ablations."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn import metrics
from torch import Tensor, nn

from fieldear import Array, FieldearError
from fieldear.toolkit.model import ModelCard, save_model
from fieldear.training import Job, Table
from fieldear_whistler import paper
from fieldear_whistler.finder import LABEL
from fieldear_whistler.mfcc import CLIP, FRAMES, WIDTH, detrend, mfcc
from fieldear_whistler.train.clips import Clips
from fieldear_whistler.train.export import to_onnx

UNITS, DROPOUT = 64, 0.3
EPOCHS, BATCH, LEARNING_RATE = 25, 64, 0.05
THRESHOLD = 0.5
MIN_CLIPS = 8
"""Of each kind, for half of them to teach anything."""
ABLATIONS: dict[str, Callable[[Array], Array]] = {
    "waveform": lambda clips: clips.reshape(-1, FRAMES, CLIP // FRAMES),
    "waveform, detrended": lambda clips: detrend(clips).reshape(-1, FRAMES, CLIP // FRAMES),
    "MFCC": mfcc,
    "MFCC, detrended": lambda clips: mfcc(detrend(clips)),
}


class ClipNetwork(nn.Module):
    """One LSTM layer, dropout and a sigmoid, after a step that takes out the recording's gain."""

    def __init__(self, sequences: Tensor) -> None:
        super().__init__()
        levelled = self.levelled(sequences)
        self.register_buffer("mean", levelled.mean(dim=(0, 1)))
        self.register_buffer("spread", levelled.std(dim=(0, 1)) + 1e-6)
        self.lstm = nn.LSTM(sequences.shape[2], UNITS, batch_first=True)
        self.out = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(UNITS, 1))

    def levelled(self, sequences: Tensor) -> Tensor:
        return sequences / (sequences.square().mean(dim=(1, 2), keepdim=True).sqrt() + 1e-20)

    def logits(self, sequences: Tensor) -> Tensor:
        states, _ = self.lstm((self.levelled(sequences) - self.mean) / self.spread)
        return self.out(states[:, -1])[:, 0]

    def forward(self, sequences: Tensor) -> Tensor:
        return self.logits(sequences).sigmoid()


class CepstrumNetwork(ClipNetwork):
    def levelled(self, sequences: Tensor) -> Tensor:
        """A gain only adds a constant to the first cepstrum."""
        first = sequences[..., :1]
        return torch.cat([first - first.mean(dim=1, keepdim=True), sequences[..., 1:]], dim=2)


def sequences_of(samples: Array, ablation: str = "MFCC, detrended") -> Array:
    parts = np.array_split(samples, len(samples) // BATCH + 1)
    return np.concatenate([ABLATIONS[ablation](part) for part in parts])


def taught(sequences: Array, is_whistler: Array, job: Job) -> ClipNetwork:
    torch.manual_seed(job.seed)
    inputs, answers = torch.from_numpy(sequences), torch.from_numpy(is_whistler).float()
    network = (CepstrumNetwork if sequences.shape[2] == WIDTH else ClipNetwork)(inputs)
    optimiser = torch.optim.Adagrad(network.parameters(), LEARNING_RATE)
    for _ in job.track(range(EPOCHS), "Training"):
        for rows in torch.randperm(len(inputs)).split(BATCH):
            optimiser.zero_grad()
            logits = network.logits(inputs[rows])
            nn.functional.binary_cross_entropy_with_logits(logits, answers[rows]).backward()
            optimiser.step()
    return network.eval()


def chances(network: ClipNetwork, sequences: Array) -> Array:
    with torch.no_grad():
        return network(torch.from_numpy(sequences)).numpy()


def save(network: ClipNetwork, threshold: float, trained_on: list[str], out: Path) -> None:
    card = ModelCard(
        detector="whistler",
        method="paper",
        labels=[LABEL],
        features=paper.FEATURES,
        trained_on=trained_on,
        extra={"threshold": threshold},
    )
    save_model(to_onnx(network, {"sequences": (FRAMES, WIDTH)}, ["chances"]), card, out)


def ablations(clips: Clips, repeats: int, job: Job) -> Table:
    """The paper's experiment: each kind of clip is halved at random, again and again."""
    kinds = [np.flatnonzero(clips.is_whistler == kind) for kind in (True, False)]
    if min(map(len, kinds)) < MIN_CLIPS:
        raise FieldearError(
            f"the paper's protocol needs {MIN_CLIPS} clips of 0.16 s of each kind, but there are "
            f"{len(kinds[0])} with a whistler and {len(kinds[1])} without; add recordings"
        )
    rows: list[list[str | float]] = []
    for name in ABLATIONS:
        began = time.process_time()
        sequences = sequences_of(clips.samples, name)
        features_ms = 1e3 * (time.process_time() - began) / len(sequences)
        seeds = job.track(range(job.seed, job.seed + repeats), f"Ablation: {name}")
        trials = np.array([_trial(sequences, clips.is_whistler, kinds, seed) for seed in seeds])
        *scores, network_ms, memory_kib = trials.mean(axis=0).tolist()
        rows.append(
            [name, *scores, float(trials[:, 2].std()), features_ms + network_ms, memory_kib]
        )
    return Table(
        f"Means of {repeats} random half splits of {len(clips.samples)} clips",
        ["input", "precision", "recall", "F1", "AUC", "F1 deviation", "ms a clip", "KiB"],
        rows,
        leaky=len(set(clips.groups)) < len(clips.groups),
    )


def _trial(sequences: Array, is_whistler: Array, kinds: list[Array], seed: int) -> list[float]:
    """Precision, recall, F1, AUC, milliseconds a clip, and the KiB of the weights and one input."""
    rng, training = np.random.default_rng(seed), np.zeros(len(sequences), bool)
    for kind in kinds:
        training[rng.permutation(kind)[: len(kind) // 2]] = True
    network = taught(sequences[training], is_whistler[training], Job(seed=seed))
    began = time.process_time()
    said, right = chances(network, sequences[~training]), is_whistler[~training]
    network_ms = 1e3 * (time.process_time() - began) / len(said)
    scores = metrics.precision_recall_fscore_support(
        right, said >= THRESHOLD, average="binary", zero_division=0
    )
    memory = sum(weights.nbytes for weights in network.parameters()) + sequences[0].nbytes
    return [*scores[:3], metrics.roc_auc_score(right, said), network_ms, memory / 1024]
