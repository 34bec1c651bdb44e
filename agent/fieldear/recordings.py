"""Turns the paths that a user gives into Recordings, through the reader plugins."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldear.api.blocks import Block
from fieldear.api.errors import RecordingError, explain
from fieldear.api.reader import Reader, Recording
from fieldear.registry import plugins


@dataclass(frozen=True)
class FileGroup:
    """The files of one recording, not yet opened."""

    paths: Sequence[Path]
    reader: Reader | None

    @property
    def name(self) -> str:
        more = f" (and {len(self.paths) - 1} more)" if len(self.paths) > 1 else ""
        return f"{self.paths[0]}{more}"

    def open(self, sample_rate: float | None = None) -> Recording:
        """Any failure, now or while reading, is a `RecordingError` that names the file."""
        with self._blamed():
            if not self.paths[0].exists():
                raise RecordingError("no such file")
            if self.paths[0].is_dir():
                raise RecordingError("the folder holds no recording")
            if self.paths[0].stat().st_size == 0:
                raise RecordingError("the file is empty")
            if self.reader is None:
                raise RecordingError("not a known kind of recording; see `fieldear plugins list`")
            recording = self.reader.read(self.paths, sample_rate)
        return replace(recording, blocks=lambda: self._checked(recording))

    def _checked(self, recording: Recording) -> Iterator[Block]:
        with self._blamed():
            block = None
            for block in recording.blocks():
                if not block.is_image and not np.isfinite(block.samples).all():
                    index = np.isfinite(block.samples).all(axis=0).argmin()
                    at_s = block.start - (recording.start or 0) + index / block.rate_hz
                    raise RecordingError(f"NaN or infinite samples at {at_s:.3f} s")
                yield replace(block, clock="recording")
            if block is None:
                raise RecordingError("the file holds no samples")

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Format libraries raise anything at a damaged file.
            raise RecordingError(f"{self.name}: {explain(error)}") from error


def open_recordings(paths: Iterable[Path]) -> list[FileGroup]:
    """Group files into recordings. A folder stands for every readable kind of file below it."""
    offers = plugins().offers("reader").values()
    readers: list[Reader] = [offer.item() for offer in reversed(offers)]

    def reader_of(path: Path) -> Reader | None:
        return next((each for each in readers if path.is_file() and each.accepts(path)), None)

    files: dict[Path, Reader | None] = {}
    for path in map(Path, paths):
        below = sorted(path.rglob("[!.]*")) if path.is_dir() else []
        readable: dict[Path, Reader | None]
        readable = {file: reader for file in below if (reader := reader_of(file))}
        files.update(readable or {path: reader_of(path)})

    groups = [FileGroup([path], None) for path, reader in files.items() if reader is None]
    for reader in readers:
        if own := [path for path in files if files[path] is reader]:
            groups += [FileGroup(group, reader) for group in reader.group(own)]
    order = {path: position for position, path in enumerate(files)}
    return sorted(groups, key=lambda group: min(order[path] for path in group.paths))


def open_recording(*paths: Path, sample_rate: float | None = None) -> Recording:
    """Open files, or a folder, that make exactly one recording."""
    groups = open_recordings(paths)
    if len(groups) != 1:
        names = ", ".join(group.name for group in groups[:3])
        raise RecordingError(f"expected one recording, but found {len(groups)}: {names}")
    return groups[0].open(sample_rate)
