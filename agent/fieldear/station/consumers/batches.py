"""Hands blocks to a consumer's process some seconds at a time, as suits meters and recorders.

Waking a process costs more than their arithmetic, and a card prefers few large writes.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from fieldear.api.blocks import Block
from fieldear.pipeline.archiving import WRITE_EVERY_S
from fieldear.runtime.child import Child
from fieldear.runtime.heap import release_free_memory
from fieldear.station.clips import weight
from fieldear.station.consumers.runner import ConsumerRunner, Life
from fieldear.station.events import NoRoomError
from fieldear.station.inbox import Delivery, Item
from fieldear.store import Store

MAX_BYTES = 4 * 2**20
MAX_NOTES = 1_000


class Batch(NamedTuple):
    blocks: Sequence[Block]
    finish: bool
    """After these blocks, give up what is pending."""


def next_batch(connection: Connection) -> Batch:
    """For the process. It would otherwise keep for good all the memory that it once needed."""
    release_free_memory()
    return connection.recv()


class BatchLife(Life):
    """The cursor passes a block only once the process has dealt with it."""

    def __init__(self, runner: ConsumerRunner[Life], child: Child) -> None:
        super().__init__(runner, child)
        self.due = math.inf
        self.notices: Sequence[str] = ()
        self.faults: Sequence[str] = ()
        self._held: list[Block] = []
        self._held_bytes, self._held_since = 0, math.inf
        self._is_replay = self._source_waits = False
        self._notes: list[tuple[Callable[[Delivery], None], Delivery]] = []
        """For the coverage, once the results of those blocks are safe."""

    def deliver(self, batch: Batch) -> None:
        """Have the process deal with it, call `advance`, and store the results."""
        raise NotImplementedError

    def is_urgent(self, block: Block) -> bool:
        """Whether the batch should end with this block."""
        return False

    def remarks_now(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.notices, self.faults

    def take(self, item: Item) -> None:
        if not isinstance(item, Delivery):  # It may move the cursor, which must not overtake them.
            self.in_hand = item
            self.hand_over()
        super().take(item)

    def consume(self, block: Block, delivery: Delivery, *, replay: bool) -> None:
        if replay != self._is_replay:
            self.hand_over()
        # A run's first block goes at once, so that input which does not suit is refused at once.
        begins_run = not (self._last and block.continues(self._last))
        self._held.append(block)
        self._held_bytes += weight(block)
        self._held_since = min(self._held_since, delivery.at)
        self._last, self._is_replay, self._source_waits = block, replay, delivery.waits
        self.progress.took(block, judged=False)
        if begins_run or self._is_full or self.is_urgent(block):
            self.hand_over()

    def account(self, note: Callable[[Delivery], None], delivery: Delivery) -> None:
        """A note replaces the one before it if that is of the same kind."""
        if self._last is None and note == self._runner.coverage.judged:  # It was abandoned.
            return
        if self._notes and (self._notes[-1][0] == note or len(self._notes) > MAX_NOTES):
            self._notes.pop()
        self._notes.append((note, delivery))
        if self._last and not self.progress.owes_verdict:
            self._tell_coverage()

    def finish(self, *, replay: bool = False) -> None:
        self.hand_over(finish=True)
        self._last = None

    def commit(self, *, save: bool = False) -> None:
        cursor = self._cursor
        if cursor and (cursor.is_due or (save and cursor.has_unsaved)):
            self.store_with_cursor(self._runner.stamper.dispatcher.write)
        elif cursor:
            cursor.offer()

    def rest(self, *, long: bool) -> None:
        if self._is_full:
            self.hand_over()
        super().rest(long=long)

    def interrupt(self) -> None:
        super().interrupt()
        with contextlib.suppress(NoRoomError):
            self.commit(save=True)

    def hand_over(self, *, finish: bool = False) -> None:
        if self._held or (finish and self._last):
            batch = Batch(self._held, finish)
            self._held, self._held_bytes, self._held_since = [], 0, math.inf
            self.deliver(batch)

    def advance(self, batch: Batch) -> None:
        if self._cursor and batch.blocks and not self._is_replay:
            self._cursor.advance(batch.blocks[-1].end)

    def store_with_cursor(self, write: Callable[[Callable[[Store], None]], bool]) -> bool:
        """`write` runs its argument in the transaction of the results, and says if it had room."""
        cursor = self._cursor
        had_room = write(cursor.write if cursor else lambda store: None)
        if cursor:
            cursor.written()
            if not had_room:
                raise NoRoomError
        return had_room

    def secured(self) -> None:
        """The results of all that it has been given are safe."""
        self.verdicts += 1
        self.progress.judged()
        self._tell_coverage()

    def abandoned(self) -> None:
        """Nothing has come of it, so the coverage counts that time when the next run begins."""
        self._notes, self._last = [], None
        self.progress.judged()

    @property
    def _is_full(self) -> bool:
        waited_s = self._runner.clock.monotonic() - self._held_since
        return self._held_bytes >= MAX_BYTES or waited_s >= WRITE_EVERY_S

    def _tell_coverage(self) -> None:
        notes, self._notes = self._notes, []
        for note, delivery in notes:
            note(delivery)
