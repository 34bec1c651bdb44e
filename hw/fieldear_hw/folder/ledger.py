"""Remembers which files of a folder have been read."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from fieldear import SourceError
from fieldear_hw.folder.watch import Stamp

MAX_ABSENT = 10_000
"""So many files that have left the folder are remembered, in case a sync brings them back."""

# These commits come with every frame, so they are made small, for the card's sake. One that a
# power cut loses only has its file read again, which gives the same events.
SCHEMA = """
PRAGMA page_size = 512;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (
    name BLOB PRIMARY KEY, size, modified_ns, digest, start, until, problem
);
CREATE TABLE IF NOT EXISTS attempts (name BLOB);
"""


class Entry(NamedTuple):
    size: int
    modified_ns: int
    digest: str
    start: float | None = None
    """The time given to a recording that has none of its own."""
    until: float | None = None
    """The time up to which it was read."""
    problem: str | None = None

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.size, self.modified_ns)

    def has_grown_into(self, path: Path, size: int) -> bool:
        """Only the second half is compared, as a writer may have updated the header."""
        return size > self.size and digest(path, self.size)[16:] == self.digest[16:]


def digest(path: Path, size: int) -> str:
    """Sixteen hex digits for each half of the first `size` bytes."""
    halves = []
    with path.open("rb") as file:
        for end in (size // 2, size):
            half = hashlib.blake2b(digest_size=8)
            while data := file.read(min(1 << 20, end - file.tell())):
                half.update(data)
            halves.append(half.hexdigest())
    return "".join(halves)


class Ledger:
    def __init__(self, state_dir: Path | None) -> None:
        """With no `state_dir`, it remembers only while it runs."""
        if state_dir:
            state_dir.mkdir(parents=True, exist_ok=True)
        path = state_dir / "files.db" if state_dir else ":memory:"
        try:
            self._db = sqlite3.connect(path)
            self._db.executescript(SCHEMA)
            rows = self._db.execute("SELECT * FROM files ORDER BY rowid").fetchall()
        except sqlite3.Error as error:
            raise SourceError(
                f"cannot use {path}, the list of files already read: {error}; "
                "if it is damaged, delete it to have the whole folder read again"
            ) from None
        self.entries = {os.fsdecode(name): Entry(*fields) for name, *fields in rows}
        """The oldest first."""

    def put(self, entries: dict[str, Entry]) -> None:
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(os.fsencode(name), *entry) for name, entry in entries.items()],
            )
        for name, entry in entries.items():
            self.entries.pop(name, None)
            self.entries[name] = entry

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[int]:
        """Gives the number of earlier attempts at this file that the process did not outlive."""
        key = [os.fsencode(name)]
        with self._db:
            self._db.execute("INSERT INTO attempts VALUES (?)", key)
        (count,) = self._db.execute("SELECT count(*) FROM attempts WHERE name = ?", key).fetchone()
        try:
            yield count - 1
        finally:
            with self._db:
                self._db.execute("DELETE FROM attempts WHERE name = ?", key)

    def prune(self, present: Collection[str]) -> None:
        """Call it only when files arrive: a folder that is not mounted looks empty too."""
        old = [name for name in self.entries if name not in present][:-MAX_ABSENT]
        with self._db:
            self._db.executemany(
                "DELETE FROM files WHERE name = ?", [(os.fsencode(name),) for name in old]
            )
        for name in old:
            del self.entries[name]

    def close(self) -> None:
        self._db.close()
