"""The `simulated_array` source: one of several infrasound arrays that hear the same blasts."""

import itertools
import time
from collections.abc import Iterator

import numpy as np
from pydantic import Field, NonNegativeFloat

import fieldear
from fieldear import Array, Block, Source
from fieldear.toolkit.playback import paced
from fieldear_correlators.sphere import course, travel

RATE_HZ = 50
OFFSETS_M = np.array([(0, 70), (65, -25), (-60, -45), (-5, 0)])
"""East and north."""
SOUND_M_S = 338.0
FIRST_BLAST_S = 10
SCATTER_M = 15e3
"""Blasts after the first lie up to this far from it."""
PULSE_S = 0.18
PEAK_PA = 1.0
NOISE_PA = 0.002
"""Per root hertz, at 1 Hz."""


class SimulatedArray(Source):
    """An infrasound array in still air, on which blasts near a given place arrive."""

    name = "simulated_array"
    live = False
    stall_s = None

    class Settings(fieldear.Settings):
        position: tuple[float, float]
        blast_position: tuple[float, float]
        epoch: float | None = None
        """The Unix time at which the scene starts. Arrays of one network share it."""
        every_s: int = Field(default=400, ge=60, le=3_600)
        speed: NonNegativeFloat = 1

    settings: Settings

    def blocks(self) -> Iterator[Block]:
        return paced(self._scene(), self.settings.speed)

    def _scene(self) -> Iterator[Block]:
        """A block for each blast. It may hold the sound of earlier ones."""
        settings = self.settings
        epoch = time.time() if settings.epoch is None else settings.epoch
        elements = travel(settings.position, np.hypot(*OFFSETS_M.T), np.arctan2(*OFFSETS_M.T))
        channels = tuple(f"XX.SIM.{number + 1:02}.HDF" for number in range(len(elements)))
        positions = dict(zip(channels, map(tuple, elements.tolist()), strict=True))
        meta = {"positions": positions, "details": {"simulated": True}}
        rng = np.random.default_rng(np.frombuffer(elements.tobytes(), np.uint32))
        for number in itertools.count():
            seconds = number * settings.every_s + np.arange(settings.every_s * RATE_HZ) / RATE_HZ
            samples = _wind(rng, len(elements), len(seconds))
            for blast in range(max(0, number - 3), number + 1):
                delays_s = course(elements, self._place(blast))[0] / SOUND_M_S
                origin_s = FIRST_BLAST_S + blast * settings.every_s
                samples += _blast(seconds - origin_s - delays_s[:, None], blast)
            start = epoch + number * settings.every_s
            yield Block(samples, start, RATE_HZ, channels, "Pa", meta, clock="recording")

    def _place(self, blast: int) -> Array:
        share, bearing = np.random.default_rng(blast).uniform(0, (1, 2 * np.pi))
        return travel(self.settings.blast_position, SCATTER_M * share * (blast > 0), bearing)


def _blast(after_s: Array, seed: int) -> Array:
    """A smooth pulse of both signs, and a coda of weak echoes."""
    rng = np.random.default_rng(seed)
    delays_s = np.append(0, rng.exponential(1.5, 20))
    sizes = np.append(1, rng.normal(0, 0.1, 20) * np.exp(-delays_s[1:] / 2))
    pressure, sounding = np.zeros_like(after_s), abs(after_s - 10) < 11
    phase = (after_s[sounding][:, None] - delays_s) / PULSE_S
    rise = 1 + np.tanh(phase * 4)
    pressure[sounding] = PEAK_PA * (rise * (1 - phase) * np.exp(-phase.clip(-9))) @ sizes / 2
    return pressure


def _wind(rng: np.random.Generator, elements: int, length: int) -> Array:
    hz = np.fft.rfftfreq(length, 1 / RATE_HZ)
    spectrum = np.fft.rfft(rng.normal(size=(elements, length))) / np.hypot(hz, 0.2)
    return NOISE_PA * np.sqrt(RATE_HZ / 2) * np.fft.irfft(spectrum, length)
