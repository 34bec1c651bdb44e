"""Labelled recordings as tables. Folds share their recordings, so each is measured only once."""

import functools
from collections.abc import Sequence

import numpy as np

from fieldear import Array, FieldearError
from fieldear.training import BACKGROUND, Example, Job
from fieldear_ship import levels, paper
from fieldear_ship.lofar import WINDOW, WINDOW_S
from fieldear_ship.training.rows import Rows, from_recording
from fieldear_ship.windows import stretches

VESSEL = "vessel"
OTHER_NAMES = {
    VESSEL: "vessel vessel_mixed yes",
    BACKGROUND: "ambient background biological_soundscape e fish marine_mammal no no_vessel noise "
    "none other other_anthropogenic rain snapping_shrimp wind wind_waves",
}
STRETCH_S = 5.0
"""A little more than a window, which leaves room to shift it and to change its speed."""
MAX_STRETCHES = 32
"""Of one recording, evenly spread."""
PASSAGE_DB = 12.0
"""In a vessel's recording, what is this far below the loudest part may hold no vessel."""


def meaning(label: str) -> str:
    """`vessel` or `background` for their other names. Anything else is a class of vessel."""
    plain = label.strip().lower().replace(" ", "_").replace("-", "_")
    return next((name for name, others in OTHER_NAMES.items() if plain in others.split()), label)


def is_vessel(example: Example) -> bool:
    return meaning(example.label) != BACKGROUND


def vessel_labels(examples: Sequence[Example]) -> list[str]:
    return sorted({meaning(each.label) for each in examples} - {BACKGROUND})


def table(
    examples: Sequence[Example], values: Sequence[Array], labels: Sequence[str]
) -> tuple[Array, Array, Array]:
    """Each example's rows in one array, with the number of their label, and their group."""
    counts = [len(each) for each in values]
    classes = np.repeat([labels.index(meaning(each.label)) for each in examples], counts)
    return np.concatenate(values), classes, np.repeat([each.group for each in examples], counts)


class Corpus:
    def __init__(self, job: Job, channel: int | None) -> None:
        self._job = job
        self._channel = channel
        self._rows = functools.cache(self._measure)
        self._descriptions = functools.cache(self._describe)

    def rows(self, examples: Sequence[Example]) -> list[Rows]:
        """For the default method."""
        return [self._rows(each) for each in self._job.track(examples, "Measuring")]

    def descriptions(self, examples: Sequence[Example]) -> list[Array]:
        """For the paper's."""
        return [self._descriptions(each) for each in self._job.track(examples, "Decomposing")]

    def stretches(self, example: Example) -> list[Array]:
        kept: list[Array] = []
        every = 1
        found = stretches(example.recording.blocks(), self._channel, STRETCH_S, STRETCH_S)
        for number, (_, samples) in enumerate(found):
            if number % every == 0:
                kept.append(samples)
            if len(kept) > MAX_STRETCHES:
                kept, every = kept[::2], 2 * every
        if not kept:
            raise FieldearError(
                f"{example.recording.paths[0]} has no {WINDOW_S:g} s of unbroken sound, which "
                "the ship detector needs: leave it out"
            )
        if not is_vessel(example):
            return kept
        levels_db = np.array([levels.levels_db(each)[0] for each in kept])
        return [kept[index] for index in np.flatnonzero(levels_db > levels_db.max() - PASSAGE_DB)]

    def _measure(self, example: Example) -> Rows:
        return from_recording(self.stretches(example), is_vessel(example), self._job.seed)

    def _describe(self, example: Example) -> Array:
        return np.array([paper.describe(each[:WINDOW]) for each in self.stretches(example)])
