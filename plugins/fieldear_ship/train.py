"""`fieldear train ship`."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from fieldear import Array, Detector, FieldearError
from fieldear.toolkit.model import ModelCard, save_model
from fieldear.training import BACKGROUND, Example, Job, Table, Trainer
from fieldear_ship import levels, paper
from fieldear_ship.detector import FEATURES, SHIPPED, ShipDetector
from fieldear_ship.lofar import WINDOW, WINDOW_S
from fieldear_ship.training import augment, datasets, rows, sonar
from fieldear_ship.training.graph import Graph
from fieldear_ship.training.rows import Origin, Rows
from fieldear_ship.windows import stretches

NOT_VESSELS = frozenset(
    [
        "ambient",
        "background",
        "biological_soundscape",
        "e",
        "fish",
        "marine_mammal",
        "no",
        "no_vessel",
        "noise",
        "none",
        "other",
        "other_anthropogenic",
        "rain",
        "snapping_shrimp",
        "wind",
        "wind_waves",
    ]
)
STRETCH_S = 5.0
"""A little more than a window, which leaves room to shift it and to change its speed."""
MAX_STRETCHES = 32
"""Of one recording, evenly spread."""
PASSAGE_DB = 12.0
"""In a vessel's recording, what is this far below the loudest part may hold no vessel."""
PAPER_SIMULATED = 40
PUBLIC_SOURCES = ["NOAA and U.S. Navy SanctSound", "US National Park Service, Glacier Bay"]
SIMULATED = "simulated sounds"


class ShipTrainer(Trainer):
    def __init__(self, detector: type[Detector], job: Job) -> None:
        super().__init__(detector, job)
        self._settings = ShipDetector.Settings.parse(job.settings)
        # Folds share their examples, so each is measured once.
        self._rows = functools.cache(self._measure)
        self._descriptions = functools.cache(self._describe)

    def expected(self, label: str) -> str:
        plain = label.strip().lower().replace(" ", "_").replace("-", "_")
        if plain in ("yes", "vessel", "vessel_mixed"):
            return datasets.VESSEL
        return BACKGROUND if plain in NOT_VESSELS else label

    def recognise(self, path: Path) -> list[Example] | None:
        return (datasets.shipsear(path) or datasets.deepship(path)) if path.is_dir() else None

    def fit(self, examples: Sequence[Example], out: Path) -> None:
        sources = [f"{len(examples)} recordings of the owner's", SIMULATED]
        if self._settings.method == "paper":
            self._save(self._paper_model(examples), examples, sources, out)
            return
        own, earlier = self._all_rows(examples), Rows.kept_in(SHIPPED["sonar"])
        if earlier.shares_a_recording_with(own):
            # The rest of that set may be what the new model is about to be tested on.
            earlier = earlier.where(earlier.origins == Origin.SIMULATED)
        else:
            sources += PUBLIC_SOURCES
        self._save(self._sonar_model(Graph(), examples, [own, earlier]), examples, sources, out)

    def rebuild(self, data: Path | None, out: Path) -> None:
        examples = datasets.public_recordings(data)
        if self._settings.method == "paper":
            model = self._paper_model(examples)
        else:
            graph = Graph()
            everything = Rows.joined([self._all_rows(examples), rows.from_simulator(self.job)])
            everything.keep_in(graph)
            model = self._sonar_model(graph, examples, [everything])
        self._save(model, examples, [*PUBLIC_SOURCES, SIMULATED], out)

    def paper_protocol(self, examples: Sequence[Example]) -> list[Table]:
        raise NotImplementedError

    def _sonar_model(
        self, graph: Graph, examples: Sequence[Example], sets: Sequence[Rows]
    ) -> onnx.ModelProto:
        seed, labels = self.job.seed, self._labels(examples)
        vessel = sonar.add_presence(graph, sets, seed)
        vessels = [each for each in examples if self.expected(each.label) != BACKGROUND]
        if len(labels) == 1:
            return graph.model(sets[0].vectors.shape[1:], vessel, graph.constant([[1]]))
        table = self._table(vessels, [self._rows(each).vectors for each in vessels], labels)
        return graph.model(table[0].shape[1:], vessel, sonar.add_classes(graph, *table, seed))

    def _paper_model(self, examples: Sequence[Example]) -> onnx.ModelProto:
        from fieldear_ship.training import bilstm

        if all(self.expected(each.label) == BACKGROUND for each in examples):
            raise FieldearError("the paper's method needs recordings of vessels too")
        described = [self._descriptions(each) for each in self.job.track(examples, "Decomposing")]
        labels = [BACKGROUND, *self._labels(examples)]
        values, classes, groups = self._table(examples, described, labels)
        # The paper has no class for anything else, which a station needs.
        values = np.concatenate([values, self._simulated_descriptions])
        classes = np.pad(classes, (0, PAPER_SIMULATED))
        groups = np.append(groups, [f"simulated {n}" for n in range(PAPER_SIMULATED)])
        screen = bilstm.choose_screen(values, classes, groups, self.job.seed)
        return bilstm.export(bilstm.fit(bilstm.pairs(values, screen), classes, self.job), screen)

    def _save(
        self, model: onnx.ModelProto, examples: Sequence[Example], sources: list[str], out: Path
    ) -> None:
        method = self._settings.method or "sonar"
        card = ModelCard(
            detector=ShipDetector.name,
            method=method,
            labels=self._labels(examples),
            features=FEATURES[method],
            trained_on=sources,
        )
        save_model(model, card, out)

    def _labels(self, examples: Sequence[Example]) -> list[str]:
        labels = {self.expected(each.label) for each in examples} - {BACKGROUND}
        return sorted(labels) or [datasets.VESSEL]

    def _table(
        self, examples: Sequence[Example], values: Sequence[Array], labels: list[str]
    ) -> tuple[Array, Array, Array]:
        """Each example's rows in one array, with the number of their label and their group."""
        counts = [len(each) for each in values]
        classes = np.repeat([labels.index(self.expected(each.label)) for each in examples], counts)
        return np.concatenate(values), classes, np.repeat([each.group for each in examples], counts)

    def _all_rows(self, examples: Sequence[Example]) -> Rows:
        return Rows.joined([self._rows(each) for each in self.job.track(examples, "Measuring")])

    def _measure(self, example: Example) -> Rows:
        is_vessel = self.expected(example.label) != BACKGROUND
        return rows.from_recording(self._stretches(example), is_vessel, self.job.seed)

    def _describe(self, example: Example) -> Array:
        return np.array([paper.describe(each[:WINDOW]) for each in self._stretches(example)])

    @functools.cached_property
    def _simulated_descriptions(self) -> Array:
        rng = np.random.default_rng(self.job.seed)
        sounds = (augment.simulated_background(rng) for _ in range(PAPER_SIMULATED))
        return np.array([paper.describe(sound) for sound in sounds])

    def _stretches(self, example: Example) -> list[Array]:
        kept: list[Array] = []
        every = 1
        found = stretches(example.recording.blocks(), self._settings.channel, STRETCH_S, STRETCH_S)
        for number, (_, samples) in enumerate(found):
            if number % every == 0:
                kept.append(samples)
            if len(kept) > MAX_STRETCHES:
                kept, every = kept[::2], 2 * every
        if not kept:
            raise FieldearError(
                f"{example.recording.paths[0]} has no {WINDOW_S:g} s of unbroken sound"
            )
        if self.expected(example.label) == BACKGROUND:
            return kept
        levels_db = np.array([levels.levels_db(each)[0] for each in kept])
        return [kept[index] for index in np.flatnonzero(levels_db > levels_db.max() - PASSAGE_DB)]
