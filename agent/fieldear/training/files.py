"""Writing the results without losing what was there."""

import os
from collections.abc import Mapping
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


def write_whole(contents: Mapping[Path, bytes]) -> None:
    """A station that watches a file finds the old content or the new. A full disk changes none."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in contents}
    try:
        for path, partial in partials.items():
            _write(partial, contents[path])
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        raise FieldearError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if os.geteuid() == 0:  # The service's own user must be able to read it.
        owner = path.parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid)
