"""Random rigs, storms and look-alikes: the simulated part of the shipped models' training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fieldear import Array
from fieldear_hail import simulate
from fieldear_hail.rigs import SURFACES, Rig, Surface
from fieldear_hail.simulate import Blows, Weather


def between(rng: Generator, low: float, high: float) -> float:
    """Even on a logarithmic scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def any_rig(rng: Generator) -> Rig:
    """From a tray over a microphone to a yard heard from the porch."""
    kind = list(SURFACES.values())[rng.integers(len(SURFACES))]
    low, high, ring, softness, click = rng.lognormal(0, 0.45, 5)
    surface = Surface(
        (kind.band_hz[0] * low, kind.band_hz[1] * high),
        kind.ring_s * ring,
        kind.softness * softness,
        min(kind.click * click, 0.9),
        kind.bounce,
    )
    area_m2 = between(rng, 0.1, 100)
    return Rig(
        surface,
        area_m2,
        distance_m=area_m2**0.5 * between(rng, 0.06, 0.8),
        echo=between(rng, 0.02, 1.5),
        echo_s=between(rng, 0.008, 0.08),
        seed=int(rng.integers(2**31)),
    )


def hail_scene(seconds: float, rate_hz: float, rng: Generator) -> Array:
    """One storm on up to three surfaces at once."""
    stone_mm, sound = 5 + between(rng, 0.7, 8), np.zeros(round(seconds * rate_hz))
    for _ in range(rng.integers(1, 4)):
        rig = any_rig(rng)
        weather = Weather(between(rng, 4, 800) / rig.area_m2, stone_mm)
        sound += _unit(simulate.hail(rig, weather, seconds, rate_hz, rng)) * between(rng, 0.2, 1)
    return sound


def rain_scene(seconds: float, rate_hz: float, rng: Generator) -> Array:
    rig = replace(any_rig(rng), area_m2=between(rng, 1, 30), distance_m=between(rng, 0.3, 2))
    return simulate.rain(rig, between(rng, 1, 100), seconds, rate_hz, rng)


def knocking_scene(seconds: float, rate_hz: float, rng: Generator) -> Array:
    """Hard blows that are no weather: a hammer, a ticking machine, steps, or bursts of pecks."""
    times_s = np.arange(-rng.random(), seconds, step_s := between(rng, 0.06, 0.9))
    times_s += rng.normal(0, step_s * between(rng, 0.002, 0.06), len(times_s))
    if rng.random() < 0.3:
        times_s = times_s[times_s % rng.uniform(1.5, 4) < rng.uniform(0.5, 1.2)]
    impulses = rng.lognormal(0, 0.2, len(times_s))
    blows = Blows(times_s, impulses, np.full(len(times_s), between(rng, 5e-5, 1e-3)), order=2)
    return simulate.render(replace(any_rig(rng), area_m2=0), blows, seconds, rate_hz, rng)


SCENES = {"hail": hail_scene, "simulated rain": rain_scene, "knocking": knocking_scene}


def scattered(grains: Sequence[Array], length: int, rate_hz: float, rng: Generator) -> Array:
    """Recorded blows, retuned and thrown about in time and strength as hailstones are."""
    sound, tuning = np.zeros(length), between(rng, 0.5, 1.1)
    for at in rng.integers(length, size=round(between(rng, 8, 150) * length / rate_hz)):
        grain = grains[int(rng.integers(len(grains)))]
        places = np.arange(0, len(grain), tuning * rng.uniform(0.8, 1.2))[: length - at]
        retuned = np.interp(places, np.arange(len(grain)), grain)
        sound[at : at + len(retuned)] += retuned * rng.lognormal(0, 0.9)
    return sound


def hiss(length: int, rate_hz: float, rng: Generator) -> Array:
    """Distant rain, leaves or the recorder itself."""
    hz = np.geomspace(50, rate_hz / 2, 40)
    gains = (1 + hz / between(rng, 300, 6_000)) ** -rng.uniform(0, 1.3)
    return simulate.noise(hz, gains, length, rate_hz, rng)


def mix(sound: Array, bed: Array, below_db: float) -> Array:
    """A sound over a background whose hiss is this much weaker than its own."""
    strength = np.diff(sound).std() * 10 ** (-below_db / 20)
    return sound + bed * strength / (np.diff(bed).std() + 1e-12)


def rerecord(sound: Array, rate_hz: float, rng: Generator) -> Array:
    """The same sound through another microphone at another gain, perhaps in wind or clipped."""
    padded = -(-len(sound) // 4_096) * 4_096
    knots_hz = np.geomspace(60, 12_000, 7)
    knots_db = rng.normal(0, 2, 7) + rng.normal(0, 1.2) * np.arange(7)
    gains = np.interp(np.fft.rfftfreq(padded, 1 / rate_hz), knots_hz, 10 ** (knots_db / 20))
    sound = _unit(np.fft.irfft(np.fft.rfft(sound, padded) * gains)[: len(sound)])
    if rng.random() < 0.5:
        sound += _unit(simulate.wind(1, len(sound), rate_hz, rng)) * between(rng, 0.15, 2.5)
    peak = between(rng, 1, 3) if rng.random() < 0.2 else between(rng, 0.02, 1)
    return np.clip(sound * peak / (abs(sound).max() + 1e-12), -1, 1).astype(np.float32)


def _unit(sound: Array) -> Array:
    return sound / (sound.std() + 1e-12)
