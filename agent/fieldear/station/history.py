"""The recent past of a stream, from which clips are cut."""

import math
import threading
from collections import deque
from dataclasses import replace

from fieldear.api.blocks import Block
from fieldear.station.inbox import weight

MAX_BYTES = 64 * 2**20


class History:
    """One unbroken run. It holds the blocks themselves, so two Histories share their memory."""

    def __init__(self, keep_s: float) -> None:
        self.keep_s = keep_s
        self._blocks: deque[Block] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, block: Block) -> None:
        with self._lock:
            blocks = self._blocks
            if block.gap or (blocks and block.channels != blocks[-1].channels):
                blocks.clear()
                self._bytes = 0
            blocks.append(block)
            self._bytes += weight(block)
            while len(blocks) > 1 and (
                self._bytes > MAX_BYTES or blocks[0].end < block.start - self.keep_s
            ):
                self._bytes -= weight(blocks.popleft())

    def cut(self, start: float = -math.inf, end: float = math.inf) -> list[Block]:
        with self._lock:
            blocks = [block for block in self._blocks if block.end >= start and block.start <= end]
        pieces = (block if block.is_image else _trim(block, start, end) for block in blocks)
        return [piece for piece in pieces if piece.samples.size]


def _trim(block: Block, start: float, end: float) -> Block:
    first = round(max(0, start - block.start) * block.rate_hz)
    last = round((min(end, block.end) - block.start) * block.rate_hz)
    samples = block.samples[:, first:last]
    return replace(block, samples=samples, start=block.start + first / block.rate_hz)
