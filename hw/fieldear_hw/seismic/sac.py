"""Indexes a binary SAC file of either byte order."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from pysacio.pysacio import SacError, SacFile

from fieldear import RecordingError
from fieldear_hw.seismic.pieces import PIECE_SAMPLES, Piece

HEADER_BYTES = SacFile.nbytes_header
_VERSION_AT = 304
_TIME_SERIES = SacFile.header_name2num["itime"]


class _Header(SacFile):
    def check(self) -> None:
        """pysacio's own check fails on the optional fields that many writers leave unset."""


def byte_order(head: bytes) -> str | None:
    """From the header's version number. None if this is no SAC header."""
    for order in ("little", "big"):
        if len(head) >= HEADER_BYTES and int.from_bytes(head[_VERSION_AT:][:4], order) in (6, 7):
            return order
    return None


def index(path: Path) -> list[Piece]:
    """A file that is cut short gives the samples that it has."""
    with path.open("rb") as file:
        order = byte_order(file.read(HEADER_BYTES))
    if order is None:
        raise RecordingError("not a binary SAC file, or cut short within its header")
    header = _Header(path, get_data=False, byte_sex=order)
    if header.iftype != _TIME_SERIES or not header.leven or not (header.delta or 0) > 0:
        raise RecordingError("this SAC file is not an evenly sampled time series")
    count = min(header.npts or 0, (path.stat().st_size - HEADER_BYTES) // 4)

    rate_hz = float(f"{1 / header.delta:.6g}")  # The header holds 0.01 as 0.009999999776.
    try:
        start, dated = header.get_ref_time() + (header.b or 0), True
    except SacError:
        start, dated = header.b or 0, False
    network, station, location, code = map(
        _text, (header.knetwk, header.kstnm, header.khole, header.kcmpnm)
    )
    channel = f"{network}.{station or path.stem}.{location}.{code}"
    position = None
    if header.stla is not None and header.stlo is not None and (header.stla or header.stlo):
        position = _as_typed(header.stla), _as_typed(header.stlo)

    facts: dict[str, Any] = {"position": position, "dated": dated}
    facts["cut_short"] = count < (header.npts or 0)
    pieces = []
    for at in range(0, count, PIECE_SAMPLES):
        length, dtype = min(PIECE_SAMPLES, count - at), "<f4" if order == "little" else ">f4"
        load = functools.partial(np.fromfile, path, dtype, length, offset=HEADER_BYTES + 4 * at)
        pieces.append(Piece(channel, start + at / rate_hz, rate_hz, length, load, **facts))
    return pieces


def _text(field: bytes) -> str:
    text = field.split(b"\0")[0].decode("ascii", "replace").strip()
    return "" if text in ("-12345", "--") else text


def _as_typed(value: float) -> float:
    """The shortest decimal that gives this float32."""
    return float(str(np.float32(value)))
