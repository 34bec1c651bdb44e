"""How a source that joins resumable ones, such as an array of recordings, resumes.

The joined stream has one place of its own in the detector's cursor, beside those of its inputs.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from fieldear.api.blocks import Block
from fieldear.station.inbox import Begin, Delivery, Item, Mark
from fieldear.store.cursors import Position
from fieldear.toolkit.playback import split_at

JOINED = "joined"
"""The joined stream's only item."""
REMEMBERED_ITEMS = 100


class Joining:
    """It stands between the inputs and the joining source, for one `Reading`."""

    def __init__(self, source: str, stored: Callable[[str, str], Position]) -> None:
        """`stored` gives the position of a source's item."""
        self._source, self._stored = source, stored
        self._items: dict[str, str] = {}
        self._ends: dict[str, float] = {}
        self._marks: dict[str, deque[tuple[float, Mark]]] = {}
        """Each by input."""
        self._passed: dict[tuple[str, str], float] = {}
        """By input and item, the time up to which it has been joined."""
        self._skipping: set[str] = set()
        self._noted: list[list[str]] | None = None

    @property
    def has_begun(self) -> bool:
        return bool(self._passed)

    def take(self, item: Item) -> Block | None:
        """Gives what is new of a block. An input may repeat some, as a lead-in to a late file."""
        if isinstance(item, Begin):
            self._items[item.source] = item.item
            self._skipping.add(item.source)
        elif isinstance(item, Mark):
            if item.changes is None:
                self._passed.pop((item.source, item.item), None)
            self._hold(item)
        elif isinstance(item, Delivery):
            return self._news(item.source, item.block) if item.source in self._items else item.block
        return None

    def before_block(self) -> Iterator[Begin | Mark]:
        """What the detector must have been told when the next joined block comes."""
        items = sorted(map(list, self._items.items()))
        if self._noted is None:
            if not self._is_resumed():
                yield Mark(self._source, JOINED, None)
            yield Begin(self._source, JOINED, whole=False)
        if items != self._noted:
            self._noted = items
            yield Mark(self._source, JOINED, {"note": items})

    def after_block(self, end: float) -> Iterator[Mark]:
        """The inputs' progress may reach the cursor only behind the blocks that it is about."""
        for marks in self._marks.values():
            while marks and marks[0][0] <= end + 1e-3:
                yield marks.popleft()[1]

    def _is_resumed(self) -> bool:
        """Other recordings are no replay, even if they are older than the last.

        Any input may be some items ahead of the others, so all that have come so far count.
        """
        noted = self._stored(self._source, JOINED).note or []
        met = {*self._passed, *self._items.items()}
        is_known = any(self._stored(*each) != Position() for each in self._passed)
        return is_known or any(list(each) in noted for each in met)

    def _news(self, source: str, block: Block) -> Block | None:
        key = source, self._items[source]
        if source in self._skipping and key in self._passed:
            if not (rest := split_at(block, self._passed[key])[1]):
                return None
            block = replace(rest, gap=abs(rest.start - self._ends[source]) * rest.rate_hz > 1)
        self._skipping.discard(source)
        self._passed.pop(key, None)
        self._passed[key] = self._ends[source] = block.end
        if len(self._passed) > REMEMBERED_ITEMS * len(self._items):
            del self._passed[next(iter(self._passed))]
        self._hold(Mark(*key, {"until": block.end}))
        return block

    def _hold(self, mark: Mark) -> None:
        marks = self._marks.setdefault(mark.source, deque())
        marks.append((self._ends.get(mark.source, -math.inf), mark))
