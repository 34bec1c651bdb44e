"""Sound levels: broadband, and in the two third octaves by which shipping noise is monitored."""

import numpy as np

from fieldear import Array
from fieldear_ship.lofar import LOW_HZ, RATE_HZ, TOP_HZ, hann, power_frames

THIRD_OCTAVES_HZ = {63: 10**1.8, 125: 10**2.1}
"""Nominal and exact centres, in base ten."""
HALF_BAND = 10**0.05
PASCAL_DB = 120.0
"""1 Pa, re 1 uPa."""


def levels_db(samples: Array) -> tuple[float, dict[int, float]]:
    """Mean squares re one unit of the samples: from 10 Hz to 3.2 kHz, and in each third octave."""
    power = power_frames(samples.astype(np.float64), RATE_HZ, RATE_HZ // 4).mean(axis=0)
    below = np.cumsum(power) * 2 / (RATE_HZ * (hann(RATE_HZ) ** 2).sum())
    upper_edges_hz = np.arange(len(power)) + 0.5

    def between(low_hz: float, high_hz: float) -> float:
        low, high = np.interp([low_hz, high_hz], upper_edges_hz, below)
        return float(10 * np.log10(high - low + 1e-30))

    bands = {
        name: between(centre_hz / HALF_BAND, centre_hz * HALF_BAND)
        for name, centre_hz in THIRD_OCTAVES_HZ.items()
    }
    return between(LOW_HZ, TOP_HZ), bands
