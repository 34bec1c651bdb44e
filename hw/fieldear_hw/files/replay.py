"""The `file` source."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import Field, NonNegativeFloat, field_validator

from fieldear import Block, ConfigPath, Place, Source, open_recording
from fieldear.toolkit.playback import paced, shifted
from fieldear_hw.settings import ReadingSettings

log = logging.getLogger(__name__)


class FileSource(Source):
    """Replays a recording."""

    name = "file"
    live = False
    resumable = True
    stall_s = None
    retry = False

    class Settings(ReadingSettings):
        path: list[ConfigPath] = Field(min_length=1)
        """A file or a folder, or a list of the files that make one recording."""
        speed: NonNegativeFloat = 1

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
        settings, context = self.settings, self.context
        damage: list[tuple[Path, str]] = []
        recording = open_recording(
            *settings.path,
            sample_rate=settings.sample_rate,
            dating=settings.dating,
            on_damage=lambda *fault: damage.append(fault),
        )
        item = _fingerprint(recording.paths)
        for other in context.places.keys() - {item}:
            context.forget(other)
        place = context.places.get(item) or Place(context.began)
        context.note(item, began := place.note)
        context.begin(item)
        start = began if recording.start is None else recording.start
        blocks = shifted(recording.blocks(), start - (recording.start or 0))
        # Each detector has its own play, and one that starts late catches up with the others.
        now = place.until or start + (time.monotonic() - context.began_monotonic) * settings.speed
        for block in paced(blocks, settings.speed, after=now):
            self._report(damage, is_new=place.until is None or block.end > place.until)
            yield replace(block, meta={**block.meta, "origin": f"{item}#{began}"})
        self._report(damage, is_new=True)

    def _report(self, damage: list[tuple[Path, str]], *, is_new: bool) -> None:
        """What lies before the detector's place was counted when it was first met."""
        if damage:
            log.warning("%s", problem := "{}: {}".format(*damage[0]))
            self.context.complain(problem.encode(errors="backslashreplace").decode())
            self.context.count_loss("damaged_parts", len(damage) if is_new else 0)
            damage.clear()


def _fingerprint(paths: Iterable[Path]) -> str:
    """Other files, or changed ones, are another recording, which plays from its beginning."""
    stamps = [(path, (status := path.stat()).st_size, status.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
