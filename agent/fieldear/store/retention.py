"""Keeps the store within its quota and its ages. Clips go first; what is undelivered, open or
reviewed never goes."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fieldear.config import StorageConfig
from fieldear.store.store import Store

MB = 1_000_000
DAY_S = 86_400
BATCH = 200
EVENTS_SHARE = 0.9
"""Of the quota. The rest is for clips, so that new events always get their evidence."""
RESERVE_BYTES = 200 * MB
"""Clips leave this much of the disk free, or a tenth of a small one."""

_CLIPS = """
    SELECT n, path, bytes, uptime_s FROM clips WHERE n > ? AND NOT EXISTS
        (SELECT 1 FROM events WHERE id = event_id AND review IS NOT NULL)
"""
_EVENTS = """
    SELECT n, id, uptime_s FROM events WHERE n > ? AND state = 'closed' AND review IS NULL
    AND NOT EXISTS (SELECT 1 FROM messages JOIN outbox ON outbox.message = messages.n
                    WHERE event_id = id)
"""


class Retention:
    def __init__(self, store: Store, data_dir: Path, limits: StorageConfig) -> None:
        self.limits = limits
        self._store = store
        self._data_dir = data_dir
        self.clip_bytes = self._count_clip_bytes()

    def used_bytes(self) -> int:
        return self.clip_bytes + self._store.db.used_bytes()

    def over_quota_bytes(self) -> float:
        return self.used_bytes() - self.limits.quota_mb * MB

    def short_of_disk_bytes(self) -> float:
        disk = shutil.disk_usage(self._data_dir)
        return min(RESERVE_BYTES, disk.total / 10) - disk.free

    def make_room(self, size: int) -> bool:
        """Delete old clips until `size` more bytes fit, and count those bytes if they do."""
        excess = size + max(self.over_quota_bytes(), self.short_of_disk_bytes())
        hopeless = size > 0 and excess > self.clip_bytes
        if excess > 0 and (hopeless or self._delete_clips(at_least=excess) < excess):
            return False
        self.clip_bytes += size
        return True

    def enforce(self) -> None:
        self.clip_bytes = self._count_clip_bytes()  # The page adds clips too.
        self.make_room(0)
        now_s = self._store.uptime_s
        if days := self.limits.keep_clips_days:
            self._delete_clips(before_s=now_s - days * DAY_S)
        if self.limits.keep_events_days or self._too_many_events():
            self._prune_events(now_s - (self.limits.keep_events_days or float("inf")) * DAY_S)

    def _too_many_events(self) -> bool:
        return self._store.db.used_bytes() > EVENTS_SHARE * self.limits.quota_mb * MB

    def _prune_events(self, before_s: float) -> None:
        deleted = False
        for rows in self._oldest(_EVENTS):
            if not self._too_many_events():
                rows = [row for row in rows if row["uptime_s"] < before_s]
            if not rows:
                break
            self._delete_events([row["id"] for row in rows])
            deleted = True
        if deleted:
            self._store.db.shrink()

    def _delete_clips(self, at_least: float = 0, before_s: float = -1) -> int:
        freed = 0
        for rows in self._oldest(_CLIPS):
            doomed = []
            for row in rows:
                if freed < at_least or row["uptime_s"] < before_s:
                    doomed.append(row)
                    freed += row["bytes"]
            self._remove(doomed)
            if len(doomed) < len(rows):
                break
        return freed

    def _delete_events(self, ids: list[str]) -> None:
        among = f"IN ({', '.join('?' * len(ids))})"
        self._remove(self._store.db.rows(f"SELECT * FROM clips WHERE event_id {among}", ids))
        with self._store.db.transaction() as db:
            # Checked again: a replay or a review may have come since they were chosen.
            still = db.execute(f"SELECT id FROM ({_EVENTS}) WHERE id {among}", (0, *ids)).fetchall()
            db.executemany("DELETE FROM messages WHERE event_id = ?", still)
            db.executemany("DELETE FROM events WHERE id = ?", still)

    def _remove(self, clips: list[dict[str, Any]]) -> None:
        if not clips:
            return
        # The files go first: on a full disk even a DELETE needs space.
        for clip in clips:
            path = self._data_dir / clip["path"]
            path.unlink(missing_ok=True)
            self.clip_bytes -= clip["bytes"]
            with contextlib.suppress(OSError):
                path.parent.rmdir()
        with self._store.db.transaction() as db:
            db.executemany("DELETE FROM clips WHERE n = ?", ((clip["n"],) for clip in clips))

    def _oldest(self, sql: str) -> Iterator[list[dict[str, Any]]]:
        n = 0
        while rows := self._store.db.rows(f"{sql} ORDER BY n LIMIT {BATCH}", (n,)):
            n = rows[-1]["n"]
            yield rows

    def _count_clip_bytes(self) -> int:
        return int(self._store.db.value("SELECT total(bytes) FROM clips"))
