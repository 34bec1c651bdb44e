"""Events and their messages. A revision and its outbox rows commit together."""

import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from fieldear.api.errors import FieldearError
from fieldear.pipeline.message import EventMessage
from fieldear.store.clips import ClipIndex, ClipPart
from fieldear.store.cursors import Cursors
from fieldear.store.database import DATABASE, Database
from fieldear.store.listening import ListeningRecord
from fieldear.store.listing import EventFilter
from fieldear.store.measurement_messages import MeasurementMessages
from fieldear.store.measurements import Measurements
from fieldear.store.memories import Memories
from fieldear.store.notes import Notes
from fieldear.store.outbox import MQTT, Outbox
from fieldear.store.recordings import RecordedFiles

PAGE = 1_000
EARLIER_STREAMS = 10


class Provisional(NamedTuple):
    """How an unsynchronised clock stood when it stamped an event, for correcting it later."""

    boot: str
    offset_s: float


class StoredEvent(NamedTuple):
    message: EventMessage
    clip: ClipPart | None
    no_clip: str | None
    """Why there is none: awaited, skipped or pruned. None if it never was to have one."""


class Store:
    """A path of None keeps everything in memory. `options` are those of `Database`."""

    def __init__(
        self, path: Path | None, monotonic: Callable[[], float] = time.monotonic, **options: Any
    ) -> None:
        self.db = Database(path, **options)
        try:
            self._opened_at = monotonic() - self.saved_uptime_s
        except BaseException:
            self.db.close()
            raise
        self._monotonic = monotonic
        self.clips = ClipIndex(self.db)
        self.cursors = Cursors(self.db)
        self.memories = Memories(self.db)
        self.notes = Notes(self.db)
        self.listening = ListeningRecord(self.db)
        self.measurements = Measurements(self.db)
        self.measurement_messages = MeasurementMessages(self.db)
        self.recordings = RecordedFiles(self.db)

    @classmethod
    def existing(cls, data_dir: Path) -> Self:
        """For a command beside the daemon."""
        path = data_dir / DATABASE
        if not path.exists():
            raise FieldearError(f"there is no store at {path} yet: `fieldear run` makes it")
        try:
            return cls(path)
        except sqlite3.Error as error:
            raise FieldearError(f"cannot open {path}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.db.close()

    @property
    def id(self) -> str:
        return self.db.value("SELECT id FROM station")

    @property
    def uptime_s(self) -> float:
        """The clock that ages count in. It never jumps, and it stands still between runs."""
        return self._monotonic() - self._opened_at

    @property
    def saved_uptime_s(self) -> float:
        return self.db.value("SELECT uptime_s FROM station")

    def save_uptime(self, at_least_s: float = 0) -> None:
        self._opened_at = min(self._opened_at, self._monotonic() - at_least_s)
        self.db.execute("UPDATE station SET uptime_s = max(uptime_s, ?)", [self.uptime_s])

    def outbox(self, destination: str) -> Outbox:
        return Outbox(self.db, destination)

    def destinations_owed(self) -> list[str]:
        """Those that have anything in their outbox."""
        names, sql = [""], "SELECT min(destination) FROM outbox WHERE destination > ?"
        while name := self.db.value(sql, names[-1]):
            names.append(name)
        return names[1:]

    # Streams

    @property
    def stream(self) -> str:
        return self.db.value("SELECT stream FROM station")

    @property
    def last_seq(self) -> int:
        return self.db.value("SELECT last_seq FROM station")

    @property
    def stream_closed(self) -> bool:
        return bool(self.db.value("SELECT stream_closed FROM station"))

    def close_stream(self) -> None:
        """Its next numbers may have been used elsewhere, so the next message begins another."""
        if self.last_seq:
            self.db.execute("UPDATE station SET stream_closed = 1")
        else:
            self.begin_stream()

    def begin_stream(self) -> None:
        with self.db.transaction():
            self.note_stream(self.stream, self.last_seq)
            sql = "UPDATE station SET stream = ?, last_seq = 0, stream_closed = 0"
            self.db.execute(sql, [secrets.token_hex(8)])

    def note_stream(self, stream: str, last_seq: int) -> None:
        """Remember where another stream ended, so that a hub can ask for all of it."""
        if last_seq:
            row = {"stream": stream, "last_seq": last_seq}
            self.db.table("earlier_streams").insert(row, replace=True)

    def earlier_streams(self) -> dict[str, int]:
        """The latest few, each with its `last_seq`."""
        sql = "SELECT stream, last_seq FROM earlier_streams ORDER BY rowid DESC LIMIT ?"
        return dict(self.db.rows(sql, EARLIER_STREAMS))

    # Writing events

    def put(
        self,
        message: EventMessage,
        destinations: Iterable[str] | None,
        provisional: Provisional | None = None,
    ) -> EventMessage:
        """Store it as its event's next revision, and give it back with its numbers.

        With `destinations` of None it is only stored: it is sent nowhere and takes no `seq`.
        A notifier is owed only the first message, and those that open or close the event.
        """
        with self.db.transaction():
            stored = self.event(message.id)
            message = message.with_review_of(stored) if stored else message
            revision = max(message.revision, stored.revision if stored else 0) + 1
            is_first = message.seq is None and not (stored and stored.seq)
            if destinations is not None and self.stream_closed:
                self.begin_stream()
            [(stream, last_seq)] = self.db.rows("SELECT stream, last_seq FROM station")
            seq = None if destinations is None else last_seq + 1
            numbers = {"stream": stream, "seq": seq, "revision": revision}
            message = message.model_copy(update=numbers)
            self.keep_event(message, provisional)
            if destinations is not None:
                self.db.execute("UPDATE station SET last_seq = ?", [seq])
                is_change = is_first or not stored or stored.state != message.state
                owed = {to: not is_first for to in destinations if is_change or to == MQTT}
                self.keep_message(message, owed)
        return message

    def revise(self, stored: EventMessage, *, send: bool, **changes: Any) -> EventMessage:
        """Change a stored event. If it was an alert it makes a message, which `send` queues."""
        destinations = [MQTT] if send else []
        return self.put(stored.but(**changes), None if stored.seq is None else destinations)

    def keep_event(self, message: EventMessage, provisional: Provisional | None = None) -> None:
        """Make this the event's newest revision as it is, unless a newer one is there."""
        columns = ("detector", "label", "confidence", "start", "state", "seq", "review")
        row = {key: getattr(message, key) for key in columns} | {"message": message.encode()}
        if provisional:
            row |= {"boot": provisional.boot, "clock_offset_s": provisional.offset_s}
        updates = ", ".join(f"{key} = excluded.{key}" for key in row)
        row |= {"id": message.id, "uptime_s": self.uptime_s}
        self.db.execute(
            f"INSERT INTO events ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            f" ON CONFLICT (id) DO UPDATE SET {updates}"
            " WHERE json_extract(message, '$.revision') <= ?",
            [*row.values(), message.revision],
        )

    def keep_message(self, message: EventMessage, owed: Mapping[str, bool]) -> None:
        """`owed` has its destinations, each with whether it follows its event's first message."""
        row = message.stream, message.seq, message.id, message.detector, message.encode()
        sql = "INSERT OR IGNORE INTO messages VALUES (NULL, ?, ?, ?, ?, ?)"
        if (added := self.db.execute(sql, row)).rowcount:
            for each in owed.items():
                self.db.execute(
                    "INSERT INTO outbox VALUES (?, ?, NULL, ?)", [added.lastrowid, *each]
                )

    def mistimed(
        self, boot: str, right_offset_s: float, slack_s: float, limit: int
    ) -> list[tuple[EventMessage, float]]:
        """Provisional events that the clock stamped at another offset, each with that offset."""
        side = "SELECT message, clock_offset_s FROM events WHERE boot = ?1 AND state = 'closed' AND"
        rows = self.db.rows(
            f"{side} clock_offset_s < ?2 UNION ALL {side} clock_offset_s > ?3 LIMIT ?4",
            *(boot, right_offset_s - slack_s, right_offset_s + slack_s, limit),
        )
        return [(EventMessage.decode(text), offset_s) for text, offset_s in rows]

    def correct_time(self, event: EventMessage, step_s: float, *, send: bool) -> None:
        times = {"start": event.start + step_s, "end": event.end + step_s}
        total_s = round(event.corrected_by_s + step_s, 3)
        with self.db.transaction():
            self.revise(event, send=send, clock="corrected", corrected_by_s=total_s, **times)
            self.clips.note_correction(event.id, total_s)
            sql = "UPDATE events SET clock_offset_s = clock_offset_s + ? WHERE id = ?"
            self.db.execute(sql, [step_s, event.id])

    def delete(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            self.db.execute("DELETE FROM messages WHERE event_id = ?", [event_id])
            self.db.execute("DELETE FROM events WHERE id = ?", [event_id])

    # Reading events

    def event(self, event_id: str) -> EventMessage | None:
        text = self.db.value("SELECT message FROM events WHERE id = ?", event_id)
        return EventMessage.decode(text) if text else None

    def find(self, event_id: str) -> StoredEvent | None:
        rows = self.db.rows(f"SELECT {_STORED} FROM events WHERE id = ?", event_id)
        return _stored(*rows[0]) if rows else None

    def events(
        self, chosen: EventFilter | None = None, last: int | None = None
    ) -> Iterator[StoredEvent]:
        """In the order that they were found."""
        condition, values = (chosen or EventFilter()).events()
        n = 0
        if last is not None:
            sql = f"SELECT n FROM events NOT INDEXED WHERE {condition} ORDER BY n DESC"
            n = self.db.value(f"{sql} LIMIT 1 OFFSET ?", *values, last) or 0
        sql = f"SELECT n, {_STORED} FROM events NOT INDEXED WHERE n > ? AND {condition}"
        while rows := self.db.rows(f"{sql} ORDER BY n LIMIT {PAGE}", n, *values):
            n = rows[-1][0]
            yield from (_stored(*row[1:]) for row in rows)

    def count(self) -> int:
        return self.db["events"].count

    def open_events(self) -> list[EventMessage]:
        return self._messages("state = 'open'")

    def between(self, detector: str, since: float, until: float) -> list[EventMessage]:
        where = "start >= ? AND start < ? AND +detector = ? ORDER BY n"
        return self._messages(where, since, until, detector)

    def last_alert(self, detector: str, label: str, boot: str, offset_s: float) -> float | None:
        """When the last one began, less the clock's offset then, or else less `offset_s`."""
        return self.db.value(
            "SELECT start - iif(boot = ?, clock_offset_s, ?) FROM events"
            " WHERE detector = ? AND label = ? AND seq IS NOT NULL ORDER BY n DESC LIMIT 1",
            *(boot, offset_s, detector, label),
        )

    def undelivered(self, event_id: str) -> dict[str, str | None]:
        """The destinations that still lack a message of this event, each with its refusal."""
        sql = "SELECT destination, refusal FROM messages JOIN outbox ON message = n"
        return dict(self.db.rows(f"{sql} WHERE event_id = ?", event_id))

    def _messages(self, where: str, *values: object) -> list[EventMessage]:
        rows = self.db["events"].rows_where(where, values, select="message")
        return [EventMessage.decode(row["message"]) for row in rows]


_STORED = "message, no_clip, clip, clip_from_s, clip_to_s"


def _stored(text: str, no_clip: str | None, path: str | None, *part_s: float) -> StoredEvent:
    clip = ClipPart(path, *part_s) if path else None
    return StoredEvent(EventMessage.decode(text), clip, no_clip)
