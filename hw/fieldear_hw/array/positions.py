"""The `positions` setting of a source with several elements."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from fieldear import Block

Positions = dict[
    str, tuple[Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-180, le=360)]]
]
"""Latitude and longitude by channel."""


def located(block: Block, positions: Mapping[str, tuple[float, float]]) -> Block:
    """With `positions` over any that the block has."""
    if not positions:
        return block
    merged = {**block.meta.get("positions", {}), **positions}
    return replace(block, meta={**block.meta, "positions": merged})
