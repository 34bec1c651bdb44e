"""Teaches the default method a station's own false alarms and whistlers, without torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldear import Array
from fieldear.training import Example
from fieldear_whistler.features import RATE_HZ, spectrograms
from fieldear_whistler.search import find_candidates
from fieldear_whistler.site import Correction
from fieldear_whistler.train.pieces import pieces
from fieldear_whistler.verdicts import Judge, describe

NEAR_MISS = 6
"""Candidates further than this below the threshold, in logits, need no teaching."""
MARGIN = 5
"""How far below the threshold a false alarm is pushed."""
TRIMS = (0, 107, 389)
"""Each clip is judged with this many samples cut off, as a sound's timing sways the verdict."""
REACHES = (0.5, 0.3, 0.7)
"""A Gaussian's width in band, slope and look, as shares of their spread among all whistlers."""
OWN_WEIGHT = 10
"""Of one of the station's candidates, against a simulated one."""
MAX_CENTRES = 300
RIDGE = 0.1


@dataclass(frozen=True)
class Judged:
    """Candidates that came near the threshold or passed it."""

    excess: Array
    """Logits above the threshold."""
    parts: tuple[Array, ...]
    """As `describe` gives them."""

    @property
    def descriptors(self) -> Array:
        return np.hstack(self.parts)


def judged(judge: Judge, least_logit: float, stretches: Iterable[Array]) -> Judged | None:
    found = []
    for samples in stretches:
        candidates = find_candidates(spectrograms(samples), 0, samples.shape[1] / RATE_HZ)
        if len(candidates.patches):
            verdicts = judge(candidates)
            excess = verdicts.logits - least_logit
            rows = excess > -NEAR_MISS
            if rows.any():
                found.append([each[rows] for each in (excess, *describe(candidates, verdicts))])
    if not found:
        return None
    excess, *parts = map(np.concatenate, zip(*found, strict=True))
    return Judged(excess, tuple(parts))


def stretches_of(example: Example) -> Iterable[Array]:
    for _, samples in pieces(example, RATE_HZ):
        yield from (samples[:, trim:] for trim in TRIMS if samples.shape[1] > trim + RATE_HZ / 25)


def fit_correction(
    backgrounds: Sequence[Judged], whistlers: Sequence[Judged], simulated: Judged
) -> Correction | None:
    """Ridge regression: move the station's own verdicts, and hold the simulated ones still."""
    own = [(each.descriptors, np.minimum(0, -each.excess - MARGIN)) for each in backgrounds]
    for each in whistlers:
        # The label says only that the recording holds a whistler, so its best candidate is one.
        rows = each.excess >= min(0, each.excess.max())
        own.append((each.descriptors[rows], np.maximum(0, 1 - each.excess[rows])))
    if not any(changes.any() for _, changes in own):
        return None
    points, changes = map(np.concatenate, zip(*own, strict=True))
    scales = np.concatenate(
        [
            np.full(part.shape[1], reach * np.sqrt(part.var(axis=0).sum()))
            for part, reach in zip(simulated.parts, REACHES, strict=True)
        ]
    )
    centres = _spread_out(points[np.argsort(-abs(changes))] / scales, MAX_CENTRES)
    correction = Correction(scales, centres, np.zeros(len(centres)))
    near_own, near_simulated = map(correction.nearness, (points, simulated.descriptors))
    normal = OWN_WEIGHT * near_own.T @ near_own + near_simulated.T @ near_simulated
    normal += RIDGE * np.eye(len(centres))
    return replace(correction, heights=np.linalg.solve(normal, OWN_WEIGHT * near_own.T @ changes))


def _spread_out(points: Array, most: int) -> Array:
    """The first point, and then each time the one that is furthest from those taken."""
    taken, distances = [0], np.full(len(points), np.inf)
    while len(taken) < min(most, len(points)):
        distances = np.minimum(distances, ((points - points[taken[-1]]) ** 2).sum(axis=1))
        taken.append(int(distances.argmax()))
    return points[taken]
