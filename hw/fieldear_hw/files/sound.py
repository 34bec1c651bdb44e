"""Reads WAV, FLAC, OGG and MP3, and a station's own evidence clips."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import soundfile

from fieldear import Block, Reader, Recording, RecordingError

BLOCK_SAMPLES = 32_768


class SoundReader(Reader):
    """WAV, FLAC, OGG, MP3 and AIFF."""

    name = "sound"
    suffixes = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".w64", ".rf64")

    def read(self, paths: Sequence[Path], sample_rate: float | None) -> Recording:
        with soundfile.SoundFile(paths[0]) as file:
            rate_hz, duration_s = file.samplerate, file.frames / file.samplerate

        def blocks() -> Iterator[Block]:
            with soundfile.SoundFile(paths[0]) as file:
                done = 0
                while len(frames := file.read(BLOCK_SAMPLES, "float32", always_2d=True)):
                    yield Block(frames.T, done / rate_hz, rate_hz)
                    done += len(frames)

        return Recording(paths, blocks, None, duration_s)
