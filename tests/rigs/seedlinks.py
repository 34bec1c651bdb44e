"""A SeedLink server for tests."""

import contextlib
import io
import socket
import threading

import numpy as np
import obspy

from fieldear.toolkit.broker import free_port


class SeedLinkServer:
    """SeedLink 3 on loopback, written from the protocol's description. ObsPy makes its records.

    Like ringserver, it keeps all stations' records in one ring, with one series of numbers.
    Unasked, it begins at the oldest.
    """

    def __init__(self):
        self.port, self.commands = free_port(), []
        self.ring, self._connections = [], []
        """(station, the time at which it ends, record)"""
        self._listener = None

    def add(self, stream, start, samples, rate_hz=100):
        header = dict(zip(["network", "station", "location", "channel"], stream.split(".")))  # noqa: B905
        header |= {"starttime": obspy.UTCDateTime(start), "sampling_rate": rate_hz}
        file = io.BytesIO()
        obspy.Trace(np.asarray(samples, np.int32), header).write(file, "MSEED", reclen=512)
        data = file.getvalue()
        for at in range(0, len(data), 512):
            record = data[at : at + 512]
            end = obspy.read(io.BytesIO(record), headonly=True)[0].stats.endtime.timestamp
            self.ring.append((header["station"], end, record))

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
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
            stations, place = self._negotiate(connection)
            connection.settimeout(0.02)
            while True:
                for station, _, record in self.ring[place:]:
                    if station in stations:
                        connection.sendall(b"SL%06X%s" % (place, record))
                    place += 1
                with contextlib.suppress(TimeoutError):
                    if not connection.recv(99):
                        return

    def _negotiate(self, connection):
        """The stations that are wanted, and where in the ring to begin."""
        stations, place = set(), 0
        for line in connection.makefile(newline="\r"):
            self.commands.append(line.strip())
            reply = "OK"
            match line.split():
                case ["HELLO"]:
                    reply = "SeedLink v3.1 (mock)\r\nloopback"
                case ["STATION", station, _] if any(each[0] == station for each in self.ring):
                    stations.add(station)
                case ["STATION", *_]:
                    reply = "ERROR"
                case ["DATA", number, *_]:
                    place = max(place, int(number, 16))
                case ["TIME", start]:
                    since = obspy.UTCDateTime(*map(int, start.split(","))).timestamp
                    later = (n for n, (_, end, _) in enumerate(self.ring) if end > since)
                    place = next(later, len(self.ring))
                case ["END"]:
                    break
            connection.sendall(f"{reply}\r\n".encode())
        return stations, place
