"""`fieldear forward`."""

import contextlib
import functools
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fieldear import FieldearError
from fieldear_hw.network.address import Address
from fieldear_hw.vt import forwarding


def forward(
    source: Annotated[str, Argument(help="The name of a source in the configuration.")],
    config: Annotated[Path, Option("--config", "-c", help="The station's configuration.")],
    to: Annotated[
        str | None, Option(metavar="HOST:PORT", help="A listening receiver, or - for stdout.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Wait for a receiver; loopback by default.")
    ] = None,
    serial: Annotated[Path | None, Option(help="Send over this serial port.")] = None,
    baud: Annotated[int, Option(min=50, help="For --serial.")] = 115_200,
) -> None:
    """Send a source's samples to another station's vt source, reconnecting as needed."""
    from fieldear.toolkit.station import LocalStation

    if [to, listen, serial].count(None) != 2:
        raise FieldearError("give exactly one of --to, --listen and --serial")
    station = LocalStation(config)
    with contextlib.ExitStack() as stack:
        outlet: forwarding.Outlet
        if serial:
            outlet = functools.partial(forwarding.serial_port, serial, baud)
        elif to == "-":
            outlet = functools.partial(contextlib.nullcontext, _write_out)
        elif to is not None:
            outlet = functools.partial(forwarding.calling, _address(to, "--to"))
        else:
            listener = stack.enter_context(_address(listen, "--listen").listen())
            outlet = functools.partial(forwarding.answering, listener)
        name = str(to or serial or f"a caller on {listen}")
        forwarding.send_all(station.source_blocks(source), outlet, name)


def _address(text: str | None, option: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise FieldearError(f"{option}: {error}") from None


def _write_out(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
