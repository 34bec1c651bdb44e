"""Records from one input. Only PortAudio's callback mode reports an overflow and goes on."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fieldear import SourceError
from fieldear_hw.alsa import pcm
from fieldear_hw.alsa.inputs import SoundInput, quiet_stderr

COMMON_RATES_HZ = (8_000, 16_000, 22_050, 32_000, 44_100, 48_000, 96_000, 192_000, 250_000, 384_000)
QUEUE_BLOCKS = 200
SILENCE_S = 3.5
"""Callbacks just stop at an unplug. This is a little less than the station would wait."""
RING_BLOCKS, MAX_HASTY_REPEATS = 8, 100

# PortAudio's own constants, so that this module loads without it.
_SAMPLE_FORMATS = {"s32": 2, "s24": 4, "s16": 8}
_INPUT_OVERFLOW = 2
_CONTINUE = (None, 0)


class Buffer(NamedTuple):
    data: bytes
    arrived: float
    overflowed: bool
    """Samples were lost just before these."""


class _Queue:
    """Its reader is woken once for several buffers, since each wake-up costs more than the work."""

    def __init__(self) -> None:
        self._buffers: list[Buffer] = []
        self._changed = threading.Condition()
        self._wanted = 1
        self._dropped = False

    def put(self, data: bytes, *, overflowed: bool) -> None:
        with self._changed:
            lost, self._dropped = self._dropped, len(self._buffers) >= QUEUE_BLOCKS
            if not self._dropped:
                self._buffers.append(Buffer(data, time.monotonic(), overflowed or lost))
            if len(self._buffers) >= self._wanted:
                self._changed.notify()

    def take(self, wanted: int) -> list[Buffer]:
        """All that are there once `wanted` are, or are overdue. None, after a silence."""
        with self._changed:
            self._wanted = wanted
            self._changed.wait_for(lambda: len(self._buffers) >= wanted, (wanted + 1) * pcm.BLOCK_S)
            self._wanted = 1
            self._changed.wait_for(lambda: self._buffers, SILENCE_S - wanted * pcm.BLOCK_S)
            taken, self._buffers = self._buffers, []
            return taken


def supported_rates(audio: Any, device: SoundInput) -> list[int]:
    rates_hz = []
    for rate_hz in COMMON_RATES_HZ:
        with quiet_stderr(), contextlib.suppress(ValueError):
            audio.is_format_supported(rate_hz, device.index, 1, _SAMPLE_FORMATS["s16"])
            rates_hz.append(rate_hz)
    return rates_hz


def capture(
    audio: Any,
    device: SoundInput,
    rate_hz: int,
    channels: int,
    format: pcm.Format,
    slack_s: Callable[[], float] = lambda: 0,
) -> Iterator[Buffer]:
    """Buffers gather for as long as `slack_s` allows, and then come in a burst."""
    if channels > device.max_channels:
        raise SourceError(f"{device} has no channel {channels}: it has {device.max_channels}")
    buffers = _Queue()

    def on_audio(data: bytes, _frames: int, _times: Any, status: int) -> tuple[None, int]:
        buffers.put(data, overflowed=bool(status & _INPUT_OVERFLOW))
        return _CONTINUE

    try:
        with quiet_stderr():
            audio.open(
                rate_hz,
                channels,
                _SAMPLE_FORMATS[format],
                input=True,
                input_device_index=device.index,
                frames_per_buffer=pcm.block_frames(rate_hz),
                stream_callback=on_audio,
            )
    except OSError as error:
        rates_hz = supported_rates(audio, device)
        reason = error.strerror
        if rates_hz and rate_hz not in rates_hz:
            reason = f"it offers {', '.join(map(str, rates_hz))} Hz"
        raise SourceError(f"{device} cannot record at {rate_hz} Hz: {reason}") from None
    yield from _without_stuck_repeats(_drain(buffers, device, slack_s), device)


def _drain(buffers: _Queue, device: SoundInput, slack_s: Callable[[], float]) -> Iterator[Buffer]:
    while burst := buffers.take(max(1, int(slack_s() / pcm.BLOCK_S))):
        yield from burst
    raise SourceError(f"{device} has stalled or was unplugged")


def _without_stuck_repeats(buffers: Iterator[Buffer], device: SoundInput) -> Iterator[Buffer]:
    """An ALSA plugin that has lost its supply hands out its old buffers again, without pause.

    A steady test tone repeats too, but at the pace of the clock, so repeats wait to be judged.
    """
    recent: deque[bytes] = deque(maxlen=RING_BLOCKS)
    waiting: list[Buffer] = []
    for buffer in buffers:
        waiting.append(buffer)
        took_s = buffer.arrived - waiting[0].arrived
        is_paced = len(waiting) > RING_BLOCKS and took_s > len(waiting) * pcm.BLOCK_S / 2
        if is_paced or buffer.data not in recent:
            yield from waiting
            waiting.clear()
        elif len(waiting) > MAX_HASTY_REPEATS:
            raise SourceError(f"{device} is stuck: it repeats the same samples")
        recent.append(buffer.data)
