"""The UDP datacast of a Raspberry Boom or Shake: `{'HDF', 1700000000.125, -310, 42, ...}`."""

import re
from collections.abc import Sequence

import numpy as np

from fieldear import Block, FieldearError

PRESSURE_CHANNEL = "HDF"
COUNTS_PER_PA = 56_000
PACKET_SAMPLES = 25
MAX_DATAGRAM_BYTES = 4_096

_DATAGRAM = re.compile(
    rb"\{'(?P<channel>[A-Z0-9]{3})', ?(?P<time>\d{1,10}(?:\.\d{1,9})?)"
    rb"(?P<counts>(?:, ?-?\d{1,10})+)\}\s*"
)


def decode(datagram: bytes, rate_hz: float) -> Block | None:
    """One channel's counts, or None for anything but a whole datagram."""
    match = _DATAGRAM.fullmatch(datagram) if len(datagram) <= MAX_DATAGRAM_BYTES else None
    if not match:
        return None
    counts = np.array([int(count) for count in match["counts"].split(b",")[1:]])
    channels = (match["channel"].decode(),)
    return Block(counts, float(match["time"]), rate_hz, channels, "counts", clock="recording")


def encode(block: Block) -> list[bytes]:
    """The datagrams that a Boom would send. Samples are counts, unless they are in Pa or audio.

    Channels keep their names if those are channel codes. Otherwise the first is HDF, and the
    others are H02, H03 and so on.
    """
    if block.is_image:
        raise FieldearError("a Raspberry Boom sends waveforms, not images")
    scale = {"Pa": COUNTS_PER_PA, "full_scale": 2**23}.get(block.unit, 1)
    counts = np.rint(block.samples.astype(float) * scale).clip(-(2**31), 2**31 - 1).astype(int)
    return [
        f"{{'{code}', {block.start + at / block.rate_hz:.3f}, "
        f"{', '.join(map(str, row[at : at + PACKET_SAMPLES]))}}}".encode()
        for at in range(0, counts.shape[1], PACKET_SAMPLES)
        for code, row in zip(_codes(block.channels), counts, strict=True)
    ]


def _codes(channels: Sequence[str]) -> list[str]:
    if all(re.fullmatch("[A-Z][A-Z0-9]{2}", name) for name in channels):
        return list(channels)
    return [f"H{n + 1:02}" if n else PRESSURE_CHANNEL for n in range(len(channels))]
