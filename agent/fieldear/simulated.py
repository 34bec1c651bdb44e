"""The `simulated` source: a detector's own simulator in place of a sensor."""

import time
from collections.abc import Iterator
from dataclasses import replace

from pydantic import NonNegativeFloat

import fieldear
from fieldear import Block, Source, find_detector, hookimpl
from fieldear.toolkit.playback import paced


class Simulated(Source):
    """Plays a detector's simulator."""

    name = "simulated"
    live = False
    stall_s = None

    class Settings(fieldear.Settings):
        detector: str
        seed: int = 0
        speed: NonNegativeFloat = 1

    settings: Settings

    def blocks(self) -> Iterator[Block]:
        detector = find_detector(self.settings.detector)
        began = time.time()
        for block in paced(detector.simulate(self.settings.seed), self.settings.speed):
            # Its events say so: a simulated alert must never pass for a real one.
            meta = {**block.meta, "details": {**block.meta.get("details", {}), "simulated": True}}
            yield replace(block, start=began + block.start, clock="recording", meta=meta)


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [Simulated]
