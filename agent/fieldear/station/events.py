"""From a detector's events to stored messages: ids, alert control, updates, and their clock."""

import contextlib
import logging
import math
import sqlite3
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fieldear.api.blocks import Block
from fieldear.api.errors import FieldearError
from fieldear.api.event import Event
from fieldear.config import DetectorTable
from fieldear.delivery.dispatcher import Dispatcher, Revision
from fieldear.pipeline.message import ClockState, EventMessage
from fieldear.runtime.host import STEP_S, Clock
from fieldear.station.cursor import Cursor
from fieldear.station.memory import MemoryKeeper
from fieldear.store import Store, StoredEvent
from fieldear.store.cursors import Recent
from fieldear.store.events import Provisional

log = logging.getLogger(__name__)

FIRST_UPDATE_S = 60.0
LONGEST_UPDATE_S = 900.0
CORRECTED_AT_ONCE = 200
SAME_TIME_S = 1e-3


class NoRoomError(FieldearError):
    def __init__(self) -> None:
        super().__init__("neither the disk nor the memory has room for its results")


class Identity(NamedTuple):
    """Which detector an event comes from."""

    detector: str
    plugin: str
    source: str


class Stamper:
    """Puts the station's name and clock on events, and corrects them when that clock steps."""

    def __init__(self, dispatcher: Dispatcher, clock: Clock) -> None:
        self.dispatcher, self.storage, self.clock = dispatcher, dispatcher.storage, clock
        self._sound_offsets_s: list[float] = []
        """How the clock has stood since it was first right. It may drift, but isn't days out."""
        self._look_at_clock()

    @property
    def station(self) -> str:
        return self.dispatcher.config.daemon.id

    def trust(
        self, offset_s: float | None, *, is_guess: bool = False
    ) -> tuple[ClockState, Provisional | None]:
        """What a time is worth, and what is needed to correct it later.

        `offset_s` is how the host's clock stood; None if the time came with the data. With
        `is_guess` it only came with the file, as the date of its last change.
        """
        if offset_s is None:
            return "unsynced" if is_guess else "recording", None
        now_s, is_synced = self._look_at_clock()
        if is_synced and abs(now_s - offset_s) <= STEP_S:
            return "synced", None
        # This goes by the offset alone, so events that share a clip are all corrected, or none is.
        is_sound = any(abs(each - offset_s) <= STEP_S for each in self._sound_offsets_s)
        return "unsynced", None if is_sound else Provisional(self.clock.boot, offset_s)

    def revision(
        self,
        event: Event,
        identity: Identity,
        offset_s: float | None,
        *,
        alert: bool,
        is_guess: bool = False,
        event_id: str | None = None,
        model: str | None = None,
    ) -> Revision:
        clock, provisional = self.trust(offset_s, is_guess=is_guess)
        message = EventMessage.of(
            event,
            station=self.station,
            clock=clock,
            event_id=event_id,
            model=model,
            **identity._asdict(),
        )
        if url := self.dispatcher.config.daemon.link(f"events/{message.id}"):
            message = message.but(url=url)
        return Revision(message, alert, provisional)

    def send_test(self, detector: str) -> EventMessage:
        now = self.clock.time()
        event = Event("test", 1.0, now, now, detections=0)
        identity = Identity(detector, "test", "test")
        revision = self.revision(event, identity, self.clock.offset_s(), alert=True)
        message = revision.message.but(test=True)
        self.dispatcher.send_or_count([revision._replace(message=message)])
        return message

    def close_interrupted(self) -> None:
        """Close the events that were open when the daemon last died."""
        still_open = self.storage.find(lambda store: store.open_events() or None)
        closed = [each.but(state="closed") for each in still_open or ()]
        self.dispatcher.send_or_count([Revision(each, each.seq is not None) for each in closed])

    def correct_times(self) -> bool:
        """Move this boot's events that were stamped before the clock last stepped, if any."""
        offset_s, _ = self._look_at_clock()
        right_s = next(iter(self._sound_offsets_s), offset_s)
        boot, send = self.clock.boot, bool(self.dispatcher.config.mqtt)
        if self._sound_offsets_s:
            self.dispatcher.measurements.correct_times(boot, right_s)
        if not self.storage.read(lambda store: store.mistimed(boot, right_s, STEP_S, 1)):
            return False

        def correct(store: Store) -> int:
            mistimed = store.mistimed(boot, right_s, STEP_S, CORRECTED_AT_ONCE)
            for event, stamped_at_s in mistimed:
                store.correct_time(event, right_s - stamped_at_s, send=send)
            return len(mistimed)

        with contextlib.suppress(sqlite3.Error):
            log.info(
                "the clock stepped: corrected the times of %d events", self.storage.write(correct)
            )
        self.dispatcher.wake()
        return True

    def _look_at_clock(self) -> tuple[float, bool]:
        """Its offset, and whether it is synchronised. From any thread."""
        offset_s, is_synced, sound = (
            self.clock.offset_s(),
            self.clock.synced(),
            self._sound_offsets_s,
        )
        if abs(sound[-1] - offset_s) > STEP_S if sound else is_synced:
            sound.append(offset_s)
        return offset_s, is_synced


@dataclass
class _Tracked:
    id: str
    event: Event
    offset_s: float | None
    is_guess: bool
    model_id: str | None
    stored: EventMessage | None = None
    """Its last revision."""
    alerted: bool = False
    is_twin: bool = False
    """It was stored before the detector was interrupted, and has been found again."""
    needs_clip: bool = True
    update_at: float = -math.inf
    """A revision is due when the event's end passes this."""


class Tracker:
    """Follows the events of one process of a detector, and stores the revisions that are worth it.

    With a cursor, it stores that too, and knows the events of a replay again.
    """

    def __init__(
        self,
        identity: Identity,
        table: DetectorTable,
        stamper: Stamper,
        cursor: Cursor | None = None,
        horizon_s: float = 0,
        memory: MemoryKeeper | None = None,
    ) -> None:
        """An event that ended `horizon_s` ago has had its last revision."""
        self.events = 0
        self.model_id: str | None = None
        self._identity, self._table, self._stamper = identity, table, stamper
        self._cursor, self._horizon_s, self._memory = cursor, horizon_s, memory
        self._open: dict[int, _Tracked] = {}
        self._alerted_at: dict[str, float | None] = {}
        """By label, on a clock that doesn't jump."""
        self._offset_s: float | None = None
        self._is_guess = False
        self._origin: str | None = None
        self._from_origin = 0
        self._run_start = -math.inf
        self._recent: dict[str, tuple[Recent, float]] = {}
        """By id, with the cursor's time at its last revision."""
        self._unclaimed: set[str] = set()
        self._knows_recent = False
        """Until the cursor has told it, it must not overwrite the list of the process before."""

    @property
    def active(self) -> bool:
        return any(each.alerted for each in [*self._open.values()])

    def follow(
        self, block: Block, clock_offset_s: float, *, begins_run: bool, replay: bool = False
    ) -> None:
        """Note the block that the next events will come from."""
        self._offset_s = clock_offset_s if block.clock == "host" else None
        self._is_guess = block.clock == "unsynced"
        if (origin := block.meta.get("origin")) != self._origin or block.gap:
            self._origin, self._from_origin = origin, 0
        if begins_run:
            self._run_start = block.start
        if begins_run and replay:  # Its own last events too, if only the source has restarted.
            self._unclaimed = set(self._recent)

    def expect_again(self, recent: Sequence[Recent], *, begins_run: bool) -> None:
        """The cursor has come to an item in which these events were the last to be stored."""
        self._knows_recent = True
        if begins_run:
            self._recent, self._unclaimed = {}, set()
        assert self._cursor
        for each in recent:
            if each.id not in self._recent:
                self._unclaimed.add(each.id)
            own = each if each.id in self._unclaimed else self._recent[each.id][0]
            # In a replay of many items, each was stored with more of the event than the last.
            self._recent[each.id] = max(own, each, key=lambda it: it.end), self._cursor.until

    def record(
        self, events: Sequence[Event], *, replay: bool = False, save: bool = False
    ) -> list[tuple[str, Event]]:
        """Gives those that want a clip, with their ids. `save` stores the cursor in any case."""
        due: list[tuple[_Tracked, Revision]] = []
        wanting, fresh = [], []
        for event in events:
            tracked = self._open.pop(event.number, None) or self._track(event)
            if event.state == "open":
                self._open[event.number] = tracked
            if not self._recognise(tracked, event, replay):
                continue
            is_fresh = tracked.stored is None
            if revision := self._revise(tracked, replay):
                due.append((tracked, revision))
                tracked.stored, tracked.alerted = revision.message, revision.alert
            if is_fresh:
                fresh.append(tracked.id)
            if tracked.needs_clip and (revision or tracked.is_twin):
                wanting.append((tracked.id, tracked.event))
            self._note_recent(tracked, replay)
        self._commit(due, fresh, save)
        return wanting

    def interrupt(self) -> list[tuple[str, Event]]:
        """The detector has gone, so its events end where they were last heard of."""
        still_open = (e for e in self._open.values() if e.stored and e.stored.state == "open")
        return self.record([replace(each.event, state="closed") for each in still_open], save=True)

    def _commit(self, due: list[tuple[_Tracked, Revision]], fresh: list[str], save: bool) -> None:
        cursor, dispatcher = self._cursor, self._stamper.dispatcher
        if cursor and self._knows_recent:
            cursor.remember(self._still_recent(cursor))
        memory = self._memory if self._memory and self._memory.is_due else None
        if not (due or memory or (cursor and (cursor.is_due or (save and cursor.has_unsaved)))):
            if cursor:
                cursor.offer()
            elif self._memory:
                self._memory.offer()
            return

        def also(store: Store) -> None:
            store.clips.explain_absence(fresh, "awaited")
            if cursor:
                cursor.write(store)
            if memory:
                memory.write(store)

        stored = dispatcher.send([revision for _, revision in due], also)
        if cursor:
            cursor.written()
        if memory:
            memory.written()
        if stored is None:
            if cursor:
                self._open.clear()
                raise NoRoomError
            dispatcher.count_lost(len(fresh))
            return
        self.events += len(fresh)
        for (tracked, _), message in zip(due, stored, strict=True):
            tracked.stored = message

    def _revise(self, tracked: _Tracked, replay: bool) -> Revision | None:
        event, stored = tracked.event, tracked.stored
        if stored and tracked.is_twin and (replay or not _adds_to(stored, event)):
            return None
        alerted = tracked.alerted
        alerts = not alerted and self._alerts(tracked)
        if not (alerts or event.state == "closed" or event.end >= tracked.update_at):
            return None
        # Each wait is as long as the event so far, so a storm makes only a few revisions.
        age_s = event.end - event.start
        tracked.update_at = event.end + min(max(age_s, FIRST_UPDATE_S), LONGEST_UPDATE_S)
        revision = self._stamper.revision(
            event,
            self._identity,
            tracked.offset_s,
            alert=alerts or alerted,
            is_guess=tracked.is_guess,
            event_id=tracked.id,
            model=tracked.model_id,
        )
        return revision._replace(message=revision.message.after(stored)) if stored else revision

    def _alerts(self, tracked: _Tracked) -> bool:
        event, table, offset_s = tracked.event, self._table, tracked.offset_s or 0
        if event.confidence < table.min_confidence:
            return False
        if event.end - event.start < table.min_duration_s - 1e-6:
            return False
        if not table.cooldown_s:
            return True
        if event.label not in self._alerted_at:  # A cooldown outlasts a restart.
            asked = self._identity.detector, event.label, self._stamper.clock.boot, offset_s
            last = self._stamper.storage.find(lambda store: store.last_alert(*asked))
            self._alerted_at[event.label] = last
        now, last = event.start - offset_s, self._alerted_at[event.label]
        if last is not None and abs(now - last) < table.cooldown_s:
            return False
        self._alerted_at[event.label] = now
        return True

    # Knowing an event again

    def _track(self, event: Event) -> _Tracked:
        if self._origin is None:
            return _Tracked(uuid.uuid4().hex, event, self._offset_s, self._is_guess, self.model_id)
        # Input that is read again gives the same ids, even to a store that was restored.
        self._from_origin += 1
        parts = self._stamper.station, self._identity.detector, self._origin, event.start
        event_id = uuid.uuid5(uuid.NAMESPACE_URL, repr((*parts, self._from_origin))).hex
        return _Tracked(event_id, event, self._offset_s, self._is_guess, self.model_id)

    def _recognise(self, tracked: _Tracked, event: Event, replay: bool) -> bool:
        """Look for its stored twin. False if it has none and is too old to be news."""
        if tracked.stored is None:
            is_old = replay and self._cursor and event.end < self._cursor.until - self._horizon_s
            twin = self._find(tracked.id) if self._origin else None
            if not (twin or is_old) and (likeliest := self._likeliest(event)):
                twin = self._find(likeliest)
            if twin:
                tracked.id, tracked.stored, tracked.is_twin = twin.message.id, twin.message, True
                tracked.alerted = twin.message.seq is not None
                tracked.needs_clip = twin.no_clip == "awaited"
                self._unclaimed.discard(tracked.id)
            elif is_old:
                return False
        stored = tracked.stored
        if stored and tracked.is_twin and stored.start < self._run_start:
            # The replay began within it.
            detections = max(event.detections, stored.detections)
            confidence = max(event.confidence, stored.confidence)
            event = replace(event, start=stored.start, detections=detections, confidence=confidence)
        tracked.event = event
        return True

    def _find(self, event_id: str) -> StoredEvent | None:
        return self._stamper.storage.find(lambda store: store.find(event_id))

    def _likeliest(self, event: Event) -> str | None:
        """A replay from another start, or of a longer file, finds an event a little changed."""
        scores = {}
        for old, _ in map(self._recent.__getitem__, self._unclaimed):
            shared_s = min(old.end, event.end) - max(old.start, event.start)
            whole_s = max(old.end, event.end) - min(old.start, event.start)
            is_moment_of_it = event.end - event.start < SAME_TIME_S and shared_s > -SAME_TIME_S
            begins_alike = abs(old.start - event.start) < SAME_TIME_S
            if shared_s > SAME_TIME_S or is_moment_of_it or begins_alike:
                scores[old.id] = old.label == event.label, shared_s / (whole_s or 1)
        return max(scores, key=scores.__getitem__, default=None)

    def _note_recent(self, tracked: _Tracked, replay: bool) -> None:
        event, cursor = tracked.event, self._cursor
        if cursor and not (replay and tracked.is_twin):
            recent = Recent(tracked.id, event.label, event.start, event.end)
            self._recent[tracked.id] = recent, cursor.until

    def _still_recent(self, cursor: Cursor) -> list[Recent]:
        still_open = {each.id for each in self._open.values()}
        is_new_item = cursor.until == -math.inf  # It may carry on from the last.
        self._recent = {
            event_id: (recent, at)
            for event_id, (recent, at) in self._recent.items()
            if abs(cursor.until - at) <= self._horizon_s or event_id in still_open or is_new_item
        }
        self._unclaimed &= self._recent.keys()
        return [recent for recent, _ in self._recent.values()]


def _adds_to(stored: EventMessage, event: Event) -> bool:
    """Whether an event that has been found again says anything that its stored twin doesn't."""
    if event.state == "open":
        return event.end > stored.end + SAME_TIME_S
    old = stored.as_found()
    moved_s = max(abs(event.start - old.start), abs(event.end - old.end))
    facts = ("label", "state", "detections", "details")
    return moved_s > SAME_TIME_S or any(getattr(event, key) != getattr(old, key) for key in facts)
