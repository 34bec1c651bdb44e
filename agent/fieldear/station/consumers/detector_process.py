"""A detector's own process."""

import math
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from fieldear.api.blocks import Block
from fieldear.api.detector import Detector
from fieldear.api.event import Event
from fieldear.pipeline.learner import Learner, Note
from fieldear.pipeline.memory import Memory
from fieldear.pipeline.vetting import remarks
from fieldear.runtime.heap import release_free_memory
from fieldear.runtime.plan import Spec
from fieldear.station.clips import Framing
from fieldear.toolkit.model import ModelDetector

TICK_EVERY_S = 0.2
TICK = "tick"
"""Sent between windows, so that a long block is not taken for a hang."""
FINISH, REMEMBER = "finish", "remember"
CHORES_EVERY_S = 0.9
"""Asking for remarks, and giving back the memory of the last windows' arithmetic."""


class Traits(NamedTuple):
    framing: Framing = Framing()
    verdict_s: float = 0
    """The longest that unbroken input can go without a verdict."""
    model: Path | None = None
    screens: bool = False


class Feed(NamedTuple):
    block: Block
    learning: bool


class Remarks(NamedTuple):
    notices: Sequence[str] = ()
    faults: Sequence[str] = ()
    learnt: Sequence[str] = ()


class ModelInUse(NamedTuple):
    """Sent at the start, and whenever the detector changes to another."""

    id: str | None


class Done(NamedTuple):
    """The answer to a block, after its events."""

    windows: int
    verdicts: int
    due: float
    """The stream time at which it next wants samples."""
    score: float | None
    threshold: float | None
    remarks: Remarks | None
    """Now and then."""
    notes: list[Note]
    private: list[tuple[float, float]]
    screened_until: float


def run_detector(connection: Connection, spec: Spec, memory: Memory | None) -> None:
    heard_at = chores_at = -math.inf
    peak: float | None = None
    model_id: str | None = None
    private: list[tuple[float, float]] = []

    def on_window() -> None:
        nonlocal heard_at, peak
        if (score := _finite(pipeline.detector.score)) is not None:
            peak = score if peak is None else max(peak, score)
        if time.monotonic() - heard_at > TICK_EVERY_S:
            heard_at = time.monotonic()
            connection.send(TICK)

    def send(answer: Event | Done) -> None:
        nonlocal model_id
        if pipeline.detector.model_id != model_id:
            model_id = pipeline.detector.model_id
            connection.send(ModelInUse(model_id and str(model_id)[:100]))
        connection.send(answer)

    def done() -> Done:
        nonlocal chores_at
        detector, notes = pipeline.detector, pipeline.take_notes()
        if has_chores := time.monotonic() - chores_at > CHORES_EVERY_S:
            chores_at = time.monotonic()
            release_free_memory()
        said = _remarks(detector) if has_chores or notes else None
        due, threshold = pipeline.next_window_at + detector.patience_s, _finite(detector.threshold)
        counts, screened = (pipeline.windows, pipeline.verdicts), (private, pipeline.screened_until)
        return Done(*counts, due, peak, threshold, said, notes, *screened)

    pipeline = Learner(spec.build, memory, on_window)
    pipeline.on_private = lambda start, end: private.append((start, end))
    connection.send(_traits(pipeline.detector))
    while True:
        send(done())
        private.clear()
        message = connection.recv()
        heard_at, peak = time.monotonic(), None
        if message == REMEMBER:
            pipeline.note()
            continue
        if message != FINISH:
            pipeline.detector.learning = message.learning
        for event in pipeline.finish() if message == FINISH else pipeline.feed(message.block):
            send(event)


def _traits(detector: Detector) -> Traits:
    reach_s, merge_gap_s = detector.lag_s + detector.window_s, detector.merge_gap_s or 0
    return Traits(
        Framing(*map(float, (detector.lead_in_s, detector.clip_s, reach_s, merge_gap_s))),
        float(max(detector.verdict_s or 0, detector.window_s, detector.hop_s or 0)),
        _model_file(detector),
        bool(detector.screens),
    )


def _model_file(detector: Detector) -> Path | None:
    if isinstance(detector, ModelDetector):
        return detector.model.path
    path = getattr(detector.settings, "model", None)
    return path if isinstance(path, Path) and path.is_file() else None


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _remarks(detector: Detector) -> Remarks:
    return Remarks(*map(remarks, (detector.notices(), detector.faults(), detector.learnt())))
