"""Reads an all-sky camera's FITS files, a frame to a file."""

import contextlib
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fieldear import Block, RecordingError
from fieldear.toolkit.dates import written_time
from fieldear_hw.images.sequence import (
    MAX_CAMERA_PIXELS,
    Contents,
    SequenceReader,
    refuse_oversized,
    scaled_down,
    without_fill,
)

TIME_KEYS = (
    ["DATE-OBS"],
    ["DATE-OBS", "TIME-OBS"],
    ["DATE-BEG"],
    ["OBSDATE", "OBSSTART"],  # The University of Alaska's cameras.
)
MAX_COLOURS = 4


class FitsReader(SequenceReader):
    """FITS frames, grey or in colour."""

    name = "fits"
    suffixes = tuple(
        f".{s}{packed}" for s in ("fits", "fit", "fts") for packed in ("", ".gz", ".fz")
    )
    has_by_products = True

    def contents(self, path: Path) -> Contents:
        with _image(path) as (_, time):
            return self.one_frame(path, {"the FITS header": time})

    def frames(self, path: Path) -> Iterator[Block]:
        with _image(path) as (image, time):
            try:
                pixels = without_fill(image.data)
            except (TypeError, ValueError, EOFError) as error:
                raise RecordingError(f"the picture is cut short or damaged: {error}") from error
        if pixels.ndim == 3:
            pixels = pixels.mean(axis=pixels.shape.index(min(pixels.shape)))
        start = self.one_frame(path, {"the FITS header": time}).start
        yield Block.image(scaled_down(pixels), start)


@contextlib.contextmanager
def _image(path: Path) -> Iterator[tuple[Any, datetime | None]]:
    """The file's first image, not yet read, and its time."""
    from astropy.io import fits  # Only here: it takes 25 MiB.

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            units = fits.open(file, memmap=False, ignore_missing_end=True)
        except OSError:
            raise RecordingError("not a FITS file") from None
        with units:
            image = next((each for each in units if each.is_image and len(each.shape) > 1), None)
            if image is None:
                raise RecordingError("the FITS file holds no image")
            *colours, height, width = sorted(image.shape)
            refuse_oversized((height, width), MAX_CAMERA_PIXELS)
            if len(colours) > 1 or sum(colours) > MAX_COLOURS:
                raise RecordingError(
                    f"its shape is {image.shape}: the limit is one frame to a file"
                )
            yield image, _time(image.header) or _time(units[0].header)


def _time(header: Any) -> datetime | None:
    """The standard has times in UTC."""
    texts = (" ".join(str(header.get(key, "")).strip() for key in keys) for keys in TIME_KEYS)
    time = next(filter(None, map(written_time, texts)), None)
    return time and time.replace(tzinfo=time.tzinfo or UTC)
