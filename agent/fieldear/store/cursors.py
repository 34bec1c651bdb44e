"""How far each detector has come with each item of a resumable source."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fieldear.store.database import Database

PAGE = 1_000


class Recent(NamedTuple):
    """A stored event that the detector may find again when it resumes."""

    id: str
    label: str
    start: float
    end: float


@dataclass(frozen=True)
class Position:
    note: Any = None
    """The source's own."""
    until: float | None = None
    """Every event that the input up to this time gave is stored."""
    recent: Sequence[Recent] = ()
    skipped_to: float | None = None
    """The detector kept failing before this time, so it is never given that part again."""
    problem: str | None = None
    """Why the item was set aside..."""
    failed_version: str | None = None
    """...and by which version of the detector. Another version tries again."""

    def encode(self) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not self.recent:
            del given["recent"]
        return json.dumps(given, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        position = cls(**json.loads(text))
        return dataclasses.replace(position, recent=tuple(Recent(*e) for e in position.recent))


class Key(NamedTuple):
    source: str
    detector: str
    item: str


class Cursors:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, key: Key) -> Position | None:
        sql = "SELECT position FROM cursors WHERE (source, detector, item) = (?, ?, ?)"
        text = self._db.value(sql, *_row(key))
        return Position.decode(text) if text else None

    def page(self, source: str, detector: str, after: str | None) -> dict[str, Position]:
        """The next items, in order."""
        rows = self._db.rows(
            "SELECT item, position FROM cursors WHERE source = ? AND detector = ?"
            f" AND item {'>=' if after is None else '>'} ? ORDER BY item LIMIT {PAGE}",
            *_row(Key(source, detector, after or "")),
        )
        return {os.fsdecode(item): Position.decode(text) for item, text in rows}

    def readings(self) -> set[tuple[str, str]]:
        """Each source and detector that has a cursor."""
        return set(self._db.rows("SELECT DISTINCT source, detector FROM cursors"))

    def put(self, positions: Mapping[Key, Position]) -> None:
        """A blank position deletes its row, except in memory, where it must hide the disk's."""
        for key, position in positions.items():
            if position == Position() and self._db.path:
                sql = "DELETE FROM cursors WHERE (source, detector, item) = (?, ?, ?)"
                self._db.execute(sql, _row(key))
            else:
                sql = "INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?)"
                self._db.execute(sql, (*_row(key), position.encode()))

    def copy_to(self, other: "Cursors") -> None:
        for source, detector, item, text in self._db.execute("SELECT * FROM cursors"):
            other.put({Key(source, detector, os.fsdecode(item)): Position.decode(text)})

    def clear(self, source: str) -> None:
        self._db.table("cursors").delete_where("source = ?", [source])


def _row(key: Key) -> tuple[str, str, bytes]:
    return key.source, key.detector, os.fsencode(key.item)
