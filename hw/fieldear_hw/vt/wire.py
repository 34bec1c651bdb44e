"""The `vt` stream of vlfrx-tools: a run of packets, each a 48-byte header and its samples.

The format has no checksum, unit or channel names. Our own packets carry a seal in the header's
unused word, and follow a note where there is more to say; vlfrx-tools scans past such bytes.
"""

import functools
import json
import struct
import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from fieldear import FULL_SCALE, Block, FieldearError

MARKER = struct.pack("<i", 27859)
HEADER = struct.Struct("<4s6IiiId")
SAMPLE_TYPES = tuple(map(np.dtype, ("<f8", "<f4", "i1", "<i2", "<i4")))
RELATIVE = 1
"""The flag for times that count from the stream's start."""
FLOAT32 = 1 << 1

MAX_CHANNELS = 256
MAX_RATE_HZ = 10_000_000
MAX_PAYLOAD_BYTES = 16 << 20
EARLIEST_DATE = 1e8
"""A smaller time is sent as relative."""
PACKET_S = 0.02

SEALED, GAP, NOTED = 1, 2, 4
"""The seal's low bits. The others are those of the packet's CRC-32."""
SEAL_BITS = SEALED | GAP | NOTED

NOTE_MARKER = b"FEar"
NOTE_HEADER = struct.Struct("<4sHI")
"""Marker, length and CRC-32 of the JSON that follows."""
MAX_NOTE_BYTES = 0xFFFF
FORWARDED_META = ("positions", "details")


class Header(NamedTuple):
    marker: bytes
    flags: int
    capacity: int
    channels: int
    nominal_hz: int
    seconds: int
    nanoseconds: int
    valid: int
    frames: int
    seal: int
    correction: float

    @classmethod
    def read(cls, data: bytes | bytearray, at: int) -> Self | None:
        """None if no writer would have made these bytes."""
        header = cls(*HEADER.unpack_from(data, at))
        plausible = (
            header.flags >> 1 & 7 < len(SAMPLE_TYPES)
            and 0 < header.channels <= MAX_CHANNELS
            and 0 < header.payload_bytes <= MAX_PAYLOAD_BYTES
            and 0 < header.nominal_hz <= MAX_RATE_HZ
            and header.nanoseconds <= 1_000_000_000
            and header.valid in (0, 1)
            and 0 <= header.frames <= header.capacity
            and (1e-3 if header.nominal_hz == 1 else 0.5) <= header.correction <= 1.5
        )
        return header if plausible else None

    @property
    def sample_type(self) -> np.dtype[Any]:
        return SAMPLE_TYPES[self.flags >> 1 & 7]

    @property
    def payload_bytes(self) -> int:
        return self.capacity * self.channels * self.sample_type.itemsize

    @property
    def rate_hz(self) -> float:
        return round(self.nominal_hz * self.correction, 9)

    @property
    def start(self) -> float:
        return self.seconds + self.nanoseconds / 1e9

    def sealed(self, payload: bytes, bits: int) -> Self:
        checksum = zlib.crc32(payload, zlib.crc32(HEADER.pack(*self._replace(seal=bits))))
        return self._replace(seal=checksum & ~SEAL_BITS | bits)


def encode(block: Block) -> bytes:
    """A waveform block as float32 packets, whose capacity depends on the rate alone."""
    if block.is_image:
        raise FieldearError("a vt stream carries waveforms, not images")
    if not (block.start >= 0 and block.end < 2**32):
        raise FieldearError("a vt stream carries times from 1970 to 2106 only")
    nominal_hz = max(1, round(block.rate_hz))
    capacity = 1 << max(3, int(nominal_hz * PACKET_S).bit_length() - 1)
    flags = FLOAT32 | (RELATIVE if block.start < EARLIEST_DATE else 0)
    header = functools.partial(Header, MARKER, flags, capacity, len(block.samples), nominal_hz)
    note = _note(block)
    parts = [note]
    for at in range(0, block.samples.shape[1], capacity):
        frames = block.samples[:, at : at + capacity].T.astype("<f4")
        payload = frames.tobytes().ljust(capacity * frames[0].nbytes, b"\0")
        offset_ns = round((block.start % 1 + at / block.rate_hz) * 1e9)
        seconds, nanoseconds = divmod(int(block.start) * 10**9 + offset_ns, 10**9)
        plain = header(seconds, nanoseconds, 1, len(frames), 0, block.rate_hz / nominal_hz)
        bits = SEALED | (GAP if block.gap and not at else 0) | (NOTED if note else 0)
        parts += [HEADER.pack(*plain.sealed(payload, bits)), payload]
    return b"".join(parts)


def _note(block: Block) -> bytes:
    meta = {key: block.meta[key] for key in FORWARDED_META if key in block.meta}
    numbered = block.channels == tuple(str(n + 1) for n in range(len(block.samples)))
    if numbered and block.unit == FULL_SCALE and not meta:
        return b""
    note = {"channels": block.channels, "unit": block.unit, **meta}
    text = json.dumps(note, separators=(",", ":"), default=lambda value: value.tolist()).encode()
    if len(text) > MAX_NOTE_BYTES:
        raise FieldearError(f"the channels' names and details exceed {MAX_NOTE_BYTES} bytes")
    return NOTE_HEADER.pack(NOTE_MARKER, len(text), zlib.crc32(text)) + text
