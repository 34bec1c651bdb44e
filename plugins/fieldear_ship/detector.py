"""The ship detector: a verdict every 2 s on the last 4 s, and one event for each passage."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

import fieldear
from fieldear import (
    FULL_SCALE,
    Block,
    ConfigPath,
    Detection,
    Detector,
    Event,
    Panel,
    Window,
)
from fieldear.toolkit.model import Model
from fieldear_ship import features, levels, paper, passage
from fieldear_ship.channels import hydrophone, is_dead
from fieldear_ship.lofar import RATE_HZ, WINDOW_S
from fieldear_ship.passage import Tracker, Verdict

if TYPE_CHECKING:
    from fieldear.training import Trainer

Method = Literal["sonar", "paper"]
FEATURES: dict[str, Mapping[str, Any]] = {"sonar": features.SETTINGS, "paper": paper.SETTINGS}
SHIPPED = {
    "sonar": Path(__file__).with_name("model.onnx"),
    "paper": Path(__file__).with_name("paper.onnx"),
}
PIECE_S = 0.5
"""The detector gathers its own windows, so that a clip is judged to its last half second."""
PIECES = round(WINDOW_S / PIECE_S)
HOP_PIECES = PIECES // 2


class ShipDetector(Detector):
    """Vessels on a hydrophone."""

    name = "ship"
    sample_rate = RATE_HZ
    window_s = PIECE_S
    merge_gap_s = passage.GAP_S
    lag_s = WINDOW_S + passage.MAX_WAITING * HOP_PIECES * PIECE_S
    patience_s = 1.0
    clip_s = 30.0
    demo_speed = 4

    class Settings(fieldear.Settings):
        method: Method | None = None
        """By default that of `model`, or else `sonar`."""
        model: ConfigPath | None = None
        threshold: float = Field(0.5, gt=0, lt=1)
        channel: PositiveInt | None = None
        """Counted from 1. By default the loudest."""
        sensitivity_db: float | None = Field(None, ge=-260, le=-60)
        """The hydrophone's, in dB re 1 V/uPa."""
        gain_db: float = Field(0, ge=-60, le=120)
        """Of everything between the hydrophone and the converter."""
        full_scale_v: PositiveFloat = 1.0
        """The converter's peak input."""

    settings: Settings
    threshold: float

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        method = self.settings.method
        accepted = {name: each for name, each in FEATURES.items() if method in (None, name)}
        self._model = Model(self.settings.model or SHIPPED[method or "sonar"], self.name, accepted)
        self.model_id = self._model.id
        self.threshold = self.settings.threshold
        self._pieces: deque[Window] = deque(maxlen=PIECES)
        self._unjudged = 0
        self._tracker: Tracker | None = None
        self._unit = FULL_SCALE

    def detect(self, window: Window) -> list[Detection]:
        self._unit = window.unit
        if is_dead(hydrophone(window.samples, self.settings.channel)):
            self.score = 0
            return self.finish()
        self._pieces.append(window)
        self._unjudged += 1
        return self._judge() if self._unjudged >= HOP_PIECES else []

    def finish(self) -> list[Detection]:
        found = self._judge() if self._unjudged else []
        if self._tracker:
            found += self._tracker.finish()
        self._pieces.clear()
        self._unjudged, self._tracker = 0, None
        return found

    def _judge(self) -> list[Detection]:
        if len(self._pieces) < PIECES:
            return []
        self._unjudged = 0
        channels = np.concatenate([piece.samples for piece in self._pieces], axis=1)
        samples = hydrophone(channels, self.settings.channel)
        measures = features.measure(samples)
        labels = self._model.card.labels
        self.score, shares = 0.0, np.zeros(len(labels))
        if measures.is_mechanical:
            is_paper = self._model.card.method == "paper"
            described = paper.describe(samples) if is_paper else measures.vector
            vessel, classes = self._model.run(features=described[None].astype(np.float32))
            self.score, shares = min(vessel.item(), 1.0), classes[0].astype(float)
        self._tracker = self._tracker or Tracker(
            labels, self.threshold, self._to_upa_db(), self._unit == FULL_SCALE
        )
        verdict = Verdict(self._pieces[0].start, self.score, shares, samples, measures)
        return self._tracker.add(verdict)

    def _to_upa_db(self) -> float | None:
        """What turns a level re one unit of the samples into one re 1 uPa."""
        settings = self.settings
        if self._unit == "Pa":
            return levels.PASCAL_DB
        if self._unit != FULL_SCALE or settings.sensitivity_db is None:
            return None
        return 20 * np.log10(settings.full_scale_v) - settings.gain_db - settings.sensitivity_db

    def merge(self, event: Event, detection: Detection) -> Mapping[str, Any]:
        """Each detection describes the whole passage so far."""
        return detection.details

    def notices(self) -> list[str]:
        if self.settings.sensitivity_db is not None and self._to_upa_db() is None:
            return [f"sensitivity_db is not used: the source gives {self._unit}, not audio or Pa"]
        return []

    def view(self, blocks: Iterable[Block], events: Sequence[Event]) -> list[Panel]:
        from fieldear_ship.view import panels

        return panels(blocks, events, self.settings.channel)

    @classmethod
    def simulate(cls, seed: int) -> Iterator[Block]:
        from fieldear_ship.simulate import shipping_lane

        return shipping_lane(seed)

    @classmethod
    def trainer(cls) -> "type[Trainer]":
        from fieldear_ship.train import ShipTrainer

        return ShipTrainer
