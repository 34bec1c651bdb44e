"""What both formats come down to: short unbroken pieces of a channel, loaded on demand."""

from collections.abc import Callable
from dataclasses import dataclass

from fieldear import Array

PIECE_SAMPLES = 32_768
"""A piece is about this long at most, which bounds the memory that reading takes."""


@dataclass(frozen=True, eq=False)
class Piece:
    channel: str
    """NET.STA.LOC.CHA"""
    start: float
    rate_hz: float
    count: int
    load: Callable[[], Array]
    raw_counts: bool = False
    """Stored as integers, so nobody has calibrated it yet."""
    position: tuple[float, float] | None = None
    dated: bool = True
    """False if the file has no time of its own."""
    cut_short: bool = False
    """Its file ends before it should."""

    @property
    def end(self) -> float:
        return self.start + self.count / self.rate_hz
