"""What the antenna, the recorder and an editor do to a scene."""

import numpy as np
from numpy.random import Generator

from fieldear import Array
from fieldear_whistler.features import overlap_add, power, stft
from fieldear_whistler.simulate.chance import amplitude, log_uniform, passband, wander
from fieldear_whistler.simulate.whistlers import GRID_HZ


def random_response(rng: Generator) -> tuple[Array, Array]:
    """On `GRID_HZ`: the receiver's gain, and the amplitude of the noise that is added after it."""
    colour = amplitude(rng.normal(-1, 3) * np.log2(GRID_HZ / 3_000) + 3 * wander(rng, 256, 8))
    low_hz = log_uniform(rng, 50, 500 if rng.random() < 0.75 else 2_000)
    high_hz = log_uniform(rng, 3_500, 12_000) if rng.random() < 0.45 else 22_000
    edges = passband(
        GRID_HZ, low_hz, high_hz, np.array([rng.uniform(1, 6), log_uniform(rng, 4, 80)])
    )
    return colour * edges, np.full(len(GRID_HZ), log_uniform(rng, 1e-3, 0.3))


def record(rng: Generator, field: Array, rate_hz: float, gain: Array, own_noise: Array) -> Array:
    """(channels, time) as a recorder stores it: filtered, perhaps clipped and compressed."""
    length = field.shape[1]
    response = np.interp(np.fft.rfftfreq(length, 1 / rate_hz), GRID_HZ, gain).astype(np.float32)
    samples = np.fft.irfft(np.fft.rfft(field, norm="ortho") * response, length, norm="ortho")
    samples += own_noise[0] * rng.standard_normal(samples.shape, np.float32)
    if rng.random() < 0.3:
        # A satellite's spin, or a gain control at work.
        samples *= amplitude(rng.uniform(1, 4) * wander(rng, length, log_uniform(rng, 2, 40)))
    if rng.random() < 0.2:
        limit = np.quantile(abs(samples[:, ::7]), 1 - log_uniform(rng, 1e-4, 2e-2))
        samples = (
            limit * np.tanh(samples / limit) if rng.random() < 0.5 else samples.clip(-limit, limit)
        )
    if rng.random() < 0.3:
        samples = _lossy(rng, samples)
    return (samples * (log_uniform(rng, 0.003, 1) / abs(samples).max())).astype(np.float32)


def _lossy(rng: Generator, samples: Array) -> Array:
    """As a perceptual codec does: drop what is masked, which leaves holes and pre-echoes."""
    size = int(rng.choice([256, 512, 1_024]))
    spectra = stft(samples, size, size // 4)
    bands = spectra[..., 1:].reshape(*spectra.shape[:2], 32, -1)
    levels = power(bands).mean(axis=3, keepdims=True)
    masked = log_uniform(rng, 0.05, 1.5) * levels
    masked += log_uniform(rng, 1e-5, 3e-3) * levels.mean(axis=2, keepdims=True)
    # The upper bands go first when bits run short.
    starved = levels < np.median(levels, axis=1, keepdims=True) * rng.uniform(0, 3)
    starved[:, :, : rng.integers(14, 40)] = False
    step = 2 * np.sqrt(masked) + 1e-20
    coded = np.round(bands / step) * step * ~starved
    spectra[..., 1:] = coded.reshape(*spectra.shape[:2], -1)
    return overlap_add(spectra, size // 4)[:, : samples.shape[1]]
