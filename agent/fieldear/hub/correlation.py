"""Runs one correlator over the stretches whose events have changed, and sends the difference."""

import contextlib
import itertools
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping

from fieldear.api.errors import FieldearError
from fieldear.hub import findings, stretches
from fieldear.hub.announcer import Announcer
from fieldear.hub.config import HubConfig
from fieldear.hub.correlator_process import CorrelatorProcess
from fieldear.hub.database import Database, connect
from fieldear.hub.plugins import Outline
from fieldear.hub.sightings import MAX_SIGHTINGS, Seen, read_sightings
from fieldear.pipeline.message import EventMessage, iso
from fieldear.runtime.forkserver import ForkServer
from fieldear.runtime.health import OVERDUE_S
from fieldear.runtime.runner import SupersededError
from fieldear.runtime.service import Service

log = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0
STRETCHES_AT_ONCE = 400


class Correlation(Service):
    """A stretch stays stale until its findings are stored, so a crash loses and doubles none."""

    def __init__(
        self,
        correlator: Outline,
        config: HubConfig,
        announcer: Announcer,
        forkserver: ForkServer,
        must_wait: Callable[[], bool],
    ) -> None:
        super().__init__(f"correlators.{correlator.spec.name}")
        self._table, self._correlator = correlator.spec.name, correlator
        self._config, self._announcer, self._must_wait = config, announcer, must_wait
        self._process = CorrelatorProcess(correlator.spec, forkserver, self._while_waiting)
        self._failing: str | None = None
        """The latest failure among the stretches in hand."""
        self._failed: dict[float, tuple[int, str]] = {}
        """By stretch: its count of changes then, and why. A change or a reload tries it again."""

    @property
    def problem(self) -> str | None:
        is_slow = self._process.busy_s > OVERDUE_S
        slow = f"it has been at some events for over {OVERDUE_S:.0f} s" if is_slow else None
        return self._failing or next((why for _, why in [*self._failed.values()]), slow)

    def serve(self) -> None:
        try:
            with contextlib.suppress(SupersededError):
                self._correlate()
        finally:
            self._process.end()

    def _while_waiting(self) -> None:
        self.beat()
        if self.stopping.is_set():
            raise SupersededError

    def _correlate(self) -> None:
        while not self.stopping.is_set():
            try:
                with connect(self._config) as db:
                    while not self.stopping.is_set():
                        if not self._must_wait():
                            self._catch_up(db)
                        self.pause(LOOK_EVERY_S)
            except (FieldearError, sqlite3.Error):  # The collector and the store report these.
                self.pause(LOOK_EVERY_S)

    def _catch_up(self, db: Database) -> None:
        db.check()
        sql = "SELECT start, changes FROM stale WHERE correlator = ? ORDER BY start"
        stale = [
            (start, changes)
            for start, changes in db.query(sql, self._table)
            if self._failed.get(start, [0])[0] != changes
        ]
        for at in range(0, len(stale), STRETCHES_AT_ONCE):
            # Without its earlier events at hand, the hub would announce them all again.
            if self._announcer.storage.on_disk and not self.stopping.is_set():
                marks = dict(stale[at : at + STRETCHES_AT_ONCE])
                self._revise(db, marks)
                self._clear(db, marks)

    def _revise(self, db: Database, marks: Mapping[float, int]) -> None:
        """Neighbours go together, as a late sighting can move a finding from one to the next."""
        correlator, reach_s = self._correlator, self._correlator.reach_s
        # A mark is no stretch's start if a setting has changed the reach since it was made.
        homes = {mark: stretches.stretch_at(mark, reach_s) for mark in marks}
        said: list[EventMessage] = []
        found: list[EventMessage] = []
        failures: dict[float, str] = {}
        for run in stretches.runs(homes.values(), reach_s):
            for stretch, seen in read_sightings(db, self._config, correlator, run):
                self._while_waiting()
                try:
                    found += [*self._find(seen, stretch)]
                except FieldearError as error:
                    why = f"it failed on the events from {iso(stretch)}: {error}"
                    log.error("%s: %s", self.name, why)
                    failures[stretch] = self._failing = why
            said += self._announcer.announced(
                self._table, run[0], run[-1] + stretches.length_s(reach_s)
            )
        said = [event for event in said if self._home_of(event) not in failures]
        revisions = findings.revisions(said, found)
        self._announcer.announce([each for each in revisions if not _only_pruned(db, each)])
        for mark, home in homes.items():
            self._failed.pop(mark, None)
            if home in failures:
                self._failed[mark] = marks[mark], failures[home]
        self._failing = None

    def _clear(self, db: Database, marks: Mapping[float, int]) -> None:
        """Those that have changed again meanwhile stay."""
        if done := [pair for pair in marks.items() if pair[0] not in self._failed]:
            db.query(
                "DELETE FROM stale WHERE correlator = ? AND start BETWEEN ? AND ?"
                f" AND (start, changes) IN (VALUES {', '.join(['(?, ?)'] * len(done))})",
                *(self._table, done[0][0], done[-1][0], *itertools.chain(*done)),
            )

    def _find(self, seen: Seen | None, stretch: float) -> Iterator[EventMessage]:
        if seen is None:
            raise FieldearError(f"there are over {MAX_SIGHTINGS:,} of them")
        for event, clock in self._process.correlate(seen) if seen else ():
            origin = self._table, self._correlator.spec.plugin, clock
            message = self._announcer.message(event, *origin).but(review=None)
            if self._home_of(message) == stretch:
                yield message

    def _home_of(self, event: EventMessage) -> float:
        return stretches.stretch_at(event.start, self._correlator.reach_s)


def _only_pruned(db: Database, revision: EventMessage) -> bool:
    """An event is not withdrawn because retention has deleted a sighting of it."""
    sql = "SELECT 1 FROM events WHERE station = ? AND id = ?"
    names = revision.details["events"] if revision.review else ()
    return not all(db.query(sql, *name.split("/", 1)) for name in names)
