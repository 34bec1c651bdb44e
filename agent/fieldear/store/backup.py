"""A copy of a `data_dir` that is whole by itself, made while the station runs."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fieldear.api.errors import FieldearError
from fieldear.store.clips import delete_clip_file
from fieldear.store.database import DATABASE, MB
from fieldear.store.deferred import JOURNAL
from fieldear.store.events import Store
from fieldear.store.retention import margin_bytes

FOLDERS = ("models", "sources", "remote")
PASSES = 3
"""The station goes on meanwhile. If it prunes or renames a clip, the database is copied anew."""


class Companion(NamedTuple):
    """Something more that belongs in the copy."""

    size: int
    copy_into: Callable[[Path], None]


def back_up(data_dir: Path, to: Path, companion: Companion | None = None) -> int:
    """Gives the number of events. If it fails, `to` is left empty."""
    if to.exists() and any(to.iterdir()):
        raise FieldearError(f"{to} is not empty: name a new folder")
    if to.resolve().is_relative_to(data_dir.resolve()):
        raise FieldearError(f"{to} is inside the data_dir: name a folder elsewhere")
    others = [file for name in FOLDERS for file in (data_dir / name).rglob("*") if file.is_file()]
    others += data_dir.glob(JOURNAL)
    with Store.existing(data_dir) as store:
        size = store.db.used_bytes() + store.db.free_bytes() + sum(store.clips.paths().values())
        size += companion.size if companion else 0
        _check_room(data_dir, to, size + sum(file.stat().st_size for file in others))
        to.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(PermissionError):  # FAT has no modes.
            to.chmod(0o750)
        try:
            if companion:
                companion.copy_into(to)
            return _copy(store, data_dir, others, to)
        except BaseException as error:
            for made in to.iterdir():
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            if isinstance(error, sqlite3.Error | OSError):
                raise FieldearError(f"cannot copy the store to {to}: {error}") from None
            raise


def _check_room(data_dir: Path, to: Path, size: int) -> None:
    """On the station's own disk, the copy must leave the margin that clips need."""
    nearest = next(folder for folder in (to, *to.absolute().parents) if folder.exists())
    room = float(shutil.disk_usage(nearest).free)
    if nearest.stat().st_dev == data_dir.stat().st_dev:
        room -= margin_bytes(data_dir)
    if size > room:
        raise FieldearError(
            f"the backup takes {size / MB:,.1f} MB, and {nearest} has room for "
            f"{max(room, 0) / MB:,.1f} MB: name a folder on another disk"
        )


def _copy(store: Store, data_dir: Path, others: list[Path], to: Path) -> int:
    """The database gets its name last, so that a backup that was cut short is not taken for one."""
    partial = to / f"{DATABASE}.partial"
    copied: set[str] = set()
    for _ in range(PASSES):
        store.db.copy_to(partial)
        with Store(partial) as copy:
            clips = copy.clips.paths().keys()
        wanted = sorted(clips - copied)  # The oldest go first, so they are taken first.
        copied |= {path for path in wanted if _copy_file(data_dir / path, to / path)}
        if clips - copied <= store.clips.paths().keys():
            break
    for path in copied - clips:
        delete_clip_file(to, path)
    with Store(partial) as copy:
        for path in clips - copied:
            copy.clips.remove_file(path)
        copy.begin_stream()  # The original goes on to use the next numbers of this one.
        count = copy.count()
    for file in others:
        _copy_file(file, to / file.relative_to(data_dir))
    os.sync()
    partial.rename(to / DATABASE)
    os.sync()
    return count


def _copy_file(file: Path, target: Path) -> bool:
    """False if it has gone."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copyfile(file, target)
    except FileNotFoundError:
        return False
    return True
