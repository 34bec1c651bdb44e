"""Runs the search and the network over a stream, a few seconds at a time."""

from dataclasses import replace

import numpy as np

from fieldear import Array, Detection, Event, Window
from fieldear.toolkit.dsp import logit, sigmoid
from fieldear.toolkit.model import Model
from fieldear_whistler.method import features, search
from fieldear_whistler.method.classifier import TraceClassifier
from fieldear_whistler.method.curves import AFTER_S, BEFORE_S
from fieldear_whistler.method.dispersion import Curve
from fieldear_whistler.method.features import RATE_HZ, SCALES, Spectrograms, spectrograms
from fieldear_whistler.method.search import Candidates, find_candidates
from fieldear_whistler.method.traces import ROWS, Traces, distinct

LABEL = "whistler"
FEATURES = {
    "rate_hz": RATE_HZ,
    "bands": [features.LOW_HZ, features.HIGH_HZ, features.BANDS],
    "frames": [[scale.size, scale.hop] for scale in SCALES],
    "patch": [ROWS, search.COLUMNS],
}
STEP_S = 4.0
"""Each search settles this much time, and sees `BEFORE_S` and `AFTER_S` around it."""
GRAIN_S = 0.04
"""A search takes a multiple of this, as the FFT of most other lengths is slow."""
OVERLAP_S = 0.3
"""Searches overlap, so that every view of a trace near a boundary meets the others."""
TRAIN_S = 4.0
"""Whistlers come in trains of strokes and echoes, so for this long after one, more are likely."""
NEARLY_SURE = 1.0
"""A trace after a sure one carries the train on if it is within so many logits of the threshold."""
LEAD_IN_S = 2 * TRAIN_S + 1
"""No train is carried further than that, so that a clip holds all of an event's evidence."""


def curve_of(event: Event) -> Curve:
    """The curve that an event's details describe, on the event's clock."""
    details = event.details
    stroke_s = event.start - details["travel_s"]
    return Curve(stroke_s, details["d0_sqrt_s"], details["nose_hz"] or np.inf)


class TraceFinder:
    """Holds the last few seconds, and reports each trace once it has passed whole."""

    sample_rate = RATE_HZ
    window_s, min_window_s, patience_s = 1.0, GRAIN_S, 0.0
    merge_gap_s: float | None = None
    lag_s = BEFORE_S + STEP_S + AFTER_S

    def __init__(self, model: Model, threshold: float) -> None:
        self.score = 0.0
        self._classifier = TraceClassifier(model)
        self._least_logit = logit(threshold)
        self._begin()

    def _begin(self) -> None:
        self._windows: list[Window] = []
        self._settled_s = 0.0
        """From the first window held, as are the times of the reported traces."""
        self._reported = Traces.none()
        self._sure_ends_s, self._carried_ends_s = np.empty(0), np.empty(0)
        """Of the latest traces that begin a train, and of those that carry it on."""

    def detect(self, window: Window) -> list[Detection]:
        self._windows.append(window)
        until_s = self._settled_s + STEP_S
        if len(self._windows) < round((until_s + AFTER_S) / self.window_s):
            return []
        found = self._settle(until_s)
        dropped_s = until_s - BEFORE_S
        del self._windows[: round(dropped_s / self.window_s)]
        self._settled_s = BEFORE_S
        recent = self._reported[self._reported.anchor_s() > dropped_s]
        self._reported = replace(recent, stroke_s=recent.stroke_s - dropped_s)
        self._sure_ends_s, self._carried_ends_s = (
            ends_s[ends_s > dropped_s - TRAIN_S] - dropped_s
            for ends_s in (self._sure_ends_s, self._carried_ends_s)
        )
        return found

    def finish(self) -> list[Detection]:
        found = self._settle(np.inf) if self._windows else []
        self._begin()
        return found

    def _settle(self, until_s: float) -> list[Detection]:
        samples = np.concatenate([window.samples for window in self._windows], axis=1)
        grain = round(GRAIN_S * RATE_HZ)
        samples = samples[:, : samples.shape[1] // grain * grain]
        held_s = samples.shape[1] / RATE_HZ
        scales = spectrograms(samples)
        candidates = find_candidates(
            scales, self._settled_s - OVERLAP_S, min(until_s + OVERLAP_S, held_s)
        )
        self.score = 0.0
        if not (candidates and (traces := self._passing(self._traces(candidates, scales)))):
            return []
        traces = distinct(traces, self._reported)
        due = traces[traces.anchor_s() < until_s + OVERLAP_S / 2]
        self._reported = Traces.joined([self._reported, due])
        starts_s, ends_s = np.clip(due.span_s(), 0, held_s).tolist()
        return [self._detection(due[n], starts_s[n], ends_s[n]) for n in np.argsort(starts_s)]

    def _traces(self, candidates: Candidates, scales: Spectrograms) -> Traces:
        traces = self._classifier.traces(candidates, self._classifier.verdicts(candidates), scales)
        self.score = sigmoid(traces.logits.max())
        return traces[traces.possible]

    def _passing(self, traces: Traces) -> Traces:
        """Those that are sure by themselves, and those that follow one in a train."""
        margins, (starts_s, ends_s) = traces.logits - self._least_logit, traces.span_s()

        def follow(earlier_ends_s: Array) -> Array:
            since_s = starts_s[:, None] - earlier_ends_s
            return (margins < 0) & ((since_s > 0) & (since_s < TRAIN_S)).any(axis=1)

        credit = self._classifier.credits.train
        self._sure_ends_s = np.append(self._sure_ends_s, ends_s[margins >= 0])
        helped = follow(self._sure_ends_s)
        carrying = helped & (margins >= -NEARLY_SURE)
        self._carried_ends_s = np.append(self._carried_ends_s, ends_s[carrying])
        logits = traces.logits + np.where(helped | follow(self._carried_ends_s), credit, 0)
        return replace(traces, logits=logits)[logits >= self._least_logit]

    def _detection(self, trace: Traces, start_s: float, end_s: float) -> Detection:
        """`trace` is a single row."""
        details = {
            "dispersion_sqrt_s": round(float(trace.dispersion_sqrt_s), 1),
            "low_hz": round(float(trace.low_hz)),
            "high_hz": round(float(trace.high_hz)),
            "nose_hz": round(float(trace.nose_hz)) if trace.nose_hz < np.inf else None,
            "d0_sqrt_s": round(float(trace.d0_sqrt_s), 2),
            "travel_s": round(start_s - float(trace.stroke_s), 3),
        }
        # The nearest window's time follows any correction of the source's clock.
        nearest = min(int(start_s / self.window_s), len(self._windows) - 1)
        origin = self._windows[nearest].start - nearest * self.window_s
        return Detection(
            LABEL, sigmoid(float(trace.logits)), details, origin + start_s, origin + end_s
        )
