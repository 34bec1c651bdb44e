from collections.abc import Iterator

import numpy as np

import fieldear
from fieldear import Block, Source, hookimpl
from fieldear.toolkit.clock import SampleClock


class RawPipe(Source):
    """16-bit mono samples from a named pipe."""

    name = "raw_pipe"

    class Settings(fieldear.Settings):
        path: fieldear.ConfigPath
        sample_rate: int = 8000

    def blocks(self) -> Iterator[Block]:
        rate_hz = self.settings.sample_rate
        clock = SampleClock(rate_hz)
        with self.settings.path.open("rb") as pipe:
            while data := pipe.read(2 * (rate_hz // 10)):
                yield from clock.feed(np.frombuffer(data, "<i2")[None] / 32768)
        yield from clock.flush()
        raise fieldear.SourceError("the writer closed the pipe")


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [RawPipe]
