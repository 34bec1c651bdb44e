"""Runs the network over a stream of units, and picks the peaks of its score."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from fieldear import Array, FieldearError
from fieldear.toolkit.model import Model
from fieldear_substorm.features import CONTEXT, MAP_CHANNELS, MAP_STRIDE, Unit


@dataclass(frozen=True, eq=False)
class Scored:
    unit: Unit
    before: Unit
    score: float
    """How likely it is that a substorm began between the two."""
    activation: Array
    """Logits on a coarse map: where."""


class Scorer:
    """Each unit passes the two streams once. Its score comes `CONTEXT` units later."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._units: deque[Unit] = deque(maxlen=CONTEXT + 2)
        self._history = np.empty(0)

    def feed(self, unit: Unit) -> Scored | None:
        kinds = self._model.card.extra["kinds"]
        if unit.picture.kind not in kinds:
            having = "with" if unit.picture.kind == "sky" else "without"
            raise FieldearError(
                f"this model (method '{self._model.card.method}') knows only images {having} "
                "mlat and mlt; the default method takes both kinds"
            )
        if unit.first:
            self._units.clear()
            rows, columns = (size // MAP_STRIDE for size in unit.image.shape[1:])
            self._history = np.zeros((2 * CONTEXT, MAP_CHANNELS, rows, columns), np.float32)
        self._units.append(unit)
        self._history, score, activation = self._model.run(
            image=unit.image[None],
            flow=unit.flow[None],
            history=self._history,
            sky=np.array(unit.picture.kind == "sky"),
        )
        if len(self._units) < CONTEXT + 2:
            return None
        return Scored(self._units[1], self._units[0], score.item(), activation[0])


class PeakPicker:
    """A peak over the threshold is an onset, unless it belongs to the last one's expansion."""

    def __init__(self, threshold: float, separation_s: float) -> None:
        self._threshold, self._separation_s = threshold, separation_s
        self._rising: Scored | None = None
        self._last_onset = -np.inf

    def feed(self, scored: Scored) -> Scored | None:
        if self._rising and scored.score <= self._rising.score:
            return self.finish()
        apart_s = abs(scored.unit.picture.time - self._last_onset)
        if scored.score > self._threshold and apart_s >= self._separation_s:
            self._rising = scored
        return None

    def finish(self) -> Scored | None:
        peak, self._rising = self._rising, None
        if peak:
            self._last_onset = peak.unit.picture.time
        return peak
