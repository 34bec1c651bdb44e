"""Proposes traces by summing a spectrogram along dispersion curves, and straightens each one."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldear import Array
from fieldear.toolkit.columns import Columns
from fieldear.toolkit.dsp import quantile
from fieldear_whistler.method.curves import GROUP, SPANS, STEPS_PER_SIGMA, curves_of
from fieldear_whistler.method.features import (
    BAND_WIDTHS_HZ,
    BANDS,
    RATE_HZ,
    SCALES,
    Scale,
    Spectrograms,
    running_mean,
)

RIDGE_REACH = 10
MIN_SIGMAS = 4.6
MAX_PEAKS_PER_S, MAX_CANDIDATES_PER_S = 120, 10
CLAIMED_FRAMES = 2
COLUMNS = 32
"""The width of a patch, in frames."""
PLACES = np.linspace(-1, 1, BANDS)

_GROUPS = np.arange(BANDS) // GROUP
_INSIDE = np.array([(low <= _GROUPS) & (high > _GROUPS) for low, high in SPANS])
SPAN_SIGMAS = (_INSIDE.T / np.sqrt(_INSIDE.sum(axis=1)) / STEPS_PER_SIGMA).astype(np.float32)
"""(bands, spans): from the heights along a curve to each span's sum, in sigmas."""


@dataclass(frozen=True)
class Candidates(Columns):
    """What the network is asked about, one row each."""

    patches: Array
    """(n, bands, columns): the spectrogram with each band shifted, so that the curve is upright."""
    context: Array
    """(n, 4, bands): the curve's slope, how restless the band is, its place, and the scale."""
    arrival_s: Array
    """(n, bands): the time of each band's middle column."""
    hop_s: Array
    """(n,): the width of a column."""


def find_candidates(spectrograms: Spectrograms, from_s: float, to_s: float) -> Candidates:
    """The likeliest curves of every scale that cross `ANCHOR_HZ` between two times."""
    pairs = zip(spectrograms, SCALES, strict=True)
    return Candidates.joined(_search(*pair, from_s, to_s) for pair in pairs)


def _search(spectrogram: Array, scale: Scale, from_s: float, to_s: float) -> Candidates:
    curves = curves_of(scale)
    first = min(max(0, round(from_s / scale.hop_s)), spectrogram.shape[1] - 1)
    count = max(1, min(spectrogram.shape[1], round(to_s / scale.hop_s)) - first)
    # From here on, frames count from the earliest that a curve or its patch can reach.
    zero = first + int(curves.shifts.min()) - COLUMNS // 2
    width = first + count + int(curves.shifts.max()) + COLUMNS // 2 - zero
    reached = np.s_[:, max(zero, 0) : zero + width]
    inside = np.s_[:, max(-zero, 0) : spectrogram.shape[1] - zero]

    ridges = _ridges(spectrogram)
    restless = 1.25 * abs(ridges).mean(axis=1)
    heights = np.zeros((BANDS, width), np.int8)
    heights[inside] = _heights(ridges[reached], restless, scale)
    rows, offsets = _peaks(curves.sums(heights, first - zero, count), scale)
    frames = curves.shifts[rows] + (first - zero + offsets)[:, None]
    along = heights[np.arange(BANDS), frames] * curves.followed[rows]
    chosen = _distinct(along, frames, round(MAX_CANDIDATES_PER_S * count * scale.hop_s) + 1)
    rows, frames = rows[chosen], frames[chosen]

    patches = np.empty((0, BANDS, COLUMNS), np.float32)
    if chosen:
        levelled = np.zeros((BANDS, width), np.float32)
        levelled[inside] = spectrogram[reached] - quantile(spectrogram[:, ::4].T, 0.5)[:, None]
        strips = sliding_window_view(levelled, COLUMNS, axis=1)
        patches = strips[np.arange(BANDS), frames - COLUMNS // 2]
    planes = curves.slopes[rows], restless, PLACES, np.log(scale.hop_s / 0.01)
    context = np.stack(np.broadcast_arrays(*planes), axis=1, dtype=np.float32)
    hop_s = np.full(len(rows), scale.hop_s)
    return Candidates(patches, context, (frames + zero) * scale.hop_s, hop_s)


def _ridges(spectrogram: Array) -> Array:
    """How far each cell stands above its neighbours in time."""
    ridges = spectrogram - running_mean(spectrogram, RIDGE_REACH)
    # What lifts most bands at once is a sferic or a splice.
    ridges -= np.maximum(0, np.sort(ridges[::3].T.copy())[:, BANDS // 6])
    return ridges


def _heights(ridges: Array, spread: Array, scale: Scale) -> Array:
    """Ridges in whole steps of each band's usual spread, with the highest compressed."""
    # Bands narrower than a bin repeat their neighbours' evidence.
    weights = np.sqrt(np.minimum(1, BAND_WIDTHS_HZ * scale.size / RATE_HZ), dtype=np.float32)
    heights = _arcsinh(ridges / (2 * np.maximum(spread, 0.1))[:, None])
    heights *= (2 * STEPS_PER_SIGMA * weights)[:, None]
    return np.rint(heights, out=heights)


def _arcsinh(values: Array) -> Array:
    """Exact enough for values up to about 100, and several times faster than numpy's."""
    roots = np.square(values)
    roots += 1
    np.sqrt(roots, out=roots)
    roots += values
    return np.log(roots, out=roots)


def _peaks(sums: Array, scale: Scale) -> tuple[Array, Array]:
    """The curve and the time of the highest local maxima."""
    if sums.max() <= MIN_SIGMAS:
        return np.empty(0, int), np.empty(0, int)
    by_nose = sums.reshape(-1, len(scale.noses_hz) + 1, sums.shape[1])
    best = by_nose.max(axis=1)
    around = np.pad(best, 1)
    around = np.maximum(np.maximum(around[:-2], around[2:]), around[1:-1])
    around = np.maximum(np.maximum(around[:, :-2], around[:, 2:]), around[:, 1:-1])
    peaks = np.flatnonzero((best == around) & (best > MIN_SIGMAS))
    most = round(MAX_PEAKS_PER_S * sums.shape[1] * scale.hop_s) + 1
    highest = peaks[np.argsort(-best.flat[peaks], kind="stable")[:most]]
    rows, times = np.divmod(highest, sums.shape[1])
    return rows * by_nose.shape[1] + by_nose[rows, :, times].argmax(axis=1), times


def _distinct(heights: Array, frames: Array, most: int) -> list[int]:
    """Best first, the curves that still stand out once better ones have claimed their cells."""
    heights, frames = heights.astype(np.float32, order="C"), frames.astype(np.int16)
    cells = heights.ravel()
    chosen: list[int] = []
    while len(chosen) < min(most, len(heights)):
        sums = heights @ SPAN_SIGMAS
        best = int(sums.argmax()) // len(SPANS)
        if sums[best].max() <= MIN_SIGMAS:
            break
        chosen.append(best)
        claimed = np.flatnonzero(abs(frames - frames[best]) <= CLAIMED_FRAMES)
        cells[claimed] = np.minimum(cells[claimed], 0)
    return chosen
