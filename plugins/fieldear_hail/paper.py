"""Training the paper's method: its clips, its model file and its protocol."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from fieldear import Array, Block, FieldearError
from fieldear.toolkit.model import ModelCard, save_model
from fieldear.training import Job, Table
from fieldear_hail import graphs, scenes
from fieldear_hail.cutting import Cutter
from fieldear_hail.features import CLIP_S, DOMAINS, LABELS, NAMES, RATE_HZ, SETTINGS, paper_features
from fieldear_hail.grnn import DROPPED, WEIGHTINGS, Grnn, entropy_weights, heaviest
from fieldear_hail.judge import loudest

MOST_CLIPS = 1_500
MOST_PROTOCOL_CLIPS = 500
TRAINING_SHARE = 0.6
REPEATS = 10
MOST_DROPPED = 14


@dataclass(frozen=True)
class Clips:
    features: Array
    labels: Array
    groups: Array

    @classmethod
    def of(cls, clips: Iterable[Array], label: str, group: str) -> Self:
        table = np.array([paper_features(clip) for clip in clips]).reshape(-1, len(NAMES))
        return cls(table, np.full(len(table), label), np.full(len(table), group))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.features, part.labels, part.groups) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Array) -> Self:
        return type(self)(self.features[chosen], self.labels[chosen], self.groups[chosen])

    def at_most(self, count: int, rng: Generator) -> Self:
        """A random choice that thins the commonest classes first."""
        shuffled = self[rng.permutation(len(self))]
        rank = np.zeros(len(self))
        for label in LABELS:
            rank[shuffled.labels == label] = np.arange((shuffled.labels == label).sum())
        return shuffled[np.argsort(rank, kind="stable")[:count]]

    def grnn(self, columns: Array) -> Grnn:
        targets = (self.labels[:, None] == np.array(LABELS)).astype(float)
        return Grnn.fit(self.features, targets, self.groups, columns)


def cut(blocks: Iterable[Block]) -> Iterable[Array]:
    return (loudest(window.samples) for window in Cutter(RATE_HZ, CLIP_S, CLIP_S).all(blocks))


def simulated(kind: str, label: str, count: int, rng: Generator) -> Clips:
    """Clips of one of `scenes.SCENES`, each from another rig at another gain."""
    sounds = (scenes.SCENES[kind](CLIP_S, RATE_HZ, rng) for _ in range(count))
    mixed = (scenes.mix(each, scenes.hiss(len(each), RATE_HZ, rng), 10) for each in sounds)
    return Clips.of((scenes.rerecord(each, RATE_HZ, rng) for each in mixed), label, kind)


def save(
    clips: Clips,
    out: Path,
    trained_on: Sequence[str],
    rng: Generator,
    extra: Mapping[str, Any] | None = None,
    dropped: int = DROPPED,
) -> None:
    clips = clips.at_most(MOST_CLIPS, rng)
    grnn = clips.grnn(heaviest(entropy_weights(clips.features), dropped))
    card = ModelCard(
        detector="hail",
        method="paper",
        labels=LABELS,
        features=SETTINGS,
        trained_on=trained_on,
        extra=extra or {},
    )
    save_model(graphs.grnn_graph(grnn), card, out)


def protocol(clips: Clips, job: Job) -> list[Table]:
    """The paper's 6:4 split of clips, and the same split made by recording."""
    rng = np.random.default_rng(job.seed)
    clips = clips.at_most(MOST_PROTOCOL_CLIPS, rng)
    is_hail = clips.labels == "hail"
    if min(is_hail.sum(), (~is_hail).sum()) < 5:
        raise FieldearError("the paper's protocol needs at least 5 s of hail and 5 s of the rest")
    _, sizes = np.unique(clips.groups, return_counts=True)
    tables = _tables(clips, np.arange(len(clips)), "at random", bool(sizes.max() > 1), job)
    if sizes.max() > 1 and all(len(set(clips.groups[side])) > 1 for side in (is_hail, ~is_hail)):
        tables += _tables(clips, clips.groups, "by recording", False, job)
    return tables


def _tables(clips: Clips, units: Array, how: str, leaky: bool, job: Job) -> list[Table]:
    rng = np.random.default_rng(job.seed)
    everything = np.arange(len(NAMES))
    domains = {name: everything[np.isin(NAMES, names)] for name, names in DOMAINS.items()}
    domains["all 23"] = everything
    by_domain, by_dropped = [], []
    for _ in job.track(range(REPEATS), f"Splits {how}"):
        trains = _split(units, clips.labels == "hail", rng)
        training, test = clips[trains], clips[~trains]
        weights = [weigh(training.features) for weigh in WEIGHTINGS.values()]
        by_domain.append([_accuracy(training, test, columns) for columns in domains.values()])
        by_dropped.append(
            [
                [_accuracy(training, test, heaviest(each, dropped)) for each in weights]
                for dropped in range(MOST_DROPPED + 1)
            ]
        )
    about = f"hail or not, %, mean of {REPEATS} splits 6:4 {how}"
    means, curves = (np.mean(each, axis=0).round(1).tolist() for each in (by_domain, by_dropped))
    return [
        Table(
            f"Accuracy of each domain ({about})",
            ["features", "accuracy"],
            list(zip(domains, means, strict=True)),
            leaky,
        ),
        Table(
            f"Accuracy without the lightest features ({about}; the paper drops {DROPPED})",
            ["dropped", *WEIGHTINGS],
            [[dropped, *row] for dropped, row in enumerate(curves)],
            leaky,
        ),
    ]


def _split(units: Array, is_hail: Array, rng: Generator) -> Array:
    """Which clips train: those of 60% of the units with hail, and of 60% of the others."""
    with_hail = np.unique(units[is_hail])
    sides = (with_hail, np.setdiff1d(units, with_hail))
    chosen = [rng.permutation(side)[: round(TRAINING_SHARE * len(side))] for side in sides]
    return np.isin(units, np.concatenate(chosen))


def _accuracy(training: Clips, test: Clips, columns: Array) -> float:
    says_hail = training.grnn(columns).predict(test.features)[:, 0] >= 0.5
    return 100 * float((says_hail == (test.labels == "hail")).mean())
