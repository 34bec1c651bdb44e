"""Empirical mode decomposition with cubic spline envelopes, in bounded time."""

from collections.abc import Iterator

import numpy as np

from fieldear import Array

MAX_MODES = 8
"""Each mode holds about an octave, so at 8 kHz the last is near 10 Hz."""
SIFTS = 5
"""A fixed count in place of a stopping rule, which on noise may run for hundreds."""
MIRRORED = 2
MIN_EXTREMA = 3


def decompose(samples: Array, max_modes: int = MAX_MODES, sifts: int = SIFTS) -> Iterator[Array]:
    """The modes, fastest first. What they leave of the samples is the residue."""
    residue = samples
    for _ in range(max_modes):
        mode = residue
        for sift in range(sifts):
            maxima, minima = extrema(mode)
            if min(len(maxima), len(minima)) < MIN_EXTREMA:
                if not sift:
                    return
                break
            mode = mode - (envelope(mode, maxima) + envelope(mode, minima)) / 2
        yield mode
        residue = residue - mode


def extrema(series: Array) -> tuple[Array, Array]:
    rising = series[1:] > series[:-1]
    turning = np.flatnonzero(rising[1:] != rising[:-1]) + 1
    first_maximum = 0 if rising[0] else 1
    return turning[first_maximum::2], turning[1 - first_maximum :: 2]


def envelope(series: Array, places: Array) -> Array:
    """The natural cubic spline through these samples, mirrored about both ends."""
    from scipy.linalg.lapack import dptsv  # Here, so that only this method pays for scipy.

    last = len(series) - 1
    head, tail = places[:MIRRORED][::-1], places[-MIRRORED:][::-1]
    knots = np.concatenate([-head, places, 2 * last - tail])
    values = series[np.concatenate([head, places, tail])]
    widths = np.diff(knots).astype(float)
    slopes = np.diff(values) / widths
    bends = np.zeros(len(knots))
    bends[1:-1] = dptsv(2 * (widths[:-1] + widths[1:]), widths[1:-1], 3 * np.diff(slopes))[2]

    # Knots lie on samples, so each piece's coefficients are repeated rather than searched for.
    counts = np.diff(np.minimum(np.maximum(knots, 0), last + 1))
    offsets = np.arange(last + 1.0) - knots[:-1].astype(float).repeat(counts)
    curve = (np.diff(bends) / (3 * widths)).repeat(counts)
    linear = slopes - widths * (2 * bends[:-1] + bends[1:]) / 3
    for coefficients in (bends[:-1], linear, values[:-1]):
        curve *= offsets
        curve += coefficients.repeat(counts)
    return curve
