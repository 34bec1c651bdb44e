import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import obspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldear import FieldearError, SourceError
from fieldear.toolkit.broker import free_port
from fieldear_hw.network import boom
from fieldear_hw.network.address import Address
from fieldear_hw.network.boom import BoomSource
from fieldear_hw.testing import wait_until

START = 1_700_000_000
seeded = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def datagram(number, channel="HDF"):
    counts = ", ".join(map(str, range(25 * number, 25 * number + 25)))
    return f"{{'{channel}', {START + number / 4:.3f}, {counts}}}".encode()


def hear(datagrams, count, **options):
    """The first `count` blocks and the context. A datagram may come with its sender's address."""
    address = ("127.0.0.1", free_port())
    source = BoomSource(BoomSource.Settings.parse({"listen": address[1], **options}))

    def send(data, host="127.0.0.1"):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.bind((host, 0))
            sender.sendto(data, address)

    with contextlib.closing(source.blocks()) as blocks, ThreadPoolExecutor() as pool:
        heard = pool.submit(lambda: [next(blocks) for _ in range(count)])
        wait_until(lambda: send(b"?") or source.context.counts, "the port to open")
        for each in datagrams:
            send(*each) if isinstance(each, tuple) else send(each)
        return heard.result(), source.context


def test_real_datagrams_equal_their_miniseed(real_data):
    folder = real_data / "infrasound/wire"
    lines = (folder / "rshake_udp_packets.txt").read_bytes().replace(b"\r", b"").splitlines()
    lines = list(filter(None, lines))
    blocks = [boom.decode(line, 100) for line in lines]
    assert [line for line, block in zip(lines, blocks, strict=True) if not block] == [b"TERM"]
    blocks = [block for block in blocks if block and block.channels == ("EHZ",)]
    (trace,) = obspy.read(folder / "rshake_udp_packets.mseed").select(channel="EHZ")
    samples = np.hstack([block.samples[0] for block in blocks])
    assert len(blocks) == 440
    assert blocks[0].start == pytest.approx(trace.stats.starttime.timestamp, abs=1e-5)
    np.testing.assert_array_equal(samples, trace.data[: len(samples)])


@seeded
@given(st.lists(st.integers(-(2**23), 2**23), min_size=1, max_size=80))
def test_counts_survive_the_wire(counts):
    block = boom.decode(boom.encode(np.array(counts), START + 0.25), 100)
    assert (block.samples.tolist(), block.start, block.channels) == (
        [counts],
        START + 0.25,
        ("HDF",),
    )


@seeded
@given(st.integers(0, 100), st.integers(1, 9), st.binary(min_size=1, max_size=9))
def test_a_cut_or_soiled_datagram_is_never_samples(at, cut, junk):
    whole = datagram(1)
    assert boom.decode(whole[:-cut], 100) is None
    assert boom.decode(whole[cut:], 100) is None
    assert boom.decode(whole[:at] + b"\xff" + junk + whole[at:], 100) is None


def test_losses_are_gaps_and_nothing_else_gets_in():
    blocks, context = hear(
        [
            *(datagram(0), datagram(0, "EHZ"), datagram(0), b"1," * 9_000, datagram(1)),
            *((datagram(2), "127.0.0.2"), datagram(3), datagram(2), datagram(4)),
        ],
        count=4,
        counts_per_pa=5,
    )
    assert [(b.start - START, b.gap, b.samples[0, 0], b.unit) for b in blocks] == [
        (0, False, 0, "Pa"),
        (0.25, False, 5, "Pa"),
        (0.75, True, 15, "Pa"),
        (1, False, 20, "Pa"),
    ]
    assert context.counts["bad_packets"] >= 2
    assert (context.counts["late_packets"], context.counts["other_senders_packets"]) == (2, 1)


def test_a_wrong_sample_rate_is_reported():
    blocks, context = hear(map(datagram, range(10)), count=10, sample_rate=50)
    assert (blocks[0].unit, blocks[0].clock) == ("counts", "recording")
    assert "check sample_rate" in context.problem


def test_listeners_are_on_loopback_unless_told_otherwise():
    assert BoomSource().settings.listen == ("127.0.0.1", 8888)
    assert [Address.parse(each).host for each in (99, "99", ":99", "[::1]:99", "pi:99")] == [
        *["127.0.0.1"] * 3,
        *["::1", "pi"],
    ]
    with pytest.raises(FieldearError, match=r"listen: .*host:port"):
        BoomSource.Settings.parse({"listen": "pi:99999"})


def test_a_port_is_not_shared():
    with Address("127.0.0.1", 0).listen(socket.SOCK_DGRAM) as first:
        source = BoomSource(BoomSource.Settings.parse({"listen": first.getsockname()[1]}))
        with pytest.raises(SourceError, match="already in use"):
            next(source.blocks())
