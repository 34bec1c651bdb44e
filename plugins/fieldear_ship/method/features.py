"""What the default method measures in a window. Nothing here depends on the gain."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldear import Array
from fieldear.toolkit.dsp import hann
from fieldear_ship.method import demon, lofar
from fieldear_ship.method.lofar import RATE_HZ, TOP_HZ, Lofar, background, decibels, upper_median

SETTINGS = {"version": 1, "rate_hz": RATE_HZ, "window_s": lofar.WINDOW_S, "top_hz": TOP_HZ}
"""Kept in each model file. Raise the version with any change to a feature."""

SHAPE_EDGES_HZ = np.rint(12.5 * 2 ** (np.arange(17) / 2)).astype(int)
THIRD_EDGES_HZ = np.rint(10 * 2 ** (np.arange(26) / 3)).astype(int).clip(max=TOP_HZ)
LINE_EDGES_HZ = (10, 50, 150, 400, 1_000, TOP_HZ)
LEVEL_EDGES_HZ = (30, 100, 200, 400, 800, 1_600, TOP_HZ)
MODULATION_EDGES_HZ = (demon.LOW_HZ, 4, 12, 40, demon.TOP_HZ)
RIPPLE_BINS = 8
SHORT_FRAME = 512
MAX_TONAL_DB = 30.0
"""A propeller brings noise with its lines. Lines this far above all of it are electronic."""
MIN_NOISE_DB = -60.0
"""Against the whole signal. Below it, the band holds only the rounding of something outside it."""
REPEAT_LIKENESS = 0.9999
MIN_LINES = 2
MIN_MODULATION_DB = 14.0
"""White noise reaches either in about one window of five hundred."""

THIRDS = slice(1 - len(THIRD_EDGES_HZ), None)
"""The vector ends with the plain spectrum. At one site it tells classes apart; between sites it
misleads, so the question of vessel or not is put to the rest."""
PORTABLE = slice(THIRDS.start)


@dataclass(frozen=True)
class Measures:
    """Of one window."""

    samples: Array
    """Scaled to an RMS of 1, as the spectra are."""
    rms_db: float
    """Before that."""
    raw: Lofar
    clean: Lofar
    """Without mains hum."""
    envelopes: Array
    modulation_db: Array

    @cached_property
    def is_mechanical(self) -> bool:
        """There is noise, and it has lines or a beat. Without both, no model is asked."""
        has_lines = len(self.clean.lines_hz) >= MIN_LINES
        has_order = has_lines or self.modulation_db.max() > MIN_MODULATION_DB
        return bool(has_order and _has_noise(self.raw) and not _repeats(self.samples))

    @cached_property
    def vector(self) -> Array:
        """The model's input."""
        clean = self.clean
        ripple_edges = [edge // RIPPLE_BINS for edge in (16, 400, 1_200, TOP_HZ)]
        parts: list[Array] = [
            _shape(clean),
            _lines(clean),
            _persistence(clean.frames_db, LINE_EDGES_HZ),
            _persistence(_ripple(clean), ripple_edges),
            _steadiness(self.samples),
            _modulation(self.envelopes, self.modulation_db),
            np.array([_tonal_db(clean)]),
            _thirds(clean),
        ]
        return np.concatenate(parts).astype(np.float32)


def measure(samples: Array) -> Measures:
    """Of one window at `RATE_HZ`, which must not be constant."""
    samples = samples.astype(np.float64)
    samples -= samples.mean()
    rms = np.sqrt(samples @ samples / len(samples))
    samples *= 1 / rms
    raw, envelopes = lofar.analyse(samples), demon.envelopes(samples)
    clean, modulation_db = lofar.without_hum(raw), demon.modulation_db(envelopes)
    return Measures(samples, 20 * np.log10(rms), raw, clean, envelopes, modulation_db)


def _shape(spectra: Lofar) -> Array:
    """The background in half octaves against its mean, then its slopes over three of them."""
    sums_db = np.add.reduceat(spectra.background_db, SHAPE_EDGES_HZ[:-1])
    levels_db = sums_db / np.diff(SHAPE_EDGES_HZ)
    levels_db -= levels_db[4:].mean()
    return np.concatenate([levels_db, (levels_db[3:] - levels_db[:-3])[::2]])


def _thirds(spectra: Lofar) -> Array:
    """The mean power in third octaves, lines and all, against their mean."""
    power = (10 ** ((spectra.frames_db + spectra.background_db) / 10)).mean(axis=0)
    levels_db = decibels(np.add.reduceat(power, THIRD_EDGES_HZ[:-1]))
    return levels_db - levels_db.mean()


def _lines(spectra: Lofar) -> Array:
    """How many lines there are in each band, how strong, and how evenly spaced."""
    counts = np.histogram(spectra.lines_hz, LINE_EDGES_HZ)[0]
    tallest_db = np.maximum.reduceat(spectra.steady_db, LINE_EDGES_HZ[:-1])
    ranked_db = np.pad(spectra.strengths_db(), (0, 12), constant_values=lofar.LINE_DB)[[0, 3, 11]]
    excess = np.clip(spectra.steady_db[lofar.LOW_HZ : 1_000], 0, 15)
    echo = np.fft.irfft(abs(np.fft.rfft(excess - excess.mean(), 2_048)) ** 2)
    comb = echo[5:200].max() / (echo[0] + 1e-9)
    return np.r_[np.log1p([*counts, counts.sum(), *tallest_db.clip(0), *ranked_db]), comb]


def _ripple(spectra: Lofar) -> Array:
    """(frames, coarse bins): resonances, wandering lines and the interference of a point source."""
    whole_db = np.minimum(spectra.frames_db, 15) + spectra.background_db
    coarse_db = whole_db.reshape(len(whole_db), -1, RIPPLE_BINS).mean(axis=2)
    return coarse_db - background(upper_median(coarse_db), 8, 0.3)


def _persistence(frames_db: Array, edges: Sequence[int]) -> Array:
    """For each band, how alike the first and last parts' spectra are; then their common variance.

    The two parts share no sample, so noise scores zero, and so does a call that moves or ends.
    """
    early, late = np.clip([frames_db[:5].mean(axis=0), frames_db[-5:].mean(axis=0)], -12, 12)
    likeness, common = [], []
    for low, high in itertools.pairwise(edges):
        a, b = early[low:high] - early[low:high].mean(), late[low:high] - late[low:high].mean()
        likeness.append(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-9))
        common.append(np.arcsinh(a @ b / len(a)))
    return np.array(likeness + common)


def _steadiness(samples: Array) -> Array:
    """For each octave: how far its level swings, how much is in bursts, and how far it drifts."""
    power = lofar.power_frames(samples, SHORT_FRAME, SHORT_FRAME // 2)
    edges = [round(edge * SHORT_FRAME / RATE_HZ) for edge in LEVEL_EDGES_HZ]
    levels_db = decibels(np.add.reduceat(power, edges, axis=1)[:, :-1])
    ranked_db = np.sort(levels_db, axis=0)
    low, middle, high, top = ranked_db[[12, len(ranked_db) // 2, -13, -2]]
    drift = levels_db[:120].reshape(8, 15, -1).mean(axis=1).std(axis=0)
    return np.log(0.1 + np.concatenate([high - low, top - middle, drift]))


def _modulation(envelopes: Array, spectrum_db: Array) -> Array:
    """The tallest DEMON peaks, the strength of their family, and how spiky the noise is."""
    edges = [round(edge / demon.STEP_HZ) for edge in MODULATION_EDGES_HZ[:-1]]
    family = demon.family(spectrum_db)
    tallest = np.maximum(np.maximum.reduceat(spectrum_db, edges), 6) / 6
    lines = int((spectrum_db > demon.FAMILY_DB).sum())
    order = np.log1p([family.strength_db if family else 0, lines])
    return np.r_[tallest, order, np.log(1e-3 + (envelopes > 10).reshape(2, -1).mean(axis=1))]


def _has_noise(spectra: Lofar) -> bool:
    """Of a window with an RMS of 1."""
    white_db = 10 * np.log10((hann(RATE_HZ) ** 2).sum())
    is_audible = spectra.background_db[lofar.LOW_HZ :].max() > white_db + MIN_NOISE_DB
    return bool(is_audible and _tonal_db(spectra) < MAX_TONAL_DB)


def _repeats(samples: Array) -> bool:
    """Whether the first half comes again unchanged, as from a stuck buffer or a generator."""
    half = len(samples) // 2
    first = samples[:half]
    products = np.fft.irfft(np.fft.rfft(samples) * np.fft.rfft(first, len(samples)).conj())
    energy = np.cumsum(np.pad(samples**2, (1, 0)))
    energies = energy[half] + energy[half:] - energy[: half + 1]
    # A slow rumble is much like itself a moment later, so the shortest lags don't count.
    likeness = (2 * products[: half + 1] / (energies + 1e-30))[half // 2 :]
    return bool(likeness.max() > REPEAT_LIKENESS)


def _tonal_db(spectra: Lofar) -> float:
    """All the steady power against that of the background alone."""
    floor = 10 ** (spectra.background_db[lofar.LOW_HZ :] / 10)
    excess = 10 ** (spectra.steady_db[lofar.LOW_HZ :] / 10)
    return float(10 * np.log10(floor @ excess / floor.sum()))
