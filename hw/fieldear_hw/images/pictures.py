"""Reads the JPEG and PNG files of an all-sky camera, timed by their names or their EXIF data."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fieldear import Array, Block, RecordingError
from fieldear_hw.images.sequence import Contents, SequenceReader, refuse_oversized

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 32_000_000
MAX_SIDE = 512
"""Larger pictures are scaled down, so that an event's evidence can hold many minutes of them."""

_DATE_AND_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)(?:[-_.T ]|[-_ ]at[-_ ])?"
    r"(\d\d)[-_.:h]?(\d\d)(?:[-_.:m]?(\d\d)(?:(\.\d+)|\d{3}|\d{6})?)?(?!\d)"
    # A minus is a time zone only with a colon, or after ISO's T: elsewhere it may part a counter.
    r"(?:[-_ ]?(Z|UTC?)(?![a-z])"
    r"|(\+\d\d:?\d\d|-\d\d:\d\d|(?<=T\d{6})-(?:0[1-9]|1[0-2])[03]0)(?!\d))?",
    re.IGNORECASE,
)
_UNIX_TIME = re.compile(r"(?<!\d)([12]\d{9})(?:\.(\d+)|(\d{3}))?(?!\d)")


class PictureReader(SequenceReader):
    """Timestamped JPEG and PNG frames."""

    name = "pictures"
    suffixes = (".jpg", ".jpeg", ".png")

    def contents(self, path: Path) -> Contents:
        with _open(path) as picture:
            time = _time(path, picture)
        camera = _UNIX_TIME.sub("", _DATE_AND_TIME.sub("", path.stem))
        return Contents(path, time, time, camera)

    def frames(self, path: Path) -> Iterator[Block]:
        with _open(path) as picture:
            time = _time(path, picture)
            try:
                pixels = _grey(picture)
            except OSError as error:
                raise RecordingError(f"the picture is damaged: {error}") from error
        yield Block.image(pixels, time)


@contextlib.contextmanager
def _open(path: Path) -> Iterator["Image"]:
    """Reads the header only."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path, formats=["JPEG", "PNG"])
    except UnidentifiedImageError:
        raise RecordingError("not a JPEG or PNG picture") from None
    except Image.DecompressionBombError:
        raise RecordingError(
            f"the image is too large: the limit is {MAX_PIXELS:,} pixels; scale it down"
        ) from None
    with picture:
        refuse_oversized(picture.size, MAX_PIXELS)
        yield picture


def _grey(picture: "Image") -> Array:
    # A JPEG can be decoded straight at a half, a quarter or an eighth of its size.
    shrink = math.ceil(max(picture.size) / MAX_SIDE)
    picture.draft("L", (max(1, picture.width // shrink), max(1, picture.height // shrink)))
    grey = picture.convert("F" if picture.mode.startswith("I") else "L")
    return np.asarray(grey.reduce(math.ceil(max(grey.size) / MAX_SIDE)))


def _time(path: Path, picture: "Image") -> float:
    """The name's time or else EXIF's, but first one that states its zone. Without a zone, UTC."""
    found = [time for time in (_parse(path.stem), _parse(_exif_time(picture))) if time]
    if not found:
        raise RecordingError(
            "neither the name nor the EXIF data gives the picture's time; "
            "name it like sky-20260131T221500Z.jpg"
        )
    time = next((time for time in found if time.tzinfo), found[0].replace(tzinfo=UTC))
    return time.timestamp()


def _exif_time(picture: "Image") -> str:
    from PIL.ExifTags import IFD, Base

    if "exif" not in picture.info:  # Pillow would decode a whole PNG to look further.
        return ""
    tags = {**picture.getexif(), **picture.getexif().get_ifd(IFD.Exif)}
    if Base.DateTimeOriginal in tags:
        return f"{tags[Base.DateTimeOriginal]}{tags.get(Base.OffsetTimeOriginal, '')}"
    return f"{tags.get(Base.DateTime, '')}{tags.get(Base.OffsetTime, '')}"


def _parse(text: str) -> datetime | None:
    for match in _DATE_AND_TIME.finditer(text):
        year, month, day, hour, minute, second, fraction, utc, offset = match.groups("")
        clock = f"{hour}:{minute}:{second or '00'}{fraction}{'Z' if utc else offset}"
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(f"{year}-{month}-{day}T{clock}")
    if unix := _UNIX_TIME.search(text):
        return datetime.fromtimestamp(float(f"{unix[1]}.{unix[2] or unix[3] or 0}"), UTC)
    return None
