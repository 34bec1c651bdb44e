"""What comes from the equipment, or from a bench, and never from the sea."""

import numpy as np
from numpy.random import Generator

from fieldear import Array
from fieldear_ship.lofar import MAINS_HZ, RATE_HZ
from fieldear_ship.sounds.basics import (
    amplitude,
    frequencies_hz,
    hump,
    log_uniform,
    noise,
    orders,
    periodic,
    turns,
    unit,
)


def hum(rng: Generator, length: int) -> Array:
    mains_hz = rng.choice(MAINS_HZ) * (1 + rng.normal(0, 0.001))
    numbers = orders(mains_hz, round(log_uniform(rng, 1, 70)))
    levels_db = rng.normal(0, rng.uniform(0, 6), len(numbers))
    levels_db -= rng.choice([0, 15, 60]) * (numbers % 2 == rng.choice([0, 0, 1]))
    harmonics = amplitude(levels_db) / numbers ** rng.uniform(0, 2)
    return periodic(rng, turns(np.full(length, mains_hz)), harmonics)


def tones(rng: Generator, length: int) -> Array:
    """A few test tones, or a converter's whine."""
    pitches_hz = [log_uniform(rng, 20, 3_200) for _ in range(rng.integers(1, 4))]
    return unit(np.sin(2 * np.pi * np.outer(pitches_hz, np.arange(length) / RATE_HZ)).sum(axis=0))


def buzz(rng: Generator, length: int) -> Array:
    """A square, sawtooth or pulse wave: an engine's harmonics are never this even."""
    pitch_hz = log_uniform(rng, 8, 1_000)
    if rng.random() < 0.4:  # Made sample by sample, so that its aliases fill the band.
        phase = np.arange(length) * pitch_hz / RATE_HZ % 1
        return unit(phase - 0.5 if rng.integers(2) else np.sign(phase - 0.5))
    numbers = orders(pitch_hz, 400)
    harmonics = np.where(numbers % 2, 1, rng.integers(2)) / numbers ** rng.integers(3)
    return periodic(rng, turns(np.full(length, pitch_hz)), harmonics)


def sweep(rng: Generator, length: int) -> Array:
    ends_hz = log_uniform(rng, 10, 3_500), log_uniform(rng, 10, 3_500)
    return unit(np.sin(2 * np.pi * turns(np.geomspace(*ends_hz, length))))


def plain_noise(rng: Generator, length: int) -> Array:
    """Of any colour, or through a filter of any steepness."""
    bins_hz = frequencies_hz(length)
    gain = bins_hz ** rng.choice([0, 0, -0.5, -1, rng.uniform(-1.5, 1)])
    if rng.random() < 0.3:
        gain = hump(length, log_uniform(rng, 20, 2_000), rng.uniform(0, 24), rng.uniform(3, 24))
    if rng.random() < 0.25:
        gain = gain * np.sinc(bins_hz / log_uniform(rng, 30, 3_000))  # A moving average.
    if rng.random() < 0.3:
        low_hz, order = log_uniform(rng, 5, 1_000), log_uniform(rng, 2, 40)
        high_hz = low_hz * log_uniform(rng, 1.5, 100)
        gain = gain / ((1 + (low_hz / bins_hz) ** order) * (1 + (bins_hz / high_hz) ** order))
    return noise(rng, length, gain + gain.max() * amplitude(rng.uniform(-110, -40)))


SIGNALS = (hum, hum, hum, tones, tones, buzz, buzz, sweep)
