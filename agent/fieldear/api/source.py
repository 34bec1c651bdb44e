"""The source: it only produces Blocks."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from fieldear.api import settings as base
from fieldear.api.blocks import Block


@dataclass(frozen=True)
class Place:
    """How far a detector has come with one item of a resumable source, such as a file."""

    note: Any = None
    """What the source last noted for the item."""
    until: float | None = None
    """The time up to which the item has been judged, and its events stored."""
    problem: str | None = None
    """Why the station has set the item aside."""
    since: float | None = None
    """The start of the earliest event that input after `until` might still change."""


class SourceContext:
    """What a source may ask of its station. This base stands in where there is no station."""

    def __init__(self, name: str = "source", state_dir: Path | None = None) -> None:
        self.name = name
        """The name of the source's table in the configuration."""
        self.state_dir = state_dir
        """A folder of the source's own that outlasts restarts. None outside a station."""
        self.began = time.time()
        """When the station first started this source. It is the same for each detector."""
        self.began_monotonic = time.monotonic()
        """The same moment on a clock that never steps."""
        self.places: dict[str, Place] = {}
        """For a resumable source: what the station has stored of each item."""
        self.rewind_s = 0.0
        """How long before a place's `until` to resume, for the detector to find its feet."""
        self.counts: dict[str, int] = {}
        self.details: dict[str, Any] = {}
        self.problem: str | None = None

    def count(self, what: str, times: int = 1) -> None:
        """Add to a counter that `fieldear status` shows, such as `files`. It outlasts restarts."""
        self.counts[what] = self.counts.get(what, 0) + times

    def count_loss(self, what: str, times: int = 1) -> None:
        """Like `count`, for input that was dropped, such as `bad_lines`. It is logged too."""
        self.count(what, times)

    def report(self, **details: Any) -> None:
        """Show measured values in `fieldear status`."""
        self.details.update(details)

    def complain(self, problem: str | None) -> None:
        """Mark the source unwell while it goes on producing. None withdraws the complaint."""
        self.problem = problem

    def slack_s(self) -> float:
        """How many more seconds of samples nobody needs yet. Taking them together saves power."""
        return 0

    def settle(self, *, finish: bool) -> None:
        """Wait until the detectors have seen every block so far and their events are stored.

        With `finish`, as at a gap, they first give up what is pending. The current item's place
        then says whether it has been set aside, and `since` when its last events run.
        """

    def begin(self, item: str, *, whole: bool = False) -> None:
        """The blocks that follow belong to this item. Those that were judged before raise nothing.

        If the detector keeps failing at one place, the station skips that stretch. With `whole`
        it sets the item aside instead.
        """

    def note(self, item: str, note: Any, until: float | None = None) -> None:
        """Keep some JSON with an item's place. It is stored with the events of the blocks so far.

        `until` declares the item judged up to that time, as when adopting an older record.
        """
        place = self.places.get(item, Place())
        self.places[item] = replace(place, note=note, until=place.until if until is None else until)

    def forget(self, item: str) -> None:
        """Drop an item's place, so that it counts as never read."""
        self.places.pop(item, None)

    def receive(self, timeout_s: float) -> tuple[str, Block] | None:
        """The next block of one of the `Source.inputs`, with that source's name.

        None if none came in time. Raises `EOFError` once every input has ended.
        """
        raise NotImplementedError("only a station can feed one source from another")


class Source:
    """Subclass this, give it a `name` (its `type` in the configuration) and write `blocks`.

    A station runs each source in a process of its own. If `blocks` raises or stalls, the station
    reports it, ends the process and starts a new one a moment later, so a source needs no
    reconnection logic. If `blocks` returns, the source has ended.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[base.Settings]] = base.Settings

    live: bool = True
    """A live source never waits for a detector. Any other does, and loses nothing."""
    resumable: bool = False
    """It can be read again. Each detector then has a process of it, and `context.places`."""
    stall_s: float | None = 5.0
    """This long without a block is a stall. None if silence is normal."""
    polls: bool = False
    """It looks for input every few seconds even when there is none, so a long rest is a hang."""
    warm_up_s: float = 0.0
    """How much longer than `stall_s` the first block may take."""
    retry: bool = True
    """False ends the source at its first failure, where a new start would repeat what it gave."""
    inputs: tuple[str, ...] = ()
    """Other sources, whose blocks `context.receive` delivers."""

    settings: Any

    def __init__(
        self, settings: base.Settings | None = None, context: SourceContext | None = None
    ) -> None:
        """Open nothing here: a source is also made just to check a configuration."""
        self.settings = self.Settings.parse({}) if settings is None else settings
        self.context = context or SourceContext()

    @classmethod
    def discover(cls) -> list[tuple[str, dict[str, Any]]]:
        """For `fieldear init`: each attached device's description, and its table with `type`."""
        return []

    def blocks(self) -> Iterator[Block]:
        """Open the sensor and yield. Raise `SourceError` to say what is wrong with it."""
        raise NotImplementedError(f"{type(self).__name__} has no blocks method")
