"""Finds a table in the first lines of a file: its separator, its header, and where data begin."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fieldear.toolkit._cells import plain

SEPARATORS = ("\t", ";", "|", ",")
"""The comma is last, as it may be a decimal mark in a file that has one of the others."""

_UNIT_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millis milliseconds",
    "us": "\N{GREEK SMALL LETTER MU}s usec micros microseconds",
    "ns": "nanoseconds",
    "min": "minutes",
    "h": "hours",
    "m": "meters metres",
    "km": "",
    "deg": "degree degrees ° °n °e",
    "utc": "ut gmt",
    "Hz": "",
    "Pa": "pascal pascals",
    "hPa": "mbar",
    "kPa": "",
    "nT": "",
    "pT": "",
    "V": "volt volts",
    "mV": "",
    "counts": "count",
}
UNITS = {
    spelling.casefold(): unit
    for unit, others in _UNIT_SPELLINGS.items()
    for spelling in (unit, *others.split())
}
_IMPLIED_UNITS = ("deg", "utc")
"""`Latitude (deg)` is the column `latitude`, but `Start (ms)` must not pass for `start`."""
_BRACKETED = re.compile(r"(.*?)[(\[]([^(\[]*)[)\]]", re.DOTALL)
_VALUE = re.compile(r"[-+.,]*\d[-+\d.,:/' eTZ]*(?:[AP]M|UTC)?|.*\d:\d\d.*\d|[-+]?(nan|inf)", re.I)
_FAILED = re.compile(r"n/?a|null|none|err(or)?|#\S+[!?A]|.* -?\d+[.,]\d+", re.I)
_NO_DATA = re.compile(r"#+(\s.*)?|```\w*|totals?:?|sum:?", re.I | re.DOTALL)


@dataclass(frozen=True)
class Layout:
    separator: str
    headers: Sequence[str]
    """As written. Empty strings where the file has no header."""
    units: Sequence[str]
    lines_above: int
    """How many lines of the file come before the data."""


def column_name(header: str) -> str:
    """`Start (sec)` becomes `start_s`."""
    title, unit = split_unit(header)
    words = re.findall(r"[^\W_]+", f"{title} {'' if unit in _IMPLIED_UNITS else unit}")
    return "_".join(words).casefold()


def split_unit(header: str) -> tuple[str, str]:
    """`Pressure [pa]` becomes ("Pressure", "Pa")."""
    header = plain(header).lstrip("# ")
    if match := _BRACKETED.fullmatch(header):
        return match[1].strip(), UNITS.get(match[2].strip().casefold(), match[2].strip())
    return header, ""


def holds_data(cells: Sequence[str]) -> bool:
    """False for an empty row, a comment, a code fence and a row of totals."""
    return any(cells) and not _NO_DATA.fullmatch(cells[0])


def is_units(cells: Sequence[str]) -> bool:
    return all(_unit_in(cell) or cell in ("", "-") for cell in cells)


def named_layout(
    head: Sequence[str], spellings: Mapping[str, Sequence[str]], required: Sequence[str]
) -> Layout:
    """The header is the row that names the most of the wanted columns."""

    def merit(layout: Layout) -> tuple[int, int, bool, int]:
        names = set(map(column_name, layout.headers))
        found = {column for column, known in spellings.items() if names.intersection(known)}
        return len(found & {*required}), len(found), layout.separator != " ", len(names - {""})

    # Of equals the first wins: the comma, for a table of one column.
    return max(
        (
            Layout(separator, cells, [""] * len(cells), line)
            for separator in (*reversed(SEPARATORS), " ")
            for line, cells in _rows(head, separator)
        ),
        key=merit,
        default=Layout(",", [], [], 0),
    )


def numeric_layout(head: Sequence[str]) -> Layout | None:
    """The data begin at the first full row of values, and any header is just above it."""
    separator = _usual_separator(head)
    rows = list(_rows(head, separator))
    values = [(line, cells) for line, cells in rows if _is_values(cells)]
    if not values:
        return None
    width = Counter(len(cells) for _, cells in values).most_common(1)[0][0]
    first = next(at for at, row in enumerate(rows) if row in values and len(row[1]) >= width)
    while first and rows[first - 1] in values and not rows[first - 1][1][0][:1].isalpha():
        first -= 1
    first += _header_shift([cells for _, cells in rows], first, width)
    above = [cells for _, cells in rows[:first]]
    blank = [""] * width
    units = above.pop() if len(above) > 1 and is_units(above[-1]) else []
    headers = above[-1] if above else blank
    if separator == " " and headers[0] == "#":
        headers = headers[1:] or blank
    if not headers[0] and any(headers):
        headers = ["index", *headers[1:]]  # As pandas and R write their row numbers.
    # One word above `12,5` is a header over decimal commas as likely as a title over two columns.
    doubtful = separator == "," and width == 2 and rows[first][1][-1].isdigit()
    is_title = len(headers) == 1 < width and not doubtful
    if is_title or (headers[0].startswith("#") and len(headers) != width):
        headers = blank
    units = [*map(_unit_in, units), *[""] * len(headers)]
    return Layout(separator, headers, units, rows[first][0] - 1)


def _header_shift(rows: Sequence[Sequence[str]], first: int, width: int) -> int:
    """`time,1,2` is a header although it has numbers; `n/a,7` below a header is not one."""
    wordy = [len(cells) >= width and not any(map(_is_value, cells)) for cells in rows[:first]]
    if first > 1 and wordy[-2] and (_FAILED.fullmatch(rows[first - 1][0]) or not wordy[-1]):
        return -1 if holds_data(rows[first - 1]) and not is_units(rows[first - 1]) else 0
    numbered = rows[first][0][:1].isalpha() and not _is_value(rows[first][0])
    follows = first + 1 < len(rows) and _is_value(rows[first + 1][0])
    return int(numbered and follows and not any(wordy[-1:]))


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(plain(cell[:60])))


def _unit_in(cell: str) -> str:
    return UNITS.get(plain(cell).strip("()[] ").casefold(), "")


def _is_values(cells: Sequence[str]) -> bool:
    """More values than words; `Rate, 100` above a table is not data."""
    values, leads = sum(map(_is_value, cells)), _is_value(cells[0])
    return holds_data(cells) and (leads or values > sum(map(bool, cells)) / 2 or values > 1)


def _usual_separator(head: Sequence[str]) -> str:
    lines = [line.strip() for line in head if re.search(r"\d", line)]
    lines = lines[len(lines) // 2 :]
    for separator in SEPARATORS:
        if sum(separator in line for line in lines) > len(lines) / 2:
            return separator
    return " " if lines and all(" " in line and ":" not in line for line in lines) else ","


def _rows(head: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """(last line, cells) of each row that is not empty, without empty cells at its end."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # This may be the wrong separator.
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
