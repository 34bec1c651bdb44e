"""Turns what the user points at into Examples that are readable, distinct and grouped."""

import functools
import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError, RecordingError
from fieldear.api.reader import Recording
from fieldear.pipeline.pipeline import RATE_TOLERANCE
from fieldear.training.excerpt import excerpt
from fieldear.training.groups import join
from fieldear.training.listing import Listed, Tie, read_folders
from fieldear.training.manifest import Selection, manifest_in, read_manifest
from fieldear.training.trainer import Example, Trainer


@dataclass(frozen=True)
class Dataset:
    examples: Sequence[Example]
    """Each recording's `duration_s` is as measured, without its gaps."""
    left_out: Sequence[str] = ()
    """Each file that could not be used, and why."""
    recognised: bool = False
    """It is a published set that the trainer knows."""


def load_dataset(trainer: Trainer, path: Path, selection: Selection) -> Dataset:
    if not path.exists():
        raise FieldearError(f"{path}: no such file or folder")
    manifest = manifest_in(path) if path.is_dir() else path
    known = None if manifest and path.is_dir() else trainer.recognise(path)
    if manifest and known is None:
        return open_listed(trainer, read_manifest(manifest, selection))
    if selection.columns:
        raise FieldearError(
            f"--group-by, --label-column and --where name a manifest's columns, and {path} has "
            "no manifest.csv"
        )
    if known is None:
        return open_listed(trainer, read_folders(path))
    gathering = _Gathering(trainer)
    for example in trainer.job.track(known, "Reading"):
        gathering.add(example, [("group", example.group)])
    return replace(gathering.dataset(), recognised=True)


def open_listed(trainer: Trainer, listed: Sequence[Listed]) -> Dataset:
    gathering = _Gathering(trainer)
    for each in trainer.job.track(listed, "Reading"):
        try:
            recording = each.open(gathering.detector)
        except RecordingError as error:
            gathering.left_out.append(str(error))
            continue
        group = each.ties[0][1] if each.ties else str(each.files.paths[0])
        example = Example(recording, each.label, group, each.columns)
        gathering.add(example, each.ties, part=(each.stretch_s, each.event_s))
    return gathering.dataset()


def has_model_in_use(trainer: Trainer) -> bool:
    """A detector may ship no model, and refuse to start until it has been trained."""
    try:
        trainer.load(None)
    except FieldearError:
        if trainer.job.settings.get("model"):
            raise
        return False
    return True


def specimen(trainer: Trainer) -> Detector:
    """An instance to ask about windows and rates, even of a detector that has no model yet."""
    return trainer.load(None) if has_model_in_use(trainer) else object.__new__(trainer.detector)


class _Gathering:
    def __init__(self, trainer: Trainer) -> None:
        self.detector = specimen(trainer)
        self.left_out: list[str] = []
        self._trainer = trainer
        self._can_run = has_model_in_use(trainer)
        self._shortest_s = max(trainer.shortest_s, self.detector.window_s)
        self._examples: list[Example] = []
        self._ties: list[list[Hashable]] = []
        self._originals: dict[Hashable, Example] = {}
        self._digest = functools.cache(_digest)

    def add(self, example: Example, ties: Iterable[Tie], part: Hashable = None) -> None:
        try:
            duration_s = _measure(example.recording, self.detector, self._shortest_s)
            self._try_beginning(example)
        except RecordingError as error:
            self.left_out.append(str(error))
            return
        example = replace(example, recording=replace(example.recording, duration_s=duration_s))
        digests = tuple(self._digest(path) for path in example.recording.paths)
        key = digests, part, example.recording.start, duration_s
        original = self._originals.setdefault(key, example)
        self._refuse_contradiction(original, example)
        # A copy is not used, but it still binds its group to the original's.
        self._examples.append(original if _is_copy(original, example) else example)
        self._ties.append([*ties, *digests])

    def dataset(self) -> Dataset:
        if not self._examples:
            raise FieldearError(f"none of the recordings can be used. {self.left_out[0]}")
        groups = join([each.group for each in self._examples], self._ties)
        distinct: Mapping[Example, str] = dict(zip(self._examples, groups, strict=True))
        examples = [replace(each, group=group) for each, group in distinct.items()]
        return Dataset(examples, list(dict.fromkeys(self.left_out)))

    def _try_beginning(self, example: Example) -> None:
        """Only the detector knows what else it needs, such as an array's geometry."""
        beginning = excerpt(example.recording, 0, 2 * self._shortest_s)
        try:
            if self._can_run:
                self._trainer.predict(replace(example, recording=beginning), None)
        except FieldearError as error:
            raise RecordingError(f"{example.recording.paths[0]}: {error}") from error

    def _refuse_contradiction(self, one: Example, other: Example) -> None:
        if self._trainer.expected(one.label) != self._trainer.expected(other.label):
            raise FieldearError(
                f"one recording has two labels: {one.recording.paths[0]} is '{one.label}' and "
                f"{other.recording.paths[0]} is '{other.label}'. Remove one, or give each its "
                "start_s and end_s in a manifest"
            )


def _is_copy(original: Example, example: Example) -> bool:
    """Rows that differ may each say something of one file, such as the times of two onsets."""
    same_file = original.recording.paths == example.recording.paths
    return not same_file or original.columns == example.columns


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _measure(recording: Recording, detector: Detector, shortest_s: float) -> float:
    """Read it all, so that no damaged or unsuitable file stops the work hours later."""
    needed_hz = detector.min_sample_rate or detector.sample_rate or 0
    total_s, frame_times, problem = 0.0, [], ""
    for block in recording.blocks():
        if block.is_image != (detector.takes == "image"):
            problem = f"the {detector.name} detector takes {detector.takes}s"
        elif block.is_image:
            frame_times.append(block.start)
        elif block.rate_hz < needed_hz * (1 - RATE_TOLERANCE):
            problem = f"its rate of {block.rate_hz:g} Hz is below the {needed_hz:g} Hz needed"
        if problem:
            raise RecordingError(f"{recording.paths[0]}: {problem}")
        total_s += block.duration_s
    if len(frame_times) > 1:
        return float(np.median(np.diff(frame_times))) * len(frame_times)
    if round(total_s, 6) < shortest_s:
        needed = "a sequence of images" if frame_times else f"{shortest_s:g} s"
        raise RecordingError(f"{recording.paths[0]}: too short: the detector needs {needed}")
    return total_s
