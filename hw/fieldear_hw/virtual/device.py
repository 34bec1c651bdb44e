"""What all virtual devices share: the pace of a real sensor, and its faults."""

import random
import threading
import time
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from fieldear import Array, Block
from fieldear_hw.virtual.signal import Playlist, Signal

TICK_S = 0.05


class VirtualDevice:
    """A sensor that a station reads through its real driver. It runs inside a `with` block.

    Its time never stops: what it measures while unplugged, stalled or unheard is lost.
    """

    counts_per_pa: float = 1
    """What a Block in pascals is multiplied by."""

    def __init__(self, rate_hz: float, channels: int, noise: float, speed: float = 1) -> None:
        self.rate_hz, self.channels = rate_hz, channels
        self.noise = noise
        """The standard deviation of what it sends between signals."""
        self._speed = speed
        self._tick_samples = max(1, round(TICK_S * rate_hz * speed))
        self._playlist = Playlist(rate_hz, channels, self._to_units)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
        self._plugged = self._stalled = False
        self._to_drop = 0
        self._clip_at = np.inf
        self._stuck_at: float | None = None
        self._pace = 1.0

    @property
    def config(self) -> dict[str, Any]:
        """The `[sources.NAME]` table that reads this device."""
        raise NotImplementedError

    @property
    def env(self) -> dict[str, str]:
        """What the station needs in its environment to see this device."""
        return {}

    def play(self, signal: Signal) -> Future[float]:
        """Queue a signal. The future gives the Unix time of its first sample once all is sent."""
        return self._playlist.add(signal)

    def unplug(self) -> None:
        with self._lock:
            if self._plugged:
                self._plugged = False
                self._detach()

    def plug(self) -> None:
        with self._lock:
            if not self._plugged:
                self._attach()
                self._plugged = True

    def stall(self) -> None:
        """Stay attached, and send nothing."""
        self._stalled = True

    def clip(self, level: float) -> None:
        """Saturate at plus and minus `level`."""
        self._clip_at = level

    def flatline(self, value: float = 0) -> None:
        """Send one constant value, as a dead converter does."""
        self._stuck_at = value

    def drift(self, ppm: float) -> None:
        """Let the sample clock run this much fast, or slow if negative."""
        self._pace = 1 + ppm * 1e-6

    def overflow(self, seconds: float = 0.5) -> None:
        """Lose the next samples, as a full buffer does."""
        with self._lock:
            self._to_drop += round(seconds * self.rate_hz)

    def garbage(self, data: bytes | int = 256) -> None:
        """Put these bytes, or this many random ones, on the wire."""
        with self._lock:
            if self._plugged:
                self._send_raw(random.Random(0).randbytes(data) if isinstance(data, int) else data)

    def recover(self) -> None:
        """End every lasting fault."""
        self._stalled, self._clip_at, self._stuck_at, self._pace = False, np.inf, None, 1
        self.plug()

    def __enter__(self) -> Self:
        self.plug()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.unplug()

    def _attach(self) -> None:
        raise NotImplementedError

    def _detach(self) -> None:
        raise NotImplementedError

    def _send(self, block: Block) -> None:
        """Must not wait for the reader."""
        raise NotImplementedError

    def _send_raw(self, data: bytes) -> None:
        raise NotImplementedError

    def _to_units(self, block: Block) -> Array:
        return block.samples * (self.counts_per_pa if block.unit == "Pa" else 1)

    def _run(self) -> None:
        began, began_monotonic, count = time.time(), time.monotonic(), self._tick_samples
        elapsed_s = 0.0
        while True:
            start = began + elapsed_s
            elapsed_s += count / self.rate_hz / self._pace
            due = began_monotonic + elapsed_s / self._speed
            if self._closing.wait(max(0, due - time.monotonic())):
                return
            samples = self._playlist.take(count, start, self.noise)
            samples = samples.clip(-self._clip_at, self._clip_at)
            if self._stuck_at is not None:
                samples[:] = self._stuck_at
            with self._lock:
                if self._to_drop:
                    self._to_drop = max(0, self._to_drop - count)
                elif self._plugged and not self._stalled:
                    self._send(Block(samples, start, self.rate_hz, unit="counts"))
