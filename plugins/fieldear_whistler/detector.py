"""The whistler detector."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

import fieldear
from fieldear import Block, ConfigPath, Detection, Detector, Event, Panel, Window
from fieldear.toolkit.model import Model
from fieldear_whistler import finder, paper, view
from fieldear_whistler.features import RATE_HZ

if TYPE_CHECKING:
    from fieldear.training import Trainer

FEATURES = {"traces": finder.FEATURES, "paper": paper.FEATURES}
SHIPPED = {
    "traces": Path(__file__).with_name("model.onnx"),
    "paper": Path(__file__).with_name("paper.onnx"),
}


class WhistlerDetector(Detector):
    """Lightning whistlers in VLF radio: one event a trace, with its dispersion."""

    name = "whistler"
    demo_speed = 2
    min_sample_rate = RATE_HZ
    clip_s = 8.0
    patience_s = 0.5

    class Settings(fieldear.Settings):
        method: Literal["traces", "paper"] | None = None
        """By default the model's own, which for the shipped model is `traces`."""
        model: ConfigPath | None = None
        threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
        """The least confidence that makes an event; by default the model's own."""

    settings: Settings

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        asked = self.settings.method
        self.model_path = self.settings.model or SHIPPED[asked or "traces"]
        self.model = Model(
            self.model_path, self.name, {asked: FEATURES[asked]} if asked else FEATURES
        )
        self.model_id = self.model.id
        threshold = self.threshold = self.settings.threshold or self.model.card.extra["threshold"]
        kind = paper.ClipClassifier if self.model.card.method == "paper" else finder.TraceFinder
        method = self._method = kind(self.model, threshold)
        self.sample_rate, self.window_s = method.sample_rate, method.window_s
        self.merge_gap_s, self.lag_s = method.merge_gap_s, method.lag_s

    def detect(self, window: Window) -> list[Detection]:
        found = self._method.detect(window)
        self.score = self._method.score
        return found

    def finish(self) -> list[Detection]:
        return self._method.finish()

    def view(self, blocks: Iterable[Block], events: Sequence[Event]) -> list[Panel]:
        return [view.panel(blocks, events)]

    @classmethod
    def simulate(cls, seed: int) -> Iterator[Block]:
        from fieldear_whistler.simulate import demo

        return demo(seed)

    @classmethod
    def trainer(cls) -> "type[Trainer]":
        from fieldear_whistler.train.trainer import WhistlerTrainer

        return WhistlerTrainer
