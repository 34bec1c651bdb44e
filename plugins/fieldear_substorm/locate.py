"""Narrows a peak of the score to one frame and one place."""

import numpy as np

from fieldear import Array
from fieldear_substorm.grid import CELL_DEG, CELL_H, GRID_SHAPE, blur, cell_centres
from fieldear_substorm.scoring import Scored

SEARCH_DEG, SEARCH_H = 2.5, 0.8
"""How far from the activation's centre the bright spot is sought."""
SPOT_SHARE = 0.5
"""The spot is whatever brightened by this share of the most."""
BEGUN_SHARE = 0.25


def onset_time(peak: Scored) -> float:
    """The first frame from which the spot stays lit, in the peak's step or the next."""
    before, following = peak.before.picture.coarse, peak.after[0].picture
    rise = np.nan_to_num(following.coarse - before).astype(np.float64)
    spot = _brightest(rise)
    frames = [*peak.unit.between, (peak.unit.picture.time, peak.unit.picture.coarse)]
    onset = following.time
    for time, picture in reversed([*frames, *peak.after[0].between]):
        if np.nansum((picture - before) * spot) < BEGUN_SHARE * np.sum(rise * spot):
            break
        onset = time
    return onset


def onset_place(peak: Scored, time: float) -> tuple[float, float]:
    """At the onset's time: degrees from the equator, and hours from 18 to 30.

    As in the paper, the activation map finds the region, and the brightest cells in it the spot.
    """
    near_deg, near_h = _activation_centre(peak.activation)
    mlat, mlt = cell_centres(GRID_SHAPE)
    distances = ((mlat[:, None] - near_deg) / SEARCH_DEG) ** 2 + ((mlt - near_h) / SEARCH_H) ** 2
    lit = peak.unit if time <= peak.unit.picture.time else peak.after[0]
    rise = np.nan_to_num(lit.picture.fine - peak.before.picture.fine)
    rise = blur(len(mlat), 0.5 / CELL_DEG) @ rise @ blur(len(mlt), 0.15 / CELL_H).T
    spot = _brightest(rise * np.exp(-distances / 2))
    return _centroid(spot) if spot.any() else (near_deg, near_h)


def _brightest(rise: Array) -> Array:
    return np.maximum(rise - SPOT_SHARE * rise.max(), 0)


def _activation_centre(logits: Array) -> tuple[float, float]:
    """Of the strongest cell and its neighbours, so that a second spot doesn't pull it aside."""
    row, column = np.unravel_index(logits.argmax(), logits.shape)
    rows, columns = np.indices(logits.shape)
    beside = (abs(rows - row) <= 1) & (abs(columns - column) <= 1)
    return _centroid(np.exp(logits - logits.max()) * beside)


def _centroid(weights: Array) -> tuple[float, float]:
    mlat, mlt = cell_centres(weights.shape)
    shares = weights / weights.sum()
    return float(shares.sum(axis=1) @ mlat), float(shares.sum(axis=0) @ mlt)
