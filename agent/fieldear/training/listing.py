"""Labelled files that are not yet opened, and the layout with a folder for each label."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError
from fieldear.api.reader import Recording
from fieldear.recordings import FileGroup, open_recordings
from fieldear.training.excerpt import excerpt

Tie = tuple[str, str]
"""A column and a value. Recordings that share one stay on one side of every split."""


@dataclass(frozen=True)
class Listed:
    files: FileGroup
    label: str
    ties: Sequence[Tie] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    stretch_s: tuple[float, float] = (0, math.inf)
    """The part of the recording to use."""
    event_s: tuple[float, float] | None = None
    """If given, the part is what a station would have kept of this event."""

    def open(self, detector: Detector) -> Recording:
        start_s, end_s = self.stretch_s
        if self.event_s:
            first_s, last_s = self.event_s
            last_s = first_s + detector.clip_s if last_s == math.inf else last_s
            start_s = max(start_s, first_s - detector.lead_in_s)
            end_s = min(end_s, last_s + detector.window_s + detector.lag_s)
        return excerpt(self.files.open(), start_s, end_s)


def plain(text: str) -> str:
    """As a manifest's keywords are compared: `Hail.` and `HAIL` are both `hail`."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()).removesuffix(".")


def read_folders(root: Path) -> list[Listed]:
    """`LABEL/FILE`, or `LABEL/GROUP/FILE` for recordings that belong together."""
    listed = []
    for folder in sorted(root.glob("[!._]*/")):
        for files in open_recordings([folder]):
            if files.reader:
                below = files.paths[0].relative_to(folder).parts
                ties = [("folder", plain(below[0]))] if len(below) > 1 else []
                listed.append(Listed(files, plain(folder.name), ties))
    if not listed:
        raise FieldearError(
            f"{root} holds no labelled recordings: put them in a folder for each label "
            "(`background` for those with nothing to find), or list them in a manifest.csv"
        )
    return listed
