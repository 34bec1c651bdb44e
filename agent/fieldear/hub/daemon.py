"""Starts the hub's threads, reports their health, and stops them."""

import contextlib
import logging
import signal
import time
from dataclasses import replace
from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.config import StorageConfig
from fieldear.delivery.bulletins import Situation
from fieldear.delivery.dispatcher import Dispatcher
from fieldear.delivery.wording import listed
from fieldear.hub import report
from fieldear.hub.announcer import Announcer
from fieldear.hub.collector import Collector
from fieldear.hub.config import HubConfig
from fieldear.hub.correlation import Correlation
from fieldear.hub.database import DatabaseError, connect
from fieldear.hub.intake import REASONS
from fieldear.hub.page import Page
from fieldear.hub.plugins import HubPlan, load_runnable, make_plan, preload_installed
from fieldear.hub.reloader import Reloader
from fieldear.hub.requester import Requester
from fieldear.hub.retention import Retention
from fieldear.problems import LOST, Problem, Telling, problems_of
from fieldear.runtime.data_dir import Claim, keep_files_private
from fieldear.runtime.forkserver import ForkServer
from fieldear.runtime.health import PROBLEMS_SHOW_S, heading
from fieldear.runtime.host import Clock
from fieldear.runtime.service import Periodic, Service, stop_all
from fieldear.runtime.systemd import EXIT_CRASHED, Systemd
from fieldear.store import MQTT
from fieldear.store.listening import Hearing
from fieldear.store.storage import TEND_EVERY_S, Storage

log = logging.getLogger(__name__)

TURN_S = 0.5
HEALTH_INTERVAL_S = 60
STOP_TIMEOUT_S = 5.0


def run_hub(config_path: Path) -> int:
    """Until SIGTERM or Ctrl-C. An absent broker or database is reported and waited for."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    config, systemd = load_runnable(config_path), Systemd()
    keep_files_private()
    preload_installed()
    with ForkServer() as forkserver, Claim(config.hub.data_dir, "hub"):
        plan = make_plan(config, forkserver)
        with contextlib.suppress(DatabaseError), connect(config, create=True) as db:
            db.migrate(config.hub.id)
        reloader = Reloader(config_path, config, forkserver)
        hub = Hub(plan, reloader, forkserver, Clock())
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(hub, "stop_asked", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(reloader, "is_asked", True))
        return hub.run(systemd)


class Hub:
    def __init__(
        self, plan: HubPlan, reloader: Reloader, forkserver: ForkServer, clock: Clock
    ) -> None:
        self.stop_asked = False
        self._reloader, self._forkserver, self._clock = reloader, forkserver, clock
        self._plan, config = plan, plan.config
        self._page, self._page_problem = self._make_page(config), ""
        self._storage = Storage(config.hub.data_dir, StorageConfig(), clock.monotonic)
        self._dispatcher = Dispatcher(config, self._storage, forkserver, clock)
        self._announcer = Announcer(self._dispatcher)
        self._tidying = Periodic("store", TEND_EVERY_S, self._storage.tend)
        self._collector = Collector(config, plan.correlators, self._announcer, clock)
        self._make_workers()
        self._problems: list[str] | None = None
        self._written_at = clock.monotonic()
        self._complete_at = clock.monotonic() + PROBLEMS_SHOW_S

    def run(self, systemd: Systemd) -> int:
        """Gives the exit code."""
        dispatcher = self._dispatcher
        dispatcher.follow(self._config, self._plan.notifiers)
        for service in self._services:
            service.start()
        systemd.notify("READY=1")
        log.info("hub %s is running", self._config.hub.id)
        try:
            while not self.stop_asked:
                if not self._forkserver.alive:
                    log.error("the process that starts the others has died")
                    return EXIT_CRASHED
                if plan := self._reloader.take():
                    self._adopt(plan)
                dispatcher.tend()
                health, problems = self._examine()
                self._report(health)
                dispatcher.tell(self._situation(problems))
                if not any(each.stuck for each in (self._collector, *dispatcher.deliverers)):
                    systemd.notify("WATCHDOG=1")
                time.sleep(TURN_S)
            return 0
        finally:
            systemd.notify("STOPPING=1")
            farewell = self.health() | {"running": False}
            stop_all(self._services, STOP_TIMEOUT_S)
            dispatcher.stop(farewell, STOP_TIMEOUT_S, in_good_order=self.stop_asked)
            self._write(farewell)
            self._storage.close()

    def health(self) -> report.Report:
        return self._examine()[0]

    @property
    def _config(self) -> HubConfig:
        return self._plan.config

    @property
    def _workers(self) -> list[Service]:
        """Those that each reload replaces."""
        return [*self._correlations, self._requester, self._retention, *filter(None, [self._page])]

    @property
    def _services(self) -> list[Service]:
        return [self._collector, self._tidying, self._reloader, *self._workers]

    def _make_page(self, config: HubConfig) -> Page | None:
        return Page(config, self.health, self._forkserver) if config.page.enabled else None

    def _make_workers(self) -> None:
        config, counters = self._config, self._storage.counters
        self._correlations = [
            Correlation(
                each, config, self._announcer, self._forkserver, lambda: self._collector.is_rushing
            )
            for each in self._plan.correlators.values()
        ]
        self._requester, self._retention = Requester(config, counters), Retention(config, counters)

    def _adopt(self, plan: HubPlan) -> None:
        """The collector goes on if it can. If not, the broker keeps what comes meanwhile."""
        config, collects_alike = plan.config, _collected(plan) == _collected(self._plan)
        stop_all([*self._workers, None if collects_alike else self._collector], STOP_TIMEOUT_S)
        self._plan = plan
        self._dispatcher.follow(config, plan.notifiers)
        if not collects_alike:
            self._collector = self._collector.successor(config, plan.correlators)
            self._collector.start()
        self._make_workers()
        try:
            self._page, self._page_problem = self._make_page(config), ""
        except FieldearError as error:
            log.error("%s", error)
            self._page, self._page_problem = None, str(error)
        for service in self._workers:
            service.start()
        log.info("the configuration is reloaded")

    def _examine(self) -> tuple[report.Report, list[Problem]]:
        collector, services = self._collector, [*self._services, *self._dispatcher.deliverers]
        delivery, delivery_problems = self._dispatcher.health()
        broken = (f"{each} failed to load: {why}" for each, why in self._plan.broken.items())
        workers: list[Correlation | Requester | Retention] = [self._requester, self._retention]
        workers += self._correlations
        problems = [
            *problems_of(collector.name, [collector.problem]),
            *(one for each in workers for one in problems_of(each.name, [each.problem])),
            *delivery_problems,
            *filter(None, (service.trouble for service in services)),
            *problems_of("plugins", broken),
            *problems_of("page", [self._page_problem]),
            *problems_of("configuration", [self._reloader.rejection]),
        ]
        quota_mb = self._config.storage.quota_mb
        return {
            **heading(self._config.hub.id, problems, self._clock.time(), HEALTH_INTERVAL_S),
            "running": True,
            **delivery,
            "page": self._page and self._page.url,
            "deaf_s": collector.deaf_s,
            "database": {"used_mb": self._retention.used_mb, "quota_mb": quota_mb},
            "messages": collector.counts.get("messages", 0),
            "skipped": {reason: collector.counts.get(reason, 0) for reason in REASONS},
        }, problems

    def _situation(self, own: list[Problem]) -> Situation:
        """While the collector fails, nothing new is known of the stations."""
        collector, troubles = self._collector, self._collector.troubles
        is_deaf, stations = bool(collector.problem), troubles or {}
        if is_deaf:  # The publisher has the same broker.
            own = [replace(p, telling=Telling.NEVER) if p.part == MQTT else p for p in own]
        unwell = [name for name, each in stations.items() if any(p.part != LOST for p in each)]
        return Situation(
            [*own, *(problem for each in stations.values() for problem in each)],
            {"the hub": Hearing.DEAF if is_deaf else Hearing.LISTENING},
            is_complete=troubles is not None and self._clock.monotonic() > self._complete_at,
            summary=[
                f"{len(stations) - len(unwell):,} of {len(stations):,} stations are well.",
                *([f"Not well: {listed(unwell)}."] if unwell else []),
            ],
        )

    def _report(self, health: report.Report) -> None:
        now = self._clock.monotonic()
        if health["problems"] != self._problems or now - self._written_at > report.WRITE_EVERY_S:
            self._problems, self._written_at = health["problems"], now
            self._write(health)
        self._dispatcher.offer_health(health)

    def _write(self, health: report.Report) -> None:
        try:
            report.write_health(self._config.hub.data_dir, health)
        except OSError as error:
            log.warning("cannot write the hub's health: %s", error.strerror)


def _collected(plan: HubPlan) -> object:
    """All that the collector depends on."""
    config = plan.config
    wanted = {name: (each.plugins, each.reach_s) for name, each in plan.correlators.items()}
    return config.hub, config.mqtt, config.postgres, config.stations, wanted
