"""The whistler detector."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from fieldear import Block, Detection, Event, Panel, Window
from fieldear.toolkit.model import ModelDetector
from fieldear_whistler import paper, view
from fieldear_whistler.method import finder
from fieldear_whistler.method.features import RATE_HZ

if TYPE_CHECKING:
    from fieldear.training import Trainer


class WhistlerDetector(ModelDetector):
    """Lightning whistlers in VLF radio: one event a trace, with its dispersion."""

    name = "whistler"
    methods: ClassVar = {"traces": finder.FEATURES, "paper": paper.FEATURES}
    shipped_in = Path(__file__).parent
    demo_speed = 2
    min_sample_rate = RATE_HZ
    verdict_s = 1.0  # About the length of a trace.
    lead_in_s = finder.LEAD_IN_S
    clip_s = 8.0

    class Settings(ModelDetector.Settings):
        method: Literal["traces", "paper"] | None = None

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        kind = paper.ClipClassifier if self.method == "paper" else finder.TraceFinder
        method = self._finder = kind(self.model, self.threshold)
        self.sample_rate, self.window_s = method.sample_rate, method.window_s
        self.min_window_s, self.patience_s = method.min_window_s, method.patience_s
        self.merge_gap_s, self.lag_s = method.merge_gap_s, method.lag_s

    def detect(self, window: Window) -> list[Detection]:
        found = self._finder.detect(window)
        self.score = self._finder.score
        return found

    def finish(self) -> list[Detection]:
        return self._finder.finish()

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
