"""Finds a table's time column, and the sample rate that it implies."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fieldear import Array, RecordingError
from fieldear.toolkit.tables import Row, Table, TableError

SECONDS_IN = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60, "h": 3_600}
UNIT_WORDS = {"sec": "s", "secs": "s", "seconds": "s", "millis": "ms", "micros": "us"}
TIME_WORDS = {"time", "timestamp", "datetime", "utc", "epoch", "unix", "elapsed", "date"}
SPREADSHEET_DAYS = (25_569, 73_051)
"""The years 1970 to 2100, as spreadsheets number their days."""
EARLIEST_DATE = 1e8
RATES_HZ = (1e-4, 1e7)
DAY_S = 86_400

_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")


@dataclass(frozen=True)
class Timing:
    rate_hz: float
    columns: tuple[int, ...] = ()
    read: Callable[[Row], float] | None = None
    """A row's time in seconds. None if rows are only counted."""
    dated: bool = False
    longest_step_s: float = np.inf
    """A longer step from one row to the next is a gap."""


def find_timing(table: Table, rows: Sequence[Row], sample_rate: float | None) -> Timing:
    """From the first rows. The file's own times go before `sample_rate`."""
    columns = _time_columns(table, rows)
    if not columns or len(rows) < 2:
        if sample_rate is None:
            raise RecordingError(
                "the sample rate is unknown: give it (--sample-rate, or sample_rate in the "
                "configuration), or add a column named time"
            )
        return Timing(sample_rate, columns)
    read, dated = _time_reader(table, columns, rows, sample_rate)
    times = np.array([read(row) for row in rows])
    if times[-1] == times[0] and sample_rate:
        return Timing(sample_rate, columns, read, dated)
    if (np.diff(times) > 0).sum() <= (np.diff(times) < 0).sum():
        raise rows[1].error("the times don't increase: sort the rows from the earliest on")
    rate_hz, longest_step_s = _rate(times)
    if not RATES_HZ[0] <= rate_hz <= RATES_HZ[1]:
        raise rows[1].error(f"the times imply {rate_hz:.3g} samples a second: check their unit")
    return Timing(rate_hz, columns, read, dated, longest_step_s)


def is_number(row: Row, column: int) -> bool:
    try:
        row.number(column)
    except TableError:
        return False
    return True


def _time_columns(table: Table, rows: Sequence[Row]) -> tuple[int, ...]:
    """One column, or a date's and a time of day's."""
    first = rows[0]
    texts = [first.text(at, "") for at in range(len(table.columns))]
    stamps = [at for at, text in enumerate(texts) if re.search(r"\d[-/.: ]\w+[-/.:, ]+\d", text)]
    stamps = [at for at in stamps if not is_number(first, at)]
    clocks = [at for at in stamps if re.match(r"\d\d?:", texts[at])]
    dates = [at for at in stamps if ":" not in texts[at]]
    if dates and clocks:
        return dates[0], clocks[0]
    named = [at for at, column in enumerate(table.columns) if _names_a_time(column.name)]
    if found := [at for at in stamps if at not in dates] or named or dates:
        return (found[0],)
    if len(texts) > 1 and len(rows) > 2 and not table.columns[0].name:
        steps = np.diff([row.number(0) for row in rows])
        if (steps >= 0).all() and steps.any():
            return (0,)
    return ()


def _names_a_time(name: str) -> bool:
    words = name.split("_")
    return bool(TIME_WORDS.intersection(words)) or words[0] == "t" or name in UNIT_WORDS


def _time_reader(
    table: Table, columns: tuple[int, ...], rows: Sequence[Row], sample_rate: float | None
) -> tuple[Callable[[Row], float], bool]:
    """How to read a row's time, and whether that is a date."""
    at, first = columns[0], rows[0]
    if len(columns) == 1 and _TIME_OF_DAY.fullmatch(first.text(at)):
        began = _time_of_day(first, at)
        # From an hour before the first row, so that midnight is crossed and jitter is not.
        return lambda row: (_time_of_day(row, at) - began + 3_600) % DAY_S, False
    if len(columns) == 2 or not is_number(first, at):
        return lambda row: row.time(*columns), True

    column, value = table.columns[at], first.number(at)
    suffix = column.name.rpartition("_")[2]
    scale = SECONDS_IN.get(column.unit or UNIT_WORDS.get(suffix, suffix))
    if value * (scale or 1) >= EARLIEST_DATE:
        return lambda row: row.time(at) if scale is None else row.number(at) * scale, True
    if scale is None:
        scale = _implied_scale(first, at, np.array([row.number(at) for row in rows]), sample_rate)
    return lambda row: row.number(at) * scale, False


def _implied_scale(first: Row, at: int, values: Array, sample_rate: float | None) -> float:
    """Seconds for each unit of a time column that does not name its unit."""
    whole = (values % 1 == 0).all()
    if not whole and SPREADSHEET_DAYS[0] < values[0] < SPREADSHEET_DAYS[1]:
        raise first.error(
            f"the time {first.text(at)} could be seconds or a spreadsheet's date: name the column "
            "time_s, or write times like 2024-03-31T18:05:00.25Z"
        )
    if not whole:
        return 1
    if sample_rate is None:
        raise first.error(
            f"the time {first.text(at)} could be seconds, milliseconds or a count: name the "
            "column time_s or time_ms, or give the sample rate"
        )
    return _rate(values)[0] / sample_rate if values[-1] > values[0] else 1


def _time_of_day(row: Row, at: int) -> float:
    if not (match := _TIME_OF_DAY.fullmatch(row.text(at))):
        raise row.error(f"{row.text(at)[:60]!r} is not a time of day like 18:05:00.25")
    return int(match[1]) * 3_600 + int(match[2]) * 60 + float(match[3].replace(",", "."))


def _rate(times: Array) -> tuple[float, float]:
    """The rate, and the longest step that is no gap. Times may jitter, or repeat if coarse."""
    ticks = np.flatnonzero(np.diff(times, prepend=-np.inf))
    if len(ticks) > 2 and ticks[2] > 2:
        ticks = ticks[1:]  # The first of a coarse clock's ticks may have begun before the file.
    steps, rows = np.diff(times[ticks]), np.diff(ticks)
    short, long = np.percentile(steps[steps > 0], [10, 90], method="lower")
    steady = abs(steps) <= 1.5 * long
    seconds = steps[steady].sum()
    rate_hz = rows[steady].sum() / seconds if seconds > 0 else 0
    doubt = max(1e-6, (long - short + np.spacing(times[-1])) / max(seconds, long))
    if abs(round(rate_hz) - rate_hz) <= min(doubt, 0.01) * rate_hz:
        rate_hz = round(rate_hz)
    return float(f"{rate_hz:.7g}"), float(1.5 * long)
