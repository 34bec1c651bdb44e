"""The outcomes so far, on disk: for resuming, and so that memory doesn't grow with the archive."""

import contextlib
import dataclasses
import hashlib
import json
import sqlite3
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.archive.task import Method, Outcome, Task


class Journal:
    """An outcome is reused only for the same files, method, model and release."""

    def __init__(self, path: Path | None, method: Method) -> None:
        """With no path it is a temporary file."""
        named = [v for v in method.settings.values() if isinstance(v, Path) and v.is_file()]
        code = [file.code for file in method.plugin_files]
        model = method.make_detector().model_id
        self._run = _digest(method, code, _stamps(named), model, version("fieldear"))
        try:
            self._db = sqlite3.connect(path or "", isolation_level=None)
            self._db.execute("CREATE TABLE IF NOT EXISTS done (key TEXT PRIMARY KEY, outcome TEXT)")
        except sqlite3.Error as error:
            raise FieldearError(f"cannot keep the progress in {path}: {error}") from None

    def key(self, task: Task) -> str:
        return _digest(self._run, _stamps(task.paths))

    def get(self, key: str) -> Outcome | None:
        row = self._db.execute("SELECT outcome FROM done WHERE key = ?", (key,)).fetchone()
        return Outcome(**json.loads(row[0])) if row else None

    def put(self, key: str, outcome: Outcome) -> None:
        text = json.dumps(dataclasses.asdict(outcome))
        self._db.execute("INSERT OR REPLACE INTO done VALUES (?, ?)", (key, text))

    def close(self) -> None:
        self._db.close()


def _stamps(paths: Sequence[Path]) -> list[object]:
    stamps: list[object] = [path.absolute() for path in paths]
    for path in paths:
        with contextlib.suppress(OSError):
            stamps += path.stat().st_size, path.stat().st_mtime_ns
    return stamps


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
