"""`fieldear forward`."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fieldear import Block, FieldearError, SourceError
from fieldear_hw.network.address import Address
from fieldear_hw.vt import forwarding

if TYPE_CHECKING:
    from fieldear.toolkit.station import LocalStation

RETRY_S = 1.0

log = logging.getLogger(__name__)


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
            outlet = forwarding.standard_output
        elif to is not None:
            outlet = functools.partial(forwarding.calling, _address(to, "--to"))
        else:
            listener = stack.enter_context(_address(listen, "--listen").listen())
            outlet = functools.partial(forwarding.answering, listener)
        name = str(to or serial or f"a caller on {listen}")
        forwarding.send_all(_lasting_blocks(station, source), outlet, name)


def _lasting_blocks(station: "LocalStation", name: str) -> Iterator[Block]:
    """Outlasts a restart of the daemon, and a sensor that is unplugged for a while."""
    from_daemon, retry = station.running, station.make_source(name).retry
    problem = None
    while True:
        try:
            # Opening the sensor here would keep it from the daemon when that returns.
            if from_daemon and not station.running:
                raise SourceError("the station has stopped")
            for number, block in enumerate(station.source_blocks(name)):
                problem = None
                yield block if number else replace(block, gap=True)
            return
        except FieldearError as error:
            if not retry or not (from_daemon or isinstance(error, SourceError)):
                raise
            if str(error) != problem:
                log.warning("%s; trying again", problem := str(error))
        time.sleep(RETRY_S)


def _address(text: str | None, option: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise FieldearError(f"{option}: {error}") from None
