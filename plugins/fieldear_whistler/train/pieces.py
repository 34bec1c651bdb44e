"""Users' recordings, as arrays at a method's rate."""

from collections.abc import Iterator

import numpy as np

from fieldear import Array, Block, RecordingError
from fieldear.toolkit.resample import resample
from fieldear.training import Example
from fieldear_whistler.features import RATE_HZ

PIECE_S = 9.6
"""A whole number of the paper's clips, and about what the default method sees at once."""


def pieces(example: Example, rate_hz: float) -> Iterator[tuple[float, Array]]:
    """The start and the (channels, time) samples of each stretch of up to `PIECE_S`."""
    for block in _regrouped(example.recording.blocks()):
        if block.rate_hz < 0.98 * RATE_HZ:
            raise RecordingError(
                f"{example.recording.paths[0]}: the sample rate of {block.rate_hz:g} Hz is too "
                f"low: the whistler detector needs at least {RATE_HZ} Hz"
            )
        yield block.start, resample(block.samples, block.rate_hz, rate_hz)


def _regrouped(blocks: Iterator[Block]) -> Iterator[Block]:
    held: Block | None = None
    for block in blocks:
        if held and not block.gap:
            block = Block(np.hstack([held.samples, block.samples]), held.start, held.rate_hz)
        elif held:
            yield held
        length = max(1, round(PIECE_S * block.rate_hz))
        while block.samples.shape[1] > length:
            yield Block(block.samples[:, :length], block.start, block.rate_hz)
            block = Block(block.samples[:, length:], block.start + PIECE_S, block.rate_hz)
        held = block
    if held:
        yield held
