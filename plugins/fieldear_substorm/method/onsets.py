"""Scores a stream of units, picks the peaks, and narrows each to one frame and one place."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldear import Array, FieldearError
from fieldear.toolkit.model import Model
from fieldear_substorm.method.site import Site
from fieldear_substorm.method.sky import LAGS, SKY_FEATURES
from fieldear_substorm.method.units import CONTEXT, MAP_CHANNELS, MAP_STRIDE, Kind, Unit
from fieldear_substorm.paper import CELL_DEG, CELL_H, GRID_SHAPE, blur, cell_centres

ONSET = "onset"
SURE_SCORE = 0.9
MUCH_BRIGHTER = 3
FIRST_LAG = 2
"""Sooner than this, a camera's network cannot tell an onset from a pseudo-breakup."""
BEGUN_SINCE = 0.7
"""A camera's onset is dated so early that it lies in or after that step with this probability.

A breakup brightens in several pushes, and the first is its onset.
"""
RARER = 1.5
"""The odds of a camera's onset are divided by this: a night has fewer than the training clips."""
DOUBT_STEPS = 3
"""A camera's doubtful peak waits this long for a higher one: it may be a pseudo-breakup."""

SEARCH_DEG_H = {"local": (2.5, 0.8), "paper": (20.0, 6.4)}
"""How far from the activation's centre the bright spot is sought.

The paper's map is taught no places, so it marks only a wide region, often poleward of the spot.
"""
SPOT_SHARE = 0.5
"""The spot is whatever brightened by this share of the most."""
BEGUN_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Scored:
    unit: Unit
    before: Unit
    after: Sequence[Unit]
    score: float
    """How likely it is that a substorm began between `before` and `unit`."""
    activation: Array
    """Logits on a coarse map: where."""
    is_final: bool = False
    """Nothing is gained by waiting to see whether the next step scores higher."""

    @property
    def light_gained(self) -> float:
        rise = self.after[-1].picture.coarse - self.before.picture.coarse
        return float(np.nansum(np.maximum(rise, 0)))


class Scorer:
    """Each unit passes the network once.

    The two-stream network scores the unit of `CONTEXT` steps ago. A camera's own network, which a
    model may lack, says itself which of the last units it scores.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sky = model.card.extra.get("sky")
        if self._sky and self._sky["features"] != SKY_FEATURES:
            raise FieldearError(f"the features of {model.path} differ from the code's; retrain it")
        self._units: deque[Unit] = deque(maxlen=LAGS + 1)
        self._history = np.empty(0)

    def suited(self, site: Site) -> Site | None:
        """What to give a `UnitMaker` for this model."""
        return site if self._sky else None

    def refuse_unknown(self, kind: Kind) -> None:
        if kind not in self._model.card.extra["kinds"]:
            having = "with" if kind == "sky" else "without"
            raise FieldearError(
                f"this model (method '{self._model.card.method}') knows only images {having} "
                "mlat and mlt; the default method takes both kinds"
            )

    def feed(self, unit: Unit) -> Scored | None:
        sky = self._sky if unit.picture.kind == "sky" else None
        if unit.first:
            self.refuse_unknown(unit.picture.kind)
            self._units.clear()
            rows, columns = (size // MAP_STRIDE for size in unit.image.shape[1:])
            shape = sky["history"] if sky else (2 * CONTEXT, MAP_CHANNELS, rows, columns)
            self._history = np.zeros(shape, np.float32)
        self._units.append(unit)
        self._history, score, activation = self._model.run(
            image=unit.image[None],
            flow=unit.flow[None],
            history=self._history,
            sky=np.array(unit.picture.kind == "sky"),
        )
        if len(self._units) < CONTEXT + 2:
            return None
        lag = CONTEXT
        if sky:
            earliest = np.searchsorted(score.cumsum(), BEGUN_SINCE * score.sum())
            lag = int(np.clip(earliest, FIRST_LAG, len(self._units) - 2))
            score = score[FIRST_LAG:].sum().clip(max=1)
            score /= score + RARER * (1 - score)
        before, middle, *after = list(self._units)[-lag - 2 :]
        is_final = bool(sky and score >= SURE_SCORE)
        return Scored(middle, before, after, score.item(), activation[0], is_final)


class PeakPicker:
    """A peak over the threshold is an onset, unless it belongs to the last one's expansion."""

    def __init__(self, threshold: float, separation_s: float) -> None:
        self._threshold, self._separation_s = threshold, separation_s
        self._rising: Scored | None = None
        self._last: Scored | None = None
        self._steps_to_wait = 0

    def feed(self, scored: Scored) -> Scored | None:
        if self._rising and scored.score <= self._rising.score:
            self._steps_to_wait -= 1
            return self.finish() if self._steps_to_wait < 0 else None
        if scored.score > self._threshold and self._stands_apart(scored):
            self._rising = scored
            self._steps_to_wait = DOUBT_STEPS if scored.unit.picture.kind == "sky" else 0
        return self.finish() if scored.is_final else None

    def finish(self) -> Scored | None:
        peak, self._rising = self._rising, None
        self._last = peak or self._last
        return peak

    def _stands_apart(self, scored: Scored) -> bool:
        if (last := self._last) is None:
            return True
        # A doubtful or faint onset may have been a pseudo-breakup, and must not hide the real one.
        outdoes = (
            last.score < SURE_SCORE <= scored.score
            or scored.light_gained > MUCH_BRIGHTER * last.light_gained
        )
        apart_s = abs(scored.unit.picture.time - last.unit.picture.time)
        return apart_s >= (self._separation_s / 2 if outdoes else self._separation_s)


def onset_time(peak: Scored) -> float:
    """The first frame from which the spot stays lit, in the peak's step or the next.

    To a camera the spot grows for minutes, so its onset is never later than the peak's step.
    """
    before, following = peak.before.picture.coarse, peak.after[0].picture
    rise = np.nan_to_num(following.coarse - before).astype(np.float64)
    spot = _brightest(rise)
    frames = [*peak.unit.between, (peak.unit.picture.time, peak.unit.picture.coarse)]
    onset = following.time
    for time, picture in reversed([*frames, *peak.after[0].between]):
        if np.nansum((picture - before) * spot) < BEGUN_SHARE * np.sum(rise * spot):
            break
        onset = time
    return min(onset, peak.unit.picture.time) if following.kind == "sky" else onset


def onset_place(peak: Scored, time: float, method: str) -> tuple[float, float]:
    """At the onset's time: degrees from the equator, and hours from 18 to 30.

    As in the paper, the activation map finds the region, and the brightest cells in it the spot.
    """
    near_deg, near_h = _activation_centre(peak.activation)
    mlat, mlt = cell_centres(GRID_SHAPE)
    search_deg, search_h = SEARCH_DEG_H[method]
    distances = ((mlat[:, None] - near_deg) / search_deg) ** 2 + ((mlt - near_h) / search_h) ** 2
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
