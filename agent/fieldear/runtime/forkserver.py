"""Starts and ends child processes.

Forking a process that has threads is unsafe, and spawning a fresh interpreter costs 50 MiB each
time. So one process is forked before any thread starts, and every child is a fork of that: they
all share its pages with the supervisor.
"""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, Self

from fieldear.control import as_connection
from fieldear.runtime.channel import Channel
from fieldear.runtime.heap import release_free_memory, release_start_up_code, share_one_heap

log = logging.getLogger(__name__)

ANSWER_TIMEOUT_S = 20.0
DYING_S = 2.0
"""A child that outlives SIGKILL for this long is stuck in the kernel, as on a failing disk."""
SEND_BYTES = 2**20
"""So that a second of samples passes in one go, as far as the kernel allows."""

_NUMBER = struct.Struct("i")
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_SPAWN, _END, _ABANDON = range(3)
_REQUEST = struct.Struct("ii")
"""One of those, and a child's id."""
_STILL_ALIVE = 1_000


class ForkServer:
    """Make it before any thread starts or any database is open. It never waits for a child."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        sys.stdout.flush()
        share_one_heap()
        gc.collect()
        release_free_memory()
        gc.freeze()  # Or the collector would write to the shared pages, and so copy them.
        self._pid = os.fork()
        if self._pid == 0:
            self._socket.close()
            _exit_after(_serve, theirs)
        theirs.close()
        release_start_up_code()
        self._socket.settimeout(ANSWER_TIMEOUT_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.kill(self._pid, signal.SIGKILL)  # Its children die with it.
        os.waitpid(self._pid, 0)
        self._socket.close()

    @property
    def alive(self) -> bool:
        return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def spawn(self, name: str, main: Callable[..., None], *args: Any) -> tuple[int, Connection]:
        """Run `main(connection, *args)` in a child. Gives its id and the other end."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pid = self._ask(_SPAWN, 0, theirs.fileno())
            for each in (ours, theirs):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BYTES)
            connection = as_connection(ours, Channel)
        with contextlib.suppress(OSError):  # If it has died already, the next read says so.
            connection.send((name, main, args))
        return pid, connection

    def end(self, pid: int) -> int:
        """Kill a child if it still runs, and give its exit code: negative for a signal."""
        deadline, wait_s = time.monotonic() + DYING_S, 0.001
        while (code := self._ask(_END, pid)) == _STILL_ALIVE:
            if time.monotonic() > deadline:
                log.warning("process %d does not die; it is left behind", pid)
                self._ask(_ABANDON, pid)
                return -signal.SIGKILL
            time.sleep(wait_s)
            wait_s = min(2 * wait_s, 0.05)
        return code

    def _ask(self, request: int, pid: int, *descriptors: int) -> int:
        with self._lock:
            try:
                socket.send_fds(self._socket, [_REQUEST.pack(request, pid)], descriptors)
                return _NUMBER.unpack(self._socket.recv(_NUMBER.size))[0]
            except (OSError, struct.error):
                os.kill(self._pid, signal.SIGKILL)  # If it only hangs, `alive` must not say yes.
                raise ConnectionError("the process that starts the others has died") from None


def _serve(supervisor: socket.socket) -> None:
    # The supervisor decides how its children end, also when a signal goes to the whole group.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _prctl(_PR_SET_NAME, b"fe-forkserver")
    abandoned: list[int] = []
    while True:
        message, descriptors, _, _ = socket.recv_fds(supervisor, _REQUEST.size, 1)
        if not message:
            return
        request, pid = _REQUEST.unpack(message)
        answer = 0
        if request == _SPAWN:
            if (answer := os.fork()) == 0:
                supervisor.close()
                _exit_after(_child, descriptors[0])
            os.close(descriptors[0])
        elif request == _END:
            answer = _kill(pid)
        abandoned = [each for each in abandoned if _kill(each) == _STILL_ALIVE]
        if request == _ABANDON:
            abandoned.append(pid)
        supervisor.send(_NUMBER.pack(answer))


def _kill(pid: int) -> int:
    """A child is reaped only here, so its id can't have passed to another process."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    reaped, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if reaped else _STILL_ALIVE


def _child(descriptor: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.setpgid(0, 0)  # What a plugin starts ends with it.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.set_inheritable(descriptor, False)
    os.dup2(2, 1)  # A plugin's printing belongs in the log.
    with contextlib.suppress(OSError):  # Short of memory, the kernel should spare the supervisor.
        Path("/proc/self/oom_score_adj").write_text("500")
    connection = Channel(descriptor)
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
