"""The ways by which a `vt` stream arrives. Each yields bytes, and b"" while none come."""

import os
import select
import socket
import stat
from collections.abc import Generator
from pathlib import Path

from fieldear import SourceError
from fieldear_hw.network.address import Address, reason

POLL_S = 0.25
READ_BYTES = 256 << 10

Link = Generator[bytes, None, None]


def connected(address: Address) -> Link:
    with address.connect() as connection:
        yield from received(connection, str(address))


def received(connection: socket.socket, peer: str) -> Link:
    connection.settimeout(POLL_S)
    while True:
        try:
            data = connection.recv(READ_BYTES)
        except TimeoutError:
            yield b""
            continue
        except OSError as error:
            raise SourceError(f"the connection with {peer} broke: {reason(error)}") from None
        if not data:
            raise SourceError(f"{peer} closed the connection")
        yield data


def piped(path: Path) -> Link:
    try:
        if not stat.S_ISFIFO(path.stat().st_mode):
            raise SourceError(f'{path} is not a named pipe; for a recording use type = "file"')
        pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise SourceError(f"cannot open the pipe {path}: {reason(error)}") from None
    try:
        while True:
            if not is_readable(pipe, POLL_S):
                if not (path.exists() and os.path.samestat(path.stat(), os.fstat(pipe))):
                    raise SourceError(f"the pipe {path} was removed")
                yield b""
            elif data := os.read(pipe, READ_BYTES):
                yield data
            else:
                raise SourceError(f"the program that wrote to {path} has closed it")
    finally:
        os.close(pipe)


def is_readable(source: socket.socket | int, timeout_s: float = 0) -> bool:
    return bool(select.select([source], [], [], timeout_s)[0])
