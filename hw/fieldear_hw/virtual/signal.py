"""What a virtual device measures: the signals it was given, in turn, and noise between them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fieldear import Array, Block, FieldearError, open_recording
from fieldear.toolkit.resample import Resampler

Signal = ArrayLike | os.PathLike[str] | Iterable[Block]
"""Samples at the device's rate, a recording's path, or Blocks."""


@dataclass
class _Playing:
    pieces: Iterator[Array]
    done: Future[float] = field(default_factory=Future)
    began: float | None = None
    rest: Array = field(default_factory=lambda: np.empty((0, 0)))


class Playlist:
    """One thread may `add` while another takes."""

    def __init__(self, rate_hz: float, channels: int, to_units: Callable[[Block], Array]) -> None:
        self._rate_hz, self._channels, self._to_units = rate_hz, channels, to_units
        self._queue: deque[_Playing] = deque()
        self._random = np.random.default_rng(0)

    def add(self, signal: Signal) -> Future[float]:
        playing = _Playing(self._pieces(self._as_blocks(signal)))
        self._queue.append(playing)
        return playing.done

    def take(self, count: int, start: float, noise: float) -> Array:
        """The next (channels, count) samples, the first of which is at the Unix time `start`."""
        samples = self._random.normal(0, noise, (self._channels, count))
        filled = 0
        while self._queue and filled < count:
            playing = self._queue[0]
            if playing.began is None:
                playing.began = start + filled / self._rate_hz
            try:
                rest = playing.rest if playing.rest.size else next(playing.pieces)
            except StopIteration:
                self._queue.popleft().done.set_result(playing.began)
            except Exception as error:  # It belongs to whoever waits for this signal.
                self._queue.popleft().done.set_exception(error)
            else:
                now, playing.rest = np.hsplit(rest, [count - filled])
                samples[:, filled : filled + now.shape[1]] = now
                filled += now.shape[1]
        return samples

    def _as_blocks(self, signal: Signal) -> Iterable[Block]:
        if isinstance(signal, str | os.PathLike):
            return open_recording(Path(signal)).blocks()
        if isinstance(signal, Iterator):
            return signal
        if isinstance(signal, list | tuple) and signal and isinstance(signal[0], Block):
            return signal
        return [self._checked(Block(np.asarray(signal), 0, self._rate_hz))]

    def _checked(self, block: Block) -> Block:
        if block.is_image:
            raise FieldearError("a virtual device plays waveforms, not images")
        if len(block.samples) not in (1, self._channels):
            raise FieldearError(
                f"the signal has {len(block.samples)} channels and the device {self._channels}"
            )
        return block

    def _pieces(self, blocks: Iterable[Block]) -> Iterator[Array]:
        resampler = None
        for block in map(self._checked, blocks):
            resampler = resampler or Resampler(block.rate_hz, self._rate_hz)
            if (piece := resampler.feed(self._to_units(block))).size:
                yield piece
        if resampler and (piece := resampler.finish()).size:
            yield piece
