"""Sound cards, through PortAudio."""

from fieldear import Source, hookimpl
from fieldear_hw.alsa.source import AlsaSource


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [AlsaSource]
