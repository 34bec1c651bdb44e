"""The sea without vessels: weather, animals and sonars."""

import numpy as np
from numpy.random import Generator

from fieldear import Array
from fieldear_ship.lofar import RATE_HZ
from fieldear_ship.sounds.basics import (
    amplitude,
    filtered,
    hump,
    log_uniform,
    noise,
    orders,
    periodic,
    through_water,
    turns,
    uneven,
    unit,
    wander,
)


def ambient(rng: Generator, length: int) -> Array:
    """Wind and waves, flow over the hydrophone, far traffic too faint to resolve, and rain."""
    wind = noise(rng, length, hump(length, log_uniform(rng, 200, 900), rng.uniform(0, 6), 5))
    sound = wind * amplitude(log_uniform(rng, 0.1, 3) * wander(rng, length, rng.uniform(0.5, 3)))
    flow = noise(rng, length, hump(length, 5, 0, rng.uniform(6, 15)))
    sound += amplitude(rng.uniform(-20, 15)) * flow * amplitude(2 * wander(rng, length, 1))
    far = hump(length, rng.uniform(30, 80), 10, 12) * uneven(rng, length, 1.5, 30)
    sound += amplitude(rng.uniform(-25, 8)) * noise(rng, length, far)
    if rng.random() < 0.25:
        sound += amplitude(rng.uniform(-5, 10)) * noise(rng, length, hump(length, 2_000, 4, 0))
    return unit(sound)


def rumble(rng: Generator, length: int) -> Array:
    """Surf, a quake or a strumming cable: as low and steady as a ship, but with no machinery."""
    gain = hump(length, log_uniform(rng, 30, 400), rng.uniform(3, 14), rng.uniform(3, 14))
    sound = noise(rng, length, gain * uneven(rng, length, rng.uniform(0, 3), 60))
    return through_water(rng, sound * amplitude(rng.uniform(0, 2) * wander(rng, length, 0.5)))


def shrimp(rng: Generator, length: int) -> Array:
    snaps = np.zeros(length)
    count = round(log_uniform(rng, 10, 1_500) * length / RATE_HZ)
    snaps[rng.integers(0, length, count)] = rng.standard_t(2.5, count)
    return filtered(snaps, hump(length, 2_500, rng.uniform(4, 14), 0))


def calls(rng: Generator, length: int) -> Array:
    """Moans, songs, whistles and sonar pings: harmonic, but they glide and they stop."""
    sound, pitch_hz = np.zeros(length), log_uniform(rng, 15, 2_500)
    for _ in range(rng.integers(1, 6)):
        span = min(length, round(log_uniform(rng, 0.15, 4) * RATE_HZ))
        glide = log_uniform(rng, 0.005, 0.25) * wander(rng, span, rng.uniform(0.2, 2))
        rate_hz = pitch_hz * log_uniform(rng, 0.7, 1.4) * np.exp(glide)
        numbers = orders(rate_hz.max(), rng.integers(1, 15))
        harmonics = amplitude(rng.normal(0, 6, len(numbers))) / numbers
        at = rng.integers(0, length - span + 1)
        call = periodic(rng, turns(rate_hz), harmonics) * np.hanning(span) ** 0.5
        sound[at : at + span] += log_uniform(rng, 0.2, 1) * call
    return _reverberant(rng, sound)


def long_call(rng: Generator, length: int) -> Array:
    """A blue whale, a humming fish or a sonar: a few harmonics that last the whole window."""
    pitch_hz = log_uniform(rng, 14, 400) if rng.random() < 0.7 else log_uniform(rng, 400, 3_000)
    rate_hz = pitch_hz * (1 + log_uniform(rng, 0.001, 0.02) * wander(rng, length, 3))
    numbers = orders(pitch_hz, rng.integers(1, 7))
    call = periodic(rng, turns(rate_hz), amplitude(rng.normal(0, 8, len(numbers))) / numbers)
    return unit(call * amplitude(rng.uniform(0, 5) * wander(rng, length, 1.5)))


def pulses(rng: Generator, length: int) -> Array:
    """Knocks, grunts, clicks, echo sounders and blasts, in trains or alone."""
    train, period = np.zeros(length), log_uniform(rng, 0.02, 4) * RATE_HZ
    steps = period * (1 + log_uniform(rng, 0.002, 0.4) * rng.standard_normal(400))
    places = (np.cumsum(abs(steps)) - rng.random() * steps[0]).astype(int) % length
    places = places[: max(1, round(length / period * rng.uniform(0.3, 1)))]
    train[places] = amplitude(rng.normal(0, 3, len(places)))
    ring = np.exp(-np.arange(length) / (log_uniform(rng, 0.001, 0.08) * RATE_HZ))
    pulse = noise(rng, length, hump(length, log_uniform(rng, 20, 3_000), 18, 18)) * ring
    return _reverberant(rng, filtered(train, np.fft.rfft(pulse)))


def chorus(rng: Generator, length: int) -> Array:
    """Many fish or far whales at once: a few broad humps that swell and fade."""
    pitch_hz, sharpness_db = log_uniform(rng, 18, 900), log_uniform(rng, 15, 150)
    humps = [hump(length, pitch_hz * n, sharpness_db, sharpness_db) for n in (1, 2, 3)]
    gain = np.sum([each / each.max() * rng.random() ** n for n, each in enumerate(humps)], axis=0)
    swell_db = rng.uniform(0, 4) * wander(rng, length, log_uniform(rng, 0.1, 2))
    return unit(noise(rng, length, gain) * amplitude(swell_db))


def _reverberant(rng: Generator, sound: Array) -> Array:
    decay = np.exp(-np.arange(len(sound)) / (log_uniform(rng, 0.02, 0.6) * RATE_HZ))
    tail = filtered(sound, np.fft.rfft(rng.standard_normal(len(sound)) * decay))
    return unit(through_water(rng, sound) + log_uniform(rng, 0.05, 2) * tail)


VOICES = (shrimp, shrimp, calls, calls, calls, long_call, pulses, pulses, chorus)
"""A sound is listed as often as it is to be drawn."""
