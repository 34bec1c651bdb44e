"""Cuts Blocks into the windows that the detector would get, for training and for figures."""

from collections.abc import Iterable, Iterator

import numpy as np

from fieldear import Array, Block, Window
from fieldear.toolkit.resample import Resampler


class Cutter:
    def __init__(self, rate_hz: float, window_s: float, hop_s: float) -> None:
        self._rate_hz = rate_hz
        self._length, self._hop = round(window_s * rate_hz), round(hop_s * rate_hz)
        self._first: Block | None = None
        """The block that began this unbroken run."""

    def all(self, blocks: Iterable[Block]) -> Iterator[Window]:
        for block in blocks:
            yield from self.feed(block)
        yield from self.finish()

    def feed(self, block: Block) -> Iterator[Window]:
        if block.gap:
            yield from self.finish()
        if self._first is None:
            self._first, self._start = block, block.start
            self._resampler = Resampler(block.rate_hz, self._rate_hz)
            self._held = block.samples[:, :0]
        yield from self._cut(self._resampler.feed(block.samples), self._first)

    def finish(self) -> Iterator[Window]:
        first, self._first = self._first, None
        if first:
            yield from self._cut(self._resampler.finish(), first)

    def _cut(self, samples: Array, first: Block) -> Iterator[Window]:
        if samples.size:
            self._held = np.concatenate([self._held, samples], axis=1)
        while self._held.shape[1] >= self._length:
            piece = self._held[:, : self._length]
            yield Window(piece, self._start, self._rate_hz, unit=first.unit, meta=first.meta)
            self._held = self._held[:, self._hop :]
            self._start += self._hop / self._rate_hz
