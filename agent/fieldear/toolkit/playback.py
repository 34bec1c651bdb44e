"""Plays recorded or simulated Blocks as a sensor would deliver them."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fieldear.api.blocks import Block

PACED_BLOCK_S = 0.05


def split(block: Block, length: int) -> Iterator[Block]:
    """Cut a block into pieces of `length` samples. An image stays whole."""
    if block.is_image:
        yield block
        return
    for at in range(0, block.samples.shape[1], length):
        yield replace(
            block,
            samples=block.samples[:, at : at + length],
            start=block.start + at / block.rate_hz,
            gap=block.gap and at == 0,
        )


def shifted(blocks: Iterable[Block], by_s: float) -> Iterator[Block]:
    return (replace(block, start=block.start + by_s) for block in blocks)


def paced(blocks: Iterable[Block], speed: float = 1) -> Iterator[Block]:
    """Yield each piece when its last sample is due, at `speed` times life. 0 doesn't wait."""
    if not speed:
        yield from blocks
        return
    origin = None
    for block in blocks:
        if origin is None or block.gap:
            origin = time.monotonic() - block.start / speed
        for piece in split(block, max(1, round(PACED_BLOCK_S * speed * block.rate_hz))):
            time.sleep(max(0, origin + piece.end / speed - time.monotonic()))
            yield piece
