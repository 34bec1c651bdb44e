"""Answers on the control socket."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from fieldear.api.settings import suggest
from fieldear.control import SOCKET, as_connection, send_block, send_json, socket_address
from fieldear.station.crew import Crew
from fieldear.station.health import Health
from fieldear.station.inbox import Delivery, Inbox
from fieldear.station.recorder import Recorder
from fieldear.station.source_runner import SourceRunner

MAX_CLIENTS = 32
MAX_REQUEST_BYTES = 1_024


class ControlServer:
    def __init__(
        self, data_dir: Path, crew: Crew, recorder: Recorder, health: Callable[[], Health]
    ) -> None:
        self._path = data_dir / SOCKET
        self._crew = crew
        self._recorder = recorder
        self._health = health
        self._places = threading.Semaphore(MAX_CLIENTS)
        self._listener = socket.socket(socket.AF_UNIX)
        self._path.unlink(missing_ok=True)
        with socket_address(data_dir) as address:
            self._listener.bind(address)
        self._path.chmod(0o660)
        self._listener.listen()
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while self._places.acquire():
                connection = as_connection(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        try:
            with connection, contextlib.suppress(OSError, EOFError, ValueError):
                self._answer(connection, json.loads(connection.recv_bytes(MAX_REQUEST_BYTES)))
                send_json(connection, "end")
        finally:
            self._places.release()

    def _answer(self, connection: Connection, request: object) -> None:
        sources = self._crew.sources
        match request:
            case {"ask": "health"}:
                send_json(connection, self._health())
            case {"ask": "scores"}:
                scores = {
                    name: {"threshold": runner.threshold, "scores": [*runner.scores]}
                    for name, runner in self._crew.detectors.items()
                }
                send_json(connection, {"detectors": scores})
            case {"ask": "test", "detector": str(name)}:
                if name not in (known := ["test", *self._crew.detectors]):
                    send_json(
                        connection, {"error": f"no detector '{name}': {suggest(name, known)}"}
                    )
                else:
                    event_id, destinations = self._recorder.write_test(name)
                    send_json(connection, {"id": event_id, "destinations": destinations})
            case {"ask": "undelivered", "id": str(event_id)}:
                send_json(connection, {"undelivered": self._recorder.undelivered(event_id)})
            case {"source": str(name)} if name not in sources:
                send_json(connection, {"error": f"no source '{name}': {suggest(name, sources)}"})
            case {"ask": "recent", "source": str(name)}:
                for block in sources[name].recent.cut().blocks():
                    send_block(connection, block)
            case {"ask": "listen", "source": str(name)}:
                _stream(connection, sources[name])


def _stream(connection: Connection, source: SourceRunner) -> None:
    inbox = Inbox()
    source.listeners.add(inbox)
    source.reschedule()
    try:
        while source.running:
            if isinstance(item := inbox.get(1), Delivery):
                send_block(connection, item.block)
            else:
                send_json(connection, None)
    finally:
        source.listeners.discard(inbox)
