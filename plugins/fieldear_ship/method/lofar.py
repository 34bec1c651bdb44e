"""LOFAR: the narrow lines of engines, gears and blades, against the spectrum's own background."""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldear import Array
from fieldear.toolkit import dsp

RATE_HZ = 8_000
"""Machinery lines and most of a ship's power lie below 3 kHz, and every recorder reaches that."""
WINDOW_S = 4.0
WINDOW = round(WINDOW_S * RATE_HZ)
LOW_HZ = 10
TOP_HZ = 3_200
LINE_DB = 7.0
"""Noise alone lifts a bin of the steady spectrum this high about once in twenty windows."""
TONAL_DB = 9.0
"""A line this strong is reported: noise does not reach it."""
FLOOR = 1e-9
"""Of the strongest bin. Below it a spectrum shows the arithmetic's rounding, not the sea."""
MAINS_HZ = (50.0, 60.0)
MAINS_DRIFT = 0.01
HANN_LOBE_BINS = 2
FRAMES_AT_ONCE = 4


@dataclass(frozen=True)
class Lofar:
    """One window's spectra in dB. A bin is 1 Hz wide, so its index is its frequency."""

    power: Array
    """(frames, bins)"""
    steady_db: Array
    """(bins,), above the background: the median in time, which a passing call doesn't move."""
    background_db: Array
    lines_hz: Array
    """Strongest first."""
    kept: Array | bool = True
    """False for the bins that are flattened into the background."""

    @functools.cached_property
    def frames_db(self) -> Array:
        """(frames, bins), above the background. Most windows are dismissed without it."""
        return (decibels(self.power) - self.background_db) * self.kept

    def strengths_db(self) -> Array:
        return self.steady_db[np.rint(self.lines_hz).astype(int)]

    def tonals_hz(self) -> Array:
        return self.lines_hz[self.strengths_db() > TONAL_DB]


def power_frames(samples: Array, size: int, hop: int) -> Array:
    """(frames, bins) of power, with a Hann taper."""
    return dsp.power(dsp.short_time_spectra(samples, dsp.hann(size), hop))


def decibels(power: Array, strongest: float | None = None) -> Array:
    return 10 * np.log10(power + FLOOR * (strongest or power.max()) + 1e-300)


def upper_median(values: Array) -> Array:
    """Along the first axis; of an even number, the upper of the middle two."""
    return np.partition(values, len(values) // 2, axis=0)[len(values) // 2]


def background(spectrum_db: Array, least_bins: int, growth: float) -> Array:
    """The spectrum without its peaks: a running median, `growth` of its frequency wide or more."""
    centres, levels = [], []
    for low, high in _stretches(len(spectrum_db), least_bins, growth):
        ordered = spectrum_db[low:high].copy()
        ordered.sort()  # On so few, a call of `upper_median` would take longer than its work.
        centres.append((low + high - 1) / 2)
        levels.append(ordered[(high - low) // 2])
    return np.interp(np.arange(len(spectrum_db)), centres, levels)


@functools.cache
def _stretches(bins: int, least_bins: int, growth: float) -> list[tuple[int, int]]:
    edges = [0]
    while edges[-1] < bins:
        edges.append(min(bins, edges[-1] + max(least_bins, round(growth * edges[-1])) // 2))
    return [(low, high) for (low, _), (_, high) in itertools.pairwise(itertools.pairwise(edges))]


def peaks(spectrum_db: Array, height_db: float, first_bin: int) -> Array:
    """Fractional bins of the local maxima above a height, strongest first."""
    before, at, after = spectrum_db[:-2], spectrum_db[1:-1], spectrum_db[2:]
    found = np.flatnonzero((at > height_db) & (at > before) & (at >= after))
    found = found[found + 1 >= first_bin]
    found = found[np.argsort(-at[found])]
    before, at, after = before[found], at[found], after[found]
    return found + 1 + 0.49 * (before - after) / (before - 2 * at + after)


def analyse(samples: Array) -> Lofar:
    """Of one window, in frames of a second that overlap by three quarters."""
    frames = sliding_window_view(samples, RATE_HZ)[:: RATE_HZ // 4]
    power = np.empty((len(frames), TOP_HZ))
    # A few at a time, so that the work stays in the processor's cache.
    for at in range(0, len(frames), FRAMES_AT_ONCE):
        some = frames[at : at + FRAMES_AT_ONCE]
        tapered = some - some.mean(axis=1, keepdims=True)
        tapered *= dsp.hann(RATE_HZ)
        np.square(abs(np.fft.rfft(tapered)[:, :TOP_HZ]), out=power[at : at + FRAMES_AT_ONCE])
    steady_db = decibels(upper_median(power), power.max())
    floor_db = background(steady_db, 16, 0.1)
    steady_db -= floor_db
    return Lofar(power, steady_db, floor_db, peaks(steady_db, LINE_DB, LOW_HZ))


def mains_harmonics(lines_hz: Array) -> Array:
    """Every harmonic of a mains frequency that these lines betray, seen or not."""
    if not lines_hz.size:
        return lines_hz
    combs = [np.empty(0)]
    for nominal_hz in MAINS_HZ:
        # The strongest low harmonics give the candidates; the one that explains most wins.
        orders = np.maximum(np.rint(lines_hz / nominal_hz), 1)
        near = abs(lines_hz / orders / nominal_hz - 1) < MAINS_DRIFT
        if not (near & (orders <= 7)).any():
            continue
        candidates_hz = (lines_hz / orders)[near][:20, None]
        nearest_hz = np.maximum(np.rint(lines_hz / candidates_hz), 1) * candidates_hz
        fits = abs(lines_hz - nearest_hz) < 0.5
        best_hz = candidates_hz[fits.sum(axis=1).argmax(), 0]
        combs.append(np.arange(best_hz, TOP_HZ, best_hz))
    return np.concatenate(combs)


def without_hum(lofar: Lofar) -> Lofar:
    """The spectra with any mains harmonics flattened into the background."""
    return without(lofar, mains_harmonics(lofar.lines_hz))


def without(lofar: Lofar, unwanted_hz: Array) -> Lofar:
    """The spectra with whatever stands at these frequencies flattened into the background."""
    if not unwanted_hz.size:
        return lofar
    bins = np.minimum(np.rint(unwanted_hz).astype(int), TOP_HZ - 1)
    bins = bins[lofar.steady_db[bins] > LINE_DB / 2]
    if not bins.size:
        return lofar
    # The stronger a line, the further the taper's skirts stand above the background.
    reaches = (HANN_LOBE_BINS + np.maximum(lofar.steady_db[bins] - 25, 0) / 5).astype(int)
    clear = np.ones(TOP_HZ, bool)
    for centre, reach in zip(bins.tolist(), reaches.tolist(), strict=True):
        clear[max(centre - reach, 0) : centre + reach + 1] = False
    lines_hz = lofar.lines_hz[clear[np.rint(lofar.lines_hz).astype(int)]]
    steady_db = lofar.steady_db * clear
    return replace(lofar, steady_db=steady_db, lines_hz=lines_hz, kept=lofar.kept & clear)
