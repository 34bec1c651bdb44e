"""Seeded, labelled scenes for training and for measuring: one source at one random site each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fieldear import Block, Event, find_events
from fieldear_infrasound.detector import InfrasoundDetector
from fieldear_infrasound.features import Evidence
from fieldear_infrasound.settings import InfrasoundSettings
from fieldear_infrasound.simulate import SOURCES, Site, delayed, record, scaled
from fieldear_infrasound.waveforms import Packet

CLASSES = ("explosion", "earthquake", "lightning", "reentry")
SNR_RANGE_DB = (10, 40)
ALONE_SHARE = 0.2
_TRAINING_LABELS = (*CLASSES, *CLASSES, "explosion", "unknown", "unknown", "unknown", "background")
ONSET_S, LENGTH_S = 65, 160


@dataclass(frozen=True)
class Scene:
    label: str
    site: Site
    bearing_deg: float
    packets: list[Packet]
    seed: int

    @classmethod
    def random(cls, label: str, rng: np.random.Generator, elements: int | None = None) -> "Scene":
        site, bearing_deg = Site.random(rng, elements), rng.uniform(0, 360)
        source = SOURCES[label][int(rng.integers(len(SOURCES[label])))]
        packets = scaled(source(rng, bearing_deg), site, rng.uniform(*SNR_RANGE_DB))
        return cls(label, site, bearing_deg, delayed(packets, ONSET_S), int(rng.integers(2**32)))

    def blocks(self) -> Iterator[Block]:
        return record(self.site, self.packets, self.seed, LENGTH_S)


def training_scene(seed: int, number: int) -> Scene:
    rng = np.random.default_rng([seed, number])
    alone = rng.random() < ALONE_SHARE
    return Scene.random(_TRAINING_LABELS[number % len(_TRAINING_LABELS)], rng, 1 if alone else None)


def heard(blocks: Iterable[Block], settings: InfrasoundSettings) -> list[tuple[Event, Evidence]]:
    """Each arrival with what a classifier would be given, the clearest first."""
    collected: list[Evidence] = []

    def collect(evidence: Evidence) -> tuple[str, float]:
        collected.append(evidence)
        return str(len(collected) - 1), 1

    events = find_events(InfrasoundDetector(settings, collect), blocks)
    # After a ground wave, the detector overrules any classifier.
    pairs = [(event, collected[int(event.label)]) for event in events if event.label.isdigit()]
    return sorted(pairs, key=lambda pair: -pair[1].sound.snr)
