"""Merges detections into events."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from fieldear.api.blocks import Window
from fieldear.api.detector import Detector
from fieldear.api.event import Event
from fieldear.pipeline.vetting import BadDetectionError, Vetted, plain_details

MAX_OPEN_EVENTS = 1_000
_MARGIN_S = 1e-3
"""Keeps rounding and drift from parting detections that exactly touch."""


class Merger:
    """Yields an event as it opens, each time it grows, and as it closes."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._numbers = itertools.count(1)
        self._open: dict[tuple[str, Hashable], Event] = {}

    def add(self, detections: Iterable[Vetted]) -> Iterator[Event]:
        gap_s = self._detector.merge_gap_s
        for detection in detections:
            key = detection.label, detection.track
            if gap_s is None:
                yield self._new_event(detection)
                continue
            if key in self._open and detection.start > self._open[key].end + gap_s + _MARGIN_S:
                yield self._close(key)
            if key in self._open:
                self._open[key] = self._extended(self._open[key], detection)
            elif len(self._open) < MAX_OPEN_EVENTS:
                self._open[key] = replace(self._new_event(detection), state="open")
            else:
                raise BadDetectionError(f"over {MAX_OPEN_EVENTS} events are open at once")
            yield self._open[key]

    def advance(self, window: Window) -> Iterator[Event]:
        """Close the events that no detection from a later window could join."""
        if not self._open:
            return
        detector = self._detector
        hop_s = 0 if window.is_image else detector.hop_s or detector.window_s
        horizon = window.start + hop_s - detector.lag_s - (detector.merge_gap_s or 0) - _MARGIN_S
        for key in [key for key, event in self._open.items() if event.end < horizon]:
            yield self._close(key)

    def close_all(self) -> Iterator[Event]:
        for key in list(self._open):
            yield self._close(key)

    def _new_event(self, found: Vetted) -> Event:
        number = next(self._numbers)
        return Event(
            found.label, found.confidence, found.start, found.end, found.details, number=number
        )

    def _extended(self, event: Event, detection: Vetted) -> Event:
        details = plain_details(self._detector.merge(event, detection))
        return replace(
            event,
            confidence=max(event.confidence, detection.confidence),
            start=min(event.start, detection.start),
            end=max(event.end, detection.end),
            details=detection.source_details | details,
            detections=event.detections + 1,
        )

    def _close(self, key: tuple[str, Hashable]) -> Event:
        return replace(self._open.pop(key), state="closed")
