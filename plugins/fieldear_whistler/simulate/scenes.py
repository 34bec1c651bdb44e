"""Whole scenes, with the truth about them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fieldear import Array, Block
from fieldear_whistler.dispersion import Curve
from fieldear_whistler.features import RATE_HZ, power, stft
from fieldear_whistler.simulate import confusers
from fieldear_whistler.simulate.chance import amplitude, log_uniform, passband
from fieldear_whistler.simulate.receiver import random_response, record
from fieldear_whistler.simulate.whistlers import GRID_HZ, Whistler, add_whistler, random_whistlers

DEMO_RATE_HZ = 48_000
DEMO_SCENE_S = 5


@dataclass(frozen=True)
class Scene:
    samples: Array
    """(channels, time)"""
    rate_hz: float
    whistlers: list[Whistler]

    @property
    def seconds(self) -> float:
        return self.samples.shape[1] / self.rate_hz

    def backwards(self) -> "Scene":
        return Scene(self.samples[:, ::-1], self.rate_hz, [])


def random_scene(
    rng: Generator,
    seconds: float = 9,
    rate_hz: float = RATE_HZ,
    *,
    whistlers: bool = True,
    featuring: confusers.Confuser | None = None,
) -> Scene:
    """Some place, receiver and hour, heard on one axis or three."""
    length = round(seconds * rate_hz)
    axes = 3 if rng.random() < 0.12 else 1
    sources = _interference(rng, length, rate_hz)
    if featuring:
        sources += featuring(rng, length, rate_hz)
    if rng.random() < 0.2:
        # Bursts spliced together: the surroundings change at a stroke.
        at = rng.integers(length)
        sources[at:] = _interference(rng, length, rate_hz)[at:] * amplitude(rng.normal(0, 3))
    floor = rng.standard_normal((axes, length), np.float32)
    noise = _noise_power(sources + floor[0], rate_hz)
    traces = list(random_whistlers(rng, seconds)) if whistlers else []
    for trace in traces:
        add_whistler(sources, rate_hz, trace, noise, rng)
    gain, own_noise = random_response(rng)
    seen = np.r_[1, rng.uniform(0.5, 1.2, axes - 1)].astype(np.float32)
    samples = record(rng, seen[:, None] * sources + floor, rate_hz, gain, own_noise)
    if rng.random() < 0.06:
        at = rng.integers(length)
        samples[:, at : at + round(log_uniform(rng, 0.01, 1) * rate_hz)] = 0
    lost_db = 10 * np.log10(1 + (own_noise / gain) ** 2 / noise)
    return Scene(samples, rate_hz, [replace(each, snr_db=each.snr_db - lost_db) for each in traces])


def _interference(rng: Generator, length: int, rate_hz: float) -> Array:
    out = np.zeros(length, np.float32)
    for confuser, share in confusers.SHARES.items():
        if rng.random() < share:
            out += confuser(rng, length, rate_hz)
    return out


def _noise_power(samples: Array, rate_hz: float) -> Array:
    """On `GRID_HZ`, the level between impulses, where white noise of unit variance has 1."""
    size = 2 * round(rate_hz * 0.005)
    powers = power(stft(samples[None], size, 3 * size))[0]
    hann_power, exponential_median = 3 / 8, np.log(2)
    level = np.median(powers, axis=0) / hann_power / exponential_median
    return np.interp(GRID_HZ, np.fft.rfftfreq(size, 1 / rate_hz), level)


def demo(seed: int) -> Iterator[Block]:
    """A good night at a ground station: sferics, and a whistler every few seconds."""
    rng = np.random.default_rng(seed)
    length = DEMO_SCENE_S * DEMO_RATE_HZ
    band_db = 20 * np.log10(passband(GRID_HZ, 1_300, 7_000, np.array([6, 6])))
    for scene in itertools.count():
        samples = rng.standard_normal(length, np.float32)
        samples += 0.3 * confusers.sferics(rng, length, DEMO_RATE_HZ)
        dispersion = log_uniform(rng, 12, 80)
        curve = Curve(rng.uniform(0.2, 1.2), dispersion)
        trace = Whistler(curve, band_db + rng.uniform(18, 26), dispersion * 1e-4)
        add_whistler(samples, DEMO_RATE_HZ, trace, _noise_power(samples, DEMO_RATE_HZ), rng)
        yield Block(np.clip(samples / 200, -1, 1), scene * DEMO_SCENE_S, DEMO_RATE_HZ)
