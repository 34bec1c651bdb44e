"""Opens a WAV file whose recorder lost power before it wrote the length into the header."""

import io
import struct
from pathlib import Path
from typing import Any, BinaryIO

HEADER_BYTES = 65_536
_CHUNK = struct.Struct("<4sI")


class _Patched(io.FileIO):
    """A file that reads as if it began with other bytes."""

    header = b""

    def readinto(self, buffer: Any) -> int | None:
        at, count = self.tell(), super().readinto(buffer)
        patch = self.header[at : at + (count or 0)]
        buffer[: len(patch)] = patch
        return count


def open_mended(path: Path) -> BinaryIO:
    """The file itself is left as it is."""
    file = _Patched(path)
    head, size = file.read(HEADER_BYTES), path.stat().st_size
    at = 12
    while head[:4] == b"RIFF" and at + _CHUNK.size <= len(head):
        name, length = _CHUNK.unpack_from(head, at)
        after = at + _CHUNK.size + length + length % 2
        if name == b"data":
            # The length is stale unless the file ends there, or another chunk follows.
            if after + _CHUNK.size <= size and not _is_chunk(file, after, size):
                rest = size - at - _CHUNK.size
                file.header = _sized(b"RIFF", size - 8) + head[8:at] + _sized(b"data", rest)
            break
        at = after
    file.seek(0)
    return file


def _is_chunk(file: BinaryIO, at: int, size: int) -> bool:
    file.seek(at)
    name, length = _CHUNK.unpack(file.read(_CHUNK.size))
    return name.startswith((b"ID3", b"TAG")) or (name.rstrip().isalnum() and at + length <= size)


def _sized(name: bytes, length: int) -> bytes:
    return _CHUNK.pack(name, min(length, 2**32 - 1))
