"""A part of a recording, as a recording of its own."""

import math
from collections.abc import Iterator
from dataclasses import replace

from fieldear.api.blocks import Block
from fieldear.api.reader import Recording


def excerpt(recording: Recording, start_s: float = 0, end_s: float = math.inf) -> Recording:
    """The times count from the recording's beginning."""
    if start_s <= 0 and end_s == math.inf:
        return recording
    origin = recording.start or 0
    start, end = origin + start_s, origin + end_s
    undated = recording.start is None

    def blocks() -> Iterator[Block]:
        for block in recording.blocks():
            if block.start >= end:
                return
            if part := _within(block, start, end):
                yield replace(part, start=part.start - start_s) if undated else part

    whole_s = recording.duration_s
    duration_s = None if whole_s is None else max(0, min(end_s, whole_s) - start_s)
    return Recording(recording.paths, blocks, None if undated else start, duration_s)


def _within(block: Block, start: float, end: float) -> Block | None:
    if block.is_image:
        return block if block.start >= start else None
    first = max(0, round((start - block.start) * block.rate_hz))
    last = round((min(end, block.end) - block.start) * block.rate_hz)
    if first >= last:
        return None
    samples = block.samples[:, first:last]
    return replace(block, samples=samples, start=block.start + first / block.rate_hz)
