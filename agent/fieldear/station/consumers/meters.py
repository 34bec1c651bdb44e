"""The two ends of a meter: its process, and the runner that stores what it measures."""

import functools
import math
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from fieldear.api.blocks import Block
from fieldear.api.meter import Measurement
from fieldear.config import MeterTable
from fieldear.pipeline.metering import Metering
from fieldear.pipeline.vetting import remarks
from fieldear.runtime.child import START_TIMEOUT_S, Child
from fieldear.runtime.plan import Spec
from fieldear.station.consumers.batches import Batch, BatchLife, next_batch
from fieldear.station.consumers.runner import IDLE_AFTER_S, ConsumerRunner
from fieldear.station.inbox import Barrier, Delivery
from fieldear.station.timebase import Timebase
from fieldear.store.measurements import StoredMeasurement
from fieldear.toolkit.playback import middle_of_first

REWIND_MARGIN_S = 2.0
"""For files whose times are rounded."""


class Done(NamedTuple):
    measurements: Sequence[Measurement]
    intervals: int
    open_until: float | None
    notices: Sequence[str]
    faults: Sequence[str]


def run_meter(connection: Connection, spec: Spec) -> None:
    assert isinstance(spec.table, MeterTable)
    metering, found = Metering(spec.build(), spec.table.every_s), list[Measurement]()
    while True:
        said = map(remarks, (metering.meter.notices(), metering.meter.faults()))
        connection.send(Done(found, metering.intervals, metering.open_until, *said))
        batch = next_batch(connection)
        found = [each for block in batch.blocks for each in metering.feed(block)]
        found += metering.finish() if batch.finish else ()


class MeterRunner(ConsumerRunner["_MeterLife"]):
    kind = "meter"
    counted = ("intervals",)

    def spawn_child(self, spec: Spec) -> Child:
        return self.spawn(spec, run_meter)

    def begin_life(self, spec: Spec, child: Child) -> "_MeterLife":
        assert isinstance(spec.table, MeterTable)
        return _MeterLife(self, child, child.receive(START_TIMEOUT_S), spec.plugin, spec.table)


class _MeterLife(BatchLife):
    """A resumable source goes back by a whole interval, so that an open one is measured again."""

    def __init__(
        self, runner: MeterRunner, child: Child, done: Done, plugin: str, table: MeterTable
    ) -> None:
        super().__init__(runner, child)
        self.rewind_s = table.every_s + REWIND_MARGIN_S
        if self._cursor:
            self._cursor.replay_s = self.rewind_s
        self.notices, self.faults, self._done = done.notices, done.faults, done
        self._plugin, self._table = plugin, table
        self._timebase = Timebase()
        self._over_at = math.inf
        """When the open interval will be over, if its input comes in real time."""
        self._published: dict[str, int] = {}
        """By channel, the last period of `publish_every_s` that has had its message."""

    @property
    def counts(self) -> Mapping[str, int]:
        return {"intervals": self._done.intervals}

    def consume(self, block: Block, delivery: Delivery, *, replay: bool) -> None:
        if not (timebase := Timebase.of(block, delivery.clock_offset_s)).is_like(self._timebase):
            self.finish()
            self._timebase = timebase
        super().consume(block, delivery, replay=replay)
        left_s = (self._done.open_until or math.inf) - block.end
        self._over_at = delivery.at + left_s + block.duration_s

    def is_urgent(self, block: Block) -> bool:
        return middle_of_first(block) + block.duration_s >= (self._done.open_until or -math.inf)

    def settle(self, barrier: Barrier) -> None:
        """A live sensor that has failed may be back within the interval, which then goes on."""
        if self._cursor or barrier.save:
            super().settle(barrier)

    def rest(self, *, long: bool) -> None:
        if not self._cursor and self._runner.clock.monotonic() > self._over_at + IDLE_AFTER_S:
            self.finish()
        super().rest(long=long)

    def leave(self) -> None:
        self.hand_over(finish=not self._cursor)

    def deliver(self, batch: Batch) -> None:
        self._child.send(batch)
        before, done = self._done, self._child.receive(self._table.hang_s)
        self._done, self.notices, self.faults = done, done.notices, done.faults
        self.advance(batch)
        # What a replay completes was stored when the cursor passed it.
        if done.measurements and (batch.finish or not self._is_replay):
            self._store(done.measurements)
        else:
            self.commit()
        if done.intervals > before.intervals:
            self.secured()

    def _store(self, measurements: Sequence[Measurement]) -> None:
        runner = self._runner
        origin = self._timebase.origin(runner.stamper, runner.table, self._plugin, runner.source)
        stored = [StoredMeasurement(origin, each, self._publishes(each)) for each in measurements]
        send = functools.partial(runner.stamper.dispatcher.measurements.send, stored)
        if not self.store_with_cursor(send):
            what = "measurements are lost, as neither the disk nor the memory has room"
            runner.lose("lost_measurements", len(stored), what)

    def _publishes(self, measurement: Measurement) -> bool:
        """The first of each period."""
        table = self._table
        if not (table.publish and table.publish_every_s):
            return table.publish
        period = math.floor(measurement.start / table.publish_every_s + 1e-6)
        is_first = self._published.get(measurement.channel) != period
        self._published[measurement.channel] = period
        return is_first
