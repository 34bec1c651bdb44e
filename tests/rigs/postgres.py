"""A PostgreSQL cluster of a test's own, on loopback, from Debian's programs."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from fieldear.toolkit.broker import free_port
from fieldear_hw.testing import wait_until

OWNER = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
"""PostgreSQL refuses to run as root."""


class Postgres:
    def __enter__(self):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        assert versions, "install Debian's postgresql"
        self._programs, self._port = versions[-1], free_port()
        self.url = f"postgresql://fieldear@127.0.0.1:{self._port}/postgres"
        self._folder = tempfile.mkdtemp(prefix="fieldear-postgres-")
        if OWNER:
            shutil.chown(self._folder, OWNER["user"])
        options = "-U fieldear -A trust -E UTF8 --locale C --no-sync"
        command = [self._programs / "initdb", *options.split(), self._folder]
        subprocess.run(command, check=True, capture_output=True, **OWNER)
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        command = [self._programs / "postgres", *options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **OWNER)
        wait_until(self._answers, "PostgreSQL to start", every_s=0.2)

    def kill(self):
        """As a power cut would, but for what the kernel has cached."""
        if self.process.poll() is not None:
            return
        server = psutil.Process(self.process.pid)
        server.suspend()  # So that it starts no more children.
        children = server.children()
        for each in [*children, server]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()
        wait_until(lambda: not any(map(_lives, children)), "PostgreSQL's processes to end")

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL did not start"
        with contextlib.suppress(psycopg.OperationalError), self.connect():
            return True
        return False


def _lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
