"""The usual array figure: beam, back azimuth, trace velocity and coherence against time."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fieldear import (
    Array,
    Block,
    Detection,
    Detector,
    Event,
    Panel,
    Span,
    Trace,
    Window,
    find_events,
)
from fieldear_infrasound.features import band_passed
from fieldear_infrasound.listener import Listener
from fieldear_infrasound.settings import RATE_HZ, STEP_S
from fieldear_infrasound.slowness import bearing_of, velocity_of

if TYPE_CHECKING:
    from fieldear_infrasound.detector import InfrasoundDetector

MAX_POINTS = 2_000
BEAM_BAND_HZ = (0.5, 15.0)
VELOCITY_RANGE_M_S = (250, 700)
TIME_LABEL = "Time (s)"


def figure(
    detector: "InfrasoundDetector", blocks: Iterable[Block], events: Sequence[Event]
) -> list[Panel]:
    stream = iter(blocks)
    first = next(stream)
    recorder = _Recorder(detector, first.start)
    find_events(recorder, itertools.chain([first], stream))
    spans = [Span(each.start - first.start, each.end - first.start, each.label) for each in events]
    x_range = (0, max(recorder.until_s, STEP_S))
    beam = Trace(*recorder.beam.table(3)[:, :2].T)
    title = (
        f"{'Beam' if recorder.peaks else 'Sensor'}, {BEAM_BAND_HZ[0]:g} to {BEAM_BAND_HZ[1]:g} Hz"
    )
    panels = [
        Panel(
            title,
            TIME_LABEL,
            f"Pressure ({detector.unit})",
            traces=[beam],
            spans=spans,
            x_range=x_range,
        )
    ]
    tables = {band: peaks.table(4) for band, peaks in recorder.peaks.items()}
    for column, title, unit, y_range in (
        (
            (1, "Back azimuth", "Degrees", (0, 360)),
            (2, "Trace velocity", "m/s (faster at the top edge)", VELOCITY_RANGE_M_S),
            (3, "Coherence", "", (0, 1)),
        )
        if tables
        else ()
    ):
        traces = [
            Trace(table[:, 0], table[:, column], band, "points") for band, table in tables.items()
        ]
        panels.append(Panel(title, TIME_LABEL, unit, None, traces, spans, x_range, y_range))
    if tables:
        dots = [Trace(table[:, 1], table[:, 2], band, "points") for band, table in tables.items()]
        panels.append(Panel("Bearing and trace velocity (m/s)", traces=dots, shape="rose"))
    return panels


class _Thinned:
    """Rows in order of time. When there are too many, each pair gives way to its weightier one."""

    def __init__(self) -> None:
        self._rows: list[Array] = []
        self._coming = np.zeros((0, 0))
        self._stride = 1

    def add(self, rows: Array) -> None:
        """The first column is the time, and the last the weight."""
        coming = np.concatenate([self._coming.reshape(-1, rows.shape[1]), rows])
        whole = len(coming) - len(coming) % self._stride
        self._rows += list(_weightiest(coming[:whole], self._stride))
        self._coming = coming[whole:]
        if len(self._rows) > 2 * MAX_POINTS:
            even = len(self._rows) // 2 * 2
            self._rows[:even] = _weightiest(np.array(self._rows[:even]), 2)
            self._stride *= 2

    def table(self, columns: int) -> Array:
        return np.reshape(self._rows, (-1, columns))


def _weightiest(rows: Array, of: int) -> Array:
    return rows[np.arange(0, len(rows), of) + rows[:, -1].reshape(-1, of).argmax(axis=1)]


class _Recorder(Detector):
    """Runs the detector, and notes what it saw at each step."""

    name = "infrasound"
    sample_rate, window_s = RATE_HZ, STEP_S

    def __init__(self, detector: "InfrasoundDetector", origin: float) -> None:
        super().__init__()
        self.min_sample_rate = detector.min_sample_rate
        self.beam = _Thinned()
        self.peaks: dict[str, _Thinned] = {}
        self.until_s = 0.0
        self._detector, self._origin = detector, origin
        self._drawn_to = -np.inf

    def detect(self, window: Window) -> list[Detection]:
        self._detector.detect(window)
        if listener := self._detector.listener:
            self.until_s = listener.now - self._origin
            self._note_peaks(listener)
            # The beam lags, so that its direction is known and the filter has settled.
            self._note_beam(listener, listener.now - 2 * STEP_S)
        return []

    def finish(self) -> list[Detection]:
        if listener := self._detector.listener:
            self._note_beam(listener, listener.now)
        self._detector.finish()
        return []

    def _note_peaks(self, listener: Listener) -> None:
        for scanner in listener.scanned:
            if scanner.best:
                band, (slowness, coherence) = scanner.beamformer.band, scanner.best
                velocity_m_s = min(velocity_of(slowness), VELOCITY_RANGE_M_S[1])
                row = [
                    max(self.until_s - band.window_s / 2, 0),
                    bearing_of(slowness),
                    velocity_m_s,
                    coherence,
                ]
                label = f"{band.low_hz:g} to {scanner.beamformer.high_hz:g} Hz"
                self.peaks.setdefault(label, _Thinned()).add(np.array([row]))

    def _note_beam(self, listener: Listener, until: float) -> None:
        origin = max(listener.now - 5 * STEP_S, listener.heard_from)
        if (since := max(self._drawn_to, origin)) >= until:
            return
        clearest = max(
            listener.tracker.arrivals,
            key=lambda each: (each.seen_until, each.last.strength),
            default=None,
        )
        slowness = clearest.slowness if clearest else np.zeros(2) if listener.can_point else None
        beam = band_passed(listener.beam(slowness, origin), *BEAM_BAND_HZ) * self._detector.scale
        first, last = (round((time - origin) * RATE_HZ) for time in (since, until))
        times_s = origin - self._origin + np.arange(first, last) / RATE_HZ
        self.beam.add(np.column_stack([times_s, beam[first:last], abs(beam[first:last])]))
        self._drawn_to = until
