"""Reads a table with a row for each sample and a column for each channel."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldear import Block, Reader, Recording, RecordingError
from fieldear.toolkit.tables import Column, Row, Table, TableError
from fieldear_hw.tabular.timing import Timing, find_timing

BLOCK_ROWS = 4_096
MAX_CHANNELS = 256
MAX_VALUE = 1e30
PASCALS_IN = {"pa": 1, "hpa": 100, "mbar": 100, "kpa": 1_000}
NOT_CHANNELS = re.compile(
    r"index|idx|id|n|no|nr|row|counter|sample_(no|nr|number|index)|unnamed_0|"
    r"(unix_?)?time(stamp)?(_\w+)?|date|lat(itude)?|lon(gitude)?"
)
OTHER_TABLES = {
    "file": ["path", "filename", "file_name"],
    "latitude": ["lat", "east_m", "x_m"],
    "mlat": ["mlt", "onset_utc"],
    "time": ["timestamp", "time_s", "time_ms", "t", "datetime", "date"],
}


@dataclass(frozen=True)
class _Channel:
    position: int
    name: str
    unit: str
    scale: float = 1


class CsvReader(Reader):
    """CSV and TSV."""

    name = "csv"
    suffixes = (".csv", ".tsv")

    def accepts(self, path: Path) -> bool:
        """Not a manifest, an array's geometry or an onset list, which lie beside recordings."""
        if not super().accepts(path):
            return False
        try:
            table = Table(path, optional=list(OTHER_TABLES), aliases=OTHER_TABLES)
        except TableError:
            return True  # For `read` to say what is wrong.
        is_geometry = "latitude" in table and "time" not in table
        return not (is_geometry or "file" in table or "mlat" in table)

    def read(self, paths: Sequence[Path], sample_rate: float | None) -> Recording:
        with _as_recording_error():
            table = Table(paths[0])
            rows = list(itertools.islice(table, BLOCK_ROWS))
            if not rows:
                raise RecordingError("the file holds no samples")
            timing = find_timing(table, rows, sample_rate)
            channels = _channels(table, rows, timing)
            first_time = timing.read(rows[0]) if timing.read else 0

        def blocks() -> Iterator[Block]:
            with _as_recording_error():
                yield from _blocks(table, channels, timing, 0 if timing.dated else first_time)

        return Recording(paths, blocks, first_time if timing.dated else None)


@contextlib.contextmanager
def _as_recording_error() -> Iterator[None]:
    """The caller names the file."""
    try:
        yield
    except TableError as error:
        raise RecordingError(error.problem) from None


def _channels(table: Table, rows: Sequence[Row], timing: Timing) -> list[_Channel]:
    """The columns of numbers; only those of pressure, if their units tell of any."""
    channels: list[_Channel] = []
    for position, column in enumerate(table.columns):
        if position in timing.columns or NOT_CHANNELS.fullmatch(column.name):
            continue
        texts = [row.text(position, "") for row in rows]
        if any(re.match(r"\W{0,2}\d", text) for text in texts) and not _counts_rows(column, texts):
            channels.append(_channel(position, column, len(channels) + 1))
    channels = [each for each in channels if each.unit == "Pa"] or channels
    if not channels:
        raise RecordingError("no column holds samples")
    if len(channels) > MAX_CHANNELS:
        raise RecordingError(
            f"{len(channels)} columns are too many: the limit is {MAX_CHANNELS}, "
            "and each sample needs a row of its own"
        )
    return channels


def _counts_rows(column: Column, texts: Sequence[str]) -> bool:
    counters = [[str(first + n) for n in range(len(texts))] for first in (0, 1)]
    return column.name in ("sample", "samples") and texts in counters


def _channel(position: int, column: Column, number: int) -> _Channel:
    name = column.title or str(number)
    if scale := PASCALS_IN.get(column.unit.lower() or column.name.rpartition("_")[2]):
        return _Channel(position, name, "Pa", scale)
    return _Channel(position, name, column.unit or "counts")


def _blocks(
    table: Table, channels: Sequence[_Channel], timing: Timing, origin: float
) -> Iterator[Block]:
    names = tuple(channel.name for channel in channels)
    units = {channel.unit for channel in channels}
    unit = units.pop() if len(units) == 1 else "counts"
    positions = [channel.position for channel in channels]
    scales = np.array([[channel.scale] for channel in channels])
    anchor, counted = 0.0, 0
    for time, rows, gap in _stretches(table, timing):
        drift_s = 0 if time is None else abs(time - origin - anchor - counted / timing.rate_hz)
        if time is not None and (gap or not counted or drift_s > timing.longest_step_s):
            anchor, counted = time - origin, 0
        samples = np.array([[row.number(at) for at in positions] for row in rows]).T
        if (peaks := abs(samples).max(axis=0)).max() > MAX_VALUE:
            raise rows[peaks.argmax()].error("a value is too large to be a sample")
        start = anchor + counted / timing.rate_hz
        yield Block(samples * scales, start, timing.rate_hz, names, unit, gap=gap)
        counted += len(rows)


def _stretches(table: Table, timing: Timing) -> Iterator[tuple[float | None, list[Row], bool]]:
    """Unbroken runs of up to `BLOCK_ROWS` rows, with their time and whether they follow a gap."""
    rows: list[Row] = []
    start, last, gap = None, None, False
    for row in table:
        time = timing.read(row) if timing.read else None
        step_s = 0 if time is None or last is None else time - last
        if step_s < -timing.longest_step_s:
            raise row.error("the time goes backwards: sort the rows, or split the file here")
        if step_s > timing.longest_step_s or len(rows) == BLOCK_ROWS:
            yield start, rows, gap
            rows, gap = [], step_s > timing.longest_step_s
        start, last = start if rows else time, time
        rows.append(row)
    yield start, rows, gap
