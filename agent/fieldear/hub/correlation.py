"""Runs one correlator over the stretches whose events have changed, and sends the difference."""

import json
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from fieldear.api.correlator import Correlator, Sighting
from fieldear.api.errors import FieldearError, explain
from fieldear.hub import findings, stretches
from fieldear.hub.config import CorrelatorTable, HubConfig
from fieldear.hub.database import Database, connect
from fieldear.hub.intake import position_in, stands
from fieldear.hub.voice import Voice
from fieldear.messages import Message, iso, unix
from fieldear.registry import Registry
from fieldear.service import Service

log = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0
STRETCHES_AT_ONCE = 200
MAX_SIGHTINGS = 50_000
"""In one stretch."""
TRUSTED_CLOCKS = ("synced", "corrected", "recording")


def build_correlators(config: HubConfig, registry: Registry, folder: Path) -> dict[str, Correlator]:
    """Each that is installed runs with its defaults, unless a table says otherwise."""
    tables = dict(config.correlators)
    named = {table.plugin or name for name, table in tables.items()}
    for name in registry.offers("correlator").keys() - named - tables.keys():
        tables[name] = CorrelatorTable()
    built = {}
    for name, table in sorted(tables.items()):
        kind = registry.find("correlator", table.plugin or name)
        if table.enabled:
            settings = kind.Settings.parse(table.model_extra or {}, folder, f"correlators.{name}")
            built[name] = kind(settings)
    return built


class Correlation(Service):
    """A stretch stays stale until its findings are stored, so a crash loses and doubles none."""

    def __init__(self, table: str, correlator: Correlator, config: HubConfig, voice: Voice) -> None:
        super().__init__(f"correlators.{table}")
        self._table, self._correlator = table, correlator
        self._config, self._voice = config, voice
        self._failed: dict[float, tuple[int, str]] = {}
        """By stretch: its count of changes then, and why. A change or a restart tries it again."""

    @property
    def problem(self) -> str | None:
        return next((why for _, why in [*self._failed.values()]), None)

    def serve(self) -> None:
        while not self.stopping.is_set():
            try:
                with connect(self._config) as db:
                    while not self.stopping.is_set():
                        self._catch_up(db)
                        self.pause(LOOK_EVERY_S)
            except (FieldearError, sqlite3.Error):  # The collector and the store report these.
                self.pause(LOOK_EVERY_S)

    def _catch_up(self, db: Database) -> None:
        sql = "SELECT start, changes FROM stale WHERE correlator = ? ORDER BY start"
        stale = [
            (start, changes)
            for start, changes in db.query(sql, self._table)
            if self._failed.get(start, [0])[0] != changes
        ]
        for at in range(0, len(stale), STRETCHES_AT_ONCE):
            # Without its earlier events at hand, the hub would announce them all again.
            if self._voice.storage.on_disk and not self.stopping.is_set():
                self._revise(db, stale[at : at + STRETCHES_AT_ONCE])

    def _revise(self, db: Database, stale: Sequence[tuple[float, int]]) -> None:
        """Neighbours go together, as a late sighting can move a finding from one to the next."""
        reach_s = self._correlator.reach_s
        found: dict[float, list[Message]] = {}
        for marked, changes in stale:
            self.beat()
            stretch = stretches.stretch_at(marked, reach_s)  # A new setting may have changed it.
            events = self._events(db, stretch)
            try:
                found[stretch] = [*self._find(events, stretch)]
            except Exception as error:
                why = f"it failed on the events from {iso(stretch)}: {explain(error)}"
                log.error("%s: %s", self.name, why)
                self._failed[marked] = changes, why
            else:
                self._failed.pop(marked, None)
        length_s = stretches.length_s(reach_s)
        said = [e for at in found for e in self._voice.said(self._table, at, at + length_s)]
        self._voice.say(findings.revisions(said, [e for each in found.values() for e in each]))
        with db.transaction():
            for marked, changes in stale:
                if marked not in self._failed:
                    sql = "DELETE FROM stale WHERE correlator = ? AND start = ? AND changes = ?"
                    db.query(sql, self._table, marked, changes)

    def _events(self, db: Database, stretch: float) -> list[Message]:
        plugins = self._correlator.plugins
        rows = db.query(
            f"SELECT message FROM events WHERE plugin IN ({', '.join('?' * len(plugins))})"
            f" AND start >= ? AND start < ? AND station <> ? LIMIT {MAX_SIGHTINGS + 1}",
            *plugins,
            *stretches.seen_from(stretch, self._correlator.reach_s),
            self._config.hub.id,
        )
        return [json.loads(text) for (text,) in rows]

    def _find(self, events: Sequence[Message], stretch: float) -> Iterator[Message]:
        if len(events) > MAX_SIGHTINGS:
            raise FieldearError(f"there are over {MAX_SIGHTINGS:,} of them")
        correlator = self._correlator
        clocks = {
            self._sighting(event): event["clock"]
            for event in events
            if event["clock"] in TRUSTED_CLOCKS and stands(event)
        }
        in_order = sorted(clocks, key=lambda each: (each.start, each.station, each.id))
        for simulated in (False, True):  # A simulated event never vouches for a real one.
            alike = [each for each in in_order if bool(each.details.get("simulated")) == simulated]
            for finding in correlator.correlate(alike) if alike else ():
                event = findings.as_event(finding, self._table, correlator, clocks)
                if stretches.stretch_at(unix(event["start"]), correlator.reach_s) == stretch:
                    yield event

    def _sighting(self, event: Message) -> Sighting:
        position = position_in(event["details"], "array_")
        return Sighting(
            **{key: event[key] for key in ("station", "id", "label", "confidence", "details")},
            start=unix(event["start"]),
            end=unix(event["end"]),
            position=position or self._config.position_of(event["station"]),
            plugin=event["plugin"],
        )
