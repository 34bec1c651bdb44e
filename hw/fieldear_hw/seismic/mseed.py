"""Indexes a miniSEED 2 or 3 file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pymseed import DataEncoding, MiniSEEDError, MS3Record, get_error_messages, sourceid2nslc
from pymseed.clib import clibmseed

from fieldear import Array, RecordingError
from fieldear_hw.seismic.pieces import PIECE_SAMPLES, Piece

SIGNATURE = re.compile(rb"[\d \0]{6}[DRQM][ \0][\w \0-]{12}|MS\x03")
TIME_TOLERANCE = 0.05
"""In samples. A record further than this from the counted time starts a new piece."""
_FLOATS = (DataEncoding.FLOAT32, DataEncoding.FLOAT64)


@dataclass
class _Run:
    """Records of one channel that follow each other, in time and in the file."""

    path: Path
    source_id: str
    start: float
    rate_hz: float
    raw_counts: bool
    from_byte: int
    to_byte: int = 0
    count: int = 0

    def takes(self, start: float, rate_hz: float) -> bool:
        late = (start - self.start) * self.rate_hz - self.count
        return rate_hz == self.rate_hz and abs(late) < TIME_TOLERANCE and self.count < PIECE_SAMPLES

    def load(self) -> Array:
        parts = []
        with MS3Record.from_file(
            self.path,
            start_byte_offset=self.from_byte,
            end_byte_offset=self.to_byte - 1,
            sourceid=self.source_id,
            unpack_data=True,
        ) as records:
            for record in filter(_has_samples, records):
                # libmseed only warns of samples that fail their integrity check.
                if any("integrity" in message for message in get_error_messages()):
                    raise RecordingError(
                        f"the samples of {record.sourceid} at {record.starttime_str()} are damaged"
                    )
                parts.append(record.np_datasamples.astype(float))
        return np.concatenate(parts)

    def piece(self) -> Piece:
        channel = ".".join(sourceid2nslc(self.source_id))
        return Piece(channel, self.start, self.rate_hz, self.count, self.load, self.raw_counts)


def index(path: Path) -> list[Piece]:
    """Reads the headers only. A file that is cut short gives its whole records."""
    runs: list[_Run] = []
    latest: dict[str, _Run] = {}
    offset = 0
    try:
        with MS3Record.from_file(path) as records:
            for record in records:
                from_byte, offset = offset, offset + record.reclen
                if not _has_samples(record):
                    continue
                name, start, rate_hz = record.sourceid, record.starttime_seconds, record.samprate
                if name not in latest or not latest[name].takes(start, rate_hz):
                    raw_counts = record.encoding not in _FLOATS
                    latest[name] = _Run(path, name, start, rate_hz, raw_counts, from_byte)
                    runs.append(latest[name])
                latest[name].count += record.samplecnt
                latest[name].to_byte = offset
    except MiniSEEDError as error:
        if not offset:
            raise RecordingError("not miniSEED, or cut short within its first record") from error
        if error.status_code != clibmseed.MS_ENDOFFILE:
            raise RecordingError(f"the miniSEED record at byte {offset} is damaged") from error
        return [replace(run.piece(), cut_short=True) for run in runs]
    return [run.piece() for run in runs]


def _has_samples(record: MS3Record) -> bool:
    return record.samprate > 0 and record.samplecnt > 0 and record.encoding != DataEncoding.TEXT
