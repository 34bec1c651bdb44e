"""Runs a job in a process of its own.

A plugin's view may hang or crash, and a clip takes more memory than the page should keep.
"""

from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from fieldear.station.nursery import Nursery
from fieldear.station.worker import Worker

TIMEOUT_S = 45.0

T = TypeVar("T")


class Workshop:
    """Make it before any thread starts or any database is open: it forks.

    A job is a function in a module that does not import the web framework, to start quickly.
    """

    def __init__(self) -> None:
        self._nursery = Nursery()

    def run(self, job: Callable[..., T], *args: Any, timeout_s: float = TIMEOUT_S) -> T:
        """Any failure is a `WorkerError`."""
        with Worker(self._nursery, "page-job", _do, job, *args) as worker:
            return worker.receive(timeout_s)

    def close(self) -> None:
        self._nursery.close()


def _do(connection: Connection, job: Callable[..., Any], *args: Any) -> None:
    connection.send(job(*args))
