"""Puts a frame where the network can compare it with others: the paper's grid, or a sky square."""

import functools

import numpy as np

from fieldear import Array

GRID_SHAPE = (200, 120)
MLAT_RANGE_DEG = (50.0, 90.0)
MLT_RANGE_H = (18.0, 30.0)
"""Hours run on past midnight, so that 30 is 06."""
CELL_DEG, CELL_H = 0.2, 0.1
SKY_SHAPE = (32, 32)
OVAL_BAND_DEG = (56.0, 78.0)
SEEN_WEIGHT = 0.2
"""A cell is seen if it has this much of a pixel's weight, so the view's edge blurs by one pixel."""


def regrid(pixels: Array, mlat: Array, mlt: Array) -> Array:
    """A frame of either hemisphere on the paper's grid, pole last and dusk first. NaN if unseen.

    Each cell is the mean of the pixels near it, since most imagers are coarser than the grid.
    """
    if np.count_nonzero(mlat < -MLAT_RANGE_DEG[0]) > np.count_nonzero(mlat > MLAT_RANGE_DEG[0]):
        mlat = -mlat
    near = (mlat >= MLAT_RANGE_DEG[0]) & (mlat < MLAT_RANGE_DEG[1]) & (abs(mlt) < 48)
    near &= np.isfinite(pixels)
    rows = ((mlat[near] - MLAT_RANGE_DEG[0]) / CELL_DEG).astype(np.intp)
    columns = ((mlt[near] + (72 - MLT_RANGE_H[0])) / CELL_H).astype(np.intp) % round(24 / CELL_H)
    height, width = GRID_SHAPE
    night = (columns < width) & (rows < height)
    cells = (rows * width + columns)[night]
    pixel_deg, pixel_h = _pixel_size(mlat, mlt)
    down, across = bell(height, pixel_deg / CELL_DEG / 2), bell(width, pixel_h / CELL_H / 2)
    sums, weights = (
        down
        @ np.bincount(cells, each, height * width).astype(np.float32).reshape(-1, width)
        @ across
        for each in (pixels[near][night], None)
    )
    return sums / np.where(weights > SEEN_WEIGHT, weights, np.nan)


def sky_square(pixels: Array) -> Array:
    """The middle of an all-sky frame, without the corners, where cameras print their captions."""
    square = shrink(middle_square(pixels), SKY_SHAPE)
    rows, columns = np.ogrid[-1 : 1 : SKY_SHAPE[0] * 1j, -1 : 1 : SKY_SHAPE[1] * 1j]
    return np.where(rows**2 + columns**2 <= 1, square, np.nan)


def middle_square(pixels: Array) -> Array:
    side = min(pixels.shape)
    top, left = ((size - side) // 2 for size in pixels.shape)
    return pixels[top : top + side, left : left + side]


def shrink(picture: Array, shape: tuple[int, int]) -> Array:
    """The mean over each new cell's area; NaN where less than half of it has values."""
    seen = np.isfinite(picture)
    down, across = _overlap(picture.shape[0], shape[0]), _overlap(picture.shape[1], shape[1]).T
    share = down @ seen.astype(np.float32) @ across
    return down @ np.where(seen, picture, 0) @ across / np.where(share >= 0.5, share, np.nan)


def cell_centres(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The latitude of each row and the hour of each column, for the grid at any resolution."""
    mlat, mlt = (
        low + (np.arange(size) + 0.5) * (high - low) / size
        for size, (low, high) in zip(shape, (MLAT_RANGE_DEG, MLT_RANGE_H), strict=True)
    )
    return mlat, mlt


def bell(size: int, width: float) -> Array:
    """A (size, size) matrix that spreads each entry into a Gaussian whose peak is 1."""
    return _bell(size, round(4 * np.log2(max(width, 0.3))))


def blur(size: int, width: float) -> Array:
    """Like `bell`, but each row is a mean."""
    spread = bell(size, width)
    return spread / spread.sum(axis=1, keepdims=True)


@functools.lru_cache(maxsize=64)
def _bell(size: int, quarter_octaves: int) -> Array:
    distances = (np.arange(size)[:, None] - np.arange(size)) / 2 ** (quarter_octaves / 4)
    # Cut off, since the far tails would be denormal numbers, which are slow.
    return np.where(abs(distances) < 4, np.exp(-(distances**2) / 2), 0).astype(np.float32)


@functools.lru_cache(maxsize=16)
def _overlap(old: int, new: int) -> Array:
    """(new, old): the share of each new cell that each old one covers."""
    edges = np.linspace(0, old, new + 1)[:, None]
    covered = np.diff(np.clip(edges - np.arange(old), 0, 1), axis=0)
    return (covered * new / old).astype(np.float32)


def _pixel_size(mlat: Array, mlt: Array) -> tuple[float, float]:
    """In degrees and hours, for the larger of the pixels on the oval."""
    stride = max(1, min(mlat.shape) // 32)
    here, below, beside = (
        (
            slice(row, mlat.shape[0] - 1 + row, stride),
            slice(column, mlat.shape[1] - 1 + column, stride),
        )
        for row, column in ((0, 0), (1, 0), (0, 1))
    )
    degrees = np.hypot(mlat[below] - mlat[here], mlat[beside] - mlat[here])
    hours = np.hypot(*((mlt[other] - mlt[here] + 12) % 24 - 12 for other in (below, beside)))
    used = (mlat[here] > OVAL_BAND_DEG[0]) & (mlat[here] < OVAL_BAND_DEG[1])
    used &= np.isfinite(degrees + hours)
    if not used.any():
        return CELL_DEG, CELL_H
    rank = np.count_nonzero(used) * 3 // 4
    return float(np.sort(degrees[used])[rank]), float(np.sort(hours[used])[rank])
