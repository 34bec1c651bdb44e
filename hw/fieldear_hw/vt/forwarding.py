"""Sends Blocks as a `vt` stream, to a receiver that may come and go."""

import contextlib
import logging
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from fieldear import Block, SourceError
from fieldear.toolkit.playback import split
from fieldear_hw.network.address import Address, reason
from fieldear_hw.vt import wire
from fieldear_hw.vt.links import is_readable

RETRY_S = 0.5
DEAD_S = 8.0
"""A receiver that acknowledges nothing for this long is given up, and called again."""
PIECE_SAMPLES = 8_192

Send = Callable[[bytes], object]
Outlet = Callable[[], AbstractContextManager[Send]]

log = logging.getLogger(__name__)


def send_all(blocks: Iterable[Block], outlet: Outlet, name: str) -> None:
    """While the receiver is away the source is not read: a file waits, a sensor leaves a gap."""
    packets = (wire.encode(piece) for block in blocks for piece in split(block, PIECE_SAMPLES))
    pending, problem = next(packets, None), None
    while pending is not None:
        try:
            with outlet() as send:
                log.info("sending to %s", name)
                while pending is not None:
                    send(pending)
                    pending, problem = next(packets, None), None
        except _BrokenError as error:
            if str(error) != problem:
                log.warning("%s; trying again", problem := str(error))
            time.sleep(RETRY_S)


class _BrokenError(Exception):
    """The receiver's fault, as opposed to the source's."""


@contextlib.contextmanager
def _blamed(name: object) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise _BrokenError(error) from None
    except OSError as error:
        raise _BrokenError(f"cannot send to {name}: {reason(error)}") from None


@contextlib.contextmanager
def calling(address: Address) -> Iterator[Send]:
    with _blamed(address):
        connection = address.connect()
    with connection:
        yield _sender(connection, address)


@contextlib.contextmanager
def answering(listener: socket.socket) -> Iterator[Send]:
    connection, (host, *_) = listener.accept()
    with connection:
        yield _sender(connection, host)


@contextlib.contextmanager
def serial_port(path: Path, baud: int) -> Iterator[Send]:
    import serial

    def send(data: bytes) -> None:
        with _blamed(path):
            port.write(data)

    with _blamed(path):
        port = serial.Serial(str(path), baud, exclusive=True)
    with port:
        yield send


@contextlib.contextmanager
def standard_output() -> Iterator[Send]:
    def send(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    yield send


def _sender(connection: socket.socket, name: object) -> Send:
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(DEAD_S * 1e3))

    def send(data: bytes) -> None:
        with _blamed(name):
            # The first write to a receiver that has hung up would seem to succeed, and be lost.
            if is_readable(connection) and not connection.recv(4_096):
                raise ConnectionError("it closed the connection")
            connection.sendall(data)

    return send
