"""The recent past of a stream, from which clips are cut."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fieldear.api.blocks import Block

MAX_BYTES = 64 * 2**20
PACKED_FROM_HZ = 8_000


def weight(block: Block) -> int:
    """About how many bytes a block takes."""
    arrays = (block.samples, *block.meta.values())
    return 1_000 + sum(getattr(each, "nbytes", 0) for each in arrays)


class Kept:
    """A block as it is remembered.

    Audio is most of a station's memory, so it is held in 16 bits below each block's peak. That is
    exact for a 16-bit converter; for any other the error is 90 dB under the peak.
    """

    def __init__(self, block: Block) -> None:
        self.start, self.end, self.gap = block.start, block.end, block.gap
        self.channels = block.channels
        self._block, self._packed, self._step = block, np.empty(0, np.int16), 0.0
        if block.rate_hz >= PACKED_FROM_HZ:
            peak = max(block.samples.max() * 32_768 / 32_767.25, -block.samples.min(), 1e-30)
            self._step = 2.0 ** (math.ceil(math.log2(peak)) - 15)
            self._packed = np.rint(block.samples / self._step).astype(np.int16)
            self._block = replace(block, samples=np.empty((len(block.samples), 0)))
        self.bytes = weight(self._block) + self._packed.nbytes

    def block(self) -> Block:
        if not self._step:
            return self._block
        return replace(self._block, samples=self._packed * np.float32(self._step))


class History:
    """One unbroken run. Two Histories of one stream share their memory."""

    def __init__(self, keep_s: float) -> None:
        self.keep_s = keep_s
        self._kept: deque[Kept] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, new: Kept, *, gap: bool = False) -> None:
        with self._lock:
            kept = self._kept
            if gap or new.gap or (kept and new.channels != kept[-1].channels):
                kept.clear()
                self._bytes = 0
            kept.append(new)
            self._bytes += new.bytes
            while len(kept) > 1 and (
                self._bytes > MAX_BYTES or kept[0].end < new.start - self.keep_s
            ):
                self._bytes -= kept.popleft().bytes

    def cut(self, start: float = -math.inf, end: float = math.inf) -> "Excerpt":
        with self._lock:
            kept = [each for each in self._kept if each.end >= start and each.start <= end]
        return Excerpt(kept, start, end)


class Excerpt(NamedTuple):
    """A stretch of a History. It takes no memory of its own until it is read."""

    kept: list[Kept]
    start: float
    end: float

    def blocks(self) -> Iterator[Block]:
        for block in map(Kept.block, self.kept):
            if not block.is_image:
                first = round(max(0, self.start - block.start) * block.rate_hz)
                last = round((min(self.end, block.end) - block.start) * block.rate_hz)
                start = block.start + first / block.rate_hz
                block = replace(block, samples=block.samples[:, first:last], start=start)
            if block.samples.size:
                yield block
