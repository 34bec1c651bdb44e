"""What the image readers share: the size limits, and the joining of files into sequences."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from fieldear import Array, Block, Reader, Recording, RecordingError
from fieldear.toolkit.dates import name_time, second_pass, zoned_first
from fieldear.toolkit.playback import shifted

MAX_FRAMES = 1_000_000
MAX_PIXELS = 2_048 * 2_048
MAX_CAMERA_PIXELS = 32_000_000
MAX_SIDE = 512
"""A camera's frames are scaled down, so that an event's evidence can hold many minutes of them."""
JOIN_GAP_S = 600.0
"""Runs of one camera that follow each other this closely are one sequence, as hourly files are."""
FILL_BEYOND = 1e30
"""Space physics archives write -1e31 for no value."""

_KINDS = "thumbnails?|keograms?|star_?trails?"
_BY_PRODUCT = re.compile(rf"(^|[-_.])({_KINDS}|panorama)($|[-_.\d])", re.IGNORECASE)
_BY_PRODUCTS = re.compile(f"{_KINDS}|darks", re.IGNORECASE)
_BY_PRODUCT_DEPTH = 4
"""What Allsky and indi-allsky make of their frames, the folders for it, and how deep it lies."""


@dataclass(frozen=True)
class Contents:
    """What a file says about its frames, before any is decoded."""

    path: Path
    start: float
    end: float
    camera: str | None
    """Only files of one camera are joined. None for a file that is a whole recording."""
    dated_by: str = ""
    zone_assumed: bool = False
    later_s: float = 0
    """How far `start` and `end` were moved, for the second pass through a repeated hour."""


class SequenceReader(Reader):
    """A format gives `contents` and `frames`."""

    has_by_products = False
    """Cameras save their thumbnails and keograms in this format too."""

    def contents(self, path: Path) -> Contents:
        raise NotImplementedError

    def frames(self, path: Path) -> Iterator[Block]:
        raise NotImplementedError

    def sidecar(self, path: Path) -> str | None:
        if not (self.has_by_products and self.accepts(path)):
            return None
        folders = path.absolute().parts[-_BY_PRODUCT_DEPTH - 1 : -1]
        is_made = _BY_PRODUCT.search(path.stem) or any(map(_BY_PRODUCTS.fullmatch, folders))
        return "a camera's by-product, not a frame" if is_made else None

    def one_frame(self, path: Path, times: Mapping[str, datetime | None]) -> Contents:
        """For a camera's frame. `times` are those in the file, by their source."""
        named = name_time(path, self.dating.pattern, frame=True)
        if not (found := zoned_first({"the name": named.time, **times})):
            raise RecordingError(
                named.doubt
                or "neither the name nor the file gives the picture's time; "
                "name it like sky-20260131T221500Z.jpg"
            )
        source, time = found
        start = self.dating.unix(time)
        return Contents(path, start, start, named.rest, source, time.tzinfo is None)

    def group(self, paths: Sequence[Path]) -> list[list[Path]]:
        """An unreadable file among nothing but frames is a bad frame, and joins their sequence."""
        files, unreadable = self._listed(paths)
        sequences = [[file.path for file in run] for run in _sequences(files)]
        alone = [[file.path] for file in files if file.camera is None]
        wholes = {path.parent for [path] in alone}
        homes = {p.parent: each for each in sequences for p in each if p.parent not in wholes}
        for path in unreadable:
            if path.parent in homes:
                homes[path.parent].append(path)
            else:
                alone.append([path])
        return sequences + alone

    def read(self, paths: Sequence[Path], sample_rate: float | None) -> Recording:
        files, unreadable = self._listed(paths)
        if not files:
            raise unreadable[paths[0]]

        def blocks() -> Iterator[Block]:
            for path, error in unreadable.items():
                self.on_damage(path, str(error) if path.stat().st_size else "the file is empty")
            for file in files:
                frame = None
                try:
                    for frame in shifted(self.frames(file.path), file.later_s):
                        yield frame
                except Exception as error:
                    if frame is None and len(paths) == 1:
                        raise
                    self.on_damage(file.path, str(error))

        first, duration_s = files[0], files[-1].end - files[0].start
        return Recording(paths, blocks, first.start, duration_s, first.dated_by, first.zone_assumed)

    def _listed(self, paths: Sequence[Path]) -> tuple[list[Contents], dict[Path, Exception]]:
        """In time order; and why the others cannot be read."""
        files, unreadable = [], {}
        for path in paths:
            try:
                files.append(self.contents(path))
            except Exception as error:  # Format libraries raise anything at a damaged file.
                unreadable[path] = error
        later = set()
        for own in _by_camera(files).values():
            later |= second_pass({f.path: f.start for f in own if f.zone_assumed}, self.dating)
        for at, file in enumerate(files):
            if file.path in later:
                by_s = self.dating.repeat_s(file.start)
                files[at] = replace(
                    file, start=file.start + by_s, end=file.end + by_s, later_s=by_s
                )
        return sorted(files, key=lambda file: (file.start, file.path)), unreadable


def refuse_oversized(shape: Sequence[int], limit: int = MAX_PIXELS) -> None:
    size = " x ".join(map(str, shape))
    if math.prod(shape) > limit:
        raise RecordingError(
            f"an image of {size} pixels is too large: the limit is {limit:,} pixels; scale it down"
        )
    if min(shape) < 1:
        raise RecordingError(f"an image of {size} pixels is empty")


def scaled_down(pixels: Array) -> Array:
    """To at most `MAX_SIDE` a side, by the means of squares of pixels."""
    from PIL import Image

    shrink = math.ceil(max(pixels.shape) / MAX_SIDE)
    return np.asarray(Image.fromarray(pixels.astype(np.float32)).reduce(shrink))


def without_fill(values: Array) -> Array:
    """As float32, with NaN wherever there is no value."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    values[~(abs(values) < FILL_BEYOND)] = np.nan
    return values


def _by_camera(files: Sequence[Contents]) -> dict[str | None, list[Contents]]:
    files = [file for file in files if file.camera is not None]
    # Names that hardly ever repeat hold a counter or a checksum, not the name of a camera.
    named = len({file.camera for file in files}) * 2 <= len(files)
    cameras = defaultdict(list)
    for file in files:
        cameras[file.camera if named or file.end > file.start else None].append(file)
    return cameras


def _sequences(files: Sequence[Contents]) -> Iterator[list[Contents]]:
    """`files` are in time order."""
    for own in _by_camera(files).values():
        runs = defaultdict(list)
        for file in own:
            runs[file.path.parent].append(file)
        sequence: list[Contents] = []
        for run in runs.values():
            if sequence and not 0 < run[0].start - sequence[-1].end <= JOIN_GAP_S:
                yield sequence
                sequence = []
            sequence += run
        yield sequence
