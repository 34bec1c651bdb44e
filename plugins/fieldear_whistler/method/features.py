"""Whitened spectrograms at four time scales, for traces from 30 ms to several seconds long."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldear import Array
from fieldear.toolkit.dsp import hann, power, quantile

RATE_HZ = 20_000
LOW_HZ, HIGH_HZ, BANDS = 400, 9_000, 64
BAND_HZ = np.linspace(LOW_HZ**0.25, HIGH_HZ**0.25, BANDS) ** 4
"""Even in the fourth root of frequency, each band holds as many independent cells of a trace."""
BAND_WIDTHS_HZ = np.gradient(BAND_HZ)
QUIET_SHARE = 0.4
"""The background is the level that a frequency stays under for this share of the time."""
DEAD_LEVEL = 1e-4
"""Whitening lifts nothing from further than this below the typical power, as past a band edge."""
SFERIC_FRAMES = 8
"""What is broad and over within this many of the shortest frames (13 ms) is a sferic."""
SFERIC_BINS = 4
LINE_HZ, LINE_SURROUND = 2, 15
"""A line is a stretch this narrow that stands out among this many of its neighbours."""
BACKGROUND_FRAMES = 600
FRAMES_AT_ONCE = 256
TINY = 1e-30


@dataclass(frozen=True)
class Scale:
    size: int
    hop: int
    dispersions_sqrt_s: tuple[float, float]
    noses_hz: tuple[float, ...] = ()
    """The bent curves that are tried beside the plain law."""

    @property
    def hop_s(self) -> float:
        return self.hop / RATE_HZ


SHORT = Scale(128, 32, (2.5, 9))
MEDIUM = Scale(256, 96, (6, 34), (18_000, 9_000))
LONG = Scale(512, 256, (14, 180), (24_000, 13_000, 8_500, 6_000, 4_300, 3_100, 2_200))
DIFFUSE = Scale(512, 768, (26, 180), (13_000, 7_000, 4_500, 3_000, 2_100, 1_500))
SCALES = (SHORT, MEDIUM, LONG, DIFFUSE)

Spectrograms = list[Array]
"""log(1 + power / background), as (bands, frames) for each of `SCALES`.

Frame k is centred on sample k * hop. Neither gain nor a steady tone or hiss leaves a mark.
"""


def spectrograms(samples: Array) -> Spectrograms:
    """Of (channels, time) samples."""
    by_axis = map(_banded, samples)  # One at a time, to keep memory small.
    banded = next(by_axis)
    for other in by_axis:
        for total, each in zip(banded, other, strict=True):
            total += each
    for total in banded:
        total /= len(samples)
    # Unlike `log1p`, `log` uses the processor's vector instructions.
    return [np.log(each + 1) for each in (*banded, _pooled(banded[-1]))]


def _banded(samples: Array) -> list[Array]:
    """One axis at the finer scales. Sferics stay in the shortest, whose traces are as brief."""
    short, calm = _whitened(samples)
    return [short, *(to_bands(power(stft(calm, each.size, each.hop))) for each in (MEDIUM, LONG))]


def _whitened(samples: Array) -> tuple[Array, Array]:
    """The shortest scale, and the whitened waveform with its sferics flattened."""
    # Differencing keeps an offset and the mains' fundamental from leaking up the band.
    steps = np.diff(samples, prepend=samples[:1])
    steps /= abs(steps).max() + TINY
    spectra = stft(without_lines(steps), SHORT.size, SHORT.hop)
    powers = power(spectra)
    whitening = 1 / background(powers)
    whitening[: LOW_HZ * SHORT.size // RATE_HZ] = 0
    powers *= whitening
    short = to_bands(powers)
    spectra *= np.multiply(sferic_gain(powers), np.sqrt(whitening), out=powers)
    return short, overlap_add(spectra, SHORT.hop)[: len(samples)]


def _pooled(long: Array) -> Array:
    """The diffuse scale. Frames that a crash of sferics fills are turned down first."""
    frames = DIFFUSE.hop // LONG.hop
    crash = np.maximum(1, np.sort(long, axis=0)[BANDS // 3])
    return running_mean(long / crash, frames // 2)[:, ::frames]


def without_lines(samples: Array) -> Array:
    """Notch out mains harmonics and carriers, which no spectrogram here could part from a trace."""
    spectrum = np.fft.rfft(samples, norm="ortho")
    width = max(1, round(LINE_HZ * len(samples) / RATE_HZ))
    runs = len(spectrum) // (width * LINE_SURROUND)
    cells = spectrum[: runs * LINE_SURROUND * width].reshape(runs, LINE_SURROUND, width)
    levels = np.einsum("...i->...", power(cells)) + TINY
    usual = np.sort(levels)[:, LINE_SURROUND // 2, None]
    lines = levels > (3 + 10 / width) * usual
    if not lines.any():
        return samples
    cells[lines] *= np.sqrt(usual / levels)[lines, None]
    return np.fft.irfft(spectrum, len(samples), norm="ortho")


def stft(samples: Array, size: int, hop: int) -> Array:
    """(..., frames, bins) of (..., time), with frame k centred on sample k * hop."""
    padded = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(size // 2, size // 2)])
    frames = sliding_window_view(padded, size, axis=-1)[..., ::hop, :]
    spectra = np.empty((*frames.shape[:-1], size // 2 + 1), np.result_type(samples, np.complex64))
    for at in range(0, frames.shape[-2], FRAMES_AT_ONCE):
        some = np.s_[..., at : at + FRAMES_AT_ONCE, :]
        # With a norm, numpy stays in single precision, which is several times faster.
        np.fft.rfft(frames[some] * hann(size, np.float32), norm="ortho", out=spectra[some])
    return spectra


def overlap_add(spectra: Array, hop: int) -> Array:
    """The inverse of `stft`, for a hop of a quarter of the size."""
    *channels, count, _ = spectra.shape
    out = np.zeros((*channels, (count + 4) * hop), spectra.real.dtype)
    taper = hann(4 * hop, np.float32) / 1.5
    for at in range(0, count, 4 * FRAMES_AT_ONCE):
        for first in range(at, min(at + 4, count)):
            # Every fourth frame begins where the last ends.
            some = spectra[..., first : at + 4 * FRAMES_AT_ONCE : 4, :]
            run = (np.fft.irfft(some, norm="ortho") * taper).reshape(*channels, -1)
            out[..., first * hop : first * hop + run.shape[-1]] += run
    return out[..., 2 * hop :]


def background(powers: Array) -> Array:
    """The quiet level of each bin of (frames, bins)."""
    some = powers[:: max(1, len(powers) // BACKGROUND_FRAMES)]
    loudness = np.einsum("fb->f", some)
    # Digital silence, as at the ends of an edited clip, is no background.
    by_bin = some[loudness >= 1e-5 * quantile(loudness, 0.9)].T.copy()
    typical = quantile(by_bin.mean(axis=1), 0.75)
    quiet = np.sort(by_bin)[:, int(QUIET_SHARE * by_bin.shape[1])]
    return np.maximum(quiet, DEAD_LEVEL * typical + TINY)


def sferic_gain(whitened: Array) -> Array:
    """For each cell of (frames, bins), the gain that flattens sferics and clicks.

    A morphological opening in time finds the level that lasts; a trace passes, as it lingers.
    """
    to_groups, to_bins = _sferic_groups(whitened.shape[1])
    level = whitened @ to_groups
    lasting = np.pad(level, ((SFERIC_FRAMES - 1, SFERIC_FRAMES - 1), (0, 0)), "edge")
    for extreme in (np.minimum, np.maximum):
        for doubling in range(SFERIC_FRAMES.bit_length() - 1):
            lasting = extreme(lasting[2**doubling :], lasting[: -(2**doubling)])
    return np.sqrt(np.minimum(1, 2 * (lasting + 1) / (level + TINY))) @ to_bins


def to_bands(powers: Array) -> Array:
    """(frames, bins) over their background, as (bands, frames)."""
    return (_band_filters(powers.shape[1]) / background(powers)) @ powers.T


def running_mean(values: Array, reach: int) -> Array:
    """Along each row, over `reach` to either side. The ends are mirrored."""
    count, width = values.shape[-1], 2 * reach + 1
    runs = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(reach, reach)], "symmetric")
    # Sums of 2, 4, 8... values make up the width, as its binary digits say.
    sums, summed = runs[..., :count].copy(), 1
    for digit in range(1, width.bit_length()):
        half = 2 ** (digit - 1)
        runs = runs[..., :-half] + runs[..., half:]
        if width & 2 * half:
            sums += runs[..., summed : summed + count]
            summed += 2 * half
    sums /= width
    return sums


@functools.cache
def _band_filters(bins: int) -> Array:
    bin_hz = np.linspace(0, RATE_HZ / 2, bins)
    return _triangles(BAND_HZ, bin_hz, np.maximum(0.8 * BAND_WIDTHS_HZ, bin_hz[1])[:, None])


@functools.cache
def _sferic_groups(bins: int) -> tuple[Array, Array]:
    """The matrices that take a frame to groups of bins, and back."""
    each, centres = np.arange(bins), np.arange(0, bins, SFERIC_BINS)
    return _triangles(centres, each, 1.5 * SFERIC_BINS).T, _triangles(each, centres, SFERIC_BINS).T


def _triangles(centres: Array, at: Array, reach: Array | float) -> Array:
    weights = np.maximum(0, 1 - abs(at - centres[:, None]) / reach)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
