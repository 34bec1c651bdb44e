"""Reads the recordings of a folder, and enters their files in the ledger."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fieldear import (
    Block,
    FileGroup,
    Part,
    Recording,
    RecordingError,
    SourceContext,
    deployments,
    open_recordings,
)
from fieldear.toolkit.playback import carried_on, excerpt
from fieldear_hw.folder.ledger import Entry, Ledger, digest
from fieldear_hw.folder.runs import Runs, is_second_pass
from fieldear_hw.folder.watch import Watch
from fieldear_hw.settings import ReadingSettings

GROWTH_WAIT_S = (10.0, 180.0)
"""The end of a file that has grown waits 2.5 times as long as the growth took, within these bounds.
The upper one rises fourfold with each growth."""
NEXT_FILE_WAIT_S = 5.0
"""The end of a recorder's file waits so long for the next. One that comes later has a lead-in."""

log = logging.getLogger(__name__)


class Player:
    """A file is done once the detector has finished with it, or has gone on into the next.

    It is not finished at each end of a growing file, or between a recorder's consecutive files,
    which would cut events apart.
    """

    def __init__(
        self, watch: Watch, ledger: Ledger, context: SourceContext, settings: ReadingSettings
    ) -> None:
        self._watch, self._ledger, self._context, self._settings = watch, ledger, context, settings
        self._runs = Runs(ledger, watch, context)
        self._last: Block | None = None
        self._read_at: tuple[str, float] = "", 0
        """The item that was read last, and when."""
        self.waiting: dict[str, Entry] = {}
        """The files of a recording whose end waits for more."""
        self.failed = {name: why for name in ledger.entries if (why := ledger.fault(name))}
        """What is wrong with each file that could not be used, or not all of it."""
        self.latest = next(reversed(ledger.entries), "")
        """The file that was tried last."""

    @property
    def has_frames(self) -> bool:
        return self._last is not None and self._last.is_image

    def resume(self) -> Iterator[Block]:
        """After a restart, give the detector what it still needs of the files that are done."""
        ledger = self._ledger
        for entry in self._runs.unfinished():
            self._context.begin(entry.item, whole=True)
            yield from self._replay(self._runs.tail(entry, entry.item))
            self._context.settle(finish=True)
            self._runs.close(entry.item)
        frames = {name: each.last_frame for name, each in ledger.entries.items() if each.last_frame}
        newest = next(reversed(frames.values()), 0)
        for name, at in frames.items():
            entry = ledger.entries[name]
            is_there = self._watch.stamps.get(name) == entry.stamp and not ledger.problem(name)
            if is_there and entry.done and 0 <= newest - at < self._context.rewind_s:
                self._context.begin(entry.item, whole=True)
                yield from self._read(self._files_of(entry), {name: entry}, is_again=True)

    def in_order(self, groups: Sequence[FileGroup]) -> list[Part]:
        """Each recorder's files together, by their times."""
        parts = []
        for group in groups:
            if not (group.reader and group.reader.consecutive):
                parts.append(Part(group))
                continue
            names = [self._watch.name_of(path) for path in group.paths]
            with self._ledger.opening(names[0]) as has_crashed:
                if has_crashed:
                    self._refuse(names, f"{_shown(group.name)}: opening it ends the process")
                else:
                    parts.append(Part.of(group, self._settings.sample_rate))
        return [part for own in deployments(parts) for part in own]

    def play(self, part: Part) -> Iterator[Block]:
        # File by file, so that one bad frame does not cost the rest of a night.
        if len((group := part.files).paths) > 1 and not part.recorder and self.holds_frames(group):
            for path in group.paths:
                yield from self.play(Part(replace(group, paths=[path])))
            return
        names = [self._watch.name_of(path) for path in group.paths]
        if not all(map(self._watch.is_unchanged, names)):
            return
        try:
            entries = self._entries(names)
        except OSError as error:
            # They stay out of the ledger: mending their permissions does not change their stamps.
            problem = f"{_shown(error.filename)}: {error.strerror}"
            if self.failed.get(names[0]) != problem:
                self._note(names, problem)
            return
        if not all(each.done for each in entries.values()):
            yield from self._play_new(part, entries)
            return
        for name, entry in entries.items():  # The same files, copied once more.
            self._ledger.put(name, entry)

    def holds_frames(self, group: FileGroup) -> bool:
        for path in group.paths:
            try:
                recording = replace(group, paths=[path]).open(self._settings.sample_rate)
                return next(recording.blocks()).is_image
            except RecordingError:
                continue
        return False

    def finish_if_still(self) -> None:
        """Give up waiting for a file to grow, or for the next."""
        waits_s = [each.wait_s or NEXT_FILE_WAIT_S for each in self.waiting.values()]
        if waits_s and time.monotonic() - self._read_at[1] > max(waits_s):
            self._finish(self.waiting)

    def _play_new(self, part: Part, entries: dict[str, Entry]) -> Iterator[Block]:
        name, first = next(iter(entries.items()))
        first = entries[name] = self._runs.placed(part, first)
        waiting = self._read_at[0] if self.waiting else None
        has_grown = waiting == first.item and any(each.wait_s for each in entries.values())
        is_next = waiting is not None and waiting == first.previous
        if self.waiting and not has_grown:
            self._finish(self.waiting, goes_on=is_next)
        self._enter(entries)
        if not (has_grown or is_next):
            yield from self._lead_in(first)
        self._context.begin(first.item, whole=True)
        group = replace(part.files, dating=replace(part.files.dating, fold=first.fold))
        yield from self._read(group, entries)
        self._read_at = first.item, time.monotonic()
        first = entries[name]
        if (first.wait_s or first.recorder) and not (first.problem or self.has_frames):
            self._context.settle(finish=False)
            self.waiting = entries
        else:
            self._finish(entries)

    def _enter(self, entries: dict[str, Entry]) -> None:
        for name, entry in entries.items():
            before = self._ledger.entries.get(name)
            is_other = before and before.first_digest != entry.first_digest
            if before and (
                is_other or (before.digest != entry.digest and self._ledger.problem(name))
            ):
                self._context.forget(name)
            self._ledger.put(name, entry)

    def _lead_in(self, entry: Entry) -> Iterator[Block]:
        """The end of the files before, under the place that has come furthest."""
        if not self.has_frames:
            self._last = None
        if previous := self._runs.previous(entry):
            is_begun = self._context.places[entry.item].until is not None
            item = entry.item if is_begun else previous.item
            if tail := self._runs.tail(previous, item):
                self._context.begin(item, whole=True)
                yield from self._replay(tail)

    def _replay(self, tail: Sequence[tuple[Entry, float]]) -> Iterator[Block]:
        self._last = None
        for entry, offset_s in tail:
            try:
                recording = self._files_of(entry).open(self._settings.sample_rate, lambda *_: None)
                since = (recording.start or 0) + offset_s
                blocks = excerpt(recording.blocks_from(offset_s), since, float("inf"))
                yield from self._marked(carried_on(blocks, self._last), entry)
            except RecordingError:
                self._last = None

    def _finish(self, entries: dict[str, Entry], *, goes_on: bool = False) -> None:
        if not goes_on:
            self._context.settle(finish=not self.has_frames)
        self.waiting, names = {}, list(entries)
        first = entries[names[0]]
        self._runs.close(first.previous)
        set_aside = self._ledger.problem(names[0])  # It stays undone, for another version to try.
        self._note(names, set_aside or first.problem, first)
        for name, entry in entries.items():
            is_open = goes_on and name == first.item
            self._ledger.put(name, entry._replace(done=not set_aside, is_open=is_open))

    def _files_of(self, entry: Entry) -> FileGroup:
        paths = (self._watch.folder / name for name in self._ledger.names_of(entry))
        return open_recordings(paths, replace(self._settings.dating, fold=entry.fold))[0]

    def _entries(self, names: list[str]) -> dict[str, Entry]:
        entries = {name: self._entry(name) for name in names}
        item = entries[names[0]].item
        return {n: entry._replace(item=item, files=len(names)) for n, entry in entries.items()}

    def _entry(self, name: str) -> Entry:
        """A file that is the same, or has only grown, keeps its entry."""
        path, stamp = self._watch.folder / name, self._watch.stamps[name]
        content, before = digest(path, stamp.size), self._ledger.entries.get(name)
        if before and before.digest == content:
            return before._replace(modified_ns=stamp.modified_ns)
        if not (before and before.has_grown_into(path, stamp.size)):
            return Entry(*stamp, content, content, name)
        item, read_at = self._read_at
        took_s = time.monotonic() - read_at if item == before.item else GROWTH_WAIT_S[1]
        wait_s = min(max(2.5 * took_s, GROWTH_WAIT_S[0]), max(4 * before.wait_s, GROWTH_WAIT_S[1]))
        grown = {**stamp._asdict(), "digest": content, "wait_s": wait_s}
        return before._replace(**grown, done=False, problem=None)

    def _read(
        self, group: FileGroup, entries: dict[str, Entry], *, is_again: bool = False
    ) -> Iterator[Block]:
        """From its beginning, and note in `entries` what that showed. The station skips repeats."""
        first, before = next(iter(entries.values())), self._last
        start, fold, problem, damage = first.start, first.fold, None, []
        try:
            recording = group.open(self._settings.sample_rate, lambda *why: damage.append(why))
            if not is_again and before and self.has_frames and _goes_back(recording, group, before):
                group = replace(group, dating=replace(group.dating, fold=(fold := 1)))
                recording = group.open(self._settings.sample_rate, lambda *why: damage.append(why))
            if recording.start is None and start is None:
                start = _start_from_date(recording, first)
                for name, entry in entries.items():  # Now, in case it grows before it is done.
                    self._ledger.put(name, entry._replace(start=start))
            blocks = recording.blocks()
            if start is not None:
                by_s = start - (recording.start or 0)
                blocks = (replace(b, start=b.start + by_s, clock="unsynced") for b in blocks)
            yield from self._marked(self._joined(blocks, first), first)
        except RecordingError as error:
            problem = _shown(str(error))
        last = self._last if self._last is not before else None
        for name, entry in entries.items():
            entries[name] = entry._replace(
                start=start,
                fold=fold,
                problem=problem,
                last_frame=last.start if last and last.is_image else None,
                damage=_shown("{}: {}".format(*damage[0])) if damage else None,
                faults=len(damage),
            )

    def _joined(self, blocks: Iterator[Block], entry: Entry) -> Iterator[Block]:
        """With a gap before them, unless they go on from the last file or the last frame."""
        last = self._last
        for first in blocks:
            if first.is_image:
                yield replace(first, gap=first.gap or not (last and _is_next_frame(first, last)))
            else:
                is_next = last and entry.previous and abs(first.start - last.end) < 2
                yield from carried_on(iter([first]), last if is_next else None)
            yield from blocks

    def _marked(self, blocks: Iterator[Block], entry: Entry) -> Iterator[Block]:
        origin = f"{entry.item!r}#{entry.first_digest}"
        for block in blocks:
            self._last = replace(block, meta={**block.meta, "origin": origin})
            yield self._last

    def _refuse(self, names: list[str], problem: str) -> None:
        for name in names:
            self._ledger.put(name, Entry(*self._watch.stamps[name], "", "", name, problem=problem))
        self._note(names, problem)

    def _note(self, names: list[str], problem: str | None, entry: Entry | None = None) -> None:
        self.latest = names[0]
        for name in names:
            self.failed.pop(name, None)
        if problem:
            self._context.count_loss("bad_files", len(names))
        else:
            self._context.count("files", len(names))
        if entry and entry.faults:
            self._context.count_loss("damaged_parts", entry.faults)
        if fault := problem or (entry and entry.damage):
            self.failed |= dict.fromkeys(names, fault)
            log.warning("%s", fault)


def _is_next_frame(frame: Block, last: Block) -> bool:
    return last.is_image and frame.start > last.start and frame.samples.shape == last.samples.shape


def _goes_back(recording: Recording, group: FileGroup, last: Block) -> bool:
    start = recording.start or 0
    return recording.zone_assumed and is_second_pass(start, last.start, group.dating)


def _shown(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _start_from_date(recording: Recording, entry: Entry) -> float:
    """A recorder last changes its file as it ends, and the date stays the same over a restart."""
    return entry.modified_ns / 1e9 - (recording.duration_s or 0)
