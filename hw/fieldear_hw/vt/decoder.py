"""Turns a `vt` byte stream, however it is cut or damaged, into Blocks."""

import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from fieldear import Block
from fieldear_hw.vt import wire
from fieldear_hw.vt.wire import HEADER, MARKER, NOTE_HEADER, NOTE_MARKER, Header

MARKERS = re.compile(re.escape(MARKER) + b"|" + NOTE_MARKER)
JITTER_S = 0.001
"""A packet that is further than this, and than half a sample, from its place follows a gap."""
SLEW_S = 0.015
ROUNDING_S = 1e-6


class Note(BaseModel):
    channels: tuple[str, ...]
    unit: str
    positions: dict[str, tuple[FiniteFloat, FiniteFloat]] = {}
    details: dict[str, Any] = {}


class Decoder:
    """Holds at most one packet.

    A packet without a seal is believed only once the next one begins right after it: nothing else
    shows that no bytes were lost or added inside it.
    """

    def __init__(self, count: Callable[[str, int], None] = lambda what, times: None) -> None:
        self.relative = False
        """Whether the latest times count from the stream's start rather than from 1970."""
        self._count = count
        self._held = bytearray()
        self._note: Note | None = None
        self._last: Block | None = None
        self._damaged = False

    @property
    def held_bytes(self) -> int:
        return len(self._held)

    def feed(self, data: bytes, *, paused: bool = False) -> list[Block]:
        """`paused` says that nothing follows for now, so a packet that is whole need not wait."""
        self._held += data
        return _joined(list(self._packets(paused)))

    def finish(self) -> list[Block]:
        blocks = self.feed(b"", paused=True)
        while self._held:
            self._reject()
            blocks += self.feed(b"", paused=True)
        return blocks

    def _packets(self, paused: bool) -> Iterator[Block]:
        held = self._held
        while found := MARKERS.search(held):
            self._skip(found.start())
            if held.startswith(NOTE_MARKER):
                if not self._take_note():
                    return
                continue
            if len(held) < HEADER.size:
                return
            header = Header.read(held, 0)
            intact = header is not None and self._is_intact(header, paused)
            if intact is None:
                return
            if header is None or not intact:
                self._reject()
                continue
            payload = bytes(held[HEADER.size : HEADER.size + header.payload_bytes])
            del held[: HEADER.size + len(payload)]
            if header.valid and header.frames and (block := self._block(header, payload)):
                self._last = block
                yield block
        self._skip(len(held) - len(MARKER) + 1)

    def _is_intact(self, header: Header, paused: bool) -> bool | None:
        """None while it is too early to tell."""
        held, end = self._held, HEADER.size + header.payload_bytes
        if len(held) < end:
            # A false header must not hold up the packets behind it until its length has come.
            return False if self._hides_header(len(held)) else None
        if header.seal:
            payload = bytes(held[HEADER.size : end])
            return header == header.sealed(payload, header.seal & wire.SEAL_BITS)
        after = bytes(held[end : end + len(MARKER)])
        if len(after) < len(MARKER) and not paused:
            return None
        return MARKER.startswith(after) and not self._hides_header(end)

    def _hides_header(self, end: int) -> bool:
        held, at = self._held, 0
        while 0 < (at := held.find(MARKER, at + 1, end)) <= len(held) - HEADER.size:
            if Header.read(held, at):
                return True
        return False

    def _take_note(self) -> bool:
        """False while it is incomplete."""
        held = self._held
        if len(held) < NOTE_HEADER.size:
            return False
        _, length, checksum = NOTE_HEADER.unpack_from(held)
        text = bytes(held[NOTE_HEADER.size : NOTE_HEADER.size + length])
        if len(text) < length and b"\0" not in text:  # Every header has a zero; JSON has none.
            return False
        try:
            self._note = Note.model_validate_json(text) if zlib.crc32(text) == checksum else None
        except ValidationError:
            self._note = None
        if self._note:
            del held[: NOTE_HEADER.size + length]
        else:
            self._reject()
        return True

    def _block(self, header: Header, payload: bytes) -> Block | None:
        kind = header.sample_type
        values = np.frombuffer(payload, kind, header.frames * header.channels)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = values / np.iinfo(kind).max if kind.kind == "i" else values
            samples = scaled.astype(np.float32).reshape(-1, header.channels).T
        block = Block(samples, header.start, header.rate_hz, clock="recording")
        note = self._note if header.seal & wire.NOTED else None
        unnamed = header.seal & wire.NOTED and not (note and len(note.channels) == header.channels)
        if unnamed or not np.isfinite(samples).all():
            self._count("bad_packets", 1)
            self._damaged = True
            return None
        if note:
            meta = {key: value for key in wire.FORWARDED_META if (value := getattr(note, key))}
            block = replace(block, channels=note.channels, unit=note.unit, meta=meta)
        self.relative = bool(header.flags & wire.RELATIVE)
        # A station marks its own gaps, and slews its times by more than jitter to follow drift.
        slewing = header.seal and not self._damaged
        tolerance_s = SLEW_S if slewing else max(JITTER_S, 0.5 / block.rate_hz)
        jumped = self._last is not None and abs(block.start - self._last.end) > tolerance_s
        self._damaged = False
        return replace(block, gap=jumped or bool(header.seal & wire.GAP))

    def _reject(self) -> None:
        self._count("bad_packets", 1)
        self._skip(1)

    def _skip(self, length: int) -> None:
        if length > 0:
            self._count("skipped_bytes", length)
            self._damaged = True
            del self._held[:length]


def _joined(packets: list[Block]) -> list[Block]:
    """One Block for each run of packets that follow each other exactly."""
    runs = [[packet] for packet in packets[:1]]
    for last, packet in itertools.pairwise(packets):
        alike = all(
            getattr(last, name) == getattr(packet, name)
            for name in ("rate_hz", "channels", "unit", "meta")
        )
        if packet.gap or not alike or abs(packet.start - last.end) > ROUNDING_S:
            runs.append([])
        runs[-1].append(packet)
    return [replace(run[0], samples=np.hstack([each.samples for each in run])) for run in runs]
