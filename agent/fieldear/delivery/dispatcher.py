"""Stores events for their destinations, keeps the deliverers running, and watches what is owed."""

import contextlib
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fieldear.config import DaemonConfig
from fieldear.delivery.bulletins import Bulletins, Situation, queue_of
from fieldear.delivery.home_assistant import HomeAssistant
from fieldear.delivery.measurements import MeasurementSender
from fieldear.delivery.meter_sensors import MeterSensors
from fieldear.delivery.notifiers import Attachments, NotifierRunner
from fieldear.delivery.presence import INSTANCE, Presence
from fieldear.delivery.publisher import Attendant, Publisher
from fieldear.delivery.replay import ReplayRequests
from fieldear.pipeline.message import EventMessage, Json
from fieldear.problems import Problem, problems_of
from fieldear.runtime.forkserver import ForkServer
from fieldear.runtime.health import OVERDUE_S
from fieldear.runtime.host import Clock
from fieldear.runtime.plan import Order
from fieldear.runtime.service import stop_all
from fieldear.store import MQTT, Store
from fieldear.store.counters import EVENTS, STORE
from fieldear.store.events import Provisional
from fieldear.store.measurement_messages import MEASUREMENTS
from fieldear.store.measurements import StoredMeasurement
from fieldear.store.storage import Storage

HANDOVER_S = 5.0
ORPHANS_EXPIRE_S = 86_400
"""Messages for a destination that the configuration has not had for this long are given up."""
SHOWN, SHOWN_METERS, MAX_REMOVED = "home_assistant", "home_assistant/meters", 20


class Revision(NamedTuple):
    message: EventMessage
    alert: bool = True
    """False if it is only to be stored."""
    provisional: Provisional | None = None


@dataclass
class _Debt:
    """What a destination was owed at one moment."""

    since: float
    newest: int
    overdue: bool = False


def destinations(config: DaemonConfig, detector: str | None = None) -> list[str]:
    """Where a detector's alerts go. With none named, every destination."""
    notifiers = [
        f"notifiers.{name}"
        for name, table in config.notifiers.items()
        if detector is None or table.detectors is None or detector in table.detectors
    ]
    return [MQTT, *notifiers] if config.mqtt else notifiers


def outboxes(config: DaemonConfig) -> list[str]:
    """Every destination of alerts, and that of measurements."""
    return destinations(config) + ([MEASUREMENTS] if config.published_meters else [])


def _refused(name: str, why: str) -> Problem:
    return Problem(name, f"messages were refused and stay queued: {why}")


def _link_health(publisher: Publisher) -> Json:
    silent_s = publisher.silent_s
    return {"connected": publisher.connected, "silent_s": silent_s and round(silent_s, 1)}


def outbox_health(config: DaemonConfig, store: Store) -> tuple[Json, list[Problem]]:
    """The store's numbering and each destination's outbox, and the problems among them."""
    configured, counts, problems = outboxes(config), {}, []
    for name in dict.fromkeys([*configured, *store.destinations_owed()]):
        outbox = store.outbox(name)
        counts[name] = {
            "waiting": outbox.count(refused=False),
            "refused": outbox.count(refused=True),
        }
        if name not in (*configured, MEASUREMENTS):
            mend = f"put it back, or pass them on with `fieldear reroute {name} DESTINATION`"
            cause = f"it is owed messages, but is no longer in the configuration: {mend}"
            problems.append(Problem(name, cause, own_mend=""))
        elif name in configured and (refusal := outbox.last_refusal()):
            problems.append(_refused(name, refusal))
    numbering = {"stream": store.stream, "last_seq": store.last_seq}
    return numbering | {"earlier_streams": store.earlier_streams(), "outbox": counts}, problems


class Dispatcher:
    """The daemon's main loop calls `follow`, `tend` and `tell`. Any thread may call the rest."""

    def __init__(
        self,
        config: DaemonConfig,
        storage: Storage,
        forkserver: ForkServer,
        clock: Clock,
        attachments: Attachments | None = None,
    ) -> None:
        self.config, self.storage = config, storage
        self.publisher: Publisher | None = None
        self.notifiers: dict[str, NotifierRunner] = {}
        self.attendants: list[Attendant] = []
        """The daemon's own, for each publisher from now on."""
        self._forkserver, self._clock = forkserver, clock
        self._attachments = attachments
        self._bulletins = Bulletins(storage, clock)
        self._presence = Presence(config.daemon.id, clock)
        self._home: HomeAssistant | None = None
        self._meter_sensors: MeterSensors | None = None
        self.measurements = MeasurementSender(storage, self._measured)
        self._made_for: object = None
        self._debts: dict[str, _Debt] = {}
        self._orphaned_at: dict[str, float] = {}

    @property
    def deliverers(self) -> list[Publisher | NotifierRunner]:
        return [*filter(None, [self.publisher]), *self.notifiers.values()]

    def follow(
        self, config: DaemonConfig, notifiers: Mapping[str, Order], detectors: Collection[str] = ()
    ) -> None:
        """Start and stop deliverers to suit. `detectors` are those that Home Assistant shows."""
        is_new, self.config = config is not self.config, config
        self.measurements.station = config.daemon.id if config.mqtt else None
        self._connect(list(detectors))
        before = self.notifiers
        self.notifiers = {name: before.get(name) or self._notifier(name) for name in notifiers}
        for name in before.keys() - notifiers.keys():
            before[name].stop()
        for name, runner in self.notifiers.items():
            runner.assign(notifiers[name])
            if name not in before:
                runner.start()
        if is_new:
            self.retry_now()

    def send(
        self, revisions: Sequence[Revision], also: Callable[[Store], None] = lambda store: None
    ) -> list[EventMessage] | None:
        """Store them with their outbox rows, in one transaction with what `also` writes.

        Gives them back numbered, or None if there is no room for them anywhere.
        """
        # By id, as an event may open and close among them.
        new = {each.id: each.label for each, _, _ in revisions if not (each.revision or each.test)}
        for label in new.values():
            self.storage.counters.add(EVENTS, label)

        def put_all(store: Store) -> list[EventMessage]:
            stored = [
                store.put(message, self.destinations(message) if alert else None, provisional)
                for message, alert, provisional in revisions
            ]
            also(store)
            return stored

        try:
            stored = self.storage.write(put_all)
        except sqlite3.Error:
            return None
        if home := self._home:
            alerted = {each.message.id for each in revisions if each.message.seq}
            for message in stored:
                if message.seq:
                    home.alerted(message, is_first=message.id not in alerted)
                    alerted.add(message.id)
        if revisions:
            self.wake()
        return stored

    def write(self, work: Callable[[Store], None]) -> bool:
        """Says whether there was room for it anywhere."""
        return self.send([], work) is not None

    def send_or_count(self, revisions: Sequence[Revision]) -> list[EventMessage]:
        """`send`, for events that are lost if there is no room."""
        stored = self.send(revisions) if revisions else []
        if stored is None:
            self.count_lost(len(revisions))
        return stored or []

    def count_lost(self, events: int) -> None:
        what = f"{events} events are lost, as neither the disk nor the memory has room"
        self.storage.counters.lose(STORE, "lost_events", events, what)

    def destinations(self, message: EventMessage) -> list[str]:
        """A test event from no detector in particular goes everywhere."""
        from_none = message.test and message.detector == message.plugin
        return destinations(self.config, None if from_none else message.detector)

    def wake(self) -> None:
        for deliverer in self.deliverers:
            deliverer.wake()

    def retry_now(self) -> None:
        for deliverer in self.deliverers:
            deliverer.retry_now()

    def queued(self, *, refused: bool) -> int:
        names = outboxes(self.config)
        return self.storage.read(lambda s: sum(s.outbox(n).count(refused=refused) for n in names))

    def offer_health(self, report: Json) -> None:
        """It is sent if it is news, or due."""
        publisher = self.publisher
        if publisher and publisher.connected and self._presence.offer(report):
            publisher.wake()

    def health(self) -> tuple[Json, list[Problem]]:
        """The figures and the problems of the store and of every destination."""
        config, publisher, storage = self.config, self.publisher, self.storage
        figures, problems = storage.read(lambda store: outbox_health(config, store))
        runners = self.notifiers
        notifiers = {name: runner.health() for name, runner in runners.items()}
        own = problems_of(
            MQTT, [*publisher.problems(), *self._presence.problems()] if publisher else []
        )
        for name, part in notifiers.items():
            own += problems_of(f"notifiers.{name}", [part["problem"]])
        problems = own + problems
        lesser = [_refused(each.name, why) for each in runners.values() if (why := each.refusal)]
        lesser += [
            Problem(name, "messages have been waiting too long")
            for name, debt in self._debts.items()
            if debt.overdue
        ]
        for problem in lesser:
            if all(each.part != problem.part for each in problems):
                problems.append(problem)
        return {
            "instance": INSTANCE,
            "notifiers": notifiers,
            "mqtt": publisher and _link_health(publisher),
            **figures,
            "measurement_streams": self.measurements.streams(),
            "disk": storage.figures(),
            "losses": storage.counters.totals(only_losses=True),
        }, problems + storage.problems()

    def tend(self) -> None:
        """Call it about once a second."""
        configured, now = destinations(self.config), self._clock.monotonic()
        self._debts = self.storage.read(
            lambda store: {name: debt for name in configured if (debt := self._debt(store, name))}
        )
        owed = self.storage.read(Store.destinations_owed)
        orphans = set(owed).difference(outboxes(self.config))
        self._orphaned_at = {name: self._orphaned_at.get(name, now) for name in orphans}
        for name, since in self._orphaned_at.items():
            if now - since > ORPHANS_EXPIRE_S:
                self._expire(name)

    def tell(self, situation: Situation) -> None:
        """Pass on to people what they should know of it. Call it about once a second."""
        readers = [n for n, each in self.notifiers.items() if each.takes in (None, "messages")]
        has_news = self._bulletins.tend(self.config, readers, situation)
        for runner in self.notifiers.values():
            was_hurried, runner.hurry = runner.hurry, situation.is_last
            if has_news or runner.hurry > was_hurried:
                runner.wake()

    def save_listening(self) -> None:
        self._bulletins.listening.save()

    def has_bulletins(self) -> bool:
        return any(self.storage.notes(queue_of(each.name)) for each in self.notifiers.values())

    def stop(self, last_report: Json, timeout_s: float, *, in_good_order: bool = True) -> None:
        self.offer_health(last_report)
        stop_all(self.deliverers, timeout_s)
        self._bulletins.close(in_good_order=in_good_order)

    def _measured(self, published: Sequence[StoredMeasurement]) -> None:
        if sensors := self._meter_sensors:
            sensors.measured(published)
        if publisher := self.publisher:
            publisher.wake()

    def _notifier(self, name: str) -> NotifierRunner:
        shared = self._forkserver, self._clock, self.storage
        return NotifierRunner(name, *shared, lambda: self.config.daemon, self._attachments)

    def _debt(self, store: Store, name: str) -> _Debt | None:
        """A debt stands until all that was waiting when it was noted has been answered.

        What a notifier holds back on purpose is no debt.
        """
        outbox, now = store.outbox(name), self._clock.monotonic()
        if not (waiting := outbox.after(0, 1)):
            return None
        debt, runner = self._debts.get(name), self.notifiers.get(name.partition(".")[2])
        if not debt or waiting[0].n > debt.newest or (runner and runner.idle_at >= debt.since):
            debt = _Debt(now, outbox.newest())
        patience_s = self.publisher.patience_s if self.publisher and name == MQTT else OVERDUE_S
        debt.overdue |= now - debt.since > patience_s
        return debt

    def _expire(self, name: str) -> None:
        with contextlib.suppress(sqlite3.Error):
            count = self.storage.write(lambda store: store.outbox(name).hand_over(None))
            what = f"{count} messages are given up, as it has not been configured for a day"
            self.storage.counters.lose(name, "expired_messages", count, what)

    def _unshown(self, note: str, tables: Collection[str]) -> list[str]:
        """The tables that Home Assistant has been shown, and that have gone since."""
        ever = self.storage.notes(note).get(note, [])
        gone = [name for name in ever if name not in tables][-MAX_REMOVED:]
        if set(ever) != {*gone, *tables}:
            self.storage.put_notes({note: [*gone, *tables]})
        return gone

    def _connect(self, detectors: list[str]) -> None:
        """Anew only if the configuration needs it."""
        daemon, mqtt = self.config.daemon, self.config.mqtt
        meters, url = self.config.published_meters, daemon.public_url
        shown = (detectors, meters, url) if mqtt and mqtt.home_assistant else None
        if (mqtt, shown) == self._made_for:
            return
        stop_all([self.publisher], HANDOVER_S)
        self._made_for, self.publisher = (mqtt, shown), None
        self._presence = Presence(daemon.id, self._clock)
        self._home = self._meter_sensors = None
        if shown:
            gone = self._unshown(SHOWN, detectors)
            self._home = HomeAssistant(daemon.id, detectors, url, self._clock, gone)
            gone = self._unshown(SHOWN_METERS, meters)
            self._meter_sensors = MeterSensors(daemon.id, meters, url, self._clock, gone)
        if mqtt:
            attendants: list[Attendant] = [self._presence, ReplayRequests(daemon.id, self.storage)]
            attendants += filter(None, [self._home, self._meter_sensors])
            self.publisher = Publisher(daemon.id, mqtt, self.storage, attendants + self.attendants)
            self.publisher.start()
