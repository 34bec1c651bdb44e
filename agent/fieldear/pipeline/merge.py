"""Merges detections into events, and decides when an open event is worth a revision."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from fieldear.api.blocks import Window
from fieldear.api.detector import Detector
from fieldear.api.event import Event
from fieldear.pipeline.vetting import BadDetectionError, Vetted, plain_details

FIRST_UPDATE_S = 60.0
LONGEST_UPDATE_S = 900.0
MAX_OPEN_EVENTS = 1_000


@dataclass
class _Open:
    event: Event
    update_at: float
    """A revision is due when the event's end passes this."""


class Merger:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._numbers = itertools.count(1)
        self._open: dict[tuple[str, Hashable], _Open] = {}
        self.first_update_s = FIRST_UPDATE_S

    def add(self, detections: Iterable[Vetted]) -> Iterator[Event]:
        gap_s = self._detector.merge_gap_s
        for detection in detections:
            key = detection.label, detection.track
            if gap_s is None:
                yield self._new_event(detection)
                continue
            if key in self._open and detection.start > self._open[key].event.end + gap_s:
                yield self._close(key)
            if key in self._open:
                yield from self._extend(self._open[key], detection)
            elif len(self._open) < MAX_OPEN_EVENTS:
                event = replace(self._new_event(detection), state="open")
                self._open[key] = _Open(event, event.start + self.first_update_s)
                yield event
            else:
                raise BadDetectionError(f"over {MAX_OPEN_EVENTS} events are open at once")

    def advance(self, window: Window) -> Iterator[Event]:
        """Close the events that no detection from a later window could join."""
        if not self._open:
            return
        detector = self._detector
        hop_s = 0 if window.is_image else detector.hop_s or detector.window_s
        horizon = window.start + hop_s - detector.lag_s - (detector.merge_gap_s or 0)
        # The margin keeps rounding from parting detections that exactly touch.
        for key in [key for key, held in self._open.items() if held.event.end < horizon - 1e-4]:
            yield self._close(key)

    def close_all(self) -> Iterator[Event]:
        for key in list(self._open):
            yield self._close(key)

    def _new_event(self, found: Vetted) -> Event:
        number = next(self._numbers)
        return Event(
            found.label, found.confidence, found.start, found.end, found.details, number=number
        )

    def _extend(self, held: _Open, detection: Vetted) -> Iterator[Event]:
        before = held.event
        details = plain_details(self._detector.merge(before, detection))
        event = held.event = replace(
            before,
            confidence=max(before.confidence, detection.confidence),
            start=min(before.start, detection.start),
            end=max(before.end, detection.end),
            details=detection.source_details | details,
            detections=before.detections + 1,
        )
        if event.end >= held.update_at:
            # Each wait is as long as the event so far, so a storm sends only a few revisions.
            age_s = event.end - event.start
            held.update_at = event.end + min(max(age_s, FIRST_UPDATE_S), LONGEST_UPDATE_S)
            yield event

    def _close(self, key: tuple[str, Hashable]) -> Event:
        return replace(self._open.pop(key).event, state="closed")
