"""How commands and the page talk to a running daemon: a Unix socket in its `data_dir`.

A request is one JSON object. The answer is JSON objects, or Blocks. Nothing is pickled, since
the two ends may be different users.
"""

import contextlib
import io
import json
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from fieldear.api.blocks import Block
from fieldear.api.errors import FieldearError

SOCKET = "station.sock"
ANSWER_TIMEOUT_S = 10


class NotRunningError(FieldearError):
    def __init__(self) -> None:
        super().__init__("the station is not running")


@contextlib.contextmanager
def socket_addresses(data_dir: Path) -> Iterator[tuple[str, str]]:
    """The socket's file, and an abstract address for a folder that can hold none.

    The first goes through /proc: an address holds only 108 bytes, and `data_dir` may be longer.
    """
    folder = os.open(data_dir, os.O_PATH)
    try:
        status = os.fstat(folder)
        yield f"/proc/self/fd/{folder}/{SOCKET}", f"\0fieldear-{status.st_dev}-{status.st_ino}"
    finally:
        os.close(folder)


def is_trusted(channel: socket.socket, data_dir: Path) -> bool:
    """An abstract address has no permissions, so each end checks who the other is."""
    credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("iII", credentials)[1] in (0, os.geteuid(), data_dir.stat().st_uid)


def as_connection(channel: socket.socket, kind: type[Connection] = Connection) -> Connection:
    """With time limits, so that a peer that has stopped can't hold up a transfer for ever."""
    for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
        channel.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", ANSWER_TIMEOUT_S, 0))
    return kind(channel.detach())


def send_json(connection: Connection, value: Any) -> None:
    connection.send_bytes(json.dumps(value, default=repr).encode())


def send_block(connection: Connection, block: Block) -> None:
    arrays = {key: value for key, value in block.meta.items() if isinstance(value, np.ndarray)}
    names = ("start", "rate_hz", "channels", "unit", "gap", "clock")
    fields = {name: getattr(block, name) for name in names}
    meta = {key: value for key, value in block.meta.items() if key not in arrays}
    send_json(connection, {"block": fields, "meta": meta, "arrays": list(arrays)})
    for array in (block.samples, *arrays.values()):
        content = io.BytesIO()
        np.save(content, array, allow_pickle=False)
        connection.send_bytes(content.getvalue())


class Daemon:
    """The client's end."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir

    def health(self, *, probe: bool = False) -> dict[str, Any]:
        """With `probe`, the station keeps trying its broker for the next few seconds."""
        [health] = self._ask(ask="health", probe=probe)
        return health

    def save(self) -> None:
        """Have it store its summaries and its hours of listening, which otherwise wait."""
        list(self._ask(ask="save"))

    def scores(self) -> dict[str, Any]:
        """For each detector, its `threshold`, its `scores` as [time, score], and their `age_s`."""
        [scores] = self._ask(ask="scores")
        return scores["detectors"]

    def send_test_alert(self, detector: str) -> tuple[str, list[str]]:
        """Gives the event's id and its destinations."""
        [sent] = self._ask(ask="test", detector=detector)
        return sent["id"], sent["destinations"]

    def forget(self, detector: str) -> list[str]:
        """Clear a detector's memory. Gives what it had learnt."""
        [answer] = self._ask(ask="forget", detector=detector)
        return answer["learnt"]

    def undelivered(self, event_id: str) -> dict[str, str | None]:
        [answer] = self._ask(ask="undelivered", id=event_id)
        return answer["undelivered"]

    def recent(self, source: str, *, screened: bool = False) -> list[Block]:
        """About the last minute of a source, back to its latest gap. A clip needs it `screened`."""
        return list(self._ask(ask="screened" if screened else "recent", source=source))

    def follow(self, source: str) -> Iterator[Block | None]:
        """The last minute, a block at a time to save memory, and then `poll`."""
        yield from self._ask(ask="recent", source=source)
        joined = False
        for block in self.poll(source):
            yield replace(block, gap=True) if block and not joined else block
            joined = joined or block is not None

    def listen(self, source: str) -> Iterator[Block]:
        """A source's blocks from now on."""
        return (block for block in self.poll(source) if block)

    def poll(self, source: str) -> Iterator[Block | None]:
        """Like `listen`, with a None for each silent second."""
        yield from self._ask(ask="listen", source=source)
        raise NotRunningError

    def _ask(self, **request: object) -> Iterator[Any]:
        with self._connect() as connection:
            try:
                send_json(connection, request)
                while (answer := json.loads(connection.recv_bytes())) != "end":
                    if answer and "error" in answer:
                        raise FieldearError(answer["error"])
                    yield _block(connection, answer) if answer and "block" in answer else answer
            except BlockingIOError:
                raise FieldearError("the station does not answer") from None
            except (EOFError, ConnectionError):
                raise NotRunningError from None

    def _connect(self) -> Connection:
        try:
            with (
                socket.socket(socket.AF_UNIX) as channel,
                socket_addresses(self._data_dir) as (file, abstract),
            ):
                channel.settimeout(ANSWER_TIMEOUT_S)
                if channel.connect_ex(abstract) or not is_trusted(channel, self._data_dir):
                    channel.connect(file)
                channel.settimeout(None)
                return as_connection(channel)
        except PermissionError:
            raise FieldearError(f"no access to {self._data_dir}: try sudo") from None
        except OSError:
            raise NotRunningError from None


def _block(connection: Connection, header: dict[str, Any]) -> Block:
    def array() -> Any:
        return np.load(io.BytesIO(connection.recv_bytes()), allow_pickle=False)

    samples = array()
    meta = header["meta"] | {key: array() for key in header["arrays"]}
    fields = header["block"] | {"channels": tuple(header["block"]["channels"])}
    return Block(samples, meta=meta, **fields)
