"""MQTT brokers on loopback, which a test can stop and start again on the same port."""

import contextlib
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from typing import Any, Self

from fieldear.toolkit.broker import embedded_broker, free_port
from fieldear_hw.testing.waiting import wait_until


class Broker:
    host = "127.0.0.1"
    protocol: str

    def __init__(self) -> None:
        self.port = free_port()
        self._running = contextlib.ExitStack()

    @property
    def config(self) -> dict[str, Any]:
        """The `[mqtt]` table that reaches it."""
        return {"host": self.host, "port": self.port, "protocol": self.protocol}

    def start(self) -> None:
        self.stop()
        self._running.enter_context(self._serving())

    def stop(self) -> None:
        self._running.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _serving(self) -> contextlib.AbstractContextManager[object]:
        raise NotImplementedError


class EmbeddedBroker(Broker):
    protocol = "3.1.1"

    def _serving(self) -> contextlib.AbstractContextManager[object]:
        return embedded_broker(self.port)


class Mosquitto(Broker):
    protocol = "5"

    @contextlib.contextmanager
    def _serving(self) -> Iterator[None]:
        # Debian puts it in sbin, which is not on an ordinary user's path.
        program = shutil.which(
            "mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
        )
        assert program, "Mosquitto is not installed: install it, or use the `broker` fixture"
        # With no configuration file it listens on loopback alone, and lets anyone in.
        command = [program, "-p", str(self.port)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: self._answers(process), "Mosquitto to listen", every_s=0.02)
                yield
            finally:
                process.kill()

    def _answers(self, process: subprocess.Popen[bytes]) -> bool:
        assert process.poll() is None, f"Mosquitto could not listen on port {self.port}"
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0
