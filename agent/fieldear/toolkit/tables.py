"""Reads the CSV files that users bring, as they really save them.

    table = Table(path, ["file", "label"], optional=["start_s"], aliases={"file": ["path"]})
    for row in table:
        start_s = row.number("start_s") if row.has("start_s") else 0
        if row.keyword("label") not in LABELS:
            raise row.error(f"unknown label '{row.text('label')}'")

The separator, the spelling of headers, title rows, empty rows, decimal commas and the spelling of
dates don't matter. Where a value is ambiguous, the rest of its column decides; if it cannot, the
error names the line, the value and the mend. docs/files.md has the rules.
"""

import csv
import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.toolkit import _cells, _layout

MAX_LINE_CHARS = 65_536
HEAD_LINES = 200
"""The header must be among these first lines."""
EVIDENCE_ROWS = 5_000
"""The rows that are searched for a number that shows the decimal mark."""


class TableError(FieldearError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem
        """The message without the file's name."""

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


@dataclass(frozen=True)
class Column:
    title: str
    """The header as written, without a unit in brackets. Empty if the file has no header."""
    unit: str
    """From brackets in the header, or from a row of units below it. May be empty."""
    name: str
    """In lower case, with underscores: `Start (sec)` is `start_s`."""


class Table:
    """Iterate over it, as often as needed, for its Rows. It holds one row in memory at a time.

    Rows answer to the names in `required` and `optional`, which the file may spell as any of their
    `aliases`; other columns are ignored. `"start_s" in table` tells whether a column is there.
    With no names at all it is a table of numbers, whose header is optional: see `columns`, and
    ask rows by position.
    """

    def __init__(
        self,
        path: Path,
        required: Sequence[str] = (),
        *,
        optional: Sequence[str] = (),
        aliases: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.path = Path(path)
        spellings = {
            name: [_layout.column_name(each) for each in (name, *(aliases or {}).get(name, ()))]
            for name in (*required, *optional)
        }
        head = list(itertools.islice(self._lines(), HEAD_LINES))
        if not any(line.strip() for line in head):
            raise TableError(self.path, "the file is empty")
        if spellings:
            layout = _layout.named_layout(head, spellings, required)
        elif numeric := _layout.numeric_layout(head):
            layout = numeric
        else:
            raise TableError(self.path, f"no row of plain numbers in the first {HEAD_LINES} lines")
        self._layout = layout
        self.columns = [
            _column(header, unit)
            for header, unit in zip(layout.headers, layout.units, strict=False)
        ]
        self._positions = {
            name: position
            for name, known in spellings.items()
            if (position := self._find(known)) is not None
        }
        if missing := [name for name in required if name not in self]:
            found = ", ".join(header[:40] for header in layout.headers[:20])
            raise TableError(
                self.path,
                f"no column named {' or '.join(map(repr, missing))}: the header row needs "
                f"{', '.join(required)}, and line {layout.lines_above} has {found}",
            )
        self._decimal_mark = functools.cache(self._search_decimal_mark)
        self._day_first = functools.cache(self._search_day_first)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator["Row"]:
        above, width = self._layout.lines_above, len(self.columns)
        lines = itertools.islice(self._lines(), above, None)
        separator = self._layout.separator
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = above + 1
        try:
            for cells in reader:
                row = Row(self, line, [cell.strip().strip("\0") for cell in cells])
                if _layout.holds_data(row.cells):
                    if any(row.cells[width:]):
                        raise row.error(
                            f"more values than the table's {width} column(s): name every column, "
                            f"use decimal points, and put quotes around text that has {separator!r}"
                        )
                    if line == above + 1 and width > 1 and _layout.is_units(row.cells):
                        raise row.error("a row of units: delete it")
                    yield row
                line = above + reader.line_num + 1
        except csv.Error:
            problem = f'line {line}: a quote (") is not closed, or text follows it'
            raise TableError(self.path, problem) from None

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1):
                    if len(line) == MAX_LINE_CHARS:
                        problem = f"line {number} is longer than {MAX_LINE_CHARS - 2} characters"
                        raise TableError(self.path, problem)
                    yield line
        except UnicodeDecodeError:
            raise TableError(self.path, "not UTF-8 text: save it as 'CSV UTF-8'") from None
        except OSError as error:
            raise TableError(self.path, error.strerror or str(error)) from None

    def _find(self, spellings: Sequence[str]) -> int | None:
        names = [column.name for column in self.columns]
        name = next((each for each in spellings if each in names), None)
        if name and names.count(name) > 1:
            raise TableError(self.path, f"two columns are named '{name}': rename one")
        return names.index(name) if name else None

    def _search_decimal_mark(self, position: int) -> str | None:
        """What the column's other numbers show; failing that, what the other columns show."""
        own: set[str | None] = set()
        others: set[str | None] = set()
        for row in itertools.islice(self, EVIDENCE_ROWS):
            for at, cell in enumerate(row.cells):
                (own if at == position else others).add(_cells.decimal_mark_of(cell))
        marks = own - {None} or others - {None}
        if len(own - {None}) > 1:
            raise ValueError("is ambiguous, as its column has both decimal points and commas")
        return marks.pop() if len(marks) == 1 else None

    def _search_day_first(self, position: int) -> bool | None:
        orders = {_cells.day_first_in(row.text(position, "")) for row in self} - {None}
        return orders.pop() if len(orders) == 1 else None


@dataclass(frozen=True, slots=True)
class Row:
    """Ask by a column's name or position. An empty cell is an error: `has` tells beforehand."""

    table: Table
    line: int
    cells: Sequence[str]

    def has(self, column: str | int) -> bool:
        """Whether the table has this column, and this row a value in it."""
        return bool(self.text(column, ""))

    def text(self, column: str | int, default: str | None = None) -> str:
        """As written, without the spaces around it: for a file's name, say."""
        position = self._position(column)
        if position < len(self.cells) and self.cells[position]:
            return self.cells[position]
        if default is None:
            raise self.error(f"{self._describe(column)} is empty: fill it in, or delete the row")
        return default

    def keyword(self, column: str | int, default: str | None = None) -> str:
        """Text to compare, such as a label: `Hail.` and `HAIL` are both `hail`."""
        text = unicodedata.normalize("NFKC", self.text(column, default))
        return " ".join(text.lower().split()).removesuffix(".")

    def number(self, column: str | int) -> float:
        """Always finite."""
        if _cells.is_plain_number(text := self.text(column)):
            return float(text)
        mark = functools.partial(self.table._decimal_mark, self._position(column))
        return self._parsed(column, lambda text: _cells.parse_number(text, mark))

    def time(self, column: str | int, clock: str | int | None = None) -> float:
        """Unix time; UTC unless an offset is given. `clock` is a column with the time of day."""
        order = functools.partial(self.table._day_first, self._position(column))
        rest = "" if clock is None else f" {self.text(clock)}"
        return self._parsed(column, lambda text: _cells.parse_time(text + rest, order))

    def error(self, problem: str) -> TableError:
        """An error to raise that names the file and this line."""
        return TableError(self.table.path, f"line {self.line}: {problem}")

    def _parsed(self, column: str | int, parse: Callable[[str], float]) -> float:
        text = self.text(column)
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(f"{text[:60]!r} in {self._describe(column)} {error}") from None

    def _position(self, column: str | int) -> int:
        if isinstance(column, int):
            return column
        return self.table._positions.get(column, len(self.cells))

    def _describe(self, column: str | int) -> str:
        if isinstance(column, str):
            return f"column '{column}'"
        title = self.table.columns[column].title
        return f"column '{title}'" if title else f"column {column + 1}"


def _column(header: str, unit_below: str) -> Column:
    title, unit = _layout.split_unit(header)
    return Column(title, unit or unit_below, _layout.column_name(header))
