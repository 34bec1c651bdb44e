"""What the image readers share: the size limit, and the joining of files into sequences."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldear import Array, Block, Reader, Recording, RecordingError

MAX_PIXELS = 2_048 * 2_048
JOIN_GAP_S = 600.0
"""Runs of one camera that follow each other this closely are one sequence, as hourly files are."""
FILL_BEYOND = 1e30
"""Space physics archives write -1e31 for no value."""


@dataclass(frozen=True)
class Contents:
    """What a file says about its frames, before any is decoded."""

    path: Path
    start: float
    end: float
    camera: str | None
    """Only files of one camera are joined. None for a file that is a whole recording."""


class SequenceReader(Reader):
    """A format gives `contents` and `frames`."""

    def contents(self, path: Path) -> Contents:
        raise NotImplementedError

    def frames(self, path: Path) -> Iterator[Block]:
        raise NotImplementedError

    def group(self, paths: Sequence[Path]) -> list[list[Path]]:
        alone, files = [], []
        for path in paths:
            try:
                contents = self.contents(path)
            except Exception:  # Format libraries raise anything; `read` will report it.
                contents = None
            if contents is None or contents.camera is None:
                alone.append([path])
            else:
                files.append(contents)
        return [[file.path for file in run] for run in _sequences(files)] + alone

    def read(self, paths: Sequence[Path], sample_rate: float | None) -> Recording:
        first = self.contents(paths[0])
        last = self.contents(paths[-1]) if len(paths) > 1 else first

        def blocks() -> Iterator[Block]:
            for path in paths:
                with _named(path) if len(paths) > 1 else contextlib.nullcontext():
                    yield from self.frames(path)

        return Recording(paths, blocks, first.start, last.end - first.start)


def refuse_oversized(shape: Sequence[int], limit: int = MAX_PIXELS) -> None:
    size = " x ".join(map(str, shape))
    if math.prod(shape) > limit:
        raise RecordingError(
            f"an image of {size} pixels is too large: the limit is {limit:,} pixels; scale it down"
        )
    if min(shape) < 1:
        raise RecordingError(f"an image of {size} pixels is empty")


def without_fill(values: Array) -> Array:
    """As float32, with NaN wherever there is no value."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    values[~(abs(values) < FILL_BEYOND)] = np.nan
    return values


def _sequences(files: list[Contents]) -> list[list[Contents]]:
    # Names that hardly ever repeat hold a counter or a checksum, not the name of a camera.
    named = len({file.camera for file in files}) * 2 <= len(files)
    runs: dict[tuple[str | None, Path], list[Contents]] = defaultdict(list)
    for file in sorted(files, key=lambda file: (file.start, file.path)):
        camera = file.camera if named or file.end > file.start else None
        runs[camera, file.path.parent].append(file)

    sequences: list[list[Contents]] = []
    latest: dict[str | None, list[Contents]] = {}
    for (camera, _), run in runs.items():
        if camera in latest and 0 < run[0].start - latest[camera][-1].end <= JOIN_GAP_S:
            latest[camera] += run
        else:
            latest[camera] = run
            sequences.append(run)
    return sequences


@contextlib.contextmanager
def _named(path: Path) -> Iterator[None]:
    """The caller's message names only the first file of a sequence."""
    try:
        yield
    except Exception as error:
        raise RecordingError(f"{path.name}: {error}") from error
