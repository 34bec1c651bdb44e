"""What detectors, meters and recorders have in common: each consumes one source in a process.

A `ConsumerRunner` outlasts its processes, and holds the queue, the cursor and the schedule. A
`Life` is the conversation with one of them. The three kinds differ in what they make of a block.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

from fieldear.api.blocks import Block
from fieldear.pipeline.message import Json
from fieldear.runtime.child import Child, ChildError
from fieldear.runtime.forkserver import ForkServer
from fieldear.runtime.plan import Order, Spec, Verdict
from fieldear.runtime.runner import Runner, State
from fieldear.schedule import Schedule
from fieldear.station.consumers.coverage import Coverage
from fieldear.station.cursor import MAX_FAILURES, Cursor, Reading, consumer_key
from fieldear.station.events import NoRoomError, Stamper
from fieldear.station.health import Progress
from fieldear.station.inbox import Barrier, Begin, Delivery, Inbox, Item, Mark
from fieldear.station.rests import by_schedule
from fieldear.station.sources.gathering import NEXT_BLOCK_S
from fieldear.store.cursors import Recent

PROVEN_AFTER_S = 3.0
"""A restarted consumer counts as well again once it has worked this long."""
IDLE_AFTER_S = 10.0


class Life:
    """The conversation with one process of a consumer. A kind writes the methods after `take`."""

    def __init__(self, runner: "ConsumerRunner[Life]", child: Child, verdict_s: float = 0) -> None:
        self.progress = Progress(runner.clock, verdict_s)
        self.in_hand: Item | None = None
        self.due = 0.0
        """The stream time at which it next wants samples."""
        self.rewind_s = 0.0
        """How far before its cursor a source must resume."""
        self.verdicts = 0
        self._runner, self._child, self._cursor = runner, child, runner.cursor
        self._last: Block | None = None
        """The latest block of the unbroken run, if one is under way."""

    @property
    def is_proven(self) -> bool:
        """It has made something of its input, or has had none."""
        skipping = self._cursor and self._cursor.skipping
        return not skipping and bool(self.verdicts or not self.progress.owes_verdict)

    def take(self, item: Item) -> None:
        self.in_hand, cursor = item, self._cursor
        self.progress.working()
        match item:
            case Delivery(block=whole):
                if item.unbroken and not (self._last and whole.continues(self._last)):
                    self.account(self._runner.coverage.begin_run, item)
                if cursor:
                    self._take_recorded(item, cursor)
                else:
                    self.consume(whole, item, replay=False)
                if item.unbroken:
                    self.account(self._runner.coverage.judged, item)
            case Begin() if cursor:
                self.begin(cursor.begin(item))
            case Mark() if cursor:
                cursor.mark(item)
                self.commit()
            case Barrier():
                self.settle(item)
                item.place = cursor.place if cursor else None
                item.passed.set()
        self.progress.resting()
        self.in_hand = None

    @property
    def counts(self) -> Mapping[str, int]:
        """What it has done, under its runner's `counted` names."""
        raise NotImplementedError

    def remarks_now(self) -> tuple[Sequence[str], Sequence[str]]:
        """Its plugin's notices and faults."""
        raise NotImplementedError

    def greet(self) -> None:
        """Before the first item."""

    def begin(self, recent: Sequence[Recent]) -> None:
        """The cursor has come to another item."""

    def consume(self, block: Block, delivery: Delivery, *, replay: bool) -> None:
        """Take all or a part of a delivery's block, and advance the cursor."""
        raise NotImplementedError

    def account(self, note: Callable[[Delivery], None], delivery: Delivery) -> None:
        """Tell the coverage of a block. That must wait until the results before it are stored."""
        note(delivery)

    def finish(self, *, replay: bool = False) -> None:
        """At a gap or the end."""
        raise NotImplementedError

    def commit(self, *, save: bool = False) -> None:
        """Store the cursor if that is due, or with `save` in any case."""
        raise NotImplementedError

    def settle(self, barrier: Barrier) -> None:
        if barrier.finish:
            self.finish()
        self.commit(save=barrier.save)

    def rest(self, *, long: bool) -> None:
        """No input has come for a while."""
        self.commit(save=self._last is None)

    def leave(self) -> None:
        """Its process is about to be ended in good order."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Its process has gone, in good order or not."""
        self.progress.resting()

    def _take_recorded(self, delivery: Delivery, cursor: Cursor) -> None:
        for block, replay in cursor.admit(delivery.block):
            for part, is_wanted in by_schedule(block, self._runner.schedule, self._runner.clock):
                if is_wanted:
                    self.consume(part, delivery, replay=replay)
                else:
                    self.finish(replay=replay)
                    cursor.pass_over(part, replay=replay)
                    self.commit()


L = TypeVar("L", bound=Life, covariant=True)


class ConsumerRunner(Runner, Generic[L]):
    """It takes a shared source's blocks from `inbox`, and a resumable one's from a `Reading`."""

    counted: ClassVar[tuple[str, ...]]
    """The figures in its health that add up over its processes. The first shows that it works."""

    def __init__(
        self,
        table: str,
        source: str,
        forkserver: ForkServer,
        stamper: Stamper,
        *,
        resumes: bool,
        on_reading: Callable[[], None],
    ) -> None:
        """`on_reading` is called when a new `reading` wants its readers."""
        super().__init__(table, forkserver, stamper.clock)
        self.source, self.resumes = source, resumes
        self.schedule: Schedule | None = None
        """The supervisor's thread sets it."""
        self.inbox = Inbox(self.count_dropped)
        self.stamper, self.storage = stamper, stamper.storage
        key = consumer_key(self.kind, table)
        self.cursor = Cursor(key, self.name, self.storage, self.clock) if resumes else None
        self.coverage = Coverage(key, self.name, self.storage, self.clock)
        self._on_reading = on_reading
        self._reading = Reading(self.cursor) if self.cursor else None
        self._keeps_reading = False
        self._tried_again: Delivery | None = None
        self._life: L | None = None
        self._earlier = Counter[str]()
        """What its earlier processes did."""

    def spawn_child(self, spec: Spec) -> Child:
        raise NotImplementedError

    def begin_life(self, spec: Spec, child: Child) -> L:
        raise NotImplementedError

    @property
    def reading(self) -> Reading | None:
        """None also while its plugin is missing, so that the source need not wait for it."""
        return self._reading if self._may_run(self.order) else None

    @property
    def is_deaf(self) -> bool:
        """It has failed, and has made nothing of its input, or is skipping the end of it."""
        skipping = self.cursor and self.cursor.skipping
        return bool(self.problem and (skipping or not self._counts()[self.counted[0]]))

    def assign(self, order: Order) -> None:
        super().assign(order)
        if not self._may_run(order):
            self.inbox.working = False

    def wake(self) -> None:
        super().wake()
        (self._reading or self).inbox.wake()

    def serve(self) -> None:
        super().serve()
        self.inbox.close()

    def health(self) -> Json:
        health, life, cursor = super().health(), self._life, self.cursor
        notices, faults = life.remarks_now() if life else ((), ())
        behind = "it does not keep up, so input is dropped" if self.inbox.is_behind else None
        problems = filter(None, [*faults, behind, life.progress.problem() if life else None])
        if self.schedule and not self.clock.synced():
            notices = [*notices, "it ignores its schedule until the clock is synchronised"]
        lost = self.storage.counters.totals().get(self.name, {})
        return health | {
            "problem": health["problem"] or "; ".join(problems) or None,
            "source": self.source,
            **self._counts(),
            "dropped_blocks": lost.get("dropped_blocks", 0),
            "notices": [*notices, *(cursor.set_aside if cursor else ())],
        }

    def work(self, spec: Spec) -> None:
        with self.spawn_child(spec) as child:
            life = self.begin_life(spec, child)
            if self.cursor:
                self.cursor.restart(spec.fingerprint())
            self._life, self._earlier = life, Counter(self._counts())
            try:
                life.greet()
                self._feed(life, child, self._open_inbox(life))
                life.progress.working()
                life.leave()
            except NoRoomError as error:
                raise ChildError(str(error)) from None
            except ChildError as error:
                self.blame(life, error)
                raise
            finally:
                life.interrupt()

    def rested(self) -> None:
        self.inbox.working = False
        self.inbox.clear()
        self.coverage.rested()
        self._life, self._earlier = None, Counter(self._counts())
        self._reading = Reading(self.cursor) if self.cursor else None

    def failed(self, error: ChildError) -> None:
        """A file that doesn't suit the consumer is no failure of the consumer's."""
        if not self._keeps_reading:
            super().failed(error)
            self.inbox.working = self.waits.attempts < MAX_FAILURES

    def blame(self, life: Life, error: ChildError) -> None:
        """It died on the item in hand, if any."""
        if self.cursor and life.in_hand:
            set_aside = self.cursor.failed(str(error), refused=error.mistake)
            self._keeps_reading = set_aside and error.mistake and isinstance(life.in_hand, Delivery)
        if self.cursor:
            return
        self.count_unjudged(life.progress.pending_s)
        match life.in_hand:
            case Delivery(waits=True) as delivery if delivery is not self._tried_again:
                self._tried_again = delivery
                self.inbox.put_back(delivery)
            case Delivery():
                self.lose("dropped_blocks", 1, "the block that it failed on is lost")
            case Barrier(passed=passed):
                passed.set()

    def lose(self, name: str, amount: float, what: str) -> None:
        self.storage.counters.lose(self.name, name, amount, what)

    def count_dropped(self, blocks: int) -> None:
        what = f"{blocks} blocks are dropped, as it did not take them in time"
        self.lose("dropped_blocks", blocks, what)

    def count_unjudged(self, seconds: float) -> None:
        self.lose("unjudged_s", seconds, "input is lost in pieces that are too short for a verdict")

    def _counts(self) -> dict[str, int]:
        now = life.counts if (life := self._life) else {}
        return {name: self._earlier[name] + now.get(name, 0) for name in self.counted}

    def _open_inbox(self, life: Life) -> Inbox:
        if not (reading := self._reading):
            self.inbox.working = True
            return self.inbox
        if reading.ready.is_set() and not self._keeps_reading:
            reading = self._reading = Reading(reading.cursor)
        self._keeps_reading, reading.rewind_s = False, life.rewind_s
        reading.ready.set()
        self._on_reading()
        return reading.inbox

    def _feed(self, life: Life, child: Child, inbox: Inbox) -> None:
        if self.state is State.STARTING or not self.restarts:
            self.report(None)
        began = heard_at = self.clock.monotonic()
        while not self.superseded:
            self.beat()
            if (reading := self._reading) and reading.broken_off:
                if reading.problem:
                    raise ChildError(f"it begins again, as its source failed: {reading.problem}")
                return
            inbox.expect(life.due)
            if item := inbox.get(NEXT_BLOCK_S):
                life.take(item)
                heard_at = self.clock.monotonic()
            elif child.has_message():
                child.receive(0)  # Unasked, it can only be news of its death.
            else:
                life.rest(long=self.clock.monotonic() - heard_at > IDLE_AFTER_S)
            if self.problem and self.clock.monotonic() - began > PROVEN_AFTER_S and life.is_proven:
                self.report(None)

    @staticmethod
    def _may_run(order: Order) -> bool:
        return bool(order.spec) or order.verdict is Verdict.PENDING
