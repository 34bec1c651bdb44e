"""The whistler detector."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

import fieldear
from fieldear import Block, ConfigPath, Detection, Detector, Window
from fieldear.toolkit.model import Model
from fieldear_whistler import finder
from fieldear_whistler.features import RATE_HZ


class WhistlerDetector(Detector):
    """Lightning whistlers in VLF radio: one event a trace, with its dispersion."""

    name = "whistler"
    demo_speed = 2
    min_sample_rate = RATE_HZ
    lead_in_s = 2.0
    clip_s = 8.0

    class Settings(fieldear.Settings):
        model: ConfigPath | None = None
        threshold: Annotated[float, Field(gt=0, lt=1)] | None = None

    settings: Settings

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        path = self.settings.model or Path(__file__).with_name("model.onnx")
        model = Model(path, self.name, {"traces": finder.FEATURES})
        self.model_id = model.id
        self.threshold = self.settings.threshold or model.card.extra["threshold"]
        self._method = method = finder.TraceFinder(model, self.threshold)
        self.sample_rate, self.merge_gap_s = method.sample_rate, method.merge_gap_s
        self.window_s, self.hop_s, self.lag_s = method.window_s, method.hop_s, method.lag_s

    def detect(self, window: Window) -> list[Detection]:
        found = self._method.detect(window)
        self.score = self._method.score
        return found

    def finish(self) -> list[Detection]:
        return self._method.finish()

    @classmethod
    def simulate(cls, seed: int) -> Iterator[Block]:
        from fieldear_whistler.simulate import demo

        return demo(seed)
