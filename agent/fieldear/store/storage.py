"""The daemon's hold on its store, through a full disk and a damaged file.

While the disk takes no writes, a store in memory stands in, with a `stream` of its own, so that
alerts still go out. What it holds moves to the disk when that works again.
"""

import contextlib
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fieldear.config import StorageConfig
from fieldear.store.clips import Clip, index_existing_clips, save_clips
from fieldear.store.database import DATABASE, is_damage
from fieldear.store.retention import MB, Retention
from fieldear.store.salvage import absorb, salvage
from fieldear.store.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

BALLAST = "ballast"
BALLAST_BYTES = 8 * MB
"""Space held back, to be given up when the disk fills: at most a sixteenth of the disk."""
SPILL_PAGES = 8_192
"""32 MiB: some 20,000 events."""
CHECKED_AT_START_BYTES = 64 * MB
"""A larger database would hold up the start. Its damage is met when it is read."""
DAMAGE_SHOWN_S = 86_400
ENFORCE_EVERY_S = 60
SAVE_UPTIME_EVERY_S = 3_600
_RECOVERING = "recovering"


class Storage:
    def __init__(self, data_dir: Path, limits: StorageConfig) -> None:
        self.data_dir = data_dir
        self.limits = limits
        self.lost_events = self.skipped_clips = 0
        self._lock = threading.RLock()
        self._retention: Retention | None = None
        """None while the store in memory stands in."""
        self._failure = ""
        self._damage: tuple[float, str] | None = None
        self._enforced_at = -float("inf")
        self._uptime_saved_at = time.monotonic()
        try:
            self._use_disk(self._open_disk())
        except (sqlite3.Error, OSError) as error:
            self._use_memory(error)

    @property
    def on_disk(self) -> bool:
        return self._retention is not None

    def use(self, work: Callable[[Store], T]) -> T:
        """Do some work on the store, and again after each step that might mend a failure."""
        with self._lock:
            for mend in (self._free_space, self._leave_disk):
                try:
                    return work(self.store)
                except sqlite3.Error as error:
                    if not self.on_disk:
                        raise
                    mend(error)
            return work(self.store)

    def settle(
        self, read_from: Store, destination: str, delivered: Sequence[int], refused: dict[int, str]
    ) -> None:
        """Store a destination's verdicts, unless the store that they are about has been left."""

        def settle(store: Store) -> None:
            if store is read_from:
                store.outbox(destination).settle(delivered, refused)

        self.use(settle)

    def save_clips(self, clips: Sequence[Clip]) -> None:
        """Save those that the quota and the disk have room for."""
        fitting: list[Clip] = []
        try:
            with self._lock:
                store, retention = self.store, self._retention
                fitting = [c for c in clips if retention and retention.make_room(len(c.content))]
            if fitting:
                save_clips(store, self.data_dir, fitting)
        except (sqlite3.Error, OSError) as error:
            log.warning("cannot save a clip: %s", error)
            fitting = []
        self.skipped_clips += len(clips) - len(fitting)

    def tend(self) -> None:
        """Call every few seconds: applies retention, and returns to the disk when it can."""
        with self._lock:
            try:
                if self._retention is None:
                    self._return_to_disk()
                else:
                    self._keep_house(self._retention)
            except (sqlite3.Error, OSError) as error:
                if self.on_disk:
                    log.warning("cannot tidy the store: %s", error)
                    (self._leave_disk if is_damage(error) else self._free_space)(error)

    def health(self) -> tuple[dict[str, Any], list[str]]:
        """The figures, and the problems."""
        problems, used = [], None
        with self._lock, contextlib.suppress(sqlite3.Error):
            if self._retention is None:
                problems.append(f"cannot write the store ({self._failure}): events wait in memory")
            else:
                used = self._retention.used_bytes()
                if self._retention.short_of_disk_bytes() > self._retention.clip_bytes:
                    problems.append("the disk is nearly full: no clips are kept")
                if used > 1.1 * self.limits.quota_mb * MB:
                    problems.append("undelivered or reviewed events exceed the quota")
        if self._damage and time.monotonic() - self._damage[0] < DAMAGE_SHOWN_S:
            problems.append(self._damage[1])
        if self.lost_events:
            problems.append("events were lost, as neither the disk nor the memory had room")
        figures = {
            "used_mb": used and round(used / MB, 1),
            "quota_mb": self.limits.quota_mb,
            "free_mb": round(shutil.disk_usage(self.data_dir).free / MB),
            "skipped_clips": self.skipped_clips,
            "lost_events": self.lost_events,
        }
        return figures, problems

    def close(self) -> None:
        with self._lock:
            with contextlib.suppress(sqlite3.Error, OSError):
                self.store.save_uptime() if self.on_disk else self._return_to_disk()
            self.store.db.close()

    def _keep_house(self, retention: Retention) -> None:
        now = time.monotonic()
        changed, retention.limits = retention.limits != self.limits, self.limits
        retention.make_room(0)
        if changed or now - self._enforced_at > ENFORCE_EVERY_S:
            self._enforced_at = now
            retention.enforce()
        if now - self._uptime_saved_at > SAVE_UPTIME_EVERY_S:
            self._uptime_saved_at = now
            self.store.save_uptime()
        ballast, disk = self.data_dir / BALLAST, shutil.disk_usage(self.data_dir)
        size = min(BALLAST_BYTES, disk.total // 16)
        if not ballast.exists() and disk.free > 4 * size:
            with ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, size)

    def _free_space(self, error: BaseException) -> None:
        with contextlib.suppress(sqlite3.Error, OSError):
            (self.data_dir / BALLAST).unlink(missing_ok=True)
            if self._retention and not is_damage(error):
                self._retention.make_room(0)
                self.store.db.shrink()

    def _leave_disk(self, error: BaseException) -> None:
        self.store.db.close()
        self._use_memory(error)
        if is_damage(error):
            with contextlib.suppress(sqlite3.Error, OSError):
                self._set_aside()
                self._return_to_disk()

    def _use_memory(self, error: BaseException) -> None:
        log.error("cannot write the store: %s", error)
        self.store, self._retention, self._failure = Store(None), None, str(error)
        self.store.db.value(f"PRAGMA max_page_count = {SPILL_PAGES}")

    def _use_disk(self, store: Store) -> None:
        self._retention = Retention(store, self.data_dir, self.limits)
        self.store = store

    def _return_to_disk(self) -> None:
        with contextlib.ExitStack() as on_failure:
            disk = on_failure.enter_context(self._open_disk())
            absorb(self.store, disk)
            self._use_disk(disk)
            on_failure.pop_all()
        log.info("the store is on disk again")

    def _open_disk(self) -> Store:
        try:
            store = self._open_checked()
        except sqlite3.Error as error:
            if is_damage(error):
                self._set_aside()
            else:
                (self.data_dir / BALLAST).unlink(missing_ok=True)
            store = self._open_checked()
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(store)
            # The folder keeps this name until it has been read, so a crash here loses nothing.
            for folder in sorted(self.data_dir.glob(f"{_RECOVERING}-*")):
                self._recover(folder, store)
            on_failure.pop_all()
        return store

    def _open_checked(self) -> Store:
        path = self.data_dir / DATABASE
        store = Store(path)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(store)
            small = path.stat().st_size < CHECKED_AT_START_BYTES
            if small and (verdict := store.db.value("PRAGMA quick_check(1)")) != "ok":
                damage = sqlite3.DatabaseError(verdict)
                damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
                raise damage
            store.save_uptime()  # Proves that it can be written.
            on_failure.pop_all()
        return store

    def _set_aside(self) -> None:
        prefix = f"{_RECOVERING}-{time.strftime('%Y%m%d', time.gmtime())}-"
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.data_dir))
        for file in sorted(self.data_dir.glob(f"{DATABASE}*"), reverse=True):
            file.rename(folder / file.name)

    def _recover(self, folder: Path, store: Store) -> None:
        count = salvage(folder / DATABASE, store)
        index_existing_clips(store, self.data_dir)
        kept = folder.rename(folder.with_name(folder.name.replace(_RECOVERING, "damaged", 1)))
        report = f"the database was damaged and is kept in {kept.name}; {count} events recovered"
        self._damage = time.monotonic(), report
        log.error(report)
