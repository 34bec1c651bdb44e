import contextlib
import io
import socket
import threading

import numpy as np
import obspy
import pytest


class SeedLinkServer:
    """SeedLink 3 on loopback, written from the protocol's description. ObsPy makes its records."""

    def __init__(self):
        self.port, self.first_number = 0, 0
        self.commands, self.stalled = [], False
        self._records, self._connections = {}, []
        self._listener = None

    def add(self, stream, start, samples, rate_hz=100):
        header = dict(zip(["network", "station", "location", "channel"], stream.split(".")))  # noqa: B905
        header |= {"starttime": obspy.UTCDateTime(start), "sampling_rate": rate_hz}
        file = io.BytesIO()
        obspy.Trace(np.asarray(samples, np.int32), header).write(file, "MSEED", reclen=512)
        data = file.getvalue()
        for at in range(0, len(data), 512):
            self.add_record(header["station"], data[at : at + 512])

    def add_record(self, station, record):
        self._records.setdefault(station, []).append(record)

    def last_record(self, station):
        return self._records[station][-1]

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def stop(self):
        for each in [self._listener, *self._connections]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                self._connections.append(connection := listener.accept()[0])
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(OSError):
            places = self._negotiate(connection)
            connection.settimeout(0.02)
            while True:
                for station in () if self.stalled else places:
                    for record in self._records[station][places[station] :]:
                        number = (self.first_number + places[station]) % 2**24
                        connection.sendall(b"SL%06X%s" % (number, record))
                        places[station] += 1
                with contextlib.suppress(TimeoutError):
                    if not connection.recv(99):
                        return

    def _negotiate(self, connection):
        """Where to begin for each station: unasked, at its first record."""
        places = {}
        for line in connection.makefile(newline="\r"):
            self.commands.append(line.strip())
            reply = "OK"
            match line.split():
                case ["HELLO"]:
                    reply = "SeedLink v3.1 (mock)\r\nloopback"
                case ["STATION", station, _] if station not in self._records:
                    reply = "ERROR"
                case ["DATA"]:
                    places[station] = 0
                case ["DATA", number, *_]:
                    places[station] = (int(number, 16) - self.first_number) % 2**24
                case ["END"]:
                    break
            connection.sendall(f"{reply}\r\n".encode())
        return places


@pytest.fixture
def server():
    server = SeedLinkServer()
    server.start()
    yield server
    server.stop()
