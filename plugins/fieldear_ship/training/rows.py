"""The default method's training rows: from a recording, from the simulator, from a model file."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np
import onnx

from fieldear import Array
from fieldear.training import Job
from fieldear_ship import features
from fieldear_ship.lofar import WINDOW
from fieldear_ship.training import augment
from fieldear_ship.training.graph import Graph

SIMULATED_VESSELS = 1_500
SIMULATED_BACKGROUNDS = 2_500
VARIATIONS = {True: 12, False: 6}
"""Of each recording, by whether it holds a vessel."""
SHIPS_ADDED = 3
SAME_WINDOW = 0.05
"""Rows that differ by less than this many standard deviations, on average, are of one sound."""


class Origin(IntEnum):
    RECORDED = 0
    VARIED = 1
    SHIP_ADDED = 2
    """A simulated vessel in a real background."""
    SIMULATED = 3


@dataclass(frozen=True)
class Rows:
    vectors: Array
    is_vessel: Array
    origins: Array

    @classmethod
    def of(cls, windows: Iterable[tuple[Array, bool, Origin]]) -> Self:
        rows = []
        for sound, is_vessel, origin in windows:
            measures = features.measure(sound)
            # A vessel that was made inaudible would teach that plain rumble is one.
            if measures.is_mechanical or not is_vessel or origin == Origin.RECORDED:
                rows.append((measures.vector, is_vessel, origin))
        return cls(*map(np.array, zip(*rows, strict=True)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = [(each.vectors, each.is_vessel, each.origins) for each in parts]
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    @property
    def recorded(self) -> Array:
        """The vectors of the real sound as it was."""
        return self.vectors[self.origins == Origin.RECORDED]

    def where(self, chosen: Array) -> Self:
        return type(self)(self.vectors[chosen], self.is_vessel[chosen], self.origins[chosen])

    def shares_a_recording_with(self, other: Self) -> bool:
        own, scale = self.recorded, self.vectors.std(axis=0)
        return any(
            (abs(own - row) / scale).mean(axis=1).min() < SAME_WINDOW for row in other.recorded
        )

    def keep_in(self, graph: Graph) -> None:
        """As a constant that no node uses, so that it costs a station nothing."""
        table = np.column_stack([self.vectors, self.is_vessel, self.origins])
        graph.constant(table, np.float16, "experience")

    @classmethod
    def kept_in(cls, model: Path) -> Self:
        constants = {each.name: each for each in onnx.load(model).graph.initializer}
        table = onnx.numpy_helper.to_array(constants["experience"]).astype(np.float32)
        return cls(table[:, :-2], table[:, -2] > 0, table[:, -1].astype(int))


def from_recording(stretches: Sequence[Array], is_vessel: bool, seed: int) -> Rows:
    """It takes in no other recording, so a split by group stays clean."""
    rng = np.random.default_rng([seed, zlib.crc32(np.signbit(stretches[0][:256]).tobytes())])
    windows = [
        (window, is_vessel, Origin.RECORDED)
        for stretch in stretches
        for window in (stretch[:WINDOW], stretch[-WINDOW:])
    ]
    for turn in range(max(VARIATIONS[is_vessel], len(stretches))):
        sound = augment.varied(rng, stretches[turn % len(stretches)], is_vessel=is_vessel)
        windows.append((sound, is_vessel, Origin.VARIED))
    for _ in range(0 if is_vessel else SHIPS_ADDED):
        water = augment.excerpt(rng, stretches[int(rng.integers(len(stretches)))])
        windows.append((augment.vessel_in(rng, water), True, Origin.SHIP_ADDED))
    return Rows.of(windows)


def from_simulator(job: Job) -> Rows:
    rng = np.random.default_rng(job.seed)
    draw = {True: augment.simulated_vessel, False: augment.simulated_background}
    kinds = [True] * SIMULATED_VESSELS + [False] * SIMULATED_BACKGROUNDS
    return Rows.of(
        (draw[is_vessel](rng), is_vessel, Origin.SIMULATED)
        for is_vessel in job.track(kinds, "Simulating")
    )
