"""The coarse summary that a station keeps of every source, for the picture of each day.

It runs in the source's thread of the supervisor, so it must cost next to nothing: of audio it looks
at a sixth of a second in every five, and it is written with some other commit.
"""

import math
import threading

import numpy as np

from fieldear.api.blocks import SLOW_HZ, Array, Block
from fieldear.api.meter import Measurement, Meter
from fieldear.pipeline.metering import Metering
from fieldear.pipeline.vetting import MAX_LABEL_LENGTH
from fieldear.station.events import Stamper
from fieldear.station.timebase import Timebase
from fieldear.store.measurements import SUMMARY, SUMMARY_S, StoredMeasurement
from fieldear.toolkit import bands
from fieldear.toolkit.dsp import hann, power

LOOK_EVERY_S = 5.0
LONGEST_FRAME, LONGEST_FRAME_S = 8_192, 60
SHORTEST_FRAME = 32
MAX_CHANNELS = 4
KEOGRAM_ROWS = 48


class Summary(Meter):
    """Band levels of a waveform, the means of a slow sensor, or a strip through each image."""

    name = "summary"
    takes = "any"

    def __init__(self) -> None:
        super().__init__()
        self._form: Block | None = None
        """The interval's first block, for its rate, channels and unit."""
        self._looks: list[Array] = []
        self._frame: list[Array] = []
        self._wanted = self._skip = 0
        """Samples that the frame still needs, and those to pass over before it."""

    def feed(self, block: Block) -> None:
        form = self._form = self._form or block
        if block.is_image:
            self._looks.append(_strip(block.samples))
        elif form.rate_hz <= SLOW_HZ:
            self._looks += list(block.samples[:MAX_CHANNELS].T)
        else:
            self._sample(block, form.rate_hz)

    def measure(self) -> list[Measurement]:
        block, looks = self._form, self._looks
        assert block
        if not looks and sum(each.shape[1] for each in self._frame) >= SHORTEST_FRAME:
            looks = [_band_powers(np.concatenate(self._frame, axis=1), block.rate_hz)]
        self._form, self._looks, self._frame, self._skip = None, [], [], 0
        values = _named(np.mean(looks, axis=0, dtype=float), block) if looks else {}
        return [Measurement(values, _plain(block.unit))]

    def _sample(self, block: Block, rate_hz: float) -> None:
        samples, size = block.samples[:MAX_CHANNELS], _frame_size(rate_hz)
        if block.gap:
            self._frame = []
        while samples.shape[1] > self._skip:
            self._wanted = self._wanted if self._frame else size
            piece = samples[:, self._skip : self._skip + self._wanted]
            samples = samples[:, self._skip + piece.shape[1] :]
            self._frame.append(piece)
            self._wanted, self._skip = self._wanted - piece.shape[1], 0
            if not self._wanted:
                frame, self._frame = np.concatenate(self._frame, axis=1), []
                self._looks.append(_band_powers(frame, rate_hz))
                self._skip = max(0, round(LOOK_EVERY_S * rate_hz) - size)
        self._skip -= samples.shape[1]


def _named(means: Array, block: Block) -> dict[str, dict[str, float]]:
    if block.is_image:
        return {"keogram": {str(row): each for row, each in enumerate(bands.decibels(means))}}
    if block.rate_hz <= SLOW_HZ:
        return {"means": dict(zip(map(_plain, block.channels), means, strict=False))}
    names = map(bands.name_of, _bands_of(block.rate_hz))
    return {"bands": dict(zip(names, bands.decibels(means), strict=True))}


def _plain(name: str) -> str:
    """A source may call its channels anything, and must not fail for it here."""
    return "".join(filter(str.isprintable, str(name)))[:MAX_LABEL_LENGTH]


def _frame_size(rate_hz: float) -> int:
    return min(LONGEST_FRAME, 2 ** int(math.log2(LONGEST_FRAME_S * rate_hz)))


def _bands_of(rate_hz: float) -> range:
    return bands.between(2 * rate_hz / _frame_size(rate_hz), rate_hz / 2)


def _band_powers(frame: Array, rate_hz: float) -> Array:
    """The mean square in each band, averaged over the channels of a (channels, time) frame."""
    taper = hann(frame.shape[1])
    spectra = power(np.fft.rfft((frame - frame.mean(axis=1, keepdims=True, dtype=float)) * taper))
    spectrum = spectra.mean(axis=0) * 2 / (len(taper) * (taper @ taper))
    return bands.band_sums(spectrum, rate_hz / len(taper), _bands_of(rate_hz))


def _strip(pixels: Array) -> Array:
    """The brightness down the middle of an image, from its bottom to its top."""
    height, width = pixels.shape
    middle = pixels[::-1, width * 9 // 20 : width * 11 // 20 + 1]
    known = np.isfinite(middle)
    firsts = np.arange(KEOGRAM_ROWS) * height // KEOGRAM_ROWS
    sums = np.add.reduceat(np.where(known, middle, 0).sum(axis=1, dtype=float), firsts)
    return sums / np.maximum(1, np.add.reduceat(known.sum(axis=1), firsts))


class SummaryKeeper:
    """One source's. Its reader's thread adds to it, and any thread may `flush`."""

    def __init__(self, source: str, stamper: Stamper) -> None:
        self._source, self._stamper = source, stamper
        self._metering = Metering(Summary(), SUMMARY_S)
        self._timebase = Timebase()
        self._lock = threading.Lock()

    def add(self, block: Block, clock_offset_s: float) -> None:
        if not (timebase := Timebase.of(block, clock_offset_s)).is_like(self._timebase):
            self.flush()
            if self._timebase.offset_s is not None:  # Only what is stored has its times corrected.
                self._stamper.storage.commit_soon()
            self._timebase = timebase
        with self._lock:
            self._keep(self._metering.feed(block))

    def flush(self) -> None:
        """What it holds goes with the next commit."""
        with self._lock:
            self._keep(self._metering.finish())

    def _keep(self, measurements: list[Measurement]) -> None:
        for measurement in measurements:
            origin = self._timebase.origin(self._stamper, SUMMARY, Summary.name, self._source)
            self._stamper.storage.defer_measurement(StoredMeasurement(origin, measurement))
