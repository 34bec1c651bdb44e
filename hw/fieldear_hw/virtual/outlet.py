"""Writes to a pty or a socket without ever waiting for its reader."""

import contextlib
import os


class Outlet:
    """Owns a file descriptor. When the reader lags, whole messages are dropped, never parts."""

    def __init__(self, descriptor: int, max_backlog_bytes: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor, self._max_backlog_bytes = descriptor, max_backlog_bytes
        self._backlog = bytearray()

    def write(self, message: bytes, *, droppable: bool = True) -> None:
        if len(self._backlog) <= self._max_backlog_bytes or not droppable:
            self._backlog += message
        with contextlib.suppress(BlockingIOError):
            while self._backlog:
                del self._backlog[: os.write(self._descriptor, self._backlog)]

    def close(self) -> None:
        os.close(self._descriptor)
