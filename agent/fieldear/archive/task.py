"""The unit of work: one detector on a recording, or on some files of a deployment.

It gives the same result wherever it runs.
"""

import bisect
import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fieldear.api.blocks import Block
from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError, RecordingError, explain
from fieldear.api.event import Event
from fieldear.api.reader import Recording
from fieldear.pipeline.memory import Memory
from fieldear.pipeline.message import iso
from fieldear.pipeline.pipeline import Pipeline
from fieldear.recordings import FileGroup, Part
from fieldear.registry import DroppedIn, Registry, installed
from fieldear.runtime.heap import keep_freed_memory
from fieldear.toolkit.playback import excerpt, shifted, with_meta
from fieldear.toolkit.stamp import MEMORY

Row = dict[str, Any]
"""An event as `analyze --json` prints it."""

ROUNDING_S = 1e-4


@dataclass(frozen=True)
class Method:
    """What is done to every recording. It can be pickled, and brings the user's plugin files."""

    detector: str
    settings: dict[str, Any]
    """With absolute paths."""
    sample_rate: float | None = None
    plugin_files: tuple[DroppedIn, ...] = ()
    memory: Memory | None = None
    recalls_clips: bool = True
    """Without a `memory`, a station's clip is judged with the one that it carries."""

    def as_heard(self, blocks: Iterable[Block]) -> Iterable[Block]:
        return blocks if self.recalls_clips else with_meta(blocks, {MEMORY: None})

    def make_detector(self) -> Detector:
        kind = _registry(self.plugin_files).find("detector", self.detector)
        detector = kind(kind.Settings.parse(self.settings))
        detector.learning = False
        return detector


@dataclass(frozen=True)
class Task:
    method: Method
    reader: str | None
    parts: tuple[Part, ...]
    """They follow each other with no gap. They have no reader, which may not pickle."""
    own: range = range(1)
    """Which of them it answers for. The detector warms up on those before, and the events that
    are still open at the end go on into those after."""
    skip_s: float = 0
    """Of the first part."""
    folder: Path = field(default_factory=Path.cwd)

    @property
    def paths(self) -> list[Path]:
        return [path for part in self.parts for path in part.files.paths]

    @property
    def name(self) -> str:
        return FileGroup([p for at in self.own for p in self.parts[at].files.paths], None).name

    def files(self, at: int) -> FileGroup:
        """Those of one part, as this process can open them."""
        registry, files = _registry(self.method.plugin_files), self.parts[at].files
        reader = registry.find("reader", self.reader)() if self.reader else None
        here = self.folder == Path.cwd()
        paths = [path if here else self.folder / path for path in files.paths]
        return replace(files, paths=paths, reader=reader)


@dataclass
class Reading:
    """What came of one of a task's own parts."""

    dated_by: str = ""
    is_dated: bool = False
    zone_assumed: bool = False
    length_s: float = 0
    """From its first sample to its last."""
    rate_hz: float = 0
    analysed_s: float = 0
    frames: int = 0
    gaps: int = 0
    damage: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each damaged file, its first fault and the number of them."""

    def note_damage(self, path: Path, problem: str) -> None:
        first, count = self.damage.get(str(path), (problem, 0))
        self.damage[str(path)] = first, count + 1


@dataclass
class Outcome:
    rows: list[Row] = field(default_factory=list)
    """The warm-up's events are among them. Each `file` is an index into the task's parts."""
    readings: list[Reading] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why files were not analysed to their end. The events up to there stand."""
    remarks: list[str] = field(default_factory=list)
    is_other_kind: bool = False
    """The problem is only that it holds pictures and the detector takes sound, or the reverse."""


def run_task(task: Task, on_progress: Callable[[float], None] = lambda share: None) -> Outcome:
    keep_freed_memory()
    outcome = Outcome()
    try:
        # A plugin's own printing must not get among the results.
        with contextlib.redirect_stdout(sys.stderr):
            _Analysis(task, outcome, on_progress).run()
    except Exception as error:
        outcome.problems.append(f"{task.name}: {explain(error)}")
        for reading in outcome.readings:
            reading.analysed_s = reading.frames = 0
    outcome.rows.sort(key=lambda row: (row["file"], row["start_s"]))
    return outcome


class _Analysis:
    """The detector hears the parts as one stream, on a clock that counts their samples.

    Its events are then timed by the files that they begin and end in.
    """

    def __init__(self, task: Task, outcome: Outcome, on_progress: Callable[[float], None]) -> None:
        self._task, self._outcome, self._on_progress = task, outcome, on_progress
        self._detector = task.method.make_detector()
        least_s = self._detector.min_window_s
        self._shortest_s = self._detector.window_s if least_s is None else least_s
        self._begins: list[float] = []
        """When each part so far begins, on the stream's clock..."""
        self._starts: list[float | None] = []
        """...and by its own."""
        self._own_from, self._own_to = -math.inf, math.inf
        self._open: dict[int, Event] = {}

    def run(self) -> None:
        detector, outcome = self._detector, self._outcome
        pipeline = Pipeline(detector, memory=self._task.method.memory)
        undecided_s = detector.lag_s + 2 * max(detector.window_s, detector.hop_s or 0)
        for block in self._task.method.as_heard(self._stream()):
            outcome.is_other_kind = block.is_image != (detector.takes == "image")
            self._note(pipeline.feed(block))
            if block.end > self._own_to + undecided_s and not self._awaits_an_end():
                break
        self._note(pipeline.finish())
        outcome.remarks = [*detector.faults(), *pipeline.notices, *detector.notices()]
        if not outcome.problems and not pipeline.windows:
            needed = f"the {detector.name} detector needs {self._shortest_s:g} s without a gap"
            raise FieldearError(f"too short: {needed}")

    def _awaits_an_end(self) -> bool:
        return any(self._own_from <= event.start < self._own_to for event in self._open.values())

    def _note(self, events: Iterator[Event]) -> None:
        for event in events:
            self._open[event.number] = event
            if event.state == "closed":
                del self._open[event.number]
                if event.start < self._own_to:
                    self._outcome.rows.append(self._row(event))

    def _stream(self) -> Iterator[Block]:
        task, begin = self._task, None
        for at, part in enumerate(task.parts):
            reading, is_own = Reading(), at in task.own
            if is_own:
                self._outcome.readings.append(reading)
            self._begins.append(begin := part.start if begin is None else begin)
            self._starts.append(part.start)
            if at and at == task.own.start:
                self._own_from = begin - ROUNDING_S
            if at == task.own.stop:
                self._own_to = begin - ROUNDING_S
            try:
                yield from self._blocks(at, reading)
            except RecordingError as error:
                if is_own:
                    self._outcome.problems.append(str(error))
            begin = self._begins[at] + part.duration_s

    def _blocks(self, at: int, reading: Reading) -> Iterator[Block]:
        task = self._task
        recording = task.files(at).open(task.method.sample_rate, reading.note_damage)
        reading.dated_by, reading.zone_assumed = recording.dated_by, recording.zone_assumed
        reading.is_dated, self._starts[at] = recording.start is not None, recording.start
        origin = recording.start or 0
        if at == 0:
            self._begins[0] = origin
        if at == 0 and task.skip_s:
            blocks = excerpt(recording.blocks_from(task.skip_s), origin + task.skip_s, math.inf)
        else:
            blocks = self._counted(recording, reading, at)
        return shifted(blocks, self._begins[at] - origin)

    def _counted(self, recording: Recording, reading: Reading, at: int) -> Iterator[Block]:
        """A stretch between two gaps counts as analysed only if a window fits in it."""
        own, last = self._task.own, None
        stretch_s = math.inf if at else 0
        for block in recording.blocks():
            yield block
            if last and not block.continues(last):
                reading.gaps += 1
                reading.analysed_s -= stretch_s if stretch_s < self._shortest_s else 0
                stretch_s = 0
            stretch_s += block.duration_s
            reading.analysed_s += block.duration_s
            reading.frames += block.is_image
            reading.length_s, reading.rate_hz = block.end - (recording.start or 0), block.rate_hz
            if recording.duration_s and at in own:
                share = reading.length_s / recording.duration_s
                self._on_progress((at - own.start + share) / len(own))
            last = block

    def _row(self, event: Event) -> Row:
        first = max(0, bisect.bisect(self._begins, event.start + ROUNDING_S) - 1)
        last = max(first, bisect.bisect(self._begins, event.end - ROUNDING_S) - 1)
        start_s, end_s = event.start - self._begins[first], event.end - self._begins[first]
        times = {}
        if (start := self._starts[first]) is not None:
            end = (self._starts[last] or 0) + event.end - self._begins[last]
            times = {"start": iso(start + start_s), "end": iso(max(end, start + start_s))}
        return {
            "file": first,
            "detector": self._detector.name,
            "label": event.label,
            "confidence": round(event.confidence, 4),
            "start_s": round(start_s, 4) or 0.0,  # Never -0.0.
            "end_s": round(end_s, 4),
            **times,
            "model": self._detector.model_id,
            "details": event.details,
        }


@functools.lru_cache(maxsize=1)
def _registry(plugin_files: tuple[DroppedIn, ...]) -> Registry:
    return Registry.of([*installed(), *plugin_files])
