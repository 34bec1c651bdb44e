"""Runs the network over a stream of units, and picks the peaks of its score."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldear import Array, FieldearError
from fieldear.toolkit.model import Model
from fieldear_substorm.features import CONTEXT, MAP_CHANNELS, MAP_STRIDE, Kind, Unit

SURE_SCORE = 0.9
MUCH_BRIGHTER = 3


@dataclass(frozen=True, eq=False)
class Scored:
    unit: Unit
    before: Unit
    after: Sequence[Unit]
    score: float
    """How likely it is that a substorm began between `before` and `unit`."""
    activation: Array
    """Logits on a coarse map: where."""

    @property
    def light_gained(self) -> float:
        rise = self.after[-1].picture.coarse - self.before.picture.coarse
        return float(np.nansum(np.maximum(rise, 0)))


class Scorer:
    """Each unit passes the two streams once. Its score comes `CONTEXT` units later."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._units: deque[Unit] = deque(maxlen=CONTEXT + 2)
        self._history = np.empty(0)

    def refuse_unknown(self, kind: Kind) -> None:
        if kind not in self._model.card.extra["kinds"]:
            having = "with" if kind == "sky" else "without"
            raise FieldearError(
                f"this model (method '{self._model.card.method}') knows only images {having} "
                "mlat and mlt; the default method takes both kinds"
            )

    def feed(self, unit: Unit) -> Scored | None:
        if unit.first:
            self.refuse_unknown(unit.picture.kind)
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
        before, middle, *after = self._units
        return Scored(middle, before, after, score.item(), activation[0])


class PeakPicker:
    """A peak over the threshold is an onset, unless it belongs to the last one's expansion."""

    def __init__(self, threshold: float, separation_s: float) -> None:
        self._threshold, self._separation_s = threshold, separation_s
        self._rising: Scored | None = None
        self._last: Scored | None = None

    def feed(self, scored: Scored) -> Scored | None:
        if self._rising and scored.score <= self._rising.score:
            return self.finish()
        if scored.score > self._threshold and self._stands_apart(scored):
            self._rising = scored
        return None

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
