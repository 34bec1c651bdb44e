"""A small MQTT 3.1.1 broker for demonstrations and tests, where there is no Mosquitto."""

import asyncio
import contextlib
import logging
import random
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterator

from fieldear.api.errors import FieldearError

_PORTS = range(20_000, 32_768)
"""Below those that Linux gives to clients, one of which could take a stopped server's port."""
_CLAIMS_KEPT = 100
_claims: deque[socket.socket] = deque()
"""Each holds a name that tells all processes that a port has been given out."""


def free_port() -> int:
    """A loopback port that nothing listens on, and that stays free while its server restarts."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            claim = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            claim.bind(f"\0fieldear-port-{port}")
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                with socket.socket(type=kind) as probe:
                    probe.bind(("127.0.0.1", port))
            on_failure.pop_all()
            _claims.append(claim)
            if len(_claims) > _CLAIMS_KEPT:
                _claims.popleft().close()
            return port
    raise FieldearError("no port is free on 127.0.0.1")


@contextlib.contextmanager
def embedded_broker(port: int = 0) -> Iterator[int]:
    """Run a broker on loopback, in a process of its own, and give its port."""
    port = port or free_port()
    command, pipe = [sys.executable, "-m", __name__, str(port)], subprocess.PIPE
    # In a session of its own, so that Ctrl-C reaches its clients first.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as broker:
        try:
            if not (broker.stdout and broker.stdout.readline()):
                raise FieldearError(f"the embedded broker could not start on port {port}")
            yield port
        finally:
            broker.kill()


async def _serve(port: int) -> None:
    from amqtt.broker import Broker

    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    listener = {"type": "tcp", "bind": f"127.0.0.1:{port}"}
    await Broker({"listeners": {"default": listener}, "plugins": anonymous}).start()
    print("listening", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # The pipe closes if the parent dies.


if __name__ == "__main__":
    logging.disable()
    asyncio.run(_serve(int(sys.argv[1])))
