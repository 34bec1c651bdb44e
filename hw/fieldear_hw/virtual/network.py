"""Sensors on loopback: a vlfrx-tools sender over TCP, and a Raspberry Boom over UDP."""

import contextlib
import socket
from dataclasses import replace
from typing import Any

import numpy as np

from fieldear import Array, Block, FieldearError
from fieldear.toolkit.broker import free_port
from fieldear_hw.network import boom
from fieldear_hw.network.address import LOOPBACK
from fieldear_hw.virtual.device import Outlet, VirtualDevice
from fieldear_hw.vt import wire

MAX_BACKLOG_BYTES = 16 << 20
BOOM_NOISE_COUNTS = 100


class VirtualVt(VirtualDevice):
    """Serves one station at a time. A vt stream has its own times, so it may outpace life."""

    def __init__(
        self, rate_hz: float = 48_000, channels: int = 1, speed: float = 1, port: int = 0
    ) -> None:
        super().__init__(rate_hz, channels, noise=0.0001, speed=speed)
        self.port = port or free_port()
        self._like = Block(np.empty((channels, 0)), 0, rate_hz)
        self._outlet: Outlet | None = None

    @property
    def config(self) -> dict[str, Any]:
        table = {"type": "vt", "connect": f"{LOOPBACK}:{self.port}"}
        return table | ({"live": False} if self._speed > 1 else {})

    def _to_units(self, block: Block) -> Array:
        """The stream takes on a signal's unit, channel names and positions."""
        if len(block.samples) == self.channels:
            self._like = replace(block, rate_hz=self.rate_hz, gap=False)
        return block.samples

    def _attach(self) -> None:
        try:
            self._server = socket.create_server((LOOPBACK, self.port))
        except OSError as error:
            raise FieldearError(f"cannot listen on port {self.port}: {error.strerror}") from None
        self._server.setblocking(False)

    def _detach(self) -> None:
        self._server.close()
        self._hang_up()

    def _send(self, block: Block) -> None:
        packets = wire.encode(replace(self._like, samples=block.samples, start=block.start))
        self._write(packets, droppable=True)

    def _send_raw(self, data: bytes) -> None:
        self._write(data, droppable=False)

    def _write(self, data: bytes, *, droppable: bool) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                connection, _ = self._server.accept()
                self._hang_up()
                self._outlet = Outlet(connection.detach(), MAX_BACKLOG_BYTES)
        try:
            if self._outlet:
                self._outlet.write(data, droppable=droppable)
        except ConnectionError:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._outlet:
            self._outlet.close()
            self._outlet = None


class VirtualBoom(VirtualDevice):
    """Sends the pressure channel to `port`, by default one that is free."""

    counts_per_pa = boom.COUNTS_PER_PA

    def __init__(self, rate_hz: float = 100, speed: float = 1, port: int = 0) -> None:
        super().__init__(rate_hz, 1, BOOM_NOISE_COUNTS, speed)
        self._tick_samples = boom.PACKET_SAMPLES
        self.port = port or free_port()

    @property
    def config(self) -> dict[str, Any]:
        return {
            "type": "boom",
            "listen": f"{LOOPBACK}:{self.port}",
            "sample_rate": self.rate_hz,
            "counts_per_pa": self.counts_per_pa,
        }

    def _attach(self) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)

    def _detach(self) -> None:
        self._socket.close()

    def _send(self, block: Block) -> None:
        self._send_raw(boom.encode(block.samples[0], block.start))

    def _send_raw(self, data: bytes) -> None:
        for at in range(0, len(data), boom.MAX_DATAGRAM_BYTES):
            self._socket.sendto(data[at : at + boom.MAX_DATAGRAM_BYTES], (LOOPBACK, self.port))
