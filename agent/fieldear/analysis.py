"""Finds the events in one recording, with no broker or store."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fieldear.api.blocks import Block
from fieldear.api.detector import Detector
from fieldear.api.errors import RecordingError, explain
from fieldear.api.event import Event
from fieldear.api.reader import Recording
from fieldear.messages import iso
from fieldear.pipeline.pipeline import Pipeline, closed_events


@dataclass(frozen=True)
class Analysis:
    events: list[Event]
    problem: str | None
    """Why the recording was not analysed to its end. The events up to there stand."""


def analyse(
    detector: Detector,
    recording: Recording,
    on_progress: Callable[[float], None] = lambda done_s: None,
) -> Analysis:
    pipeline = Pipeline(detector)
    events: list[Event] = []
    problem = None

    def readable_blocks() -> Iterator[Block]:
        nonlocal problem
        try:
            for block in recording.blocks():
                yield block
                on_progress(block.end - (recording.start or 0))
        except RecordingError as error:
            problem = str(error)

    try:
        # A plugin's own printing must not get among the results.
        with contextlib.redirect_stdout(sys.stderr):
            events.extend(closed_events(pipeline, readable_blocks()))
    except Exception as error:
        problem = f"{recording.paths[0]}: {explain(error)}"
    if not problem and not pipeline.windows:
        problem = (
            f"{recording.paths[0]}: too short: the {detector.name} detector needs "
            f"{detector.window_s:g} s without a gap"
        )
    return Analysis(sorted(events, key=lambda event: event.start), problem)


def event_row(event: Event, detector: Detector, recording: Recording) -> dict[str, Any]:
    """An event as `analyze --json` prints it."""
    origin = recording.start
    times = {} if origin is None else {"start": iso(event.start), "end": iso(event.end)}
    return {
        "file": str(recording.paths[0]),
        "detector": detector.name,
        "label": event.label,
        "confidence": round(event.confidence, 4),
        "start_s": round(event.start - (origin or 0), 4),
        "end_s": round(event.end - (origin or 0), 4),
        **times,
        "model": detector.model_id,
        "details": event.details,
    }
