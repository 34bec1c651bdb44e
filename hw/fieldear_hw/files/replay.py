"""The `file` source."""

import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

import fieldear
from fieldear import Block, ConfigPath, Source, open_recording
from fieldear.toolkit.playback import paced, shifted


class FileSource(Source):
    """Replays a recording."""

    name = "file"
    live = False
    stall_s = None
    retry = False

    class Settings(fieldear.Settings):
        path: list[ConfigPath] = Field(min_length=1)
        """A file or a folder, or a list of the files that make one recording."""
        speed: NonNegativeFloat = 1
        sample_rate: PositiveFloat | None = None

        @field_validator("path", mode="before")
        @classmethod
        def _as_list(cls, path: object) -> object:
            return [path] if isinstance(path, str | Path) else path

        @field_validator("path")
        @classmethod
        def _exist(cls, paths: list[Path]) -> list[Path]:
            for path in paths:
                if not path.exists():
                    raise ValueError(f"no such file: {path}")
            return paths

    settings: Settings

    def blocks(self) -> Iterator[Block]:
        settings = self.settings
        recording = open_recording(*settings.path, sample_rate=settings.sample_rate)
        began = time.time() if recording.start is None else 0
        return shifted(paced(recording.blocks(), settings.speed), began)
