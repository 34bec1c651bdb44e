"""Lists serial ports, and finds out what one of them speaks."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from serial.tools import list_ports

from fieldear import SourceError
from fieldear_hw.serial.parsers import Infra20Parser, LinesParser
from fieldear_hw.serial.port import read_port
from fieldear_hw.serial.protocols import INFRA20_COUNTS_PER_PA, USUAL_BAUD

STABLE_NAMES = (Path("/dev/serial/by-id"), Path("/dev/serial/by-path"))
COMMON_BAUDS = (USUAL_BAUD, 115_200, 57_600, 38_400, 19_200, 230_400)
WAKE_S, LISTEN_S = 3.0, 2.0
GUESSED_RATE_HZ = 100


def discover_serial_ports() -> list[tuple[str, dict[str, Any]]]:
    """Each port, described, with a configuration table whose baud and rate are guesses.

    None is opened: that restarts an Arduino, and may disturb a modem.
    """
    return [
        (
            f"Serial port {port.device}" + f" ({port.description})" * (port.description != "n/a"),
            _table(stable_name(Path(port.device)), USUAL_BAUD, GUESSED_RATE_HZ),
        )
        for port in sorted(list_ports.comports())
    ]


def stable_name(device: Path, folders: Iterable[Path] = STABLE_NAMES) -> Path:
    """A link that names the device itself, where ttyUSB0 names whichever came first."""
    links = (link for folder in folders for link in sorted(folder.glob("*")))
    return next((link for link in links if link.resolve() == device.resolve()), device)


def probe_port(port: Path) -> dict[str, Any]:
    """Listen at each common baud rate, and return the configuration table that fits."""
    for baud in COMMON_BAUDS:
        if table := _listen(port, baud):
            return table
    raise SourceError(f"{port} sends no samples at {', '.join(map(str, COMMON_BAUDS))} baud")


def _listen(port: Path, baud: int) -> dict[str, Any] | None:
    lines, infra20 = LinesParser(), Infra20Parser()
    began, give_up = None, time.monotonic() + WAKE_S
    count = infra20_count = 0
    padded = False
    with contextlib.closing(read_port(port, baud)) as reads:
        for data in reads:
            rows, infra20_rows, now = lines.feed(data), infra20.feed(data), time.monotonic()
            if began is None and rows:
                began, give_up = now, now + LISTEN_S + WAKE_S
            elif began is not None and rows:
                count, infra20_count = count + len(rows), infra20_count + len(infra20_rows)
                padded |= any(abs(row[0]) < 10_000 for row in infra20_rows)
                if now - began >= LISTEN_S:
                    break
            if now > give_up:
                return None
    assert began is not None
    if padded and infra20_count == count:
        scale = {"counts_per_pa": INFRA20_COUNTS_PER_PA}
        return {"type": "serial", "port": str(port), "protocol": "infra20"} | scale
    return _table(port, baud, float(f"{count / (now - began):.3g}"))


def _table(port: Path, baud: int, rate_hz: float) -> dict[str, Any]:
    return {
        "type": "serial",
        "port": str(port),
        "protocol": "lines",
        "baud": baud,
        "sample_rate": rate_hz,
    }
