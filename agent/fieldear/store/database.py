"""A connection to events.db: its transactions, its migration, and the room that it holds."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlite_utils

from fieldear.api.errors import FieldearError
from fieldear.store.schema import MIGRATIONS

DATABASE = "events.db"
MB = 1_000_000


class Database(sqlite_utils.Database):
    """For one thread at a time. A path of None is in memory."""

    def __init__(self, path: Path | None, *, read_only: bool = False, wait_s: float = 30) -> None:
        """`wait_s` is how long a write waits for another process's."""
        self.path = path
        mode = "ro" if read_only else "rwc"
        address = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
        connection = sqlite3.connect(
            address, timeout=wait_s, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            super().__init__(connection, execute_plugins=False)
            self._prepare(read_only)
        except BaseException:
            connection.close()
            raise

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """As tuples."""
        return self.conn.execute(sql, values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. An inner one is part of the outer."""
        if self.conn.in_transaction:
            yield
            return
        self.conn.execute("BEGIN IMMEDIATE")
        with self.conn:
            yield

    def check(self) -> None:
        """Read all of it, and raise if it is damaged."""
        if (verdict := self.value("PRAGMA quick_check(1)")) != "ok":
            damage = sqlite3.DatabaseError(verdict)
            damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise damage

    def copy_to(self, path: Path) -> None:
        """A consistent copy, also while others write."""
        with contextlib.closing(sqlite3.connect(path)) as copy:
            self.conn.backup(copy)

    def used_bytes(self) -> int:
        return self.value("PRAGMA page_count") * self.value("PRAGMA page_size") - self.free_bytes()

    def free_bytes(self) -> int:
        """Room inside the file, which no other program can take."""
        return self.value("PRAGMA freelist_count") * self.value("PRAGMA page_size")

    def limit_to(self, size: int) -> None:
        self.value(f"PRAGMA max_page_count = {size // self.value('PRAGMA page_size')}")

    def cache_at_most(self, size: int) -> None:
        self.value(f"PRAGMA cache_size = -{size // 1_024}")

    def fill(self, size: int) -> None:
        """Write this many bytes, which `empty` then turns into free pages."""
        self.execute("INSERT INTO filling VALUES (zeroblob(?))", [size])

    def empty(self) -> None:
        wipes = self.value("PRAGMA secure_delete")
        self.value("PRAGMA secure_delete = OFF")  # Or it would write all the zeros again.
        self.table("filling").delete_where()
        self.value(f"PRAGMA secure_delete = {wipes}")
        self.value("PRAGMA wal_checkpoint")  # Only now does the file itself grow.

    def shrink(self, keep_bytes: int) -> None:
        """Give the other free pages back to the file system."""
        if (pages := (self.free_bytes() - keep_bytes) // self.value("PRAGMA page_size")) > 0:
            self.conn.executescript(f"PRAGMA incremental_vacuum({pages})")

    def hold_log(self, size: int) -> None:
        """Keep the write-ahead log at this size, so that a commit needs no new space."""
        self.value(f"PRAGMA wal_autocheckpoint = {size // 2 // self.value('PRAGMA page_size')}")
        self.value(f"PRAGMA journal_size_limit = {size}")
        # SQLite holds no lock on this file, and takes zeros after its last entry for its end.
        with contextlib.suppress(OSError), Path(f"{self.path}-wal").open("r+b") as log:
            os.posix_fallocate(log.fileno(), 0, size)

    def clear_log(self) -> None:
        """Move all that the write-ahead log holds into the file itself."""
        self.value("PRAGMA wal_checkpoint(TRUNCATE)")

    def _prepare(self, read_only: bool) -> None:
        version = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise FieldearError(
                f"{self.path} was written by a newer fieldear (store version {version}; this one "
                f"reads up to {len(MIGRATIONS)}). It is untouched: upgrade fieldear to use it"
            )
        self.is_new = version == 0
        if read_only:
            return
        if self.is_new:
            self.value("PRAGMA auto_vacuum = INCREMENTAL")
        self.value("PRAGMA journal_mode = WAL")
        self.value("PRAGMA synchronous = FULL")  # NORMAL can lose commits in a power cut.
        if version < len(MIGRATIONS):
            with self.transaction():
                # Read again: another process may have migrated while this one waited.
                for script in MIGRATIONS[self.value("PRAGMA user_version") :]:
                    self.executescript(script)
                self.value(f"PRAGMA user_version = {len(MIGRATIONS)}")


def primary_code(error: BaseException) -> int:
    """SQLite's code for an error, without its refinement; 0 if the error is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: BaseException) -> bool:
    return primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
