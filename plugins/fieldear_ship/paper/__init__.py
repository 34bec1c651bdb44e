"""The paper's features: denoise, decompose, screen the modes, and describe each that is kept."""

import numpy as np

from fieldear import Array
from fieldear_ship.lofar import RATE_HZ, WINDOW_S
from fieldear_ship.paper import emd
from fieldear_ship.paper.denoise import denoise
from fieldear_ship.paper.entropy import ORDER, pattern_shares, reverse_entropy, weighted_entropy

SETTINGS = {
    "version": 1,
    "rate_hz": RATE_HZ,
    "window_s": WINDOW_S,
    "order": ORDER,
    "modes": emd.MAX_MODES,
    "sifts": emd.SIFTS,
}
"""Kept in each model file. Raise the version with any change to a feature."""

REVERSE, ENTROPY, FREQUENCY, ENERGY = range(4)
"""The columns of a description."""


def describe(samples: Array, rate_hz: float = RATE_HZ) -> Array:
    """(`MAX_MODES`, 4), a row for each mode; zeros where the signal has no more of them.

    The model holds the screen's threshold, so that it can be chosen in training.
    """
    clean = denoise(samples.astype(np.float64) - samples.mean())
    rows = np.zeros((emd.MAX_MODES, 4))
    for row, mode in zip(rows, emd.decompose(clean), strict=False):
        shares = pattern_shares(mode)
        row[REVERSE], row[ENTROPY] = reverse_entropy(shares), weighted_entropy(shares)
        row[FREQUENCY] = mean_frequency_hz(mode, rate_hz)
        row[ENERGY] = mode @ mode / (clean @ clean)
    return rows


def mean_frequency_hz(mode: Array, rate_hz: float) -> float:
    """The instantaneous frequency of the analytic signal, weighted by its amplitude."""
    spectrum = np.fft.rfft(mode)
    spectrum[1 : (len(mode) + 1) // 2] *= 2
    analytic = np.fft.ifft(spectrum, len(mode))
    radians = np.angle(analytic[1:] * analytic[:-1].conj())
    size = abs(analytic[1:])
    return float(size @ radians / size.sum() * rate_hz / (2 * np.pi))


def energy_ratios(descriptions: Array) -> Array:
    """The paper's first baseline: each mode's share of the energy."""
    return descriptions[..., ENERGY]


def entropy_weighted_ratios(descriptions: Array) -> Array:
    """The paper's second baseline: that share, weighted by the mode's entropy."""
    return descriptions[..., ENERGY] * descriptions[..., ENTROPY]
