"""Turns a pressure sensor's counts into pascals."""

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator

from fieldear import Block


def _usable(counts_per_pa: float) -> float:
    if abs(counts_per_pa) < 1e-9:
        raise ValueError("it cannot be 0")
    return counts_per_pa


CountsPerPa = Annotated[float, AfterValidator(_usable)]
"""Negative for a sensor of reversed polarity."""


def in_pascals(block: Block, counts_per_pa: float | None) -> Block:
    if counts_per_pa is None:
        return block
    return replace(block, samples=block.samples / counts_per_pa, unit="Pa")
