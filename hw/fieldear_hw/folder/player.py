"""Reads one recording of a folder, and enters its files in the ledger."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from fieldear import Block, FileGroup, Recording, RecordingError, SourceContext
from fieldear_hw.folder.ledger import Entry, Ledger, digest
from fieldear_hw.folder.watch import Watch

MAX_CRASHES = 3
"""A damaged file can crash a format's C library, and must not block the files behind it."""

log = logging.getLogger(__name__)


class Player:
    def __init__(
        self, watch: Watch, ledger: Ledger, context: SourceContext, sample_rate: float | None
    ) -> None:
        self._watch, self._ledger, self._context = watch, ledger, context
        self._sample_rate = sample_rate
        self._last: Block | None = None
        self.failed = {name: each.problem for name, each in ledger.entries.items() if each.problem}
        """What is wrong with each unreadable file."""
        self.latest = next(reversed(ledger.entries), "")
        """The file that was tried last."""

    @property
    def has_frames(self) -> bool:
        return self._last is not None and self._last.is_image

    def play(self, group: FileGroup) -> Iterator[Block]:
        # File by file, so that one bad frame does not cost the rest of a night.
        if len(group.paths) > 1 and self._holds_frames(group):
            for path in group.paths:
                yield from self.play(replace(group, paths=[path]))
            return
        names = [self._watch.name_of(path) for path in group.paths]
        if not all(map(self._watch.is_unchanged, names)):
            return
        try:
            entries = {name: self._entry(name) for name in names}
        except OSError as error:
            self._refuse_unopened(names, f"{error.filename}: {error.strerror}")
            return
        known = self._ledger.entries
        if all(name in known and known[name].digest == entries[name].digest for name in names):
            # The same files, copied once more.
            dates = {name: each.modified_ns for name, each in entries.items()}
            self._ledger.put(
                {name: known[name]._replace(modified_ns=dates[name]) for name in names}
            )
            return
        with self._ledger.attempt(names[0]) as crashes:
            if crashes < MAX_CRASHES:
                yield from self._read(group, entries)
            else:
                problem = f"{group.name}: reading it ended the process {crashes} times"
                self._ledger.put({name: entries[name]._replace(problem=problem) for name in names})
                self._note(names, problem)

    def _holds_frames(self, group: FileGroup) -> bool:
        for path in group.paths:
            try:
                return next(replace(group, paths=[path]).open(self._sample_rate).blocks()).is_image
            except RecordingError:
                continue
        return False

    def _entry(self, name: str) -> Entry:
        """For a file that has only grown, it says how much was read before."""
        path, stamp = self._watch.folder / name, self._watch.stamps[name]
        entry = Entry(*stamp, digest(path, stamp.size))
        before = self._ledger.entries.get(name)
        if before and before.has_grown_into(path, stamp.size):
            return entry._replace(start=before.start, until=before.until)
        return entry

    def _read(self, group: FileGroup, entries: dict[str, Entry]) -> Iterator[Block]:
        name, first = next(iter(entries.items()))
        origin = f"{name!r}#{first.digest}"
        untils = [entry.until for entry in entries.values() if entry.until is not None]
        done = until = min(untils) if untils else None
        start, problem, fresh = first.start, None, True
        try:
            recording = group.open(self._sample_rate)
            if recording.start is None and start is None:
                start = _start_from_date(recording, first)
            for whole in recording.blocks():
                dated = replace(whole, start=whole.start + (start or 0))
                if (block := _after(dated, done)) is None:
                    continue
                gap = block.gap or (fresh and not self._is_next_frame(block))
                self._last = replace(block, gap=gap, meta={**block.meta, "origin": origin})
                until, fresh = block.end, False
                yield self._last
        except RecordingError as error:
            problem = str(error)
        self._context.settle(finish=not self.has_frames)
        self._ledger.put(
            {name: Entry(*each[:3], start, until, problem) for name, each in entries.items()}
        )
        self._note(list(entries), problem)

    def _is_next_frame(self, block: Block) -> bool:
        last = self._last
        return (
            last is not None
            and last.is_image
            and block.is_image
            and block.start > last.start
            and block.samples.shape == last.samples.shape
        )

    def _refuse_unopened(self, names: list[str], problem: str) -> None:
        """They stay out of the ledger: mending their permissions does not change their stamps."""
        if self.failed.get(names[0]) != problem:
            self._note(names, problem)

    def _note(self, names: list[str], problem: str | None) -> None:
        self._context.count("bad_files" if problem else "files", len(names))
        self.latest = names[0]
        for name in names:
            self.failed.pop(name, None)
        if problem:
            self.failed |= dict.fromkeys(names, problem)
            log.warning("%s", problem)


def _start_from_date(recording: Recording, entry: Entry) -> float:
    """A recorder last changes its file as it ends, and the date stays the same over a restart."""
    return entry.modified_ns / 1e9 - (recording.duration_s or 0)


def _after(block: Block, time: float | None) -> Block | None:
    if time is None or block.start > time:
        return block
    if block.is_image:
        return None
    skipped = math.floor((time - block.start) * block.rate_hz + 0.5)
    if skipped >= block.samples.shape[1]:
        return None
    start = block.start + skipped / block.rate_hz
    return replace(block, samples=block.samples[:, skipped:], start=start)
