import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fieldear import FieldearError
from fieldear.toolkit import broker
from fieldear.toolkit.broker import free_port


def test_no_client_is_given_such_a_port_while_its_server_is_down():
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    assert not [port for port in (free_port() for _ in range(20)) if first <= port <= last]


def test_another_process_is_not_given_the_same_port():
    port = free_port()
    script = f"import {broker.__name__} as b; b._PORTS = [{port}] * 200; b.free_port()"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "no port is free" in other.stderr


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_a_port_in_use_is_passed_over(monkeypatch, kind):
    monkeypatch.setattr(broker, "_claims", [])
    busy, spare = free_port(), free_port()
    for claim in broker._claims:
        claim.close()
    monkeypatch.setattr(broker, "_PORTS", [busy] * 199 + [spare])
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", busy))
        assert free_port() == spare
        with pytest.raises(FieldearError, match="no port is free"):
            free_port()
    broker._claims.pop().close()


def test_a_long_suite_does_not_run_out_of_descriptors():
    before = psutil.Process().num_fds()
    for _ in range(500):
        free_port()
    assert psutil.Process().num_fds() - before < 150
