"""A recorder's own process. Only it touches the disk, so a disk that hangs stops nothing else."""

import contextlib
import errno
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fieldear.api.recorder import RecorderContext
from fieldear.pipeline.archiving import Archiving
from fieldear.pipeline.vetting import remarks
from fieldear.runtime.plan import Spec
from fieldear.station.consumers.batches import Batch, next_batch
from fieldear.store.disks import DiskError, Room, check_folder

_READ_ONLY = "; for the service, add it to ReadWritePaths (docs/record.md)"


class Briefing(NamedTuple):
    station: str
    folder: Path
    data_dir: Path
    known_disk: str | None
    may_repeat: bool


class Creating(NamedTuple):
    """It waits for an answer, so that no kill leaves a file that the station does not know of."""

    path: str
    disk: str


class Done(NamedTuple):
    """The answer to a batch. An empty batch only looks at the disk."""

    trouble: str | None
    """Why the disk did not take it."""
    room: Room | None
    sizes: Mapping[str, int]
    """Of the files that were written."""
    losses: Mapping[str, int]
    holds_back_s: float
    notices: Sequence[str]
    faults: Sequence[str]


class _Context(RecorderContext):
    def __init__(self, name: str, briefing: Briefing, connection: Connection) -> None:
        super().__init__(briefing.folder, briefing.station, name)
        self.disk = briefing.known_disk
        self.sizes: dict[str, int] = {}
        self._connection = connection

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        path = self.path_of(name)
        if not path.exists():
            self._connection.send(Creating(str(path), self.disk or ""))
            self._connection.recv()
        with super().open(name) as file:
            yield file
        with contextlib.suppress(FileNotFoundError):  # The quota has just taken it.
            self.sizes[str(path)] = path.stat().st_size


def run_recorder(connection: Connection, spec: Spec, briefing: Briefing) -> None:
    context = _Context(spec.name, briefing, connection)
    built = spec.build(context)
    kind, settings = type(built), built.settings
    archiving = Archiving(built, may_repeat=briefing.may_repeat)
    while True:
        recorder, batch = archiving.recorder, next_batch(connection)
        trouble, room = _write(batch, archiving, context, briefing)
        if trouble:  # What it remembers of its files may no longer be true.
            archiving = Archiving(kind(settings, context), may_repeat=briefing.may_repeat)
        said = map(remarks, (recorder.notices(), recorder.faults()))
        holds_back_s = float(recorder.holds_back_s)
        connection.send(Done(trouble, room, context.sizes, context.losses, holds_back_s, *said))
        context.sizes.clear()
        context.losses.clear()


def _write(
    batch: Batch, archiving: Archiving, context: _Context, briefing: Briefing
) -> tuple[str | None, Room | None]:
    folder, room = briefing.folder, None
    try:
        check_folder(folder, briefing.data_dir, context.disk)
        folder.resolve().mkdir(parents=True, exist_ok=True)
        room = Room.at(folder)
        context.disk = room.disk
        if room.is_full:
            raise DiskError(f"the disk of {folder} is full")
        archiving.write(batch.blocks)
        if batch.finish:
            archiving.finish()
        return None, Room.at(folder)
    except DiskError as error:
        return str(error), room
    except OSError as error:
        hint = _READ_ONLY if error.errno == errno.EROFS else ""
        return f"cannot write to {folder}: {error.strerror or error}{hint}", room
