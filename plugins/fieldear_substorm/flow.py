"""Dense optical flow by Lucas and Kanade's method, which is a few small matrix products."""

import numpy as np

from fieldear import Array
from fieldear_substorm.grid import blur

SMOOTHING_CELLS = 1.0
"""Edges move a cell or two between frames; blurred this much, one linear step can follow them."""
WINDOW_CELLS = 1.4
DAMPING = 0.003
"""Holds the flow at zero where the picture has no slope to follow."""


def optical_flow(before: Array, after: Array) -> Array:
    """(2, rows, columns): how many cells each place moved, down the rows and along the columns."""
    before, after = _smooth(np.stack([before, after]), SMOOTHING_CELLS)
    dy, dx = np.gradient((before + after) / 2)
    dt = after - before
    yy, xx, xy, yt, xt = _smooth(
        np.stack([dy * dy, dx * dx, dx * dy, dy * dt, dx * dt]), WINDOW_CELLS
    )
    yy, xx = yy + DAMPING, xx + DAMPING
    return np.stack([xy * xt - xx * yt, xy * yt - yy * xt]) / (yy * xx - xy**2)


def _smooth(pictures: Array, width: float) -> Array:
    return blur(pictures.shape[1], width) @ pictures @ blur(pictures.shape[2], width).T
