"""One input of an array: its recent samples, readable at any time between them."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from fieldear import Array, Block

REACH = 16
"""Samples on each side of the interpolating sinc: true to 0.1% up to 0.8 of Nyquist's frequency."""
KAISER_BETA = 7.0
MAX_SAMPLES = 4_000_000
MAX_BLOCKS = 20_000
SLEW_S = 0.05
"""A source that follows its clock's drift may move a block by this much without marking a gap."""
ROUNDING_S = 1e-6
"""A float cannot hold today's Unix time much better than this."""
STAMPS, STAMP_S = 120, 0.5
"""The timing error is judged over so many time stamps, this far apart."""


class Element:
    def __init__(self, name: str) -> None:
        self.name = name
        self.latest: Block | None = None
        self._blocks: deque[tuple[int, Block]] = deque()
        """Each with the number of its unbroken run."""
        self._run = self._held = self._counted = 0
        self._stamps: deque[tuple[int, float]] = deque(maxlen=STAMPS)

    @property
    def channels(self) -> tuple[str, ...]:
        """A SEED code is kept. Other names are the element's, with the channel's if need be."""
        own = self.latest.channels if self.latest else ("",)
        plain = [self.name] if len(own) == 1 else [f"{self.name}.{name}" for name in own]
        return tuple(a if a.count(".") == 3 else b for a, b in zip(own, plain, strict=True))

    @property
    def end(self) -> float:
        return self.latest.end if self.latest else -math.inf

    def add(self, block: Block) -> None:
        latest = self.latest
        if latest is None or not _continues(latest, block):
            self._run += 1
            self._stamps.clear()
            same = latest is not None and latest.channels == block.channels
            while self._blocks and (not same or self._blocks[-1][1].start >= block.start):
                self._held -= self._blocks.pop()[1].samples.size
        if not self._stamps or block.start - self._stamps[-1][1] >= STAMP_S:
            self._stamps.append((self._counted, block.start))
        self._counted += block.samples.shape[1]
        self._held += block.samples.size
        self._blocks.append((self._run, block))
        self.latest = block
        while len(self._blocks) > 1 and self._fullness > 2:
            self._drop_oldest()

    @property
    def is_full(self) -> bool:
        return self._fullness > 1

    def margin_s(self, rate_hz: float) -> float:
        """How far the interpolation looks ahead and back."""
        return (REACH + 1) / min(rate_hz, self.latest.rate_hz if self.latest else rate_hz)

    def first_time(self, after: float) -> float | None:
        """That of the first sample from about `after` on."""
        for _, block in self._blocks:
            skipped = math.ceil(max(0, (after - block.start) * block.rate_hz - 0.5))
            if skipped < block.samples.shape[1]:
                return block.start + skipped / block.rate_hz
        return None

    def forget(self, before: float) -> None:
        while self._blocks and self._blocks[0][1].end < before:
            self._drop_oldest()

    def read(self, start: float, count: int, rate_hz: float) -> tuple[Array, Array]:
        """(channels, count) samples, zero where there are none, and a mask of where there are."""
        samples = np.zeros((len(self.channels), count), np.float32)
        present = np.zeros(count, bool)
        times = np.arange(count) / rate_hz
        margin_s = self.margin_s(rate_hz)
        for run in self._runs(start - margin_s, start + times[-1] + margin_s):
            own_hz = run[-1].rate_hz
            stamps = np.array([*(block.start for block in run), run[-1].end]) - start
            counted = np.cumsum([0, *(block.samples.shape[1] for block in run)])
            inside = (times >= stamps[0] - 0.5 / own_hz) & (times < stamps[-1] - 0.5 / own_hz)
            if inside.any():
                held = np.hstack([block.samples for block in run])
                at = np.interp(times[inside], stamps, counted)
                samples[:, inside] = _interpolated(held, at, own_hz, rate_hz)
                present |= inside
        return samples, present

    def timing_error_s(self) -> float | None:
        """The RMS distance of the time stamps from a steady clock. A constant offset is unseen."""
        if len(self._stamps) < 5:
            return None
        counted, times = (np.array(self._stamps) - self._stamps[0]).T
        return float(np.std(times - np.polyval(np.polyfit(counted, times, 1), counted)))

    @property
    def _fullness(self) -> float:
        return max(self._held / MAX_SAMPLES, len(self._blocks) / MAX_BLOCKS)

    def _drop_oldest(self) -> None:
        self._held -= self._blocks.popleft()[1].samples.size

    def _runs(self, start: float, end: float) -> Iterator[list[Block]]:
        runs: dict[int, list[Block]] = {}
        for number, block in self._blocks:
            if block.start > end:
                break
            if block.end >= start:
                runs.setdefault(number, []).append(block)
        return iter(runs.values())


def _continues(latest: Block, block: Block) -> bool:
    return (
        not block.gap
        and block.channels == latest.channels
        and block.start > latest.start
        and abs(block.start - latest.end) < SLEW_S + 0.5 / block.rate_hz
    )


def _interpolated(samples: Array, at: Array, from_hz: float, to_hz: float) -> Array:
    """(channels, time) at fractional positions. Beyond the ends, the end values go on."""
    nearest = np.rint(at).astype(int)
    last = samples.shape[1] - 1
    band = 1 if to_hz > 0.95 * from_hz else 0.9 * to_hz / from_hz
    if band == 1 and abs(at - nearest).max() < max(1e-3, ROUNDING_S * from_hz):
        return samples[:, nearest.clip(0, last)]
    reach = int(REACH * max(1, from_hz / to_hz))
    taps = nearest[:, None] + np.arange(-reach, reach + 1)
    offsets = taps - at[:, None]
    taper = np.i0(KAISER_BETA * np.sqrt(1 - (offsets / (reach + 1)) ** 2))
    weights = np.sinc(band * offsets) * taper
    # Weights that sum to one pass a barometer's large offset without ripple.
    weights /= weights.sum(axis=1, keepdims=True)
    return np.array([(row[taps.clip(0, last)] * weights).sum(axis=1) for row in samples])
