"""The messages that one destination has yet to acknowledge."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fieldear.store.database import Database

MQTT = "mqtt"


def notifier_destination(name: str) -> str:
    return f"notifiers.{name}"


class Queued(NamedTuple):
    n: int
    """Its place among the store's messages."""
    detector: str
    payload: str


class Outbox:
    def __init__(self, database: Database, destination: str) -> None:
        self._db = database
        self._destination = destination

    def newest(self) -> int:
        return self._db.value("SELECT max(n) FROM messages") or 0

    def after(self, n: int, limit: int, *, refused: bool = False) -> list[Queued]:
        """The next messages that wait, or the next that were refused."""
        rows = self._db.rows(
            "SELECT n, detector, payload FROM outbox JOIN messages ON n = message"
            " WHERE destination = ? AND (refusal IS NULL) = ? AND message > ?"
            " ORDER BY message LIMIT ?",
            (self._destination, not refused, n, limit),
        )
        return [Queued(**row) for row in rows]

    def settle(self, delivered: Iterable[int], refused: Mapping[int, str]) -> None:
        where = "WHERE message = ? AND destination = ?"
        with self._db.transaction() as db:
            db.executemany(
                f"DELETE FROM outbox {where}", ((n, self._destination) for n in delivered)
            )
            db.executemany(
                f"UPDATE outbox SET refusal = ?1 {where} AND refusal IS NOT ?1",
                ((reason, n, self._destination) for n, reason in refused.items()),
            )

    def count(self, *, refused: bool) -> int:
        return self._db.value(
            "SELECT count(*) FROM outbox WHERE destination = ? AND (refusal IS NULL) = ?",
            (self._destination, not refused),
        )

    def last_refusal(self) -> str | None:
        return self._db.value(
            "SELECT refusal FROM outbox WHERE destination = ? AND (refusal IS NULL) = 0"
            " ORDER BY message DESC LIMIT 1",
            (self._destination,),
        )

    def replay_since(self, start: float) -> int:
        """Queue again every message of the events from `start` on; say how many there are."""
        return self._replay("event_id IN (SELECT id FROM events WHERE start >= ?)", start)

    def replay_range(self, stream: str, first_seq: int, last_seq: int) -> int:
        return self._replay("stream = ? AND seq BETWEEN ? AND ?", stream, first_seq, last_seq)

    def _replay(self, condition: str, *values: object) -> int:
        sql = f"INSERT OR REPLACE INTO outbox SELECT n, ?, NULL FROM messages WHERE {condition}"
        with self._db.transaction() as db:
            return db.execute(sql, (self._destination, *values)).rowcount
