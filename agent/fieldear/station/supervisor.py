"""The station itself: it starts the parts, keeps them in step once a second, and stops them."""

import logging
import queue
import signal
import threading
from dataclasses import replace
from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.delivery.bulletins import Situation
from fieldear.delivery.dispatcher import Dispatcher
from fieldear.pipeline.message import Json
from fieldear.problems import Problem, Telling, problems_of
from fieldear.runtime.board import SUPPLY, Board
from fieldear.runtime.data_dir import Claim, keep_files_private
from fieldear.runtime.discovery import preload
from fieldear.runtime.forkserver import ForkServer
from fieldear.runtime.health import PROBLEMS_SHOW_S, heading
from fieldear.runtime.heap import release_free_memory
from fieldear.runtime.host import Clock
from fieldear.runtime.service import Periodic, Service, stop_all
from fieldear.runtime.systemd import EXIT_CRASHED, Systemd
from fieldear.station.attachments import AttachmentMaker
from fieldear.station.control import ControlServer
from fieldear.station.events import Stamper
from fieldear.station.health import hearing
from fieldear.station.page import PageRunner
from fieldear.station.plan import Plan, load_runnable
from fieldear.station.remote.desk import Desk, Sight
from fieldear.station.rests import with_rests
from fieldear.station.wiring import Wiring
from fieldear.store.storage import TEND_EVERY_S, Storage

log = logging.getLogger(__name__)

TURN_S = 1.0
LAST_TURNS_S = 0.05
"""Once every source has ended."""
STOP_TIMEOUT_S = 3.0
EXIT_REFUSED = 1


def run_station(config_path: Path, clock: Clock | None = None) -> int:
    """Gives the exit code. Call it from the main thread, before any other has started."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    keep_files_private()
    try:
        config, systemd, wake = load_runnable(config_path), Systemd(), threading.Event()
        preload([plugin for plugin, table in config.plugin_tables().values() if table.is_enabled])
        with ForkServer() as forkserver, Claim(config.station.data_dir, "station") as claim:
            plan = Plan(config_path, config, forkserver, wake)
            station = Station(plan, forkserver, wake, clock or Clock())
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: setattr(station, "stop_asked", True))
            signal.signal(signal.SIGHUP, lambda *_: setattr(station, "reload_asked", True))
            return station.run(systemd, claim)
    except FieldearError:
        raise
    except Exception:
        # Python's own status for this is 1, after which the unit would not restart.
        log.exception("the station failed")
        return EXIT_CRASHED


class Station:
    def __init__(
        self, plan: Plan, forkserver: ForkServer, wake: threading.Event, clock: Clock
    ) -> None:
        self.stop_asked = self.reload_asked = False
        """Signal handlers set these, and nothing else."""
        self._plan, self._forkserver, self._wake, self._clock = plan, forkserver, wake, clock
        self._began = clock.monotonic()
        config = plan.config
        self._storage = Storage(config.station.data_dir, config.storage, clock.monotonic)
        attach = AttachmentMaker(plan, forkserver)
        self._dispatcher = Dispatcher(config, self._storage, forkserver, clock, attach)
        self._stamper = Stamper(self._dispatcher, clock)
        self._stamper.close_interrupted()
        self._wiring = Wiring(forkserver, self._stamper, wake.set)
        self._tidying = Periodic("store", TEND_EVERY_S, self._tidy)
        self._control = ControlServer(self._wiring, self._stamper, self.health, self._save_record)
        self._saves: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._board = Board(clock)
        self._desk = Desk(plan, self._dispatcher, forkserver, clock, wake.set)
        self._dispatcher.attendants.append(self._desk.mailbox)
        self._page: PageRunner | None = None
        self._drained = self._retried = False

    def run(self, systemd: Systemd, claim: Claim) -> int:
        """Until it is asked to stop, or every source has ended and all is delivered."""
        try:
            self._turn()  # First, or a status could call a station with no parts yet well.
            self._control.start()
            self._tidying.start()
            self._desk.start()
            systemd.notify("READY=1")
            log.info("station %s is running", self._stamper.station)
            while not self.stop_asked:
                if not self._forkserver.alive:
                    log.error("the process that starts the others has died")
                    return EXIT_CRASHED
                if self._drained and self._all_delivered():
                    return self._exit_code()
                self._retried &= self._drained
                if not any(service.stuck for service in self._services()):
                    systemd.notify("WATCHDOG=1")
                sources = self._wiring.sources.values()
                self._wake.wait(LAST_TURNS_S if all(each.ended for each in sources) else TURN_S)
                self._wake.clear()
                claim.renew()
                self._turn()
            return 0
        finally:
            systemd.notify("STOPPING=1")
            self._shut_down()

    def health(self) -> Json:
        """From any thread."""
        return self._examine()[0]

    def _examine(self) -> tuple[Json, list[Problem]]:
        config, wiring, page = self._plan.config, self._wiring, self._page
        parts, part_problems = wiring.health()
        delivery, delivery_problems = self._dispatcher.health()
        dips = self._storage.counters.totals().get(SUPPLY, {}).get("dips", 0)
        problems = [
            *part_problems,
            *delivery_problems,
            *filter(None, (service.trouble for service in self._services())),
            *problems_of("page", [page.problem] if page else []),
            *self._board.problems(),
            *self._plan.problems(),
        ]
        station, clock = config.station, self._clock
        return {
            **heading(station.id, problems, clock.time(), station.health_interval_s),
            "running": True,
            "uptime_s": round(clock.monotonic() - self._began),
            "clock": "synced" if clock.synced() else "unsynced",
            "latitude_deg": station.latitude_deg,
            "longitude_deg": station.longitude_deg,
            **parts,
            **delivery,
            "remote": self._desk.health(),
            "page": page and page.url,
            "public_url": station.public_url if page else None,
            "board": self._board.figures(dips),
        }, problems

    def _turn(self) -> None:
        plan, dispatcher = self._plan, self._dispatcher
        if self.reload_asked:
            self.reload_asked = False
            plan.reload()
        plan.follow(self._desk.changes.journal.changes)
        plan.update()
        config, orders = plan.config, with_rests(plan.config, plan.orders, self._clock)
        self._storage.limits = config.storage
        notifiers = {name: orders["notifier", name] for name in config.notifiers}
        dispatcher.follow(config, notifiers, config.detectors)
        self._wiring.follow(config, orders)
        self._wiring.clear_played_out()
        self._follow_page()
        if self._board.look():
            # As a loss it is stored at once, before the next dip can bring the machine down.
            self._storage.counters.add(SUPPLY, "dips", is_loss=True)
        if self._stamper.correct_times():
            self._wiring.clips.wake()
        dispatcher.tend()
        self._drained = self._wiring.drained()
        health, problems = self._examine()
        self._desk.sight = Sight(plan.changes, health)
        if self._drained and (failure := self._wiring.failure()):  # It exits, so it cannot wait.
            problems.insert(0, replace(failure, telling=Telling.AT_ONCE))
        is_complete = self._drained or health["uptime_s"] > PROBLEMS_SHOW_S
        resting = [each.name for each in self._wiring.runners if each.order.is_resting]
        dispatcher.tell(Situation(problems, hearing(health), is_complete, self._drained, resting))
        dispatcher.offer_health(health)
        while not self._saves.empty():
            self._wiring.flush_summaries()
            dispatcher.save_listening()
            self._saves.get().set()

    def _save_record(self) -> None:
        """From another thread: store what a picture of the day needs, up to this moment."""
        self._saves.put(saved := threading.Event())
        self._wake.set()
        saved.wait(STOP_TIMEOUT_S)

    def _follow_page(self) -> None:
        config = self._plan.config
        if self._page and self._page.config is not config:
            stop_all([self._page], STOP_TIMEOUT_S)
            self._page = None
        if config.page.enabled and not self._page:
            self._page = PageRunner(config, self._forkserver, self._plan.catalogue)
            self._page.start()

    def _tidy(self) -> None:
        self._storage.tend()
        release_free_memory()

    def _services(self) -> list[Service]:
        wiring = self._wiring
        own = [
            wiring.clips,
            wiring.pruner,
            self._tidying,
            self._control,
            self._desk,
            *filter(None, [self._page]),
        ]
        return [*wiring.runners, *self._dispatcher.deliverers, *own]

    def _all_delivered(self) -> bool:
        """Or else refused, even when it was tried once more."""
        dispatcher = self._dispatcher
        if not self._storage.on_disk or dispatcher.queued(refused=False):
            return False
        if not (dispatcher.queued(refused=True) or dispatcher.has_bulletins()):
            return True
        if not self._retried:
            self._retried = True
            dispatcher.retry_now()
            return False
        return all(each.drained for each in dispatcher.deliverers)

    def _exit_code(self) -> int:
        if failure := self._wiring.failure():
            raise FieldearError(str(failure))
        if refused := self._dispatcher.queued(refused=True):
            log.error("every source has ended, and %d refused messages stay queued", refused)
            return EXIT_REFUSED
        log.info("every source has ended, and all is delivered")
        return 0

    def _shut_down(self) -> None:
        if self._page:
            self._page.stop()
        stop_all([self._desk], STOP_TIMEOUT_S)
        self._wiring.clear_played_out()
        self._wiring.stop(STOP_TIMEOUT_S)
        farewell, in_good_order = (
            self.health() | {"running": False},
            self.stop_asked or self._drained,
        )
        self._dispatcher.stop(farewell, STOP_TIMEOUT_S + 2, in_good_order=in_good_order)
        stop_all([self._page, self._control, self._tidying], 5 * STOP_TIMEOUT_S)
        self._storage.close()
