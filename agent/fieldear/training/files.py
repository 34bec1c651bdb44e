"""Writing the results without losing what was there."""

import os
from pathlib import Path

from fieldear.api.errors import FieldearError


def refuse_unwritable(path: Path | None) -> None:
    """Find out before the long work."""
    if path is None:
        return
    if path.is_dir():
        raise FieldearError(f"cannot write {path}: it is a folder; name a file")
    if not path.parent.is_dir():
        raise FieldearError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise FieldearError(f"cannot write {path}: no permission")


def write_whole(path: Path, content: bytes) -> None:
    """A station that watches the file, or a power cut, finds the old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if os.geteuid() == 0:  # The service's own user must be able to read it.
        owner = path.parent.stat()
        os.chown(partial, owner.st_uid, owner.st_gid)
    partial.replace(path)
