import contextlib
import os
import pty
import socket
import subprocess
import sys
import time
import tty
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pytest
import soundfile

from fieldear import (
    Block,
    FieldearError,
    SourceError,
    find_detector,
    find_events,
    open_recording,
)
from fieldear.toolkit.broker import free_port
from fieldear.toolkit.playback import split
from fieldear_hw.testing import wait_until
from fieldear_hw.vt import wire
from fieldear_hw.vt.source import VtSource
from pulse import Pulse

START = 1_700_000_000
SENT = Block(np.arange(600).reshape(2, 300), START, 100, ("n", "e"), "counts")


def call(port):
    def connect():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    return wait_until(connect, "the port to open")


@pytest.fixture
def receive():
    """Runs a source in a thread. The future gives the message with which it failed."""

    def start(**values):
        source, blocks = VtSource(VtSource.Settings.parse(values)), []

        def run():
            with pytest.raises(SourceError) as failure:
                blocks.extend(source.blocks())
            return str(failure.value)

        return source, blocks, pool.submit(run)

    pool = ThreadPoolExecutor()
    yield start
    pool.shutdown(wait=False)


@pytest.fixture
def forward(tmp_path):
    processes = []

    def start(*arguments, config=tmp_path / "sender.toml", **options):
        command = [sys.executable, "-m", "fieldear", "forward", *map(str, arguments)]
        processes.append(subprocess.Popen([*command, "--config", config], **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def sender_of(tmp_path, path, speed=0):
    (tmp_path / "sender.toml").write_text(
        f'[station]\nid = "s"\n[sources.coil]\ntype = "file"\npath = "{path}"\nspeed = {speed}\n'
    )


def samples_of(blocks):
    return np.hstack([block.samples for block in blocks])


def test_a_listener_outlasts_a_port_scan_and_a_silent_caller(receive):
    port = free_port()
    source, blocks, failure = receive(listen=port, stall_s=0.5, counts_per_pa=2)
    wait_until(lambda: "no sender" in (source.context.problem or ""))
    call(port).close()
    with call(port), call(port) as sender:
        sender.sendall(b"HELLO" + wire.encode(SENT))
    assert failure.result(60) == "127.0.0.1 closed the connection"
    np.testing.assert_array_equal(samples_of(blocks), SENT.samples / 2)
    assert (blocks[0].unit, blocks[0].channels, blocks[0].start) == ("Pa", ("n", "e"), START)
    assert (source.context.counts, source.context.problem) == ({"skipped_bytes": 5}, None)


def test_a_pipe(receive, tmp_path):
    assert "no such file" in receive(pipe=tmp_path / "pipe")[2].result(60)
    os.mkfifo(tmp_path / "pipe")
    _, blocks, failure = receive(pipe=tmp_path / "pipe")
    (tmp_path / "pipe").write_bytes(wire.encode(SENT))
    assert "has closed it" in failure.result(60)
    np.testing.assert_array_equal(samples_of(blocks), SENT.samples)


def test_a_serial_line_joined_in_mid_packet_and_then_unplugged(receive):
    device, port = pty.openpty()
    tty.setraw(port)
    source, blocks, failure = receive(serial=os.ttyname(port), stall_s=60)
    data = wire.encode(SENT)
    wait_until(lambda: os.write(device, data[-50:]) and source.context.counts, "the port to open")
    os.write(device, data)
    wait_until(lambda: blocks and blocks[-1].end > SENT.end - 0.001)
    os.close(device)
    os.close(port)
    assert "unplugged" in failure.result(60)
    np.testing.assert_array_equal(samples_of(blocks), SENT.samples)


def test_relative_times_become_this_machines(receive):
    port, began = free_port(), time.time()
    _, blocks, failure = receive(listen=port)
    with call(port) as sender:
        sender.sendall(wire.encode(Block(np.arange(100), 5, 100)))
    failure.result(60)
    assert (samples_of(blocks).size, blocks[0].clock) == (100, "host")
    assert began - 0.01 < blocks[-1].end < time.time() + 0.01


def test_exactly_one_link_is_set():
    with pytest.raises(FieldearError, match="exactly one of connect, listen, pipe and serial"):
        VtSource.Settings.parse({"connect": "pi:4415", "listen": 4415})


def test_a_station_reports_each_fault_of_a_sender_and_resumes(virtual_vt, run_station):
    coil = virtual_vt(8_000)
    coil.unplug()
    station = run_station({**coil.config, "stall_s": 2}, Pulse, wait=False)
    assert "connection refused" in station.wait_for_source("fault")["problem"]
    coil.plug()
    station.wait_until_ready()
    coil.garbage(100_000)
    station.wait_for_status(lambda now: now["sources"]["sensor"]["counts"]["skipped_bytes"] > 99e3)
    for fault, words in [(coil.stall, "sends nothing"), (coil.unplug, "127.0.0.1")]:
        fault()
        assert words in station.wait_for_source("fault")["problem"]
        coil.recover()
        station.wait_for_source("ok")
    at = coil.play([Block(np.full(80, 0.9), 0, 8_000)]).result()
    event = station.subscriber.wait_for_event()
    assert datetime.fromisoformat(event["start"]).timestamp() == pytest.approx(at, abs=0.51)
    assert event["clock"] == "recording"
    assert len(station.events()) == 1


def test_forward_waits_for_its_receiver_and_calls_again_when_that_goes(forward, receive, tmp_path):
    samples = np.random.default_rng(0).uniform(-1, 1, 24_000).astype("f4")
    soundfile.write(tmp_path / "coil.wav", samples, 8_000, "FLOAT")
    sender_of(tmp_path, tmp_path / "coil.wav", speed=1)
    port = free_port()
    process = forward("coil", "--to", port, stderr=subprocess.PIPE, text=True)
    assert "connection refused; trying again" in process.stderr.readline()
    with socket.create_server(("127.0.0.1", port)) as server, server.accept()[0] as first:
        assert first.recv(4) == wire.MARKER
    _, blocks, failure = receive(listen=port)
    assert process.wait(60) == 0
    failure.result(60)
    (received,) = samples_of(blocks)
    np.testing.assert_array_equal(received, samples[-len(received) :])


def test_forward_records_to_standard_output_and_sends_over_a_serial_line(forward, tmp_path):
    (tmp_path / "coil.vt").write_bytes(wire.encode(SENT))
    sender_of(tmp_path, tmp_path / "coil.vt")
    printed, _ = forward("coil", "--to", "-", stdout=subprocess.PIPE).communicate(timeout=60)
    np.testing.assert_array_equal(samples_of(wire.Decoder().feed(printed)), SENT.samples)
    device, port = pty.openpty()
    forward("coil", "--serial", os.ttyname(port))
    with os.fdopen(device, "rb") as line, os.fdopen(port, "rb"):
        assert line.read(len(printed)) == printed


def test_forward_does_not_take_a_recording_for_a_serial_port(forward, tmp_path):
    path = tmp_path / "coil.vt"
    path.write_bytes(wire.encode(SENT))
    sender_of(tmp_path, path)
    process = forward("coil", "--serial", path, stderr=subprocess.PIPE, text=True)
    assert "cannot send to" in process.stderr.readline()
    assert path.read_bytes() == wire.encode(SENT)


def test_forward_takes_a_source_from_the_running_daemon(
    forward, receive, run_station, virtual_boom
):
    station, port = run_station(virtual_boom(), broker=None), free_port()
    forward("sensor", "--listen", port, config=station.config_path)
    call(port).close()
    _, blocks, _ = receive(connect=port)
    wait_until(lambda: blocks, "forwarded samples")
    assert (blocks[0].channels, blocks[0].unit, blocks[0].rate_hz) == (("HDF",), "Pa", 100)


def test_a_real_whistler_recording_gives_the_same_events_over_tcp_as_from_the_file(
    forward, run_station, real_data, tmp_path
):
    path = real_data / "whistler/vanallen_a_20150430_whistlers.flac"
    samples, rate_hz = soundfile.read(path, dtype="float32")
    recorded = tmp_path / "coil.vt"
    recorded.write_bytes(wire.encode(Block(samples[: 20 * rate_hz].T, START, rate_hz)))
    soundfile.write(tmp_path / "coil.wav", samples[: 20 * rate_hz], rate_hz, "FLOAT")
    detector = find_detector("whistler")()
    expected = find_events(detector, open_recording(tmp_path / "coil.wav").blocks())
    assert len(expected) >= 3

    sender_of(tmp_path, recorded)
    source = {"type": "vt", "listen": free_port(), "live": False}
    station = run_station(source, "whistler", broker=None, wait=False)
    station.wait_for_status(lambda now: now["detectors"]["whistler"]["state"] == "ok")
    assert forward("coil", "--to", source["listen"]).wait(60) == 0
    wait_until(lambda: sum(e["state"] == "closed" for e in station.events()) >= len(expected))
    events = sorted(station.events(), key=lambda event: event["start"])
    starts = [datetime.fromisoformat(event["start"]).timestamp() - START for event in events]
    assert starts == pytest.approx([event.start for event in expected], abs=0.002)
    assert [event["details"] for event in events] == [event.details for event in expected]


def test_with_slack_packets_gather_and_a_fast_sender_is_not_held_up():
    sent = Block(np.random.default_rng(0).random((8, 192_000)), START, 192_000)
    pieces, encoder = split(sent, 2_048), wire.Encoder()
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        source = VtSource(
            VtSource.Settings.parse({"connect": "{}:{}".format(*server.getsockname())})
        )
        source.context.slack_s = lambda: 3_600

        def send():
            with server.accept()[0] as link:
                link.settimeout(30)
                for piece in pieces:
                    link.sendall(encoder.encode(piece))

        sending, blocks = pool.submit(send), []
        with pytest.raises(SourceError, match="closed the connection"):
            blocks.extend(source.blocks())
        sending.result()
    assert np.array_equal(np.hstack([each.samples for each in blocks]), sent.samples)
    assert len(blocks) < 20
