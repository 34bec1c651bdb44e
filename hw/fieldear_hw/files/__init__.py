"""Sound files, and the `file` source that replays any recording."""

from fieldear import Reader, Source, hookimpl
from fieldear_hw.files.replay import FileSource
from fieldear_hw.files.sound import SoundReader


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [FileSource]


@hookimpl
def fieldear_readers() -> list[type[Reader]]:
    return [SoundReader]
