"""Trains either classifier, from simulated scenes and the user's recordings."""

import base64
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from fieldear import Array, Block, Detector, FieldearError, find_events
from fieldear.toolkit.model import ModelCard, save_model
from fieldear.toolkit.resample import resample
from fieldear.training import BACKGROUND, Example, Job, Table, Trainer
from fieldear_infrasound import features, forest, nmf, scenes
from fieldear_infrasound.classify import FEATURES, UNKNOWN, Classifier, feature_row
from fieldear_infrasound.features import Evidence
from fieldear_infrasound.listener import HISTORY_S, USABLE_SHARE
from fieldear_infrasound.settings import RATE_HZ, STEP_S, THRESHOLD, TOP_HZ, InfrasoundSettings
from fieldear_infrasound.svm import OneAgainstRest

SCENES = {"array": 2_600, "paper": 910}
SCENES_FOR_OTHER_NMF = 260
OWN_COPIES = 5
"""Each of the user's examples counts as this many simulated ones."""
ARRIVALS_PER_RECORDING = 20
SYNONYMS = {
    "thunder": "lightning",
    "volcanic_explosion": "explosion",
    "re-entry": "reentry",
} | dict.fromkeys(("noise", "wind", "microbarom"), BACKGROUND)

SPLITS, TEST_SHARE = 100, 0.3
BETAS, RANKS = (2, 1, 0), (1, 2, 4, 8)
LEAST_PER_LABEL = 4

_evidence_of: WeakKeyDictionary[Example, list[Evidence]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Lessons:
    """Labelled rows of features. A model carries its own, so the next can build on them."""

    rows: Array
    labels: Array

    def packed(self) -> dict[str, Any]:
        names, numbers = np.unique(self.labels, return_inverse=True)
        table = np.column_stack([numbers, self.rows]).astype("<f2")
        return {
            "labels": names.tolist(),
            "count": len(table),
            "table": base64.b64encode(table.tobytes()).decode(),
        }

    def joined(self, own: "Lessons") -> "Lessons":
        """With the user's rows, which replace any that an earlier training took from them."""
        rows = own.rows.reshape(-1, self.rows.shape[1]).astype(np.float16).astype(np.float32)
        again = {row.tobytes() for row in rows}
        kept = np.array([row.tobytes() not in again for row in self.rows])
        return Lessons(
            np.concatenate([self.rows[kept], *[rows] * OWN_COPIES]),
            np.concatenate([self.labels[kept], *[own.labels] * OWN_COPIES]),
        )

    @classmethod
    def unpacked(cls, packed: Mapping[str, Any]) -> Self:
        table = np.frombuffer(base64.b64decode(packed["table"]), "<f2").reshape(packed["count"], -1)
        return cls(
            table[:, 1:].astype(np.float32), np.take(packed["labels"], table[:, 0].astype(int))
        )


class InfrasoundTrainer(Trainer):
    shortest_s = 2 * STEP_S

    def __init__(self, detector: type[Detector], job: Job) -> None:
        super().__init__(detector, job)
        self.settings = settings = InfrasoundSettings.parse(job.settings)
        paper = settings.method == "paper"
        self._nmf = {"beta": settings.nmf_beta, "rank": settings.nmf_rank} if paper else {}

    def expected(self, label: str) -> str:
        return SYNONYMS.get(label, label)

    def predict(self, example: Example, model: Path | None) -> list[str]:
        settings = self._settings_for(example).model_copy(update={"model": model} if model else {})
        events = find_events(self.detector(settings), example.recording.blocks())
        # An echo or a stray noise must not stand for a recording in which something was named.
        events.sort(key=lambda event: (event.label == UNKNOWN, -event.confidence))
        return [event.label for event in events]

    def rebuild(self, data: Path | None, out: Path) -> None:
        lessons = self._simulated(SCENES[self.settings.method])
        trained_on = [f"{len(lessons.rows)} simulated arrivals, seed {self.job.seed}"]
        self._save(lessons, trained_on, out)

    def fit(self, examples: Sequence[Example], out: Path) -> None:
        own = self._lessons(
            (self.expected(example.label), evidence)
            for example in self.job.track(examples, "Finding arrivals")
            for evidence in self._evidence(example)
        )
        card = Classifier(self.settings.method, self.settings.model).model.card
        if card.extra.get("nmf", {}) == self._nmf:
            base, sources = Lessons.unpacked(card.extra["lessons"]), list(card.trained_on)
        else:
            base = self._simulated(SCENES_FOR_OTHER_NMF)
            sources = [f"{len(base.rows)} simulated arrivals, seed {self.job.seed}"]
        sources.append(f"{len(own.rows)} arrivals in {len(examples)} of the user's recordings")
        self._save(base.joined(own), sources, out)

    def paper_protocol(self, examples: Sequence[Example]) -> list[Table]:
        """Random 7:3 splits of the records, for each divergence and size of dictionary."""
        examples = [each for each in examples if self.expected(each.label) != BACKGROUND]
        labels = np.array([self.expected(example.label) for example in examples])
        names, counts = np.unique(labels, return_counts=True)
        if len(names) < 2 or counts.min() < LEAST_PER_LABEL:
            raise FieldearError(
                f"the paper's protocol needs {LEAST_PER_LABEL} recordings "
                "of each of two or more kinds of event"
            )
        spectrograms = [
            features.paper_spectrogram(self._evidence(example)[0].sound)
            for example in self.job.track(examples, "Finding arrivals")
        ]
        results: list[Sequence[str | float]] = []
        for beta, rank in itertools.product(BETAS, RANKS):
            rows = np.sqrt([nmf.dictionary(each, beta, rank) for each in spectrograms])
            rng = np.random.default_rng(self.job.seed)
            splits = self.job.track(range(SPLITS), f"Beta {beta}, rank {rank}")
            accuracies = [_split_accuracy(rows, labels, rng) for _ in splits]
            results.append(
                [str(beta), str(rank), float(np.mean(accuracies)), float(np.std(accuracies))]
            )
        leaky = len({example.group for example in examples}) < len(examples)
        columns = ["beta", "rank", "mean accuracy", "standard deviation"]
        return [Table(f"NMF and SVM: {SPLITS} random splits at 7:3", columns, results, leaky)]

    def _settings_for(self, example: Example) -> InfrasoundSettings:
        """A data set may hold several arrays, each with a geometry.csv beside its files."""
        beside = [path.with_name("geometry.csv") for path in example.recording.paths[:1]]
        if self.settings.geometry or not any(path.exists() for path in beside):
            return self.settings
        return self.settings.model_copy(update={"geometry": beside[0]})

    def _simulated(self, count: int) -> Lessons:
        keen = InfrasoundSettings.parse({"threshold": THRESHOLD})
        drawn = (
            scenes.training_scene(self.job.seed, n)
            for n in self.job.track(range(count), "Simulating")
        )
        lessons = self._lessons(
            (scene.label, evidence)
            for scene in drawn
            if not self._nmf
            or scene.label in scenes.CLASSES  # The paper has no class for the rest.
            for _, evidence in scenes.heard(scene.blocks(), keen)[:1]
        )
        return Lessons.unpacked(lessons.packed())

    def _lessons(self, labelled: Iterable[tuple[str, Evidence]]) -> Lessons:
        pairs = [
            (feature_row(each, self.settings.method, **self._nmf), label)
            for label, each in labelled
        ]
        return Lessons(
            np.array([row for row, _ in pairs], np.float32),
            np.array([label for _, label in pairs], str),
        )

    def _evidence(self, example: Example) -> list[Evidence]:
        """Every arrival in a background recording, or the clearest in any other."""
        if example not in _evidence_of:
            found = [
                each
                for _, each in scenes.heard(example.recording.blocks(), self._settings_for(example))
            ]
            if self.expected(example.label) != BACKGROUND:
                found = found[:1] or [_as_one_sound(example.recording.blocks())]
            _evidence_of[example] = found[:ARRIVALS_PER_RECORDING]
        return _evidence_of[example]

    def _save(self, taught: Lessons, trained_on: list[str], out: Path) -> None:
        method, extra = self.settings.method, {"lessons": taught.packed()}
        if method == "paper":
            graph = OneAgainstRest(
                taught.rows, taught.labels, np.random.default_rng(self.job.seed)
            ).to_onnx()
            extra["nmf"] = self._nmf
        else:
            graph = forest.to_onnx(forest.grow(taught.rows, taught.labels, self.job.seed))
        card = ModelCard(
            detector="infrasound",
            method=method,
            labels=sorted(set(taught.labels.tolist())),
            features=FEATURES[method],
            trained_on=trained_on,
            extra=extra,
        )
        save_model(graph, card, out)


def _as_one_sound(blocks: Iterable[Block]) -> Evidence:
    """A record cut too close around its event to trigger on: the start of its first channel."""
    stream = iter(blocks)
    first = next(stream)
    start = itertools.takewhile(lambda block: block.start < first.start + HISTORY_S, stream)
    samples = np.concatenate([block.samples[0] for block in (first, *start)])
    beam = resample(samples[: round(HISTORY_S * first.rate_hz)], first.rate_hz, RATE_HZ).astype(
        float
    )
    beam -= np.linspace(beam[0], beam[-1], len(beam))
    top_hz = min(USABLE_SHARE * first.rate_hz, TOP_HZ)
    return Evidence(
        features.measure(beam, slice(0, len(beam)), (features.LOWEST_HZ, top_hz)), top_hz
    )


def _split_accuracy(rows: Array, labels: Array, rng: np.random.Generator) -> float:
    test = np.zeros(len(labels), bool)
    for label in sorted(set(labels)):
        own = rng.permutation(np.flatnonzero(labels == label))
        test[own[: round(TEST_SHARE * len(own))]] = True
    svm = OneAgainstRest(rows[~test], labels[~test], rng)
    return float(
        (np.take(svm.labels, svm.margins(rows[test]).argmax(axis=1)) == labels[test]).mean()
    )
