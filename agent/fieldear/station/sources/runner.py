"""Takes a source's blocks from its process and hands them to its consumers."""

import functools
import math
import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace

from fieldear.api.blocks import Block
from fieldear.api.source import Place
from fieldear.pipeline.message import Json
from fieldear.runtime.child import CHECK_EVERY_S, START_TIMEOUT_S, Child, ChildError, SilenceError
from fieldear.runtime.forkserver import ForkServer
from fieldear.runtime.health import OVERDUE_S
from fieldear.runtime.host import STEP_S
from fieldear.runtime.plan import Order, Spec
from fieldear.runtime.runner import Runner, State, SupersededError
from fieldear.station.clips import History, Kept
from fieldear.station.cursor import MAX_FAILURES, Cursor, Reading
from fieldear.station.events import Stamper
from fieldear.station.inbox import Barrier, Begin, Delivery, Inbox, Item, Mark
from fieldear.station.sources.gathering import NEXT_BLOCK_S, Appointment
from fieldear.station.sources.joining import Joining
from fieldear.station.sources.process import (
    ENDED,
    NO_REPORT,
    SIGN_OF_LIFE_S,
    Briefing,
    Receive,
    Report,
    Settle,
    Stamped,
    Traits,
    run_source,
)
from fieldear.station.sources.summary import SummaryKeeper
from fieldear.store.cursors import Position
from fieldear.toolkit.playback import split_at

RECENT_S, RECENT_WITHOUT_PAGE_S = 60.0, 10.0
"""Only the page's "Missed one?" needs a whole minute. `doctor` and `bench` take a few seconds."""
MISSED_READINGS = 3
CLOSING_GRACE_S = 0.5
QUIET_IS_OK_AFTER_S = 1.0
LIFELESS_S = 3 * SIGN_OF_LIFE_S
"""A process that shows no life for this long is a problem, and after twice that it is replaced."""


class SourceGroup:
    """One source's table. It has one runner, or if it is resumable one for each detector.

    The supervisor's thread sets `order` and `runners`. The first runner feeds the page.
    """

    def __init__(self, table: str, stamper: Stamper) -> None:
        self.table, self.name = table, f"sources.{table}"
        self.storage, self.clock = stamper.storage, stamper.clock
        self.order = Order()
        self.runners: dict[Reading | None, SourceRunner] = {}
        self.played_out = False
        """It has ended and its cursors are cleared, so it is not read again in this run."""
        self.awaited = False
        """A detector that rests has yet to read it."""
        self.earlier_restarts = 0
        self.recent = History(RECENT_S)
        self.summary = SummaryKeeper(table, stamper)
        self.listeners: set[Inbox] = set()
        """Commands and the page. Nothing ever waits for them."""
        self._lost: dict[str, Counter[Cursor | None]] = defaultdict(Counter)
        self._lock = threading.Lock()

    def more_lost(self, reader: Cursor | None, name: str, times: int) -> int:
        """Note one detector's loss, and say by how much the worst of this run has grown."""
        with self._lock:
            lost = self._lost[name]
            before = max(lost.values(), default=0)
            lost[reader] += times
            return max(lost.values()) - before

    def reschedule(self) -> None:
        """For its listeners."""
        if first := self.first:
            first.reschedule()

    @functools.cached_property
    def began(self) -> tuple[float, float]:
        """When its first runner first started a process, by the clock and by `time.monotonic`."""
        return self.clock.time(), time.monotonic()

    @property
    def first(self) -> "SourceRunner | None":
        return next(iter(self.runners.values()), None)

    @property
    def ended(self) -> bool:
        runners = self.runners.values()
        is_over = all(runner.state is State.ENDED for runner in runners)
        return is_over and (self.played_out or not self.awaited)

    @property
    def may_fail_for_good(self) -> bool:
        return any(runner.may_fail_for_good for runner in self.runners.values())

    @property
    def problem(self) -> str | None:
        return next(filter(None, (runner.problem for runner in self.runners.values())), None)

    def health(self) -> Json:
        """That of the runner that is worst off, with the restarts and the lists of them all."""
        parts = [runner.health() for runner in self.runners.values()]
        ranks = [State.FAULT, State.OK, State.STARTING, State.RESTING, State.ENDED]
        worst = min(parts, key=lambda part: (not part["problem"], ranks.index(part["state"])))
        details = dict(worst["details"])
        for key, value in details.items():
            if isinstance(value, list):
                others = (each for part in parts for each in part["details"].get(key, ()))
                details[key] = value + [each for each in others if each not in value]
        return worst | {
            "state": min((part["state"] for part in parts), key=ranks.index),
            "restarts": self.earlier_restarts + sum(part["restarts"] for part in parts),
            "counts": self.storage.counters.totals().get(self.name, {}),
            "details": details,
        }


class SourceRunner(Runner):
    kind = "source"
    restart_waits_s = (0.5, 2)

    def __init__(self, group: SourceGroup, reading: Reading | None, forkserver: ForkServer) -> None:
        """With a `reading`, it reads for that one detector, from its cursor on."""
        super().__init__(group.table, forkserver, group.clock)
        self.inbox = Inbox(self._dropped)
        """For a source that has inputs."""
        self.inputs: list[SourceRunner] = []
        self.consumers: list[Inbox] = []
        """The supervisor's thread sets these two."""
        self._group, self._reading = group, reading
        self._appointment, self._rescheduling = Appointment(), threading.Lock()
        self._traits, self._report = Traits(), NO_REPORT
        self._last: Delivery | None = None
        self._item: Begin | None = None
        """What its process is reading."""
        self._given: tuple[str, float] | None = None
        """The item and the time up to which its consumer has had it, without a break."""
        self._catching_up = False
        self._crashes: tuple[object, int] = None, 0
        self._joining = Joining(self.table, self._stored)

    @property
    def start_s(self) -> float:
        return max(OVERDUE_S, (self._traits.stall_s or 0) + self._traits.warm_up_s)

    @property
    def may_fail_for_good(self) -> bool:
        """It has yet to start, or is of a kind that ends at a failure."""
        return self.state is State.STARTING or not (self.state is State.ENDED or self._traits.retry)

    @property
    def never_pauses(self) -> bool:
        """It is a sensor whose silence is a fault, or joins such sensors."""
        is_steady = self._is_live and self._traits.stall_s is not None
        return is_steady or any(each.never_pauses for each in self.inputs)

    def health(self) -> Json:
        last = self._last
        return super().health() | {
            "rate_hz": last and round(last.block.rate_hz, 4),
            "channels": last and len(last.block.channels),
            "unit": last and last.block.unit,
            "silent_s": last and round(self.clock.monotonic() - last.at, 1),
            "details": self._report.details,
        }

    def reschedule(self) -> None:
        """From any thread."""
        with self._rescheduling:
            inboxes = [*self.consumers, *self._group.listeners]
            if self.superseded or not (inboxes and self._is_live):
                self._appointment.make(-math.inf, -math.inf)
                return
            due = min((each.due for each in inboxes if not each.is_busy), default=math.inf)
            self._appointment.make(due, min(each.due for each in inboxes))

    def wake(self) -> None:
        """If it is to stop, the source gives up what it holds, which ends the wait for it."""
        super().wake()
        self.reschedule()

    def while_waiting(self) -> None:
        """A source has no work in hand that a new one can't take up."""
        self.beat()
        if self.superseded:
            raise SupersededError

    def work(self, spec: Spec) -> None:
        reading, group = self._reading, self._group
        while reading and not reading.ready.wait(0.25):
            self.while_waiting()
        while reading and self._joining.has_begun:  # What its last process held is gone.
            reading.break_off(self.problem)
            self.sleep(1)
            self.while_waiting()
        self._report, self._item = NO_REPORT, None
        state_dir = group.storage.data_dir / "sources" / self.table
        briefing = Briefing(state_dir, self.clock, group.began, reading.rewind_s if reading else 0)
        with self.spawn(spec, run_source, briefing) as child:
            try:
                child.send_descriptor(self._appointment.descriptor)
                self._traits = child.receive(START_TIMEOUT_S)
                self._send_places(child)
                self.reschedule()
                self.inbox.working = True
                self._relay(child)
            finally:
                child.ask_to_end(CLOSING_GRACE_S)
                if not reading:
                    self._send_barrier(Barrier(finish=True))
        self._end(None)

    def rested(self) -> None:
        """The pause is no gap."""
        self._last, self._report = None, NO_REPORT
        self._group.recent.clear()
        self.inbox.clear()

    def failed(self, error: ChildError) -> None:
        place = self._item, self._given
        self._crashes = place, self._crashes[1] + 1 if place == self._crashes[0] else 1
        hopeless = error.mistake or not self._reading or self._crashes[1] >= MAX_FAILURES
        if hopeless and not self._traits.retry:
            self._end(str(error))
            return
        super().failed(error)
        if (item := self._item) and item.whole and self._crashes[1] >= MAX_FAILURES:
            problem = f"{item.item} is set aside: reading it failed {MAX_FAILURES} times: {error}"
            self._send(Mark(self.table, item.item, {"problem": problem}))
        if self._reading and self._crashes[1] == 2:  # It may be away for long.
            self._settle(Barrier(finish=True))
        self.inbox.working = self.waits.attempts < MAX_FAILURES

    def _end(self, problem: str | None) -> None:
        if self._reading:
            for mark in self._joining.after_block(math.inf):
                self._send(mark)
            self._settle(Barrier(finish=True, save=True))
        self.inbox.working = False
        self.report(problem)
        self.state = State.ENDED

    @property
    def _is_live(self) -> bool:
        return self._traits.live and not self._reading

    def _stored(self, source: str, item: str) -> Position:
        return self._reading.cursor.stored(source, item) if self._reading else Position()

    def _send_places(self, child: Child) -> None:
        if self._reading and self.order.resumable:
            self._settle(Barrier(save=True))
            for places in self._reading.cursor.places(self.table):
                child.send(places)
        child.send(None)

    def _relay(self, child: Child) -> None:
        stall_s, now = self._traits.stall_s or math.inf, self.clock.monotonic
        began = heard_at = now()
        deadline, first = began + stall_s + self._traits.warm_up_s, True
        is_flowing = False
        while now() < deadline:
            self.while_waiting()
            try:
                check_s = NEXT_BLOCK_S if is_flowing else CHECK_EVERY_S
                message = child.receive(min(2, deadline - now()), check_s=check_s)
            except SilenceError:
                message = None
            handled_from = now()
            is_flowing = bool(message and not first and self.never_pauses)
            match message:
                case Stamped(block, offset_s):
                    self._deliver(block, offset_s, first=first)
                    deadline, first = handled_from + max(stall_s, _readings_s(block)), False
                case Report():
                    self._take_report(message)
                case Begin() | Mark():
                    self._pass_on(message)
                case Settle(finish):
                    self._item = None
                    child.send(self._settle(Barrier(finish)))
                case Receive(timeout_s):
                    child.send(self._next_input(min(timeout_s, 1)))
                    handled_from = now()
                case str():
                    return
            deadline += now() - handled_from  # Waiting for a consumer is no stall.
            heard_at = heard_at if message is None else now()
            problem = self._report.problem
            if stall_s == math.inf and now() - heard_at > LIFELESS_S:
                problem = "its process shows no sign of life"
                if now() - heard_at > 2 * LIFELESS_S:
                    raise ChildError(problem)
            # Where silence is normal, a source that has opened without failing is well.
            opened = stall_s == math.inf and now() - began > QUIET_IS_OK_AFTER_S
            is_news = problem != self.problem or self.state is State.STARTING
            if is_news and (problem or opened or not first):
                self.report(problem)
        raise ChildError(f"no data for {stall_s:g} s")

    def _take_report(self, report: Report) -> None:
        before, self._report = self._report, report
        for name, count in report.counts.items():
            if more := count - before.counts.get(name, 0):
                self._count(name, more, is_loss=name in report.losses)

    def _count(self, name: str, times: int, *, is_loss: bool) -> None:
        """Several runners of one source meet the same things, which must count once.

        One that is further behind may lose more, so a loss counts as far as it passes the others'.
        """
        group = self._group
        if is_loss:
            more = group.more_lost(self._reading.cursor if self._reading else None, name, times)
            what = f"{more} more {name.replace('_', ' ')}"
            group.storage.counters.lose(self.name, name, more, what)
        elif group.first is self:
            group.storage.counters.add(self.name, name, times)

    def _dropped(self, blocks: int) -> None:
        what = "it does not keep up with its inputs, so some are dropped"
        self._group.storage.counters.lose(self.name, "dropped_blocks", blocks, what)

    def _pass_on(self, message: Begin | Mark) -> None:
        """An item that the consumer is in the middle of just goes on, with nothing repeated."""
        continues = bool(self._given and self._given[0] == message.item)
        if isinstance(message, Begin):
            self._item, self._catching_up = message, continues
        elif continues and message.changes is None:
            self._given = None
        if not (isinstance(message, Begin) and continues):
            self._send(message)

    def _deliver(self, block: Block, offset_s: float, *, first: bool) -> None:
        last, group = self._last, self._group
        if self._catching_up and self._given and last:
            if not (rest := split_at(block, self._given[1])[1]):
                return
            self._catching_up = False
            block = replace(rest, gap=abs(rest.start - last.block.end) * rest.rate_hz > 1)
        elif first or (
            last and block.clock == "host" and abs(offset_s - last.clock_offset_s) > STEP_S
        ):
            block = replace(block, gap=True)
        is_gap = last and not block.continues(last.block)
        is_endless = self._item is None or not self._item.whole
        if is_gap and last and (self._is_live or (is_endless and block.start > last.block.end)):
            self._count("gaps", 1, is_loss=True)
        for message in self._joining.before_block() if self._reading and self.inputs else ():
            self._pass_on(message)
        droppable, now = self._reading is None, self.clock.monotonic()
        unbroken, waits = self.never_pauses and not block.is_image, not self._is_live
        delivery = Delivery(
            self.table, block, Kept(block), offset_s, droppable, now, unbroken, waits
        )
        self._send(delivery)
        self.reschedule()
        self._last, self._given = delivery, self._item and (self._item.item, block.end)
        for mark in self._joining.after_block(block.end):
            self._send(mark)
        if group.first is self:
            if is_gap:
                group.recent.clear()
            group.recent.add(delivery.kept)
            group.summary.add(block, offset_s)
            for inbox in [*group.listeners]:
                inbox.put(delivery)

    def _send(self, item: Item) -> None:
        for inbox in self.consumers:
            if self._is_live:
                inbox.put(item)
            elif self._reading or isinstance(item, Delivery):
                inbox.put_patiently(item, self.while_waiting)

    def _send_barrier(self, barrier: Barrier) -> list[tuple[Inbox, Barrier]]:
        barriers = [(inbox, Barrier(barrier.finish, barrier.save)) for inbox in self.consumers]
        for inbox, own in barriers:
            inbox.put(own)
        return barriers

    def _settle(self, barrier: Barrier) -> Place | None:
        """Wait for the consumers. Gives the place of the current item, if they keep one."""
        place = None
        for inbox, own in self._send_barrier(barrier):
            while inbox.working and not own.passed.wait(0.25):
                self.while_waiting()
            place = own.place
        self.while_waiting()  # A consumer that quit as the station stops has not seen it all.
        if barrier.finish and self._reading and self._reading.inbox in self.consumers:
            self._given = None
        return place

    def _next_input(self, timeout_s: float) -> tuple[str, Block] | str | None:
        ended = all(runner.state is State.ENDED for runner in self.inputs)
        while item := self.inbox.get(0 if ended else timeout_s):
            if isinstance(item, Barrier):
                try:
                    if item.save:
                        self._settle(Barrier(save=True))
                finally:
                    item.passed.set()
            elif block := self._joining.take(item):
                return item.source, block
        return ENDED if ended else None


def _readings_s(block: Block) -> float:
    """A slow sensor is not stalled before it has missed some readings, whatever its `stall_s`."""
    return 0 if block.is_image else MISSED_READINGS / block.rate_hz
