"""Empirical mode decomposition: sifting with cubic spline envelopes, after Huang et al."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fieldear import Array
from fieldear_ship.paper.splines import Splines, spline_mean

MAX_SIFTS = 999
"""Of one mode. Sifting is not sure to end, and on sea noise the first modes take hundreds."""
SETTLED = 0.2
"""The envelopes' mean counts as zero once it has less than this share of the energy."""
MIN_EXTREMA = 3
MIRRORED = 2
"""Maxima, and as many minima, that carry the envelopes past each end."""
FIXED_SIFTS = 5


def decompose(samples: Array) -> Iterator[Array]:
    """The intrinsic mode functions, fastest first. What they leave of the samples is a trend."""
    residue = samples
    while (mode := _sifted(residue)) is not None:
        yield mode
        residue = residue - mode


def _sifted(series: Array) -> Array | None:
    """Take the envelopes' mean away until an intrinsic mode is left. None for a trend."""
    maxima, minima = extrema(series)
    for _ in range(MAX_SIFTS):
        if len(maxima) + len(minima) < MIN_EXTREMA:
            return None
        _, values, seam = envelopes = _envelopes(series, maxima, minima)
        mean = spline_mean(envelopes, len(series))
        is_even = values[:seam].min() >= 0 >= values[seam:].max()
        is_even = is_even and mean @ mean < SETTLED * (series @ series)
        series = series - mean
        maxima, minima = extrema(series)
        if is_even and abs(len(maxima) + len(minima) - _zero_crossings(series)) <= 1:
            break
    return series


def decompose_roughly(samples: Array) -> Iterator[Array]:
    """With `FIXED_SIFTS` sifts and plainer ends, as models of feature version 1 learnt it."""
    residue, last = samples, len(samples) - 1

    def envelope(series: Array, places: Array) -> tuple[Array, Array]:
        head, tail = places[:MIRRORED][::-1], places[-MIRRORED:][::-1]
        knots = np.concatenate([-head, places, 2 * last - tail])
        return knots, series[np.concatenate([head, places, tail])]

    while min(map(len, extrema(residue))) >= MIN_EXTREMA:
        mode = residue
        for _ in range(FIXED_SIFTS):
            maxima, minima = extrema(mode)
            if min(len(maxima), len(minima)) >= MIN_EXTREMA:
                upper, lower = envelope(mode, maxima), envelope(mode, minima)
                knots, values = np.hstack([upper[0], lower[0]]), np.hstack([upper[1], lower[1]])
                envelopes = Splines(knots, values, len(upper[0]))
                mode = mode - spline_mean(envelopes, len(mode), natural=True)
        yield mode
        residue = residue - mode


def extrema(series: Array) -> tuple[Array, Array]:
    """The places of the maxima, and of the minima."""
    rising = series[1:] > series[:-1]
    turning = (rising[1:] != rising[:-1]).nonzero()[0] + 1
    first_maximum = 0 if rising[0] else 1
    return turning[first_maximum::2], turning[1 - first_maximum :: 2]


def _zero_crossings(series: Array) -> int:
    above = series > 0
    return int(np.count_nonzero(above[1:] != above[:-1]))


def _envelopes(series: Array, maxima: Array, minima: Array) -> Splines:
    """The upper one, and then the lower."""
    last, both = len(series) - 1, (maxima, minima)
    head_axis, heads = _mirror(series, [each[: MIRRORED + 1].tolist() for each in both])
    from_end = [[last - at for at in each[: -MIRRORED - 2 : -1].tolist()] for each in both]
    tail_axis, tails = _mirror(series[::-1], from_end)
    sources: list[Any] = []
    images: list[Any] = []
    for places, head, tail in zip(both, heads, tails, strict=True):
        sources += [head[::-1], places, [last - each for each in tail]]
        images += [[2 * head_axis - each for each in head[::-1]], places]
        images += [[last - 2 * tail_axis + each for each in tail]]
    seam = len(heads[0]) + len(maxima) + len(tails[0])
    return Splines(np.concatenate(images), series.take(np.concatenate(sources)), seam)


def _mirror(series: Array, earliest: list[list[int]]) -> tuple[int, list[list[int]]]:
    """Where the mirror at the start stands, and which of the earliest maxima and minima it shows.

    By Rilling's rule it stands on the first extremum, if the images then reach past the start.
    It stands on the start if they don't, or if the start is as good as an extremum itself.
    """
    order = 1 if earliest[0] < earliest[1] else -1
    first, second = earliest[::order]
    axis, copied = first[0], [first[1:], second[:MIRRORED]]
    if order * (series[0] - series[second[0]]) <= 0:
        axis, copied = 0, [first[:MIRRORED], [0, *second][:MIRRORED]]
    elif min(copied[0][-1], copied[1][-1]) < 2 * axis:
        axis, copied = 0, [first[:MIRRORED], second[:MIRRORED]]
    return axis, copied[::order]
