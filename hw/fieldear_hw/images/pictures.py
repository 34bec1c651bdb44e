"""Reads the JPEG and PNG files of an all-sky camera, timed by their names or their EXIF data."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fieldear import Array, Block, RecordingError
from fieldear.toolkit.dates import name_time, written_time
from fieldear.toolkit.folders import named_in
from fieldear_hw.files.sound import SOUND_NAME
from fieldear_hw.images.sequence import (
    MAX_CAMERA_PIXELS,
    MAX_SIDE,
    Contents,
    SequenceReader,
    refuse_oversized,
)

if TYPE_CHECKING:
    from PIL.Image import Image

_RECORDING_NAME = re.compile(rf"(19|20)\d\d([-_]?\d\d){{2}}|{SOUND_NAME.pattern}", re.IGNORECASE)


class PictureReader(SequenceReader):
    """Timestamped JPEG and PNG frames."""

    name = "pictures"
    suffixes = (".jpg", ".jpeg", ".png")
    has_by_products = True

    def sidecar(self, path: Path) -> str | None:
        """Also a plot, say, or a camera's copy of its latest frame."""
        if (kind := super().sidecar(path)) or not self.accepts(path):
            return kind
        named = name_time(path, self.dating.pattern, frame=True)
        if not (named.time or named.doubt) and named_in(path.parent, _RECORDING_NAME):
            with contextlib.suppress(RecordingError, OSError), _open(path) as picture:
                return None if _exif_time(picture) else "a picture with no time of its own"
        return None

    def contents(self, path: Path) -> Contents:
        with _open(path) as picture:
            return self._contents(path, picture)

    def frames(self, path: Path) -> Iterator[Block]:
        with _open(path) as picture:
            time = self._contents(path, picture).start
            try:
                pixels = _grey(picture)
            except OSError as error:
                raise RecordingError(f"the picture is damaged: {error}") from error
        yield Block.image(pixels, time)

    def _contents(self, path: Path, picture: "Image") -> Contents:
        return self.one_frame(path, {"EXIF": written_time(_exif_time(picture))})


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
            f"the image is too large: the limit is {MAX_CAMERA_PIXELS:,} pixels; scale it down"
        ) from None
    with picture:
        refuse_oversized(picture.size, MAX_CAMERA_PIXELS)
        yield picture


def _grey(picture: "Image") -> Array:
    # A JPEG can be decoded straight at a half, a quarter or an eighth of its size.
    shrink = math.ceil(max(picture.size) / MAX_SIDE)
    picture.draft("L", (max(1, picture.width // shrink), max(1, picture.height // shrink)))
    grey = picture.convert("F" if picture.mode.startswith("I") else "L")
    return np.asarray(grey.reduce(math.ceil(max(grey.size) / MAX_SIDE)))


def _exif_time(picture: "Image") -> str:
    from PIL.ExifTags import IFD, Base

    if "exif" not in picture.info:  # Pillow would decode a whole PNG to look further.
        return ""
    tags = {**picture.getexif(), **picture.getexif().get_ifd(IFD.Exif)}
    fields = Base.DateTime, Base.SubsecTime, Base.OffsetTime
    if Base.DateTimeOriginal in tags:
        fields = Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal
    time, fraction, offset = (str(tags.get(field, "")).strip("\0 ") for field in fields)
    return time and f"{time}.{fraction or 0}{offset}"
