"""One detector's memory on the station: when it is written, and what it was before an event."""

import math
import time
from collections import deque
from collections.abc import Sequence

from fieldear.pipeline.learner import Note
from fieldear.pipeline.memory import Memory
from fieldear.runtime.host import Clock
from fieldear.store import Store
from fieldear.store.storage import COMMIT_EVERY_S, Storage

BYTES_PER_S = 1.5
"""A memory of over 10 kB is saved less often, so that any takes about 130 kB a day."""
OFFER_AHEAD_S = 30.0
PROMPT_SAVES = 10
"""New words are saved at once this often in a row, and then only once in each interval."""


class MemoryKeeper:
    """It belongs to its detector's thread, but for `forget`, `learnt` and `notices`."""

    def __init__(self, detector: str, source: str, storage: Storage, clock: Clock) -> None:
        self.forgotten = False
        """The detector's process knows what its owner has had forgotten, and must be replaced."""
        self.notices: list[str] = []
        self._key, self._storage, self._clock = (detector, source), storage, clock
        self._past = deque([Note(-math.inf, None)])
        """The earliest first. The last is the present."""
        self._saved: Memory | None = None
        self._saved_period, self._prompt_at, self._hurried = storage.period(), -math.inf, False

    @property
    def learnt(self) -> list[str]:
        return _words(self._now)

    def load(self) -> Memory | None:
        """For a new process of the detector: what was stored with its events and its cursor."""

        def find(store: Store) -> object:
            self.forgotten = False  # Under the store's lock, as it is set.
            stored = store.memories.find(*self._key)
            self._saved = stored.memory if stored else None
            return stored

        self._storage.find(find)
        self._past, self._hurried = deque([Note(-math.inf, self._saved)]), False
        return self._saved

    def forget(self) -> None:
        def clear(store: Store) -> None:
            store.memories.put(*self._key, None)
            self.forgotten, self.notices = True, []

        self._storage.write(clear)

    def take(self, notes: Sequence[Note]) -> None:
        self._past.extend(notes)
        for why in filter(None, (note.dropped for note in notes)):
            what = f"what it had learnt is dropped: {why}"
            self._storage.counters.lose(f"detectors.{self._key[0]}", "dropped_memories", 1, what)
            day = time.strftime("%Y-%m-%d", time.gmtime(self._clock.time()))
            self.notices = [f"what it had learnt was dropped on {day}: {why}"]

    def at(self, time: float) -> Memory | None:
        """As it was at a time in the present run."""
        earlier = (note for note in reversed(self._past) if note.time <= time)
        return next(earlier, self._past[0]).memory

    def release(self, before: float) -> None:
        """`at` will not be asked about an earlier time."""
        while len(self._past) > 1 and self._past[1].time <= before:
            self._past.popleft()

    def hurry(self) -> None:
        """The detector's process is ending."""
        self._hurried = True
        if self._storage.withdraw(self):
            self._saved = None

    @property
    def is_due(self) -> bool:
        if self._now is self._saved or self.forgotten:
            return False
        now, every_s = self._clock.monotonic(), self._every_s
        is_news = _words(self._now) != _words(self._saved) or not (self._now and self._saved)
        is_prompt = is_news and now >= self._prompt_at - PROMPT_SAVES * every_s
        return is_prompt or self._hurried or self._is_stale_in(self._storage.period())

    def offer(self) -> None:
        """For a live source, which has no cursor to commit with it: join the period's commit."""
        period = self._storage.period(OFFER_AHEAD_S)
        if self._now is not self._saved and self._is_stale_in(period):
            self._saved, self._saved_period = self._now, period
            self._storage.offer_write(self, self.write)

    def write(self, store: Store) -> None:
        """Within the transaction that stores the events and the cursor. Then call `written`."""
        if not self.forgotten:
            store.memories.put(*self._key, self._now)

    def written(self) -> None:
        now = self._clock.monotonic()
        self._saved, self._saved_period, self._hurried = self._now, self._storage.period(), False
        self._prompt_at = max(self._prompt_at, now) + self._every_s

    def _is_stale_in(self, period: int) -> bool:
        return (period - self._saved_period) * COMMIT_EVERY_S >= self._every_s

    @property
    def _now(self) -> Memory | None:
        return None if self.forgotten else self._past[-1].memory

    @property
    def _every_s(self) -> float:
        return max(COMMIT_EVERY_S, len(self._now.state) / BYTES_PER_S if self._now else 0)


def _words(memory: Memory | None) -> list[str]:
    return list(memory.learnt) if memory else []
