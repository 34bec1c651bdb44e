"""Which files of a folder have been read. The station stores it, with the events of those files."""

import contextlib
import hashlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from fieldear import Place, SourceContext, SourceError
from fieldear_hw.folder.watch import Stamp

MAX_ABSENT = 10_000
"""So many files that have left the folder are remembered, in case a sync brings them back."""
_MIGRATED = "."
"""No file has this name. Its place says that version 1's `files.db` has been taken over."""
_OPENING = ".."
"""Nor this. Its place names the file that is being opened, and counts the attempts."""
MAX_OPENINGS = 3


class Entry(NamedTuple):
    """Stored as a list, so add new fields at the end."""

    size: int
    modified_ns: int
    digest: str
    first_digest: str
    """From before it grew. Its events' ids rest on this."""
    item: str
    """The first file of its recording, under which the station keeps its place."""
    number: int = 0
    """Counts up as files are read."""
    done: bool = False
    start: float | None = None
    """The time given to a recording that has none of its own."""
    problem: str | None = None
    last_frame: float | None = None
    """Its time, if the file holds frames."""
    wait_s: float = 0
    """For a file that has grown: how long its end waits for more."""
    files: int = 1
    """How many its recording has."""
    damage: str | None = None
    """The first of its `faults`: the parts that were passed over."""
    faults: int = 0
    fold: int = 0
    """1 if it is from the second pass through a repeated hour."""
    recorder: str | None = None
    """A digest, if another file may carry it on. Only an item's own entry has this and the rest."""
    begins: float = 0
    duration_s: float = 0
    previous: str | None = None
    """The item that it follows with no gap."""
    into_s: float = 0
    """How much lies before it in that unbroken run."""
    is_open: bool = False
    """The detector went on into the next file, which owes the events of this one's end."""

    def as_note(self, name: str) -> list[Any]:
        """Without what goes without saying: a camera adds thousands a day, and each is written."""
        fields = [*self]
        for field, usual in (("first_digest", self.digest), ("item", name)):
            if getattr(self, field) == usual:
                fields[self._fields.index(field)] = None
        for default in reversed(self._field_defaults.values()):
            if fields[-1] != default:
                break
            fields.pop()
        return fields

    @classmethod
    def from_note(cls, name: str, note: Sequence[Any]) -> Self:
        size, modified_ns, digest, first_digest, item, *rest = note
        return cls(size, modified_ns, digest, first_digest or digest, item or name, *rest)

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.size, self.modified_ns)

    def has_grown_into(self, path: Path, size: int) -> bool:
        """Only the second half is compared, as a writer may have updated the header."""
        return size > self.size and digest(path, self.size)[16:] == self.digest[16:]


def digest(path: Path, size: int) -> str:
    """Sixteen hex digits for each half of the first `size` bytes."""
    halves = []
    with path.open("rb") as file:
        for end in (size // 2, size):
            half = hashlib.blake2b(digest_size=8)
            while data := file.read(min(1 << 20, end - file.tell())):
                half.update(data)
            halves.append(half.hexdigest())
    return "".join(halves)


class Ledger:
    def __init__(self, context: SourceContext) -> None:
        self._context = context
        notes = ((name, place.note) for name, place in context.places.items() if name.strip("."))
        entries = {name: Entry.from_note(name, note) for name, note in notes if note}
        self._deaths: dict[str, int] = dict(context.places.get(_OPENING, Place()).note or {})
        self.entries = dict(sorted(entries.items(), key=lambda pair: pair[1].number))
        """The one that was read last comes last."""
        if context.state_dir and _MIGRATED not in context.places:
            self._migrate(context.state_dir / "files.db")

    def problem(self, name: str) -> str | None:
        """Why the file could not be read, or why the station has set it aside."""
        entry = self.entries.get(name)
        place = self._context.places.get(entry.item) if entry else None
        return (entry and entry.problem) or (place and place.problem) or None

    def fault(self, name: str) -> str | None:
        """Its `problem`, or else the damage in it."""
        return self.problem(name) or self.entries[name].damage

    def names_of(self, entry: Entry) -> list[str]:
        """The files of its recording."""
        if entry.files == 1:
            return [entry.item]
        return sorted(name for name, each in self.entries.items() if each.item == entry.item)

    @contextlib.contextmanager
    def opening(self, name: str) -> Iterator[bool]:
        """For a look at a file before its item has begun. True if that keeps ending the process."""
        attempts = self._deaths.pop(name, 0)
        self._context.note(_OPENING, {name: attempts + 1})
        yield attempts >= MAX_OPENINGS
        self._context.forget(_OPENING)

    def is_settled(self, name: str, stamp: Stamp) -> bool:
        entry = self.entries.get(name)
        return bool(entry and entry.stamp == stamp and (entry.done or self.problem(name)))

    def put(self, name: str, entry: Entry, until: float | None = None) -> None:
        latest = next(reversed(self.entries.values()), entry)
        self.entries.pop(name, None)
        self.entries[name] = entry = entry._replace(number=latest.number + 1)
        self._context.note(name, entry.as_note(name), until)

    def prune(self, present: Collection[str]) -> None:
        """Call it only when files arrive: a folder that is not mounted looks empty too."""
        for name in [name for name in self.entries if name not in present][:-MAX_ABSENT]:
            del self.entries[name]
            self._context.forget(name)

    def _migrate(self, old: Path) -> None:
        """From a copy: the file stays for other detectors, and its log may need recovery."""
        if not old.exists():
            return
        try:
            with tempfile.TemporaryDirectory() as folder:
                for file in old.parent.glob(f"{old.name}*"):
                    shutil.copy(file, folder)
                with contextlib.closing(sqlite3.connect(Path(folder) / old.name)) as db:
                    rows = db.execute("SELECT * FROM files ORDER BY rowid").fetchall()
        except (sqlite3.Error, OSError) as error:
            raise SourceError(
                f"cannot use {old}, the list of files already read: {error}; "
                "if it is damaged, delete it to have the whole folder read again"
            ) from None
        for raw_name, size, modified_ns, content, start, until, problem in rows:
            if (name := os.fsdecode(raw_name)) not in self.entries:
                entry = Entry(size, modified_ns, content, content, name, 0, True, start, problem)
                self.put(name, entry, until)
        self._context.note(_MIGRATED, True)
