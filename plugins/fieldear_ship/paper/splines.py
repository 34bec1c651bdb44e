"""The mean of two cubic splines at every sample. Sifting spends most of its time here."""

import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from fieldear import Array

BLOCK_BITS = 5
BLOCK = 2**BLOCK_BITS
_STEPS = np.arange(float(BLOCK))
_POWERS = np.repeat(_STEPS ** np.arange(4)[:, None], 2, axis=0)
"""(term of either spline, sample)"""
_LATER_CUBES = np.maximum(_STEPS - _STEPS[:, None], 0) ** 3 * (_STEPS[:, None] > 0)
"""(place in a block, sample): what a knot there adds. One at the start is in the block's cubic."""


class Splines(NamedTuple):
    """Two in one row, as one long array costs numpy less than two short ones."""

    knots: Array
    """Whole numbers. Those of each spline span the samples."""
    values: Array
    seam: int
    """Where the second begins."""


def spline_mean(splines: Splines, length: int, *, natural: bool = False) -> Array:
    """A natural spline is straight at its ends. Otherwise its two outer pieces are one cubic.

    At a knot, only a spline's cubic term jumps. So a block of samples is the cubic that holds at
    its start, plus a delayed cube for each knot in it, and two matrix products give all blocks.
    """
    pieces, starts = _pieces(splines, natural), _block_starts(length)
    inside = np.minimum(np.maximum(splines.knots, 0), length)
    inside[splines.seam - 1] = inside[-1] = length

    first_block = (inside + (BLOCK - 1)) >> BLOCK_BITS
    first_block[splines.seam :] += len(starts) // 2
    in_force = pieces.take(np.bincount(first_block[1:]).cumsum(), axis=1)
    # Horner's scheme, repeated, moves each cubic from its knot to the start of its block.
    place, constant, linear, square, cubic = in_force
    since = starts - place
    grown = cubic * since
    square += grown
    linear += square * since
    constant += linear * since
    square += grown
    linear += square * since
    square += grown

    jumps = np.bincount(inside[1:], pieces[-1, 1:] - pieces[-1, :-1], len(starts) // 2 * BLOCK)
    # BLAS takes columns, and works in place.
    blas, blocks, terms = _linalg().blas, jumps.reshape(-1, BLOCK).T, in_force[1:].reshape(8, -1)
    blocks = blas.dtrmm(0.5, _LATER_CUBES.T, blocks, lower=True, overwrite_b=True)
    blocks = blas.dgemm(0.5, _POWERS.T, terms.T, 1, blocks, trans_b=True, overwrite_c=True)
    return blocks.T.ravel()[:length]


def _pieces(splines: Splines, natural: bool) -> Array:
    """(5, knots): the place of each knot, and the four terms of the cubic that begins there."""
    knots, values, seam = splines
    pieces = np.empty((5, len(knots)))
    pieces[0], pieces[1], pieces[3:, -1] = knots, values, 0
    closeness = 1 / (pieces[0, 1:] - pieces[0, :-1])
    closeness[seam - 1] = 0
    slopes = (values[1:] - values[:-1]) * closeness
    pieces[2] = gradients = _gradients(closeness, slopes, seam, natural)
    lag = slopes - gradients[:-1]
    twist = gradients[1:] - slopes - lag
    np.multiply(lag - twist, closeness, out=pieces[3, :-1])
    np.multiply(twist * closeness, closeness, out=pieces[4, :-1])
    return pieces


def _gradients(closeness: Array, slopes: Array, seam: int, natural: bool) -> Array:
    """At each knot. Each piece has its mean slope, and as its `closeness` one over its width.

    In this form the equations are symmetric, which LAPACK solves faster.
    """
    diagonal, pulls = np.zeros((2, len(slopes) + 1))
    for sums, each in ((diagonal, 2 * closeness), (pulls, 3 * closeness * slopes)):
        sums[1:] = each
        sums[:-1] += each
    for first, last in ((0, seam - 1), (seam, len(slopes))):
        if natural or last - first < 3:
            continue
        for end, outer, inner in ((first, first, first + 1), (last, last - 1, last - 2)):
            near = closeness.item(outer)
            share = near / (near + closeness.item(inner))
            pull = share * (3 - share) * slopes.item(outer) + (1 - share) ** 2 * slopes.item(inner)
            diagonal[end], pulls[end] = near * share, near * pull
    return _linalg().lapack.dptsv(diagonal, closeness, pulls, overwrite_d=True, overwrite_b=True)[2]


@functools.lru_cache(maxsize=4)
def _block_starts(length: int) -> Array:
    """Once for each spline. The last block lies past the samples, and takes the knots there."""
    return np.tile(np.arange(0.0, length + BLOCK, BLOCK), 2)


@functools.cache
def _linalg() -> ModuleType:
    from scipy import linalg  # Here, so that only this method pays for scipy.

    return linalg
