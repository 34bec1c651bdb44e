"""Opens and reads a serial port, and says in plain words why it can't."""

import errno
import termios
import time
from collections.abc import Generator
from pathlib import Path

import serial

from fieldear import SourceError

GATHER_S = 0.1
TIMEOUT_S = 0.25
BUSY_BYTES = 2_048
"""Half of the kernel's buffer. When reads are this large, there is no pause between them."""

_REASONS = {
    errno.ENOENT: "it is not attached",
    errno.EACCES: "permission denied; add this user to the group 'dialout'",
    errno.EAGAIN: "another program is using it",
    errno.EBUSY: "another program is using it",
}


def read_port(path: Path, baud: int) -> Generator[bytes, None, None]:
    """What arrives, about 10 times a second; empty after `TIMEOUT_S` of nothing."""
    port = serial.Serial(baudrate=baud, timeout=TIMEOUT_S, exclusive=True)
    # An INFRA20 draws its power from these two lines.
    port.port, port.dtr, port.rts = str(path), True, True
    try:
        port.open()
    except (OSError, termios.error, ValueError) as error:
        reason = _REASONS.get(error.args[0], error)
        raise SourceError(f"cannot open the serial port {path}: {reason}") from None
    with port:
        while True:
            try:
                # Waiting for one fresh byte makes now the time of an arrival, not of a poll.
                waiting = port.in_waiting
                data = port.read(waiting + (waiting < BUSY_BYTES))
                data += port.read(port.in_waiting)
            except (OSError, termios.error):
                raise SourceError(f"the serial port {path} was unplugged") from None
            yield data
            if len(data) < BUSY_BYTES:
                time.sleep(GATHER_S)
