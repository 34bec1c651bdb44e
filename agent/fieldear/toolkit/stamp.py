"""What an evidence clip says about itself, as JSON in its sound file's comment."""

import contextlib
import json
from typing import Any, Literal, Self

from pydantic import BaseModel, FiniteFloat, PositiveFloat

from fieldear.api.blocks import Block

MAX_META_BYTES = 1_000
"""For each key. libsndfile drops a WAV comment that is over about 2 kB."""


class ClipStamp(BaseModel, frozen=True, defer_build=True):
    fieldear_clip: Literal[1]
    """The format's version."""
    start: FiniteFloat
    rate_hz: PositiveFloat
    """The true rate; the file's header has it rounded."""
    channels: tuple[str, ...]
    unit: str
    meta: dict[str, Any]

    @classmethod
    def of(cls, block: Block) -> Self:
        meta = {}
        for key, value in block.meta.items():
            with contextlib.suppress(TypeError, ValueError):  # Only plain values are kept.
                if key != "origin" and len(json.dumps(value, allow_nan=False)) <= MAX_META_BYTES:
                    meta[key] = value
        return cls(
            fieldear_clip=1,
            start=block.start,
            rate_hz=block.rate_hz,
            channels=block.channels,
            unit=block.unit,
            meta=meta,
        )
