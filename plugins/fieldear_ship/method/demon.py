"""DEMON: cavitation noise swells with each turn of the shaft and each passing blade."""

import functools
from typing import NamedTuple

import numpy as np

from fieldear import Array
from fieldear.toolkit.dsp import hann
from fieldear_ship.method.lofar import MAINS_HZ, WINDOW_S, background, decibels, peaks, upper_median

BAND_HZ = 400
BANDS = range(200, 3_400, BAND_HZ)
"""Lower edges. Each band is demodulated alone, so that the loudest doesn't drown the rest."""
STEP_HZ = 1 / WINDOW_S
LOW_HZ = 0.75
TOP_HZ = 120
PEAK_DB = 11.5
"""Noise alone reaches this in about one window of thirty."""
FAMILY_DB = 8.5
"""A peak that falls on a harmonic of others is evidence of a vessel from this height..."""
SURE_DB = 10.5
"""...but may set the rate that is reported only from this: a chance one would halve it."""
SHAFT_HZ = (0.8, 60.0)
MIN_BLADES = 3
MAX_BLADES = 7
SNAP = 6.0
"""Envelopes are cut off at this many times their median power: a shrimp's snap is far louder."""

_RATES_HZ = np.arange(0, TOP_HZ, STEP_HZ)
_BUZZ = abs(_RATES_HZ[:, None] / np.outer(MAINS_HZ, [1, 2]).ravel() - 1) < 0.015
_NO_PROPELLER = _BUZZ.any(axis=1) | (_RATES_HZ < LOW_HZ - STEP_HZ)


class Family(NamedTuple):
    rate_hz: float
    strength_db: float
    top_order: int


def envelopes(samples: Array) -> Array:
    """(bands, time): the power in each band against its median, at twice `BAND_HZ`."""
    width = round(BAND_HZ * WINDOW_S)
    first = round(BANDS.start * WINDOW_S)
    spectrum = np.fft.rfft(samples)
    bands = spectrum[first : first + len(BANDS) * width].reshape(-1, width)
    # Two steady tones in a band beat like a propeller, so strong lines are cut down first.
    size = abs(bands)
    ceiling = 3 * upper_median(size.T)[:, None] + 1e-30
    analytic = np.zeros((len(bands), 2 * width), bands.dtype)
    analytic[:, :width] = bands * (ceiling / np.maximum(size, ceiling))
    power = abs(np.fft.ifft(analytic, out=analytic))
    power *= power
    power *= 1 / (upper_median(power.T)[:, None] + 1e-300)
    return power


def modulation_db(band_envelopes: Array) -> Array:
    """The spectrum of the bands' common envelope, above its background, in steps of `STEP_HZ`."""
    envelope = np.minimum(band_envelopes, SNAP).mean(axis=0)
    spectrum = np.fft.rfft((envelope - envelope.mean()) * _taper(len(envelope)))
    spectrum_db = decibels(abs(spectrum[: len(_RATES_HZ)]) ** 2)
    spectrum_db -= background(spectrum_db, 48, 0.5)
    spectrum_db[_NO_PROPELLER] = 0
    return spectrum_db


@functools.cache
def _taper(length: int) -> Array:
    return hann(length) ** 0.5


def shaft(spectrum_db: Array) -> Family | None:
    """The family of peaks whose fundamental is the shaft rate, if there is no doubt of it.

    One peak, or one with its octave, may be the blade rate as well as the shaft's.
    """
    found = family(spectrum_db, SURE_DB)
    return found if found and found.top_order >= MIN_BLADES else None


def family(spectrum_db: Array, least_db: float = FAMILY_DB) -> Family | None:
    """The strongest peak and those that share a fundamental with it, if any do."""
    bins = peaks(spectrum_db, least_db, round(LOW_HZ / STEP_HZ))[:16]
    heights_db = spectrum_db[np.rint(bins).astype(int)]
    if len(bins) < 2 or heights_db[0] < PEAK_DB:
        return None
    rates_hz = bins * STEP_HZ
    # The strongest peak is the shaft rate or a low multiple of it, as a rule the blade rate.
    candidates_hz = rates_hz[0] / np.arange(1, MAX_BLADES + 1)[:, None]
    orders = np.maximum(np.rint(rates_hz / candidates_hz), 1)
    fits = (abs(rates_hz - orders * candidates_hz) < STEP_HZ / 2) & (orders <= 2 * MAX_BLADES)
    # A peak is only believed as far as it stands above what noise does.
    strengths_db = (fits * (heights_db - FAMILY_DB + 1)).sum(axis=1)
    strengths_db[(candidates_hz[:, 0] < SHAFT_HZ[0]) | (candidates_hz[:, 0] > SHAFT_HZ[1])] = 0
    strengths_db[fits.sum(axis=1) < 2] = 0
    # Half the true rate fits every peak too, and sometimes one more by chance.
    best = int(np.argmax(strengths_db > max(strengths_db.max() - 3, 0)))
    if not strengths_db[best]:
        return None
    members, multiples = rates_hz[fits[best]], orders[best, fits[best]]
    rate_hz = members @ multiples / (multiples @ multiples)
    return Family(float(rate_hz), float(strengths_db[best]), int(multiples.max()))
