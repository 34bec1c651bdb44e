"""What both formats come down to: short pieces of channels, and how they are laid on one grid."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldear import Array, Block
from fieldear.toolkit.playback import finite_parts

PIECE_SAMPLES = 32_768
"""A piece is about this long at most, which bounds the memory that reading takes."""

BLOCK_SAMPLES = 8_192
RAGGED_EDGE_S = 2.0
"""Channels that start or end this close together are cut to the time that they share."""
ON_GRID = 0.01
"""In samples. A channel this close to the grid is copied; any other is interpolated."""
SINC_LOBES = 12

Span = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Piece:
    """An unbroken stretch of one channel, loaded on demand."""

    channel: str
    """NET.STA.LOC.CHA"""
    start: float
    rate_hz: float
    count: int
    load: Callable[[Callable[[str], None]], Array]
    """It tells its argument of damage, and gives NaN for the samples that are lost."""
    raw_counts: bool = False
    """Stored as integers, so nobody has calibrated it yet."""
    position: tuple[float, float] | None = None
    dated: bool = True
    """False if the file has no time of its own."""
    slip_s: float = 0
    """How much later than by its count it ends, by the time of its last record."""

    @property
    def end(self) -> float:
        return self.start + self.count / self.rate_hz


@dataclass(frozen=True)
class Index:
    """What a file's headers say."""

    pieces: Sequence[Piece]
    damage: Sequence[str]


def spans(channels: Mapping[str, Sequence[Piece]]) -> list[Span]:
    """The unbroken stretches of time in which any of the channels has samples."""
    slack_s = 0.5 / min(pieces[0].rate_hz for pieces in channels.values())
    runs = [
        run
        for pieces in channels.values()
        for run in _united(((piece.start, piece.end) for piece in pieces), slack_s)
    ]
    starts, ends = np.sort(np.array(runs).T)
    trimmed = []
    for start, end in _united(runs, slack_s):
        edge_s = min(RAGGED_EDGE_S, (end - start) / 10)
        latest_start = starts[starts.searchsorted(start + edge_s, "right") - 1]
        trimmed.append((float(latest_start), float(ends[ends.searchsorted(end - edge_s)])))
    return trimmed


def aligned(
    channels: Mapping[str, Sequence[Piece]], rate_hz: float, load: Callable[[Piece], Array]
) -> Iterator[Block]:
    """A channel is zero where it has no samples. Where none has any, there is a gap."""
    cursors = [_Cursor(pieces, load) for pieces in channels.values()]
    due = None
    for start, end in spans(channels):
        count = math.ceil((end - start) * rate_hz - 0.5)  # A sample serves to half a step away.
        for at in range(0, count, BLOCK_SAMPLES):
            time, length = start + at / rate_hz, min(BLOCK_SAMPLES, count - at)
            rows = np.stack([cursor.read(time, length, rate_hz) for cursor in cursors])
            block = Block(rows, time, rate_hz, tuple(channels), "counts")
            is_whole = np.isfinite(block.samples).all()
            for part in [block] if is_whole else _heard_parts(block):
                yield replace(part, gap=due is not None and part.start - due > 0.5 / rate_hz)
                due = part.end


def _heard_parts(block: Block) -> Iterator[Block]:
    missing = ~np.isfinite(block.samples)
    samples = np.where(missing & ~missing.all(axis=0), 0, block.samples)
    return finite_parts(replace(block, samples=samples))


def _united(stretches: Iterable[Span], slack_s: float) -> list[Span]:
    united: list[Span] = []
    for start, end in sorted(stretches):
        if united and start <= united[-1][1] + slack_s:
            united[-1] = united[-1][0], max(united[-1][1], end)
        else:
            united.append((start, end))
    return united


class _Cursor:
    """Moves forward through one channel, holding only the pieces near the present."""

    def __init__(self, pieces: Sequence[Piece], load: Callable[[Piece], Array]) -> None:
        self._load = load
        self._ahead = deque(sorted(pieces, key=lambda piece: piece.start))
        self._held: list[tuple[Piece, Array]] = []
        self._runs: list[tuple[Piece, Array]] = []

    def read(self, start: float, count: int, rate_hz: float) -> Array:
        margin_s, before = (SINC_LOBES + 1) / rate_hz, [piece for piece, _ in self._held]
        self._held = [each for each in self._held if each[0].end > start - margin_s]
        while self._ahead and self._ahead[0].start < start + count / rate_hz + margin_s:
            piece = self._ahead.popleft()
            self._held.append((piece, self._load(piece)))
        if [piece for piece, _ in self._held] != before:
            self._runs = list(self._unbroken())
        row = np.full(count, np.nan)
        for first, samples in self._runs:
            step, ahead = first.rate_hz / rate_hz, (start - first.start) * first.rate_hz
            if step == 1 and abs(ahead - (whole := round(ahead))) < ON_GRID:
                part = samples[max(whole, 0) : max(whole + count, 0)]
                row[max(-whole, 0) :][: len(part)] = part
            else:
                at = ahead + np.arange(count) * step
                inside = (at >= -0.5) & (at < len(samples) - 0.5)
                row[inside] = _sample(samples, at[inside], step)
        return row

    def _unbroken(self) -> Iterator[tuple[Piece, Array]]:
        """Each run of held pieces that follow one another: its first piece, and its samples."""
        runs: list[tuple[Piece, list[Array]]] = []
        counted = 0.0
        for piece, samples in self._held:
            if not runs or abs(piece.start - counted) * piece.rate_hz > 0.5:
                runs.append((piece, []))
                counted = piece.start
            runs[-1][1].append(samples)
            counted += piece.count / piece.rate_hz
        return ((first, np.concatenate(parts)) for first, parts in runs)


def _sample(samples: Array, at: Array, step: float) -> Array:
    """Values at fractional positions, low-passed if those are over a sample apart.

    Rounding would not do: half a sample at 20 Hz turns a small array's bearing by 5 degrees.
    """
    nearest = np.rint(at).astype(int)
    if step < 1 + ON_GRID and (abs(at - nearest) < ON_GRID).all():
        return samples[nearest]
    stretch = max(step, 1)
    reach = math.ceil(SINC_LOBES * stretch)
    # Whole ratios of rates have few distinct fractions, so few kernels are worked out.
    fractions, kernel_of = np.unique((at - nearest).round(3), return_inverse=True)
    offsets = np.arange(-reach, reach + 1)
    distances = (offsets - fractions[:, None]) / stretch
    kernels = np.sinc(distances) * np.cos(np.pi / 2 * distances / (SINC_LOBES + 1)) ** 2
    kernels /= kernels.sum(axis=1, keepdims=True)
    values = np.zeros(len(at))
    for offset, weights in zip(offsets, kernels.T, strict=True):
        values += samples.take(nearest + offset, mode="clip") * weights[kernel_of]
    return values
