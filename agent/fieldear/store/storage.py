"""The daemon's hold on its store, whatever happens to the file.

The file holds room in reserve, so a full disk stops no event for a long time. When it takes no
writes all the same (it is locked, read-only, damaged, deleted, or the reserve is used up), a store
in memory stands in, so that alerts still go out. What that holds moves to the disk later.

One lock guards the store. Whatever takes long is done outside it, by `tend`.
"""

import contextlib
import itertools
import logging
import math
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fieldear.api.errors import FieldearError
from fieldear.config import StorageConfig
from fieldear.problems import Problem, Telling
from fieldear.store.clips import FOLDER, ClipFile, ClipPart, delete_clip_file
from fieldear.store.counters import STORE, Counters, read_counters
from fieldear.store.cursors import Key, Position
from fieldear.store.database import DATABASE, MB, is_damage, primary_code
from fieldear.store.deferred import Deferred, Offer
from fieldear.store.events import Store
from fieldear.store.listening import ListeningRecord, Run
from fieldear.store.measurement_retention import MeasurementRetention
from fieldear.store.measurements import StoredMeasurement
from fieldear.store.outbox import Queued, Verdicts
from fieldear.store.recovery import absorb, salvage, succeed
from fieldear.store.retention import Retention, delivered_events, disk_is_full, events_by_detector
from fieldear.store.witness import Witness

log = logging.getLogger(__name__)
T = TypeVar("T")

TEND_EVERY_S = 3.0
LOCK_WAIT_S = 1.0
"""How long an alert waits for another program's write lock."""
RESERVE_BYTES = 8 * MB
"""Free pages in the file: some 5,000 events. On a small disk or quota it is less."""
LOG_BYTES = 2**21
CACHE_BYTES = 2**18
"""Enough for a commit's pages. The kernel caches the file too, and can give that up."""
STAND_IN_BYTES = 32 * MB
"""Some 20,000 events."""
MAX_DEFERRED = 200
BORROWED = 500
"""So many of the file's undelivered messages wait in the memory at a time, for each destination."""
CHECKED_BYTES = 64 * MB
"""A larger file would hold up the start. Its damage is met when it is read."""
DAMAGE_SHOWN_S = 86_400
DELETION_SHOWN_S = 60
RETRY_S = (2, 30)
"""Before the next try to return to the disk: at first, and once it has failed for a minute."""
KEEP_AGES_EVERY_S = 60
COMMIT_EVERY_S = 7_200
"""A quiet station commits this often, with all that has been deferred."""
JOURNAL_EVERY_S = 600
"""A power cut loses this much of what has been deferred."""
LOSSES_EVERY_S = 30
"""The first loss is saved at once. Those that follow wait this long, to spare the card."""
_PROBE = ClipFile(f"{FOLDER}/probe/.probe", bytes(4_096))
_RECOVERING = "recovering"
_READ_ONLY = "data_dir is read-only; if nobody made it so, the card may be worn out"


class Storage:
    def __init__(
        self,
        data_dir: Path,
        limits: StorageConfig,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self.data_dir, self.limits = data_dir, limits
        self.counters = Counters()
        self._monotonic, self._uptime_zero = monotonic, monotonic()
        self._path = data_dir / DATABASE
        self._retention = Retention(self.disk, data_dir, self.counters)
        self._measurement_retention = MeasurementRetention(self._in_use, self.counters)
        self._witness = Witness(data_dir)
        self._lock = threading.RLock()
        self._done_at: dict[str, float] = defaultdict(lambda: -math.inf)
        self._incident = -math.inf, ""
        """Until when it is a problem, and what happened."""
        self._inodes: dict[Path, int | None] = {}
        self._clip_failure: str | None = None
        self._used_bytes: int | None = None
        self._tidied_for: object = None
        self._deferred = Deferred(data_dir)
        self._began, self._saved_period = monotonic(), -1

        self._reader: Store | None = None
        """The file, for reading while the memory stands in. It also keeps the log's room."""
        self._was_read_only = False
        self._file_id: str | None = None
        self._deleted: Store | None = None
        self._verdicts: dict[str, dict[Queued, str | None]] = defaultdict(dict)
        """By destination, on the file's messages, from while it took no writes."""
        self._unattached: dict[str, ClipPart] = {}
        """The clips of the file's events that were being written as it ceased to take writes."""
        self._stand_in("")
        self._try_disk()
        with contextlib.suppress(sqlite3.Error, OSError):
            self._keep_reserve()

    @property
    def on_disk(self) -> bool:
        return self._store.db.path is not None

    @property
    def uptime_s(self) -> float:
        """The clock that ages count in. It goes on while the memory stands in."""
        return self._monotonic() - self._uptime_zero

    def period(self, ahead_s: float = 0) -> int:
        """How often COMMIT_EVERY_S has passed in this run. A quiet station commits as it rises."""
        return int((self._monotonic() + ahead_s - self._began) // COMMIT_EVERY_S)

    def read(self, work: Callable[[Store], T]) -> T:
        """On the file, or else on the store in memory."""
        with self._lock:
            if self.on_disk:
                with contextlib.suppress(sqlite3.Error), self.disk() as store:
                    return work(store)
            return work(self._store)

    def write(self, work: Callable[[Store], T]) -> T:
        """In one transaction. It raises `sqlite3.Error` only if the memory is full too."""

        def commit(store: Store) -> T:
            transaction = self.counters.saved_with(store.db)
            with self._deferred.stored_with(store, transaction, self.uptime_s):
                result = work(store)
            self._saved_period, self._done_at["journal"] = self.period(), self._monotonic()
            if store.db.path:
                self._witness.note(store)
            return result

        with self._lock:
            self._check_files()
            return self.read(commit)

    def defer(self, key: Key, position: Position) -> None:
        """Keep it with the next commit, or within minutes. It never waits."""
        self._deferred.positions[key] = position

    def defer_measurement(self, stored: StoredMeasurement) -> None:
        self._deferred.measurements.append(stored)

    def defer_run(self, run: Run) -> None:
        self._deferred.run = run

    def commit(self) -> None:
        """Store all that has been deferred."""
        self.write(lambda _: None)

    def commit_soon(self) -> None:
        """With the next `tend`, and not at the period's end."""
        self._saved_period = -1

    def offer(self, owner: object, positions: Mapping[Key, Position]) -> None:
        """Defer them, unless their owner withdraws them."""
        with self._lock:
            self._deferred.offers[owner] = Offer(positions)

    def offer_write(self, owner: object, write: Callable[[Store], None]) -> None:
        """For the next commit, unless its owner withdraws it. A power cut before that loses it."""
        with self._lock:
            self._deferred.offers[owner] = Offer({}, write)

    def withdraw(self, owner: object) -> bool:
        """Whether its offer was still waiting for a commit."""
        with self._lock:
            return self._deferred.offers.pop(owner, None) is not None

    def find(self, work: Callable[[Store], T | None]) -> T | None:
        """Like `read`, but what the memory lacks is looked for in the file."""
        with self._lock:
            if (found := self.read(work)) is None and not self.on_disk:
                return self._read_file(work)
            return found

    @contextlib.contextmanager
    def disk(self) -> Iterator[Store]:
        """The file itself, for a short while. Raises `sqlite3.Error` if it takes no writes."""
        with self._lock:
            if not self.on_disk:
                raise sqlite3.OperationalError(self._failure)
            try:
                yield self._store
            except sqlite3.Error as error:
                self._leave_disk(str(error))
                self._is_damaged = is_damage(error)
                raise

    def positions(self, source: str, detector: str) -> Iterator[dict[str, Position]]:
        """A cursor's items, a page at a time. A later entry for an item replaces an earlier."""

        def next_page(store: Store) -> dict[str, Position]:
            return store.cursors.page(source, detector, after)

        for read in (self._read_file, self.read) if not self.on_disk else (self.read,):
            after: str | None = None
            while page := read(next_page):
                yield page
                after = next(reversed(page))

    def notes(self, prefix: str) -> dict[str, Any]:
        """Those whose keys begin so, the oldest first, from the file and the memory alike."""
        with self._lock:
            notes = self.read(lambda store: store.notes.under(prefix))
            if not self.on_disk:
                notes = (self._read_file(lambda store: store.notes.under(prefix)) or {}) | notes
        return {key: value for key, value in notes.items() if value is not None}

    def put_notes(self, notes: Mapping[str, Any]) -> None:
        """All together. None deletes one."""
        if notes:
            with contextlib.suppress(sqlite3.Error):  # The memory is full, and events say so.
                self.write(lambda store: store.notes.put(notes))

    @contextlib.contextmanager
    def listening(self) -> Iterator[ListeningRecord]:
        """The whole record, for a short read."""
        with self._lock, Store(None) as both:
            if not self.on_disk:
                self._read_file(lambda store: store.listening.copy_to(both.listening))
                self._store.listening.copy_to(both.listening)
            yield (self._store if self.on_disk else both).listening

    def settle(
        self, destination: str, verdicts: Verdicts, notes: Mapping[str, Any] | None = None
    ) -> None:
        def settle(store: Store) -> None:
            store.outbox(destination).settle(verdicts)
            store.notes.put(notes or {})

        with self._lock:
            self.write(settle)
            if not self.on_disk:
                own = self._store.stream
                self._verdicts[destination] |= {
                    _bare(each): why for each, why in verdicts.items() if each.stream != own
                }

    def save_clip(self, clip: ClipFile, detector: str, parts: Mapping[str, ClipPart]) -> None:
        """`parts` are those of its events, by their ids. If there is no room, that is counted."""
        size = len(clip.content)
        try:
            if disk_is_full(self.data_dir, size):
                raise FieldearError("the disk is full")
            if not self._retention.make_room(self.limits, size):
                raise FieldearError("the quota is used up")
            with self.disk() as store:
                store.clips.add_file(clip.path, size, detector, store.uptime_s)
            clip.write(self.data_dir)
            with self._lock:
                self.write(lambda store: store.clips.attach(parts))
                if not self.on_disk:
                    self._unattached |= parts
            self._clip_failure = None
        except (sqlite3.Error, FieldearError) as error:
            self.skip_clips(detector, [*parts], str(error))
        except OSError as error:
            self._clip_failure = error.strerror
            with contextlib.suppress(sqlite3.Error), self.disk() as store:
                store.clips.remove_file(clip.path)
            self.skip_clips(detector, [*parts], error.strerror or "")

    def skip_clips(self, detector: str, event_ids: list[str], why: str) -> None:
        what = f"{len(event_ids)} events get no clip: {why}"
        self.counters.lose(f"detectors.{detector}", "skipped_clips", len(event_ids), what)
        with contextlib.suppress(sqlite3.Error):
            self.write(lambda store: store.clips.explain_absence(event_ids, "skipped"))

    def tend(self) -> None:
        """Call it every TEND_EVERY_S from one thread: it tidies, or tries to return to the disk."""
        with self._lock:
            self._check_files()
        if not self.on_disk:
            lasting = self._monotonic() - self._left_at > 60
            if self._is_due("retry", RETRY_S[lasting]):
                self._try_disk()
            self._trim_stand_in()
            with contextlib.suppress(sqlite3.Error):
                self._borrow_backlog()
        if self.on_disk:
            try:
                self._tidy()
            except (sqlite3.Error, OSError) as error:
                log.warning("cannot tidy the store: %s", error)
        with contextlib.suppress(sqlite3.Error):  # It is logged, and all goes on waiting.
            self._save_deferred()

    def problems(self) -> list[Problem]:
        causes = {}
        if not self.on_disk:
            causes[STORE] = f"cannot write the store ({self._failure}): events wait in memory"
        elif self._clip_failure:
            causes["clips"] = f"the last clip could not be written: {self._clip_failure}"
        with contextlib.suppress(OSError):
            if disk_is_full(self.data_dir):
                causes["disk"] = "the disk is nearly full: no clips are kept"
        if (self._used_bytes or 0) > 1.1 * self.limits.quota_mb * MB:
            causes["quota"] = "undelivered or reviewed events exceed the quota"
        problems = [Problem(*each) for each in causes.items()]
        if self._monotonic() < self._incident[0]:
            problems.append(Problem("database", self._incident[1], Telling.ONCE))
        return problems

    def figures(self) -> dict[str, Any]:
        losses, free_mb = self.counters.totals(only_losses=True).values(), None
        with contextlib.suppress(OSError):
            free_mb = round(shutil.disk_usage(self.data_dir).free / MB)
        return {
            "used_mb": self._used_bytes and round(self._used_bytes / MB, 1),
            "quota_mb": self.limits.quota_mb,
            "free_mb": free_mb,
            **{
                name: sum(part.get(name, 0) for part in losses)
                for name in ("skipped_clips", "lost_events")
            },
        }

    def close(self) -> None:
        """Call it once `tend` has stopped."""
        with contextlib.suppress(sqlite3.Error):
            self.commit()
        if not self.on_disk:
            self._try_disk()
        with self._lock:
            with contextlib.suppress(sqlite3.Error), self.disk() as store:
                store.db.clear_log()
                store.db.hold_log(self._log_bytes())
            if not self.on_disk and (count := self._store.count()):
                log.error("%d events are lost, as the store takes no writes", count)
            # The reader goes last. Any other connection would delete the log, and its room.
            for each in filter(None, [self._store, self._deleted, self._reader]):
                each.db.close()
            self._stand_in("it is closed")
            self._reader = self._deleted = None
            self._witness.close()

    # Tidying

    def _tidy(self) -> None:
        limits, retention = self.limits, self._retention
        with self.disk() as store:
            state = limits, store.db.conn.total_changes, store.db.value("PRAGMA data_version")
        if state != self._tidied_for:
            self._tidied_for = state
            self._measurement_retention.keep_quota(limits.quota_mb * MB)
            retention.keep_quota(limits)
            self._used_bytes = retention.used_bytes()
        if self._is_due(f"ages for {limits}", KEEP_AGES_EVERY_S):
            retention.keep_ages(limits)
            self._measurement_retention.keep_ages(limits)
        retention.keep_margin(self._monotonic())
        self._keep_reserve()
        if self._clip_failure:  # The next clip may be months away.
            with contextlib.suppress(OSError):
                _PROBE.write(self.data_dir)
                delete_clip_file(self.data_dir, _PROBE.path)
                self._clip_failure = None

    def _save_deferred(self) -> None:
        has_losses = any(name.is_loss for name in self.counters.unsaved)
        if (
            (has_losses and self._is_due("losses", LOSSES_EVERY_S))
            or self.period() != self._saved_period
            or len(self._deferred.measurements) > MAX_DEFERRED
        ):
            self.commit()
        elif self._is_due("journal", JOURNAL_EVERY_S):
            try:
                with self.disk() as store:
                    self._deferred.write_journal(store, self.counters.unsaved)
            except OSError:  # As on a full disk, where the database still has its reserve.
                self.commit()

    def _keep_reserve(self) -> None:
        disk = shutil.disk_usage(self.data_dir)
        wanted = int(min(RESERVE_BYTES, disk.total / 8, self.limits.quota_mb * MB / 10))
        with self.disk() as store:
            held = store.db.free_bytes()
            store.db.shrink(max(wanted, held - MB) if held > 2 * wanted else held)
        if held < wanted / 2 and disk_is_full(self.data_dir):  # The reserve is for events.
            self._measurement_retention.give_way("a full disk")
        if held < wanted / 2 and disk.free > 2 * wanted:
            step = min(wanted, self._log_bytes() // 4)
            for _ in range(math.ceil(wanted / step)):
                with self.disk() as store:
                    store.db.fill(step)
            with self.disk() as store:
                store.db.empty()
                store.db.hold_log(self._log_bytes())

    def _log_bytes(self) -> int:
        return min(LOG_BYTES, shutil.disk_usage(self.data_dir).total // 4)

    def _is_due(self, chore: str, every_s: float) -> bool:
        if is_due := self._monotonic() - self._done_at[chore] >= every_s:
            self._done_at[chore] = self._monotonic()
        return is_due

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[Store]:
        """The file, or the memory that stands in for it."""
        with self._lock, contextlib.ExitStack() as stack:
            yield stack.enter_context(self.disk()) if self.on_disk else self._store

    # Leaving the disk

    def _check_files(self) -> None:
        """SQLite would go on writing to a file that has been deleted."""
        try:
            gone = {path for path, inode in self._inodes.items() if _inode(path) != inode}
        except OSError:
            return
        if self._path in gone:
            for path in self._inodes.keys() - gone:  # Its log would spoil the next file.
                with contextlib.suppress(OSError):
                    path.unlink()
            self._inodes = {}
            if self.on_disk:
                self._deleted = self._store
                self._stand_in(f"{DATABASE} was deleted")
            else:
                self._deleted, self._reader = self._reader, None
        elif gone and self.on_disk:
            with contextlib.suppress(sqlite3.Error):
                self._store.db.clear_log()
            self._close_reader()
            self._leave_disk("its log was deleted")

    def _leave_disk(self, why: str) -> None:
        log.error("cannot write the store: %s", why)
        self._store.db.close()
        self._stand_in(why)

    def _stand_in(self, why: str) -> None:
        self._store = Store(None, self._monotonic)
        self._store.db.limit_to(STAND_IN_BYTES)
        self._deferred.start_again()
        self._failure, self._is_damaged, self._left_at = why, False, self._monotonic()
        self._borrowed_to: dict[tuple[str, bool], int] = defaultdict(int)
        """How far it has taken each outbox of the file: the waiting part, and the refused one."""

    def _borrow_backlog(self) -> None:
        """What the file still owes goes out through the memory."""
        with self._lock:
            if self.on_disk or not (file := self._reader):
                return
            for name, refused in itertools.product(file.destinations_owed(), (False, True)):
                outbox, answered = self._store.outbox(name), self._verdicts[name]
                if outbox.count(refused=False) + outbox.count(refused=True) >= BORROWED:
                    continue
                after = self._borrowed_to[name, refused]
                if batch := file.outbox(name).after(after, BORROWED, refused=refused):
                    outbox.borrow(each for each in batch if _bare(each) not in answered)
                    self._borrowed_to[name, refused] = batch[-1].n

    def _trim_stand_in(self) -> None:
        """Delivered events make way, so that alerts go on for as long as the file fails."""
        with contextlib.suppress(sqlite3.Error):
            self._measurement_retention.keep_quota(STAND_IN_BYTES)
        while True:
            with self._lock:
                store = self._store
                if self.on_disk or store.db.used_bytes() < 0.75 * STAND_IN_BYTES:
                    return
                oldest = (
                    delivered_events(store, name)
                    for name, _ in events_by_detector(store).most_common()
                )
                if not (rows := next(filter(None, oldest), None)):
                    return
                store.delete(row[0] for row in rows)
            what = f"{len(rows)} delivered events are forgotten, as the memory is full"
            self.counters.lose(STORE, "lost_events", len(rows), what)

    def _read_file(self, work: Callable[[Store], T]) -> T | None:
        with self._lock, contextlib.suppress(sqlite3.Error):
            return work(self._reader) if self._reader else None
        return None

    # Returning to it

    def _try_disk(self) -> None:
        try:
            with contextlib.ExitStack() as on_failure:
                self._adopt(on_failure.enter_context(self._open_mended()))
                on_failure.pop_all()
        except (sqlite3.Error, OSError) as error:
            why = getattr(error, "strerror", None) or str(error)
            if os.path.isdir(self.data_dir) and not os.access(self.data_dir, os.W_OK):  # noqa: PTH112
                why = _READ_ONLY
            if why != self._failure:
                log.error("cannot write the store: %s", why)
            self._failure, self._is_damaged = why, is_damage(error)
            self._was_read_only = (
                why == _READ_ONLY or primary_code(error) == sqlite3.SQLITE_READONLY
            )
            with self._lock:
                if not self._reader:
                    self._open_reader()

    def _open_mended(self) -> Store:
        self.data_dir.mkdir(mode=0o750, exist_ok=True)
        with contextlib.suppress(OSError):
            (self.data_dir / "ballast").unlink()  # Version 1 kept its reserve in this file.
        if not self._is_damaged:
            try:
                return self._open_checked()
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
        # The folder keeps this name until it has been read, so a crash here loses nothing.
        prefix = f"{_RECOVERING}-{time.strftime('%Y%m%d', time.gmtime())}-"
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.data_dir))
        self._close_reader()
        self._inodes = {}
        for file in sorted(self.data_dir.glob(f"{DATABASE}*"), reverse=True):
            file.rename(folder / file.name)
        return self._open_checked()

    def _open(self) -> Store:
        if not self._was_read_only:
            return Store(self._path, self._monotonic, wait_s=LOCK_WAIT_S)
        # Connections of one process share the log's index, which the reader could only read.
        with self._lock:
            self._close_reader()
            try:
                return Store(self._path, self._monotonic, wait_s=LOCK_WAIT_S)
            finally:
                self._open_reader()

    def _open_checked(self) -> Store:
        with contextlib.ExitStack() as on_failure:
            store = on_failure.enter_context(self._open())
            store.db.cache_at_most(CACHE_BYTES)
            if not (damaged := sorted(self.data_dir.glob(f"{_RECOVERING}-*"))):
                self._deferred.recover(store)
            # This also proves that it can be written.
            store.save_uptime(at_least_s=self.uptime_s if store.id == self._file_id else 0)
            if store.db.used_bytes() < CHECKED_BYTES:
                store.db.check()
            store.db.hold_log(self._log_bytes())
            if not store.db.is_new and not self._witness.vouches_for(store):
                store.close_stream()
            for folder in damaged:
                self._salvage(folder, store)
            if self._deleted:
                self._succeed(self._deleted, store)
            on_failure.pop_all()
        return store

    def _salvage(self, folder: Path, store: Store) -> None:
        count = salvage(folder / DATABASE, store, self.data_dir)
        self._deferred.salvage(store)
        kept = folder.rename(folder.with_name(folder.name.replace(_RECOVERING, "damaged", 1)))
        what = f"the database was damaged and is kept in {kept.name}; {count} events recovered"
        self._incident = self._monotonic() + DAMAGE_SHOWN_S, what
        self.counters.lose(STORE, "damaged_databases", 1, what)

    def _succeed(self, deleted: Store, store: Store) -> None:
        count = 0
        with contextlib.suppress(sqlite3.Error):
            count = succeed(deleted, store)
        deleted.db.close()
        what = f"{DATABASE} was deleted, with {count} delivered events: a new store has begun"
        self._deleted, self._incident = None, (self._monotonic() + DELETION_SHOWN_S, what)
        self.counters.lose(STORE, "deleted_databases", 1, what)
        self.counters.add(STORE, "lost_events", count, is_loss=True)

    def _adopt(self, store: Store) -> None:
        with self._lock:
            with self.counters.saved_with(store.db):
                absorb(self._store, store)
                store.clips.attach(self._unattached)
                for destination, verdicts in self._verdicts.items():
                    store.outbox(destination).settle(verdicts)
            self._verdicts.clear()
            self._unattached.clear()
            self.counters.loaded(read_counters(store.db))
            self._witness.note(store)
            files = (self._path.with_name(DATABASE + end) for end in ("", "-wal", "-shm"))
            self._inodes = {path: _inode(path) for path in files}
            self._store.db.close()
            self._store, self._uptime_zero = store, self._monotonic() - store.uptime_s
            self._file_id = store.id
            self.commit_soon()  # Opening it has voided the journal.
            self._open_reader()
        if self._failure:
            log.info("the store is on disk again")

    def _open_reader(self) -> None:
        self._close_reader()
        with contextlib.suppress(sqlite3.Error):
            self._reader = Store(self._path, self._monotonic, read_only=True, wait_s=LOCK_WAIT_S)
            self.counters.loaded(read_counters(self._reader.db))

    def _close_reader(self) -> None:
        with self._lock:
            if self._reader:
                self._reader.db.close()
            self._reader = None


def _bare(message: Queued) -> Queued:
    """Only what names it in any store."""
    return message._replace(n=0, payload="")


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
