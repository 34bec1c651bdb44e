"""Starts and ends the station's child processes.

Forking a process that has threads is unsafe, and spawning a fresh interpreter costs 50 MiB each
time. So one process is forked before any thread starts, and every child is a fork of that: they
all share its pages with the supervisor.
"""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

_NUMBER = struct.Struct("i")
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_M_ARENA_MAX = -8
_SPAWN = 0
"""Any other request is the id of a child to end."""


class Nursery:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        sys.stdout.flush()
        # A heap for each thread would keep each thread's own peak.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        gc.collect()
        release_free_memory()
        gc.freeze()  # Or the collector would write to the shared pages, and so copy them.
        self._pid = os.fork()
        if self._pid == 0:
            self._socket.close()
            _exit_after(_serve, theirs)
        theirs.close()

    @property
    def alive(self) -> bool:
        return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def spawn(self, name: str, main: Callable[..., None], *args: Any) -> tuple[int, Connection]:
        """Run `main(connection, *args)` in a child. Gives its id and the other end."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # So that a child that has stopped can't hold up a half-finished transfer for ever.
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", 10, 0))
            pid = self._ask(_SPAWN, [theirs.fileno()])
            connection = Connection(ours.detach())
        connection.send((name, main, args))
        return pid, connection

    def end(self, pid: int) -> int:
        """Kill a child if it still runs, and give its exit code: negative for a signal."""
        return self._ask(pid, [])

    def close(self) -> None:
        with self._lock:
            self._socket.close()
        os.waitpid(self._pid, 0)

    def _ask(self, request: int, descriptors: list[int]) -> int:
        with self._lock:
            socket.send_fds(self._socket, [_NUMBER.pack(request)], descriptors)
            return _NUMBER.unpack(self._socket.recv(_NUMBER.size))[0]


def release_free_memory() -> None:
    """glibc would keep the holes that a loaded model or passing blocks leave in the heap."""
    ctypes.CDLL(None).malloc_trim(0)


def _serve(supervisor: socket.socket) -> None:
    # The supervisor decides how its children end, also when a signal goes to the whole group.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _prctl(_PR_SET_NAME, b"fe-nursery")
    while True:
        request, descriptors, _, _ = socket.recv_fds(supervisor, _NUMBER.size, 1)
        if not request:
            return
        [pid] = _NUMBER.unpack(request)
        if pid == _SPAWN:
            if (answer := os.fork()) == 0:
                supervisor.close()
                _exit_after(_child, descriptors[0])
            os.close(descriptors[0])
        else:
            # A child is reaped only here, so its id can't have passed to another process.
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError):
                    kill(pid, signal.SIGKILL)
            answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        supervisor.send(_NUMBER.pack(answer))


def _child(descriptor: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.setpgid(0, 0)  # What a plugin starts ends with it.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.set_inheritable(descriptor, False)
    os.dup2(2, 1)  # A plugin's printing belongs in the log.
    with contextlib.suppress(OSError):  # Short of memory, the kernel should spare the supervisor.
        Path("/proc/self/oom_score_adj").write_text("500")
    connection = Connection(descriptor)
    name, main, args = connection.recv()
    _prctl(_PR_SET_NAME, f"fe-{name}".encode())
    main(connection, *args)


def _exit_after(work: Callable[[Any], None], argument: Any) -> NoReturn:
    """A fork must never return into its parent's code."""
    code = 0
    try:
        work(argument)
    except (EOFError, ConnectionError, SystemExit):
        pass
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(code)


def _prctl(option: int, value: int | bytes) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
