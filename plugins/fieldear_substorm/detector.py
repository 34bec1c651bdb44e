"""The substorm detector."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from fieldear import Block, Detection, Event, Panel, Window
from fieldear.toolkit.model import ModelDetector
from fieldear_substorm.method.onsets import (
    ONSET,
    PeakPicker,
    Scored,
    Scorer,
    onset_place,
    onset_time,
)
from fieldear_substorm.method.site import Site
from fieldear_substorm.method.units import CONTEXT, FEATURES, MAX_STEP_S, UnitMaker

if TYPE_CHECKING:
    from fieldear.training import Trainer

SLOWEST_CADENCE_S = 200.0
NOTICE_AFTER_FRAMES = 4


class SubstormDetector(ModelDetector):
    """Auroral substorm onsets, from a satellite's imager or an all-sky camera."""

    name = "substorm"
    takes = "image"
    methods: ClassVar = {"local": FEATURES, "paper": FEATURES}
    shipped_in = Path(__file__).parent
    demo_speed = 150
    memory_version = 1
    merge_gap_s = None
    lead_in_s = 600.0
    # No `lag_s`: an event ends at the frame that confirms it, and its evidence needs no later one.
    clip_s = (CONTEXT + 2) * MAX_STEP_S

    class Settings(ModelDetector.Settings):
        method: Literal["local", "paper"] | None = None
        min_separation_s: float = Field(default=1_200, ge=0)
        """A brightening this soon after an onset is part of its expansion."""

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self._scorer, self._site = Scorer(self.model), Site()
        self._maker = UnitMaker(self._scorer.suited(self._site))
        self._peaks = PeakPicker(self.threshold, self.settings.min_separation_s)
        self._latest: float | None = None
        self._slow_frames = 0
        self._scored_to = 0.0
        """The time of the last frame that the network saw."""
        self._unused_since: float | None = None

    def detect(self, window: Window) -> list[Detection]:
        slow = self._latest is not None and window.start - self._latest > SLOWEST_CADENCE_S
        self._slow_frames, self._latest = (self._slow_frames + 1) * slow, window.start
        if not (unit := self._maker.feed(window)):
            self._unused_since = self._unused_since or window.start
            return []
        self._unused_since = None
        found = self._report(self._peaks.finish()) if unit.first else []
        if self.learning and unit.picture.kind == "sky" and not unit.first:
            self._site.observe(unit.picture.fine, window.start - self._scored_to)
        self._scored_to = window.start
        if scored := self._scorer.feed(unit):
            self.score = scored.score
            found += self._report(self._peaks.feed(scored))
        return found

    def finish(self) -> list[Detection]:
        self._maker = UnitMaker(self._scorer.suited(self._site))
        return self._report(self._peaks.finish())

    def remember(self) -> Any:
        return self._site.remember()

    def recall(self, memory: Any) -> None:
        self._site.recall(memory)

    def learnt(self) -> list[str]:
        return self._site.learnt()

    def notices(self) -> list[str]:
        return super().notices() + self._frame_notices()

    def _frame_notices(self) -> list[str]:
        if self._latest is None:
            return []
        if self._unused_since and self._latest - self._unused_since > MAX_STEP_S:
            return ["the frames show too little of the night side above 50 degrees to be judged"]
        if self._slow_frames >= NOTICE_AFTER_FRAMES:
            return ["the frames are more than 3 minutes apart, so onsets will be missed"]
        if self.score is None:
            needed = f"{CONTEXT + 2} frames over at least 7 minutes"
            return [f"nothing is judged until there are {needed}"]
        return []

    def view(self, blocks: Iterable[Block], events: Sequence[Event]) -> list[Panel]:
        from fieldear_substorm.view import panels

        return panels(blocks, events, Scorer(self.model), self._site, self.threshold)

    @classmethod
    def simulate(cls, seed: int) -> Iterator[Block]:
        from fieldear_substorm.simulate import demo

        return demo(seed)

    @classmethod
    def trainer(cls) -> "type[Trainer]":
        from fieldear_substorm.train.trainer import SubstormTrainer

        return SubstormTrainer

    def _report(self, peak: Scored | None) -> list[Detection]:
        if peak is None:
            return []
        time, details = onset_time(peak), {}
        if peak.unit.picture.kind == "oval":
            mlat_deg, mlt_h = onset_place(peak, time, self.model.card.method)
            details = {"mlt_h": round(round(mlt_h, 2) % 24, 2), "mlat_deg": round(mlat_deg, 1)}
        return [Detection(ONSET, peak.score, details, time, self._scored_to)]
