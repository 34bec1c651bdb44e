"""The `folder` source."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import NonNegativeFloat, PositiveInt

from fieldear import Block, ConfigPath, FileGroup, Reader, RecordingError, Source, find_recordings
from fieldear_hw.folder.ledger import Ledger
from fieldear_hw.folder.player import Player
from fieldear_hw.folder.watch import Stamp, Watch
from fieldear_hw.settings import ReadingSettings

POLL_S = 0.5
SCAN_SHARE = 0.02
"""A large folder is scanned less often, so that scanning takes no more than this of the time."""
IDLE_SHARE = 0.0004
"""The same while no file is under way and none has come. Such a scan finds only old files grown."""
SIBLINGS_S = 60.0
"""For so long at most, a file that may be one of several waits while others are being copied."""
FRAME_SIBLINGS_S = 5.0
ELEMENTS_S = 600.0
LISTED_FILES = 5


class FolderSource(Source):
    """Each recording that is copied into a folder, once."""

    name = "folder"
    live = False
    resumable = True
    stall_s = None
    polls = True

    class Settings(ReadingSettings):
        path: ConfigPath
        quiet_s: NonNegativeFloat = 3
        """A file counts as complete once it has not changed for this long."""
        elements: PositiveInt | None = None
        """A recording with fewer channels waits for the files of the others."""

    settings: Settings

    def blocks(self) -> Iterator[Block]:
        self._watch = watch = Watch(self.settings.path)
        self._passed_over: dict[str, Stamp] = {}
        """Files that are no recordings. They stay out of the ledger: a plugin may yet read them."""
        self._ledger = Ledger(self.context)
        self._player = player = Player(watch, self._ledger, self.context, self.settings)
        watch.scan()
        yield from player.resume()
        while True:
            began = time.process_time()
            watch.scan()
            groups = self._ready_groups()
            self._report()
            took_s = time.process_time() - began
            for part in player.in_order(groups):
                yield from player.play(part)
                self._report()
            if groups:
                self._ledger.prune(watch.stamps)
            player.finish_if_still()
            self._pause(0 if groups else took_s)

    def _pause(self, scan_s: float) -> None:
        least_s, most_s = (min(scan_s / share, SIBLINGS_S) for share in (SCAN_SHARE, IDLE_SHARE))
        is_idle = not (self._unread or self._player.waiting)
        for polls in itertools.count(1):
            time.sleep(POLL_S)
            if (slept_s := polls * POLL_S) >= least_s and (
                slept_s >= most_s or not is_idle or self._watch.has_other_names()
            ):
                return

    def _ready_groups(self) -> list[FileGroup]:
        watch, waiting = self._watch, self._player.waiting
        self._passed_over = {
            name: stamp
            for name, stamp in self._passed_over.items()
            if watch.stamps.get(name) == stamp
        }
        self._unread = new = {
            name
            for name, stamp in watch.stamps.items()
            if stamp.size
            and name not in self._passed_over
            and not self._ledger.is_settled(name, stamp)
            and not (name in waiting and waiting[name].stamp == stamp)
        }
        complete = {name for name in new if watch.is_complete(name, self.settings.quiet_s)}
        if not complete:
            return []
        arriving = {_kind(name) for name in new - complete}
        paths = (watch.folder / name for name in sorted(complete))
        found = find_recordings(paths, self.settings.dating, insist=False)
        for path in [*found.passed_over, *(g.paths[0] for g in found.groups if not g.reader)]:
            name = watch.name_of(path)
            self._passed_over[name] = watch.stamps[name]
            self.context.count("ignored_files")
        return [g for g in found.groups if g.reader and not self._awaits_more(g, arriving)]

    def _awaits_more(self, group: FileGroup, arriving: set[str]) -> bool:
        if group.reader and type(group.reader).group is Reader.group:  # Its files stand alone.
            return False
        names = [self._watch.name_of(path) for path in group.paths]
        waited_s = max(map(self._watch.quiet_s, names)) - self.settings.quiet_s
        if waited_s < SIBLINGS_S and arriving.intersection(map(_kind, names)):
            player = self._player
            if waited_s < FRAME_SIBLINGS_S or not (player.has_frames or player.holds_frames(group)):
                return True
        if self.settings.elements and waited_s < ELEMENTS_S:
            with contextlib.suppress(RecordingError):
                first = next(group.open(self.settings.sample_rate).blocks())
                return not first.is_image and len(first.channels) < self.settings.elements
        return False

    def _report(self) -> None:
        """A bad or damaged file makes the source unwell until it goes, or a later one is read."""
        failed = self._player.failed
        for name in failed.keys() - self._watch.stamps.keys():
            del failed[name]
        self.context.complain(failed.get(self._player.latest))
        self.context.report(unreadable=list(dict.fromkeys(failed.values()))[-LISTED_FILES:])


def _kind(name: str) -> str:
    """The suffix, unless it is an archive's day number or channel code."""
    suffix = Path(name).suffix
    return suffix.lower() if suffix[1:].isalpha() and not suffix.endswith("DF") else ""
