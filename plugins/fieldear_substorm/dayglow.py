"""Sunlit air outshines the aurora. Its glow is fitted from the picture alone, as a smooth floor."""

import functools

import numpy as np

from fieldear import Array
from fieldear_substorm.grid import cell_centres

SUN_BEARINGS_DEG = (-20, 20)
"""The Sun lies toward magnetic noon, give or take the offset of the magnetic pole."""
TERMINATORS_DEG = (-28, -14, 0)
"""Where the glow may set in, counted from the pole toward the Sun."""
TWILIGHT_DEG = 6.0
ROUNDS = 5
RIDGE = 1e-3


def remove_dayglow(picture: Array) -> Array:
    """What stands above the glow in a picture of the magnetic grid. NaN stays NaN."""
    seen = np.isfinite(picture)
    shapes, values = _glow_shapes(picture.shape)[seen], picture[seen].astype(np.float64)
    values -= values.min()
    weights, damping = np.ones(len(values)), RIDGE * np.eye(shapes.shape[1])
    for _ in range(ROUNDS):
        weighted = shapes.T * weights
        excess = values - shapes @ np.linalg.solve(weighted @ shapes + damping, weighted @ values)
        # Aurora only ever adds light, so cells above the fit lose their say.
        typical = np.sort(abs(excess))[len(excess) // 2] + 1e-30
        weights = 1 / (1 + (np.maximum(excess, 0) / typical) ** 2)
    aurora = np.full_like(picture, np.nan)
    aurora[seen] = excess
    return aurora


@functools.cache
def _glow_shapes(shape: tuple[int, ...]) -> Array:
    """(rows, columns, shapes): a tilted plane, and ramps that rise from a terminator."""
    mlat, mlt = cell_centres(shape)
    from_pole_deg, from_noon = 90 - mlat[:, None], np.radians(15 * (mlt - 12))
    sunward = [from_pole_deg * np.cos(from_noon - np.radians(each)) for each in SUN_BEARINGS_DEG]
    ramps = [np.logaddexp(0, (x - at) / TWILIGHT_DEG) for x in sunward for at in TERMINATORS_DEG]
    return np.stack([np.ones(shape), *(x / 40 for x in sunward), *ramps], axis=-1)
