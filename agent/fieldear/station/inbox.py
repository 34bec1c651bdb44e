"""The bounded queue between a source and one of its consumers."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fieldear.api.blocks import Block
from fieldear.station.history import Kept, weight

MAX_BYTES = 32 * 2**20
MAX_WAIT_S = 15.0
"""A consumer that is this far behind has its queue emptied."""
PATIENT_DEPTH = 4
"""How far a source that waits may run ahead."""


@dataclass(frozen=True)
class Delivery:
    source: str
    block: Block
    kept: Kept
    clock_offset_s: float
    """How the host's clock stood when the block arrived."""
    at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Barrier:
    """`passed` is set once everything before it has been dealt with, or dropped."""

    finish: bool
    passed: threading.Event = field(default_factory=threading.Event, compare=False)


class Inbox:
    def __init__(self) -> None:
        self.due = -float("inf")
        """The stream time before which its consumer has no use for samples."""
        self.on_due: Callable[[], None] = lambda: None
        self.dropped_blocks = 0
        self.dropped_at = -float("inf")
        self._items: deque[Delivery | Barrier] = deque()
        self._bytes = 0
        self._broken: set[str] = set()
        """Sources whose next block follows a drop."""
        self._working = True
        self._changed = threading.Condition()

    @property
    def working(self) -> bool:
        return self._working

    @working.setter
    def working(self, working: bool) -> None:
        """Nothing waits for a consumer that is not working."""
        with self._changed:
            self._working = working
            self._changed.notify_all()

    def expect(self, due: float) -> None:
        self.due = due
        self.on_due()

    def put(self, item: Delivery | Barrier, max_wait_s: float = MAX_WAIT_S) -> None:
        """Never waits. An overflow drops everything, as that leaves the longest unbroken runs."""
        with self._changed:
            if isinstance(item, Delivery):
                oldest = self._items[0] if self._items else None
                stale = isinstance(oldest, Delivery) and item.at - oldest.at > max_wait_s
                if self._bytes > MAX_BYTES or stale:
                    self.drop_all()
                if item.source in self._broken:
                    self._broken.remove(item.source)
                    item = replace(item, block=replace(item.block, gap=True))
                self._bytes += weight(item.block)
            elif not self._working and self._items and self._items[-1] == item:
                # Or an absent source, restarting for months, would fill an absent detector's queue.
                item.passed.set()
                return
            self._items.append(item)
            self._changed.notify_all()

    def put_patiently(self, delivery: Delivery, on_wait: Callable[[], None]) -> None:
        """Wait for a working consumer, however slow, and drop nothing."""
        with self._changed:
            while self._working and (len(self._items) >= PATIENT_DEPTH or self._bytes > MAX_BYTES):
                on_wait()
                self._changed.wait(0.25)
            self.put(delivery, max_wait_s=float("inf") if self._working else MAX_WAIT_S)

    def get(self, timeout_s: float) -> Delivery | Barrier | None:
        with self._changed:
            if not self._items:
                self._changed.wait(timeout_s)
            if not self._items:
                return None
            item = self._items.popleft()
            if isinstance(item, Delivery):
                self._bytes -= weight(item.block)
            self._changed.notify_all()
            return item

    def drop_all(self) -> None:
        with self._changed:
            for item in self._items:
                if isinstance(item, Barrier):
                    item.passed.set()
                else:
                    self._broken.add(item.source)
                    self.dropped_blocks += 1
                    self.dropped_at = time.monotonic()
            self._items.clear()
            self._bytes = 0

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
