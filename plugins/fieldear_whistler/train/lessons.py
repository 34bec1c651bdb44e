"""Candidates from simulated scenes, with the answers that the network should give."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from fieldear import Array
from fieldear_whistler.features import BAND_HZ, DIFFUSE, spectrograms
from fieldear_whistler.search import COLUMNS, Candidates, find_candidates
from fieldear_whistler.simulate import Scene, Whistler
from fieldear_whistler.simulate.whistlers import GRID_HZ
from fieldear_whistler.traces import DISPERSIONS_SQRT_S, ROWS, to_rows

VISIBLE_DB, CLEAR_DB = 2, 6
CLEAR_BANDS = 15
"""About an octave."""
FOLLOWS, STRAYS = 0.6, 0.3
"""The share of a trace along which a right candidate runs, and under which a wrong one does."""
SHARP, BLURRED = 2.0, 4.0
"""Spreads in columns. A blurred trace is left to a coarser scale, lest its grain be reported."""


@dataclass(frozen=True)
class Lessons:
    """One row for each candidate. NaN stands where any answer will do."""

    patches: Array
    context: Array
    is_whistler: Array
    presence: Array
    offsets: Array
    spreads: Array

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def band_snr_db(whistler: Whistler, seconds: float) -> Array:
    """In each band; very low where the trace falls outside the scene."""
    arrival_s = whistler.arrival_s(BAND_HZ)
    snr_db = np.interp(BAND_HZ, GRID_HZ, whistler.snr_db)
    return np.where((arrival_s > 0) & (arrival_s < seconds), snr_db, -99)


def is_clear(whistler: Whistler, seconds: float) -> bool:
    return bool(
        (band_snr_db(whistler, seconds) > CLEAR_DB).sum() >= CLEAR_BANDS
        and whistler.curve.dispersion_sqrt_s < DISPERSIONS_SQRT_S[1]
    )


def lessons_from(scene: Scene) -> Lessons:
    seconds = scene.samples.shape[1] / scene.rate_hz
    candidates = find_candidates(spectrograms(scene.samples), 0, seconds)
    count = len(candidates.patches)
    lessons = Lessons(
        candidates.patches.astype(np.float16),
        candidates.context.astype(np.float16),
        np.zeros(count, np.float32),
        np.full((count, ROWS), np.nan, np.float32),
        np.full((count, ROWS), np.nan, np.float32),
        np.full(count, np.nan, np.float32),
    )
    if scene.whistlers:
        _answer(lessons, candidates, scene.whistlers, seconds)
    return lessons


def _answer(
    lessons: Lessons, candidates: Candidates, whistlers: list[Whistler], seconds: float
) -> None:
    arrival_s = np.array([each.arrival_s(BAND_HZ) for each in whistlers])
    snr_db = np.array([band_snr_db(each, seconds) for each in whistlers])
    spread_s = np.array([each.spread_s for each in whistlers])
    clear = np.array([is_clear(each, seconds) for each in whistlers])
    weights = np.clip(snr_db + 3, 0, 12)
    crossing_s = abs(np.gradient(arrival_s, axis=1))
    for n, hop_s in enumerate(candidates.hop_s):
        offsets, spreads = (arrival_s - candidates.arrival_s[n]) / hop_s, spread_s / hop_s
        misses = abs(offsets) / (2.5 + 1.5 * spreads[:, None] + 0.5 * crossing_s / hop_s)
        shares = ((misses < 1) * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 60)
        coarsest = hop_s == DIFFUSE.hop_s
        shares *= coarsest | (spreads < BLURRED)
        if shares.max() < STRAYS:
            continue
        # Of the traces that the candidate follows, it stands for the nearest and strongest.
        nearness = (np.maximum(0, 1 - misses / 2) * np.maximum(snr_db + 3, 0)).sum(axis=1)
        best = (nearness * (shares >= min(FOLLOWS, shares.max()))).argmax()
        right = clear[best] and shares[best] >= FOLLOWS and (coarsest or spreads[best] < SHARP)
        lessons.is_whistler[n] = 1 if right else np.nan
        in_view = abs(to_rows(offsets[best])) < COLUMNS / 2 - 2
        lessons.presence[n] = to_rows(snr_db[best] > VISIBLE_DB) * in_view
        lessons.offsets[n] = np.where(lessons.presence[n] > 0.4, to_rows(offsets[best]), np.nan)
        lessons.spreads[n] = spreads[best]
