"""Reads PGM files as THEMIS, REGO and TREx cameras write them: many frames, each with its time."""

import contextlib
import gzip
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np

from fieldear import Array, Block, RecordingError
from fieldear.toolkit.dates import name_time, written_time
from fieldear_hw.images.sequence import (
    MAX_CAMERA_PIXELS,
    Contents,
    SequenceReader,
    refuse_oversized,
    scaled_down,
)

MAX_HEADER_BYTES = 16_384

_NUMBER = rb"(?:\s|#[^\n]*\n)+(\d{1,9})"
_HEADER = re.compile(rb"P5" + 3 * _NUMBER + rb"\s")
"""Width, height and the largest value, with comments anywhere between them."""
_TIME = re.compile(rb'#\s*"?(?:image request start|exposure start time|time)\b(.*)', re.IGNORECASE)


class PgmReader(SequenceReader):
    """Binary PGM frames, plain or gzipped."""

    name = "pgm"
    suffixes = (".pgm", ".pgm.gz")
    has_by_products = True

    def contents(self, path: Path) -> Contents:
        times: list[datetime | None] = []
        with contextlib.suppress(Exception):  # `frames` meets that again.
            times += (time for time, _ in _frames(path))
        times = times or [next(_frames(path))[0]]
        stamp = next(filter(None, times), None)
        if stamp is None:
            return self.one_frame(path, {})
        starts = [self.dating.unix(time) for time in times if time]
        camera = name_time(path, frame=True).rest.removesuffix(".gz")
        return Contents(path, starts[0], max(starts), camera, "the data", stamp.tzinfo is None)

    def frames(self, path: Path) -> Iterator[Block]:
        for number, (time, pixels) in enumerate(_frames(path), 1):
            if time:
                yield Block.image(scaled_down(pixels), self.dating.unix(time))
            elif number == 1:
                yield Block.image(scaled_down(pixels), self.one_frame(path, {}).start)
            else:
                self.on_damage(path, f"frame {number} has no time")


def _frames(path: Path) -> Iterator[tuple[datetime | None, Array]]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data, number = b"", 0
        while data := (data + file.read(max(0, MAX_HEADER_BYTES - len(data)))).lstrip(b"\n\0"):
            number += 1
            if not (header := _HEADER.match(data)):
                raise RecordingError(f"frame {number} has no header of a binary PGM")
            width, height, largest = map(int, header.groups())
            refuse_oversized((width, height), MAX_CAMERA_PIXELS)
            kind = np.dtype(">u2" if largest > 255 else "u1")
            end = header.end() + width * height * kind.itemsize
            if len(data := data + file.read(max(0, end - len(data)))) < end:
                raise RecordingError(f"cut short within frame {number}")
            stamp = _TIME.search(header[0])
            time = written_time(stamp[1].decode(errors="replace")) if stamp else None
            yield time, np.frombuffer(data[header.end() : end], kind).reshape(height, width)
            data = data[end:]
