"""A source's own process."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Generator
from dataclasses import replace
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldear.api.blocks import SLOW_HZ, Block
from fieldear.api.errors import SourceError
from fieldear.api.source import Place, Source, SourceContext
from fieldear.pipeline.vetting import plain_details
from fieldear.runtime.host import Clock
from fieldear.runtime.plan import Spec
from fieldear.station.inbox import Begin, Mark
from fieldear.station.sources.gathering import Appointment, Gatherer

REPORT_EVERY_S = 1.0
SIGN_OF_LIFE_S = 5.0
"""A source whose silence is normal repeats its report this often."""
CONSTANT_AFTER_S = 3.0
CONSTANT_AFTER_SAMPLES = 20


class Briefing(NamedTuple):
    state_dir: Path
    clock: Clock
    began: tuple[float, float]
    rewind_s: float


class Traits(NamedTuple):
    live: bool = True
    stall_s: float | None = None
    warm_up_s: float = 0
    retry: bool = True


class Report(NamedTuple):
    counts: dict[str, int]
    losses: frozenset[str]
    """Those of the counts that are losses."""
    details: dict[str, Any]
    problem: str | None


NO_REPORT = Report({}, frozenset(), {}, None)


class Stamped(NamedTuple):
    block: Block
    clock_offset_s: float


class Settle(NamedTuple):
    finish: bool


class Receive(NamedTuple):
    timeout_s: float


ENDED = "ended"


class _Stopped(BaseException):
    """Raised by SIGTERM inside the source's code, so that its `finally` blocks run."""


class _InputsEndedError(EOFError):
    pass


class _Context(SourceContext):
    def __init__(self, name: str, briefing: Briefing, connection: Connection) -> None:
        super().__init__(name, briefing.state_dir)
        (self.began, self.began_monotonic), self.rewind_s = briefing.began, briefing.rewind_s
        self.constant = False
        self._connection, self._clock = connection, briefing.clock
        self._sending = threading.RLock()
        self._losses: set[str] = set()
        self._reported, self._reported_at = NO_REPORT, time.monotonic()
        self._item: str | None = None
        appointment = Appointment(reduction.recv_handle(connection))
        self._gatherer = Gatherer(appointment, lambda *pair: connection.send(Stamped(*pair)))

    def count_loss(self, what: str, times: int = 1) -> None:
        self._losses.add(what)
        self.count(what, times)

    def slack_s(self) -> float:
        return self._gatherer.slack_s()

    def settle(self, *, finish: bool) -> None:
        self.send(Settle(finish))
        if (place := self._connection.recv()) and self._item is not None:
            self.places[self._item] = place

    def begin(self, item: str, *, whole: bool = False) -> None:
        self._item = item
        self.send(Begin(self.name, item, whole))

    def note(self, item: str, note: Any, until: float | None = None) -> None:
        super().note(item, note, until)
        self.send_report()  # What has been counted of the item is then stored with it.
        changes = plain_details({"note": note} if until is None else {"note": note, "until": until})
        self.send(Mark(self.name, item, changes))

    def forget(self, item: str) -> None:
        super().forget(item)
        self.send(Mark(self.name, item, None))

    def receive(self, timeout_s: float) -> tuple[str, Block] | None:
        self.send(Receive(timeout_s))
        if (answer := self._connection.recv()) == ENDED:
            raise _InputsEndedError
        return answer

    def send(self, message: Any) -> None:
        with self._sending:
            self._gatherer.flush()
            self._connection.send(message)

    def flush(self) -> None:
        with self._sending:
            self._gatherer.flush()

    def send_block(self, block: Block) -> None:
        with self._sending:
            self._gatherer.add(block, self._clock.offset_s())

    def send_report(self, *, even_if_unchanged: bool = False) -> None:
        problem = self.problem
        if self.constant and not problem:
            problem = "the input is constant: check the sensor and its cable"
        with self._sending:
            counts, details = plain_details(self.counts), plain_details(self.details)
            report = Report(counts, frozenset(self._losses), details, problem)
            if report != self._reported or even_if_unchanged:
                self._reported, self._reported_at = report, time.monotonic()
                self._connection.send(report)

    def keep_reporting(self, source: Source, its_processor_time: int) -> None:
        """A source that polls shows life only while its own thread gets to run."""
        worked_s = 0.0
        with contextlib.suppress(OSError):
            while True:
                time.sleep(REPORT_EVERY_S)
                with self._sending:
                    self._gatherer.flush_if_stale()
                is_due = (
                    not source.stall_s and time.monotonic() - self._reported_at > SIGN_OF_LIFE_S
                )
                if is_due and source.polls:
                    before_s, worked_s = worked_s, time.clock_gettime(its_processor_time)
                    is_due = worked_s > before_s
                self.send_report(even_if_unchanged=is_due)


def run_source(connection: Connection, spec: Spec, briefing: Briefing) -> None:
    with contextlib.suppress(OSError):  # A full disk must not make the station deaf.
        briefing.state_dir.mkdir(parents=True, exist_ok=True)
    context = _Context(spec.name, briefing, connection)
    source: Source = spec.build(context)
    connection.send(Traits(source.live, source.stall_s, source.warm_up_s, source.retry))
    while (places := connection.recv()) is not None:
        context.places |= places
    context.places = {item: place for item, place in context.places.items() if place != Place()}
    reporting = source, time.pthread_getcpuclockid(threading.get_ident())
    threading.Thread(target=context.keep_reporting, args=reporting, daemon=True).start()
    signal.signal(signal.SIGTERM, _stop)
    try:
        with contextlib.suppress(_InputsEndedError), contextlib.closing(_blocks(source)) as blocks:
            _forward(blocks, context, watch=source.live)
    except _Stopped:
        os._exit(0)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        context.flush()
        context.send_report()
    context.send(ENDED)


def _blocks(source: Source) -> Generator[Block, None, None]:
    yield from source.blocks()


def _forward(blocks: Generator[Block, None, None], context: _Context, *, watch: bool) -> None:
    level, flat_samples, lost = None, 0, False
    for block in blocks:
        if not isinstance(block, Block):
            raise SourceError(f"a source must yield Blocks, not {type(block).__name__}")
        if not block.samples.size:
            lost |= block.gap
            continue
        if not block.is_image and not np.isfinite(block.samples).all():
            context.count_loss("non_finite_blocks")
            lost = True
            continue
        if watch and block.rate_hz > SLOW_HZ:
            flat = level is not None and np.array_equal(block.samples[:, -1:], level)
            flat = flat and bool((block.samples == level).all())
            level, flat_samples = (
                block.samples[:, -1:],
                (flat_samples + block.samples.shape[1]) * flat,
            )
            limit = max(CONSTANT_AFTER_S * block.rate_hz, CONSTANT_AFTER_SAMPLES)
            context.constant = flat_samples >= limit
        context.send_block(replace(block, gap=True) if lost else block)
        lost = False


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.unraisablehook = lambda _: os._exit(0)  # A C library's callback can't pass it on.
    raise _Stopped
