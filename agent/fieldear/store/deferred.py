"""What is not worth a commit of its own, and the journal that keeps it through a power cut.

A commit rewrites a page of each table and each series that it touches, which is some 80 kB. So a
quiet station commits every two hours, and in between writes a line to the journal.
"""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

from fieldear.api.meter import Measurement
from fieldear.store.counters import Amounts, Name, add_to_counters
from fieldear.store.cursors import Key, Position
from fieldear.store.events import Store
from fieldear.store.listening import Run
from fieldear.store.measurements import Origin, StoredMeasurement

JOURNAL = "deferred.journal"
_BLOCK_BYTES = 4_096
"""Each line is compressed, and filled up to whole blocks, so that no write touches an earlier."""


class Offer(NamedTuple):
    """What waits for a commit, and what its owner may withdraw until then."""

    positions: Mapping[Key, Position]
    write: Callable[[Store], None] | None = None
    """It waits only briefly, and so stays out of the journal."""


class _Entry(NamedTuple):
    """A line of the journal. Its positions and measurements add to those of the lines before."""

    follows: tuple[str, float]
    """The store's id and its saved uptime. A commit changes that, which voids all lines."""
    uptime_s: float
    run: Run | None
    counts: Amounts
    positions: Mapping[Key, Position]
    measurements: Sequence[StoredMeasurement]

    def encode(self) -> bytes:
        plain = {
            "follows": self.follows,
            "uptime_s": self.uptime_s,
            "run": self.run,
            "counts": [*self.counts.items()],
            "positions": [(key, each.encode()) for key, each in self.positions.items()],
            "measurements": [(each.origin, asdict(each.measurement)) for each in self.measurements],
        }
        return json.dumps(plain, separators=(",", ":"), default=float).encode()

    @classmethod
    def decode(cls, line: bytes) -> Self:
        plain = json.loads(line)
        return cls(
            tuple(plain["follows"]),
            plain["uptime_s"],
            plain["run"] and Run(*plain["run"]),
            {Name(*name): amount for name, amount in plain["counts"]},
            {Key(*key): Position.decode(text) for key, text in plain["positions"]},
            [
                StoredMeasurement(Origin(*origin), Measurement(**fields))
                for origin, fields in plain["measurements"]
            ],
        )


class Deferred:
    """Any thread may set `run`, and add to `positions` and `measurements`.

    The store's lock guards the rest.
    """

    def __init__(self, data_dir: Path) -> None:
        self.run: Run | None = None
        self.positions: dict[Key, Position] = {}
        """The latest of each, stored or not."""
        self.offers: dict[object, Offer] = {}
        """By their owners."""
        self.measurements: list[StoredMeasurement] = []
        self._stored_run: Run | None = None
        self._stored: dict[Key, Position] = {}
        self._path = data_dir / JOURNAL
        self._left_behind = list(_read_journal(self._path))
        self._journal: list[_Entry] = []
        self._journal_bytes = 0

    @contextlib.contextmanager
    def stored_with(
        self, store: Store, transaction: contextlib.AbstractContextManager[None], uptime_s: float
    ) -> Iterator[None]:
        """The transaction, which also stores all that waits."""
        with transaction:
            for offer in self.offers.values():  # First, as the caller may have newer ones.
                store.cursors.put(offer.positions)
                if offer.write:
                    offer.write(store)
            yield
            run, positions, measurements = self.run, self.positions.copy(), self.measurements.copy()
            store.listening.put([run] if run and run != self._stored_run else [])
            store.cursors.put(_changed(positions, self._stored))
            _put_measurements(store, measurements, uptime_s)
            store.save_uptime()  # Always, so that no journal fits a copy from before this commit.
        del self.measurements[: len(measurements)]
        self.offers.clear()
        self.start_again()
        if store.db.path:
            self._stored_run, self._stored = run, positions

    def start_again(self) -> None:
        """For another store, which may lack what the last one had."""
        self._stored_run, self._stored, self._journal, self._journal_bytes = None, {}, [], 0

    def write_journal(self, store: Store, counts: Amounts) -> None:
        """Raises `OSError`. It writes over void lines, as a new file would cost more than they."""
        offered = (offer.positions for offer in self.offers.values())
        waiting = _merged([*offered, _changed(self.positions.copy(), self._stored)])
        positions = _changed(waiting, _merged(each.positions for each in self._journal))
        measurements = self.measurements[sum(len(each.measurements) for each in self._journal) :]
        entry = _Entry(_state(store), store.uptime_s, self.run, counts, positions, measurements)
        line = zlib.compress(entry.encode())
        line += bytes(-len(line) % _BLOCK_BYTES)
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o640), "wb") as file:  # noqa: PTH123
            file.seek(self._journal_bytes)
            file.write(line)
            file.flush()
            os.fdatasync(file)
        self._journal.append(entry)
        self._journal_bytes += len(line)

    def recover(self, store: Store) -> None:
        """Store what the last run left in the journal, unless that run did so itself."""
        if entries := self._left_after(_state(store)):
            with store.db.transaction():
                store.cursors.put(_merged(each.positions for each in entries))
                _put_record(store, entries)
                store.save_uptime(at_least_s=entries[-1].uptime_s)
        self._left_behind = []

    def salvage(self, store: Store) -> None:
        """The same for a new store, as the last one was too damaged to take it.

        Positions stay out, as reading a source again finds the events that were lost. So does the
        uptime, which would make all that has been salvaged look old.
        """
        if self._left_behind:
            with store.db.transaction():
                _put_record(store, self._left_after(self._left_behind[0].follows))
        self._left_behind = []

    def _left_after(self, state: tuple[str, float]) -> list[_Entry]:
        return [each for each in self._left_behind if each.follows == state]


def _put_record(store: Store, entries: Sequence[_Entry]) -> None:
    for each in entries:
        _put_measurements(store, each.measurements, each.uptime_s)
    last = entries[-1]
    store.listening.put([last.run] if last.run else [])
    add_to_counters(store.db, last.counts)


def _state(store: Store) -> tuple[str, float]:
    return store.id, store.saved_uptime_s


def _merged(each: Iterable[Mapping[Key, Position]]) -> dict[Key, Position]:
    return {key: position for positions in each for key, position in positions.items()}


def _changed(now: Mapping[Key, Position], before: Mapping[Key, Position]) -> dict[Key, Position]:
    return {key: position for key, position in now.items() if position != before.get(key)}


def _put_measurements(store: Store, waiting: Sequence[StoredMeasurement], uptime_s: float) -> None:
    for each in waiting:
        store.measurements.put(each._replace(uptime_s=uptime_s))


def _read_journal(path: Path) -> Iterator[_Entry]:
    """Up to a line that a power cut has torn, or the tail of one that was written over."""
    with contextlib.suppress(OSError, zlib.error, ValueError, KeyError, TypeError):
        rest = path.read_bytes()
        while rest:
            line = (reader := zlib.decompressobj()).decompress(rest)
            if reader.eof:
                yield _Entry.decode(line)
            rest = reader.unused_data.lstrip(b"\0")
