"""Writes events as CSV, Parquet or JSON lines. In a table, each detail is a column."""

import csv
import importlib.util
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fieldear.api.errors import FieldearError
from fieldear.archive.task import Row
from fieldear.spreadsheet import inert

Rows = Callable[[], Iterable[Row]]

ROW_GROUP = 50_000
_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("file", "detector", "label"), str),
    **dict.fromkeys(("confidence", "start_s", "end_s"), float),
    **dict.fromkeys(("start", "end", "model"), str),
}


def check_writable(path: Path) -> None:
    """So that a long run doesn't fail at its very end."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise FieldearError(f"--out {path}: the name must end in {', '.join(_WRITERS)}")
    if suffix == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise FieldearError("Parquet needs pyarrow: install fieldear's `parquet` extra")


def export(rows: Rows, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    _WRITERS[path.suffix.lower()](rows, partial)
    partial.replace(path)


def _write_json_lines(rows: Rows, path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows())


def _write_csv(rows: Rows, path: Path) -> None:
    columns = _columns(rows())
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(inert, row.values()) for row in _table(rows(), columns))


def _write_parquet(rows: Rows, path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    columns = _columns(rows())
    types = {str: pyarrow.string(), float: pyarrow.float64()}
    schema = pyarrow.schema([(name, types[kind]) for name, kind in columns.items()])
    table = _table(rows(), columns)
    with parquet.ParquetWriter(path, schema) as writer:
        while group := list(itertools.islice(table, ROW_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".jsonl": _write_json_lines}


def _flat(row: Row) -> dict[str, Any]:
    details = {f"details.{key}": value for key, value in row["details"].items()}
    return {key: value for key, value in row.items() if key != "details"} | details


def _columns(rows: Iterable[Row]) -> dict[str, type]:
    """A column is of numbers only if all its values are."""
    columns = dict(_COLUMNS)
    for row in rows:
        for name, value in _flat(row).items():
            if value is not None and columns.get(name) is not str:
                columns[name] = float if type(value) in (int, float) else str
    return columns


def _table(rows: Iterable[Row], columns: dict[str, type]) -> Iterator[dict[str, Any]]:
    def cell(value: Any, kind: type) -> Any:
        plain = value is None or kind is float or isinstance(value, str)
        return value if plain else json.dumps(value, ensure_ascii=False)

    for row in map(_flat, rows):
        yield {name: cell(row.get(name), kind) for name, kind in columns.items()}
