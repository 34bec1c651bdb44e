"""The random shapes from which scenes are built."""

import numpy as np
from numpy.random import Generator

from fieldear import Array


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def wander(rng: Generator, length: int, knots: float) -> Array:
    """A random line of about unit spread that turns `knots` times."""
    count = int(knots) + 2
    heights = rng.standard_normal(count + 1)
    return np.interp(np.linspace(0, count - 1, length) + rng.random(), range(count + 1), heights)


def amplitude(decibels: Array | float) -> Array:
    return np.exp(decibels * (np.log(10) / 20))


def passband(frequency_hz: Array, low_hz: float, high_hz: float, orders: Array) -> Array:
    """The gain of a Butterworth band-pass with an order for each edge."""
    log_hz = np.log(np.maximum(frequency_hz, 1))
    below = np.exp(np.minimum(2 * orders[0] * (np.log(low_hz) - log_hz), 60))
    above = np.exp(np.minimum(2 * orders[1] * (log_hz - np.log(high_hz)), 60))
    return (1 + below + above) ** -0.5


def phasor(turns: Array) -> Array:
    """exp(2 pi i turns), in single precision for speed."""
    angle = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
    return np.cos(angle) + 1j * np.sin(angle)


def mix_in(samples: Array, sound: Array, at: int | np.integer) -> None:
    """Add the part of `sound` that falls within `samples` when it starts at `at`."""
    first, last = max(int(at), 0), min(int(at) + len(sound), len(samples))
    if first < last:
        samples[first:last] += sound[first - at : last - at]
