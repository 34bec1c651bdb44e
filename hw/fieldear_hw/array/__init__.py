"""The `array` source, which makes one source of several."""

from fieldear import Source, hookimpl
from fieldear_hw.array.source import ArraySource


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [ArraySource]
