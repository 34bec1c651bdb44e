"""The SQLite file: its schema, its migrations and its transactions."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlite_utils

from fieldear.api.errors import FieldearError

DATABASE = "events.db"

MIGRATIONS = [
    """
    CREATE TABLE station (
        stream TEXT NOT NULL,
        last_seq INTEGER NOT NULL,
        uptime_s REAL NOT NULL      -- total time that daemons have run: ages count in this
    );
    INSERT INTO station VALUES (lower(hex(randomblob(8))), 0, 0);

    CREATE TABLE events (           -- the newest revision of each
        n INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        detector TEXT NOT NULL,
        label TEXT NOT NULL,
        confidence REAL NOT NULL,
        level REAL AS (CASE         -- the confidence, rounded down to a step
            WHEN confidence >= 0.99 THEN 0.99 WHEN confidence >= 0.95 THEN 0.95
            WHEN confidence >= 0.9 THEN 0.9 WHEN confidence >= 0.8 THEN 0.8
            WHEN confidence >= 0.5 THEN 0.5 ELSE 0 END) STORED,
        start REAL NOT NULL,
        state TEXT NOT NULL,
        seq INTEGER,                -- NULL if alert control held it back
        review TEXT,
        uptime_s REAL NOT NULL,
        boot TEXT,                  -- with clock_offset_s, set while its times may be corrected
        clock_offset_s REAL,
        message TEXT NOT NULL
    );
    CREATE INDEX events_by_detector ON events (detector);
    CREATE INDEX events_by_start ON events (start);
    CREATE INDEX events_open ON events (detector) WHERE state = 'open';
    CREATE INDEX events_reviewed ON events (review) WHERE review IS NOT NULL;
    CREATE INDEX events_provisional ON events (boot, clock_offset_s) WHERE boot IS NOT NULL;
    CREATE INDEX events_by_kind ON events (level, review, detector, label, n, start, confidence);

    CREATE TABLE tally (            -- how many events of each kind start in each hour and each day
        span_s INTEGER NOT NULL,
        start INTEGER NOT NULL,
        detector TEXT NOT NULL,
        label TEXT NOT NULL,
        review TEXT NOT NULL,       -- '' for none
        level REAL NOT NULL,
        events INTEGER NOT NULL,
        first_n INTEGER NOT NULL,   -- none of them lies outside these two
        last_n INTEGER NOT NULL,
        PRIMARY KEY (span_s, start, detector, label, review, level)
    ) WITHOUT ROWID;

    -- An insert into this view is a call: it adds `change` to the event's hour and day.
    CREATE VIEW tallying (change, n, start, detector, label, review, level) AS
        SELECT 0, n, start, detector, label, review, level FROM events WHERE 0;
    CREATE TRIGGER tally_change INSTEAD OF INSERT ON tallying BEGIN
        INSERT INTO tally
        SELECT column1, second - (second % column1 + column1) % column1, new.detector, new.label,
            ifnull(new.review, ''), new.level, new.change, new.n, new.n
        FROM (VALUES (3600), (86400)),
            (SELECT CAST(new.start AS INTEGER) - (new.start < CAST(new.start AS INTEGER)) AS second)
        WHERE true ON CONFLICT DO UPDATE SET
            events = events + new.change,
            first_n = min(first_n, new.n),
            last_n = max(last_n, new.n);
    END;
    CREATE TRIGGER tally_emptied AFTER UPDATE ON tally WHEN new.events = 0 BEGIN
        DELETE FROM tally WHERE (span_s, start, detector, label, review, level)
            = (new.span_s, new.start, new.detector, new.label, new.review, new.level);
    END;
    CREATE TRIGGER event_added AFTER INSERT ON events BEGIN
        INSERT INTO tallying
        VALUES (1, new.n, new.start, new.detector, new.label, new.review, new.level);
    END;
    CREATE TRIGGER event_deleted AFTER DELETE ON events BEGIN
        INSERT INTO tallying
        VALUES (-1, old.n, old.start, old.detector, old.label, old.review, old.level);
    END;
    CREATE TRIGGER event_changed AFTER UPDATE ON events
    WHEN (old.start, old.detector, old.label, old.review, old.level)
        IS NOT (new.start, new.detector, new.label, new.review, new.level) BEGIN
        INSERT INTO tallying
        VALUES (-1, old.n, old.start, old.detector, old.label, old.review, old.level),
            (1, new.n, new.start, new.detector, new.label, new.review, new.level);
    END;

    CREATE TABLE messages (         -- every revision as it was sent
        n INTEGER PRIMARY KEY AUTOINCREMENT,
        stream TEXT NOT NULL,
        seq INTEGER NOT NULL,
        event_id TEXT NOT NULL,
        detector TEXT NOT NULL,
        payload TEXT NOT NULL,
        UNIQUE (stream, seq)
    );
    CREATE INDEX messages_by_event ON messages (event_id);

    CREATE TABLE outbox (           -- messages that a destination has not acknowledged
        message INTEGER NOT NULL,
        destination TEXT NOT NULL,
        refusal TEXT,
        PRIMARY KEY (message, destination)
    ) WITHOUT ROWID;
    CREATE INDEX outbox_by_state ON outbox (destination, refusal IS NULL, message);

    CREATE TABLE clips (
        n INTEGER PRIMARY KEY AUTOINCREMENT,
        event_id TEXT NOT NULL UNIQUE,
        path TEXT NOT NULL,         -- below data_dir
        bytes INTEGER NOT NULL,
        uptime_s REAL NOT NULL
    );
    """,
]
"""Entry i takes a database from version i to i + 1. Append; never edit a released one."""


class Database:
    """One connection, which threads may share. A path of None is in memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(
            path or ":memory:", timeout=30, isolation_level=None, check_same_thread=False
        )
        try:
            self._db = sqlite_utils.Database(self._connection, execute_plugins=False)
            self._prepare()
        except BaseException:
            self._connection.close()
            raise

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[dict[str, Any]]:
        with self._lock:
            return list(self._db.query(sql, values))

    def value(self, sql: str, values: Sequence[Any] = ()) -> Any:
        """The first column of the first row, or None."""
        with self._lock:
            rows = self._connection.execute(sql, values).fetchall()
        return rows[0][0] if rows else None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing. An inner one is part of the outer."""
        with self._lock:
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield self._connection

    def used_bytes(self) -> int:
        pages = self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count")
        return pages * self.value("PRAGMA page_size")

    def shrink(self) -> None:
        """Give free pages and the write-ahead log's space back to the file system."""
        with self._lock:
            self._connection.executescript(
                "PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);"
            )

    def copy_to(self, path: Path) -> None:
        """A consistent copy, also while others write."""
        with self._lock, contextlib.closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self) -> None:
        version = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise FieldearError(
                f"{self.path} was written by a newer fieldear (store version {version}; this one "
                f"reads up to {len(MIGRATIONS)}). It is untouched: upgrade fieldear to use it"
            )
        if version == 0:
            self.value("PRAGMA auto_vacuum = INCREMENTAL")
        self.value("PRAGMA journal_mode = WAL")
        self.value("PRAGMA synchronous = FULL")  # NORMAL can lose commits in a power cut.
        self.value("PRAGMA wal_autocheckpoint = 256")
        self.value("PRAGMA journal_size_limit = 2097152")
        if version < len(MIGRATIONS):
            with self.transaction() as connection:
                # Read again: another process may have migrated while this one waited.
                for script in MIGRATIONS[self.value("PRAGMA user_version") :]:
                    for statement in _statements(script):
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit the transaction, and a trigger holds semicolons of its own."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
