"""Takes messages from the broker to the database, and acknowledges them once they are there."""

import hashlib
import logging
import time
from collections.abc import Mapping

from fieldear.api.errors import FieldearError
from fieldear.delivery.connection import BATCH, Connection, Received, RejectedError
from fieldear.hub import intake
from fieldear.hub.announcer import Announcer
from fieldear.hub.config import HubConfig
from fieldear.hub.database import Database, connect
from fieldear.hub.fleet import Fleet, Vigil
from fieldear.hub.plugins import Outline
from fieldear.hub.silence import SilenceWatch
from fieldear.hub.troubles import Troubles
from fieldear.pipeline.message import encode, topic
from fieldear.problems import Problem
from fieldear.runtime.backoff import Backoff
from fieldear.runtime.host import Clock
from fieldear.runtime.service import Service

log = logging.getLogger(__name__)

TEND_EVERY_S = 0.5
CAUGHT_UP_AFTER_S = 0.4
"""Once the broker pauses this long, it has handed over all that it had queued."""
LONGEST_RUSH_S = 60
"""Replays, silences and correlators wait while the hub is behind: more may be in the queue."""


class Collector(Service):
    def __init__(
        self,
        config: HubConfig,
        correlators: Mapping[str, Outline],
        announcer: Announcer,
        clock: Clock,
    ) -> None:
        super().__init__("collector")
        self.problem: str | None = "it is starting"
        self.counts: Mapping[str, int] = {}
        self.troubles: Mapping[str, list[Problem]] | None = None
        """By station, as last known."""
        self._config, self._correlators = config, correlators
        self._announcer, self._clock = announcer, clock
        self._retries, self._vigil = Backoff(0.2, 10), Vigil()
        self._heard_at, self._is_hearing = time.monotonic(), False
        self._has_had_database = False
        self._behind_since: float | None = None
        """Each batch since then has been full."""
        stations = sorted([*config.stations, config.hub.id]) if config.hub.listed_only else ["+"]
        self._topics = [
            topic(station, kind)
            for station in stations
            for kind in ("events/+", "health", "status")
        ]
        # A session keeps its subscriptions, so other topics need another session. The store's
        # own id makes this one that no station can guess, and take over.
        basis = repr([announcer.storage.read(lambda store: store.id), self._topics])
        session = hashlib.sha256(basis.encode()).hexdigest()[:16]
        own_id = config.mqtt.client_id or f"fieldear-{config.hub.id}"
        self._client_id = f"{own_id}-feed-{session}"
        # These follow from the others, so they are no part of the session's name.
        self._topics += [topic(station, "measurements/+") for station in stations]

    @property
    def deaf_s(self) -> float | None:
        """For how long nothing could be collected. None while all is well."""
        return None if self._is_hearing else round(time.monotonic() - self._heard_at, 1)

    @property
    def is_rushing(self) -> bool:
        """It is draining a backlog, and has not been at that for too long."""
        since = self._behind_since
        return since is not None and self._clock.monotonic() - since < LONGEST_RUSH_S

    def successor(self, config: HubConfig, correlators: Mapping[str, Outline]) -> "Collector":
        """For a new configuration. A reload is no fault, and no news of the stations."""
        new = Collector(config, correlators, self._announcer, self._clock)
        new.problem, new.counts, new.troubles = self.problem, self.counts, self.troubles
        new._vigil, new._heard_at, new._is_hearing = self._vigil, self._heard_at, self._is_hearing
        new._has_had_database = self._has_had_database
        return new

    def serve(self) -> None:
        """Any failure ends both connections. The broker then sends the unacknowledged again."""
        while not self.stopping.is_set():
            try:
                with connect(self._config, create=not self._has_had_database) as db:
                    db.migrate(self._config.hub.id)
                    self._has_had_database = True
                    self._collect(db)
            except FieldearError as error:
                log.warning("%s", error)
                self.problem, self._is_hearing, self._behind_since = str(error), False, None
                self.pause(self._retries.fail())

    def _collect(self, db: Database) -> None:
        fleet = Fleet(db, self._config, self._correlators, self._clock, self._vigil)
        silences = SilenceWatch(self._config, fleet, self._announcer, self._clock)
        troubles, self.counts = Troubles(self._config, fleet, silences), fleet.counts
        with Connection(
            self._config.mqtt, self._client_id, lasting=True, on_wait=self.beat
        ) as link:
            # Also in a resumed session: the retained health reports show what was lost meanwhile.
            # One filter goes in each packet, as AWS IoT takes at most eight.
            for each in self._topics:
                link.subscribe(each, each)
            began = turned_at = tended_at = busy_at = self._clock.monotonic()
            while not self.stopping.is_set():
                self.beat()
                link.probe()
                link.exchange(TEND_EVERY_S / 2)
                for subscription, refusal in link.answers():
                    if refusal:
                        raise RejectedError(f"the broker refused {subscription}: {refusal}")
                if batch := link.received():
                    fleet.store(*_read(batch))
                    link.acknowledge()
                now = self._clock.monotonic()
                self._note_hearing(link, now - turned_at)
                if keeps_up := len(batch) < BATCH:
                    self._behind_since = None
                elif self._behind_since is None:
                    self._behind_since = turned_at
                turned_at, busy_at = now, now if batch or link.in_flight else busy_at
                if now - busy_at > CAUGHT_UP_AFTER_S or (keeps_up and now - began > LONGEST_RUSH_S):
                    fleet.is_catching_up = False
                if not link.in_flight and now - tended_at > TEND_EVERY_S:
                    tended_at = now
                    db.check()
                    if not self.is_rushing:
                        _ask_for_replays(fleet, link)
                        silences.look()
                        self.troubles = troubles.look()
                    fleet.save_members()
                    self._note_working()
            fleet.save_members()

    def _note_hearing(self, link: Connection, turn_s: float) -> None:
        self._heard_at, self._is_hearing = link.heard_at or self._heard_at, not link.is_silent
        if link.proven and not link.is_silent:
            self._vigil.now_s += turn_s

    def _note_working(self) -> None:
        if self.problem:
            log.info("collecting from %s:%d", *self._config.mqtt.address)
            self.problem = None
            self._retries.reset()


def _read(batch: list[Received]) -> tuple[list[intake.Heard], list[str]]:
    """The messages that can be used, and why each other is skipped."""
    heard, skipped = [], []
    for message in batch:
        try:
            # An empty status or health is somebody clearing a retained message.
            if message.payload or not message.topic.endswith(("/health", "/status")):
                heard.append(intake.read(*message))
        except intake.SkippedError as error:
            log.warning("skipped a message on %.200r: %s", message.topic, error)
            skipped.append(error.reason)
    return heard, skipped


def _ask_for_replays(fleet: Fleet, link: Connection) -> None:
    """A request that is lost is made again."""
    for station, stream, (first, last) in fleet.requests():
        request = {"stream": stream, "first_seq": first, "last_seq": last}
        link.publish_once(topic(station, "replay"), encode(request))
