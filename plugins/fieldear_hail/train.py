"""`fieldear train hail`: teaches the default method on site, or fits the paper's."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from sklearn.ensemble import ExtraTreesClassifier

from fieldear import Array, Block, Detector
from fieldear.toolkit.model import ModelCard, save_model
from fieldear.training import BACKGROUND, Example, Job, Table, Trainer
from fieldear_hail import corpus, features, generic, graphs, impacts, paper, texture
from fieldear_hail.cutting import Cutter
from fieldear_hail.judge import SHIPPED, Judge
from fieldear_hail.paper import Clips

REFERENCE_WINDOWS = 1_200
MOST_WINDOWS = 40
"""From each recording."""
ALREADY_SILENT = 0.1
LEAD_IN_DB = 8.0
"""In a recording of hail, a window this much weaker than its strongest may hold only rain."""
HAIL, NEITHER, FALSE_ALARM = "hail", "neither", "false alarm"


class HailTrainer(Trainer):
    shortest_s = texture.WINDOW_S

    def __init__(self, detector: type[Detector], job: Job) -> None:
        super().__init__(detector, job)
        settings = detector.Settings.parse(job.settings).model_dump()
        self._in_use = Judge(settings["model"]) if settings["model"] else None
        self._method = job.settings.get(
            "method", self._in_use.method if self._in_use else "impacts"
        )
        self._windows = functools.cache(self._judged_windows)
        self._clips = functools.cache(_paper_clips)

    def expected(self, label: str) -> str:
        return "hail" if _class_of(label) == "hail" else BACKGROUND

    def fit(self, examples: Sequence[Example], out: Path) -> None:
        if self._method == "paper":
            self._fit_paper(examples, out)
        else:
            self._teach(examples, out)

    def paper_protocol(self, examples: Sequence[Example]) -> list[Table]:
        return paper.protocol(self._all_clips(examples), self.job)

    def rebuild(self, data: Path | None, out: Path) -> None:
        rng = np.random.default_rng(self.job.seed)
        if self._method == "paper":
            parts = [paper.simulated("hail", "hail", paper.MOST_CLIPS // 3, rng)]
            for real in self.job.track(corpus.load_real(data, features.RATE_HZ), "Real sounds"):
                clips = paper.cut([Block(real.samples, 0, features.RATE_HZ)])
                parts.append(Clips.of(clips, _class_of(real.label), real.group))
            paper.save(Clips.joined(parts), out, corpus.SOURCES, rng)
            return
        rows = corpus.build(corpus.load_real(data, impacts.RATE_HZ), self.job)
        fitted = generic.fit(rows, self.job.seed)
        heard = [row.features for row in rows if row.features is not None]
        reference = rng.permutation(np.array(heard, float))[:REFERENCE_WINDOWS]
        card = ModelCard(
            detector="hail",
            method="impacts",
            labels=["hail"],
            features=texture.SETTINGS,
            trained_on=corpus.SOURCES,
            # As text, which a station that never reads it holds in a tenth of the memory.
            extra={"reference": json.dumps(reference.round(2).tolist(), separators=(",", ":"))},
        )
        save_model(fitted.graph(), card, out)

    def _teach(self, examples: Sequence[Example], out: Path) -> None:
        """Add a forest that knows the owner's hail and false alarms from sounds in general.

        For a sound that is like neither, the shipped model or the calibration still decides.
        """
        shipped = self._untaught.model.card
        reference = np.array(json.loads(shipped.extra["reference"]))
        tables, classes = [reference], [np.full(len(reference), NEITHER)]
        for example in self.job.track(examples, "Finding impacts"):
            table, probabilities = self._windows(example)
            if self.expected(example.label) == "hail":
                levels_db = table[:, -1]
                table = table[levels_db > levels_db.max(initial=-np.inf) - LEAD_IN_DB]
                classes.append(np.full(len(table), HAIL))
            else:
                # Ordinary rain must not teach that all that sounds like this rig is a false alarm.
                classes.append(np.where(probabilities < ALREADY_SILENT, NEITHER, FALSE_ALARM))
            tables.append(table)
        forest = ExtraTreesClassifier(
            60, max_features=0.5, max_leaf_nodes=200, random_state=self.job.seed
        )
        forest.fit(np.concatenate(tables), np.concatenate(classes))
        graph = onnx.load(SHIPPED["impacts"])
        graphs.add_forest(graph, forest, [HAIL, NEITHER], "taught")
        trained_on = [*shipped.trained_on, f"{len(examples)} of the owner's recordings"]
        card = shipped.model_copy(update={"trained_on": trained_on, "extra": self._rig})
        save_model(graph, card, out)

    def _fit_paper(self, examples: Sequence[Example], out: Path) -> None:
        rng = np.random.default_rng(self.job.seed)
        parts = [clips := self._all_clips(examples)]
        if "hail" not in clips.labels:
            parts.append(paper.simulated("hail", "hail", 100, rng))
        if set(clips.labels) == {"hail"}:
            parts.append(paper.simulated("simulated rain", "rain", 100, rng))
        trained_on = [f"{len(examples)} of the owner's recordings"]
        paper.save(Clips.joined(parts), out, trained_on, rng, self._rig)

    @property
    def _rig(self) -> dict[str, Any]:
        """What a calibration put into the model in use. Teaching keeps it."""
        if self._in_use is None or self._in_use.method != self._method:
            return {}
        extra = self._in_use.model.card.extra
        return {key: extra[key] for key in ("calibration", "mixer") if key in extra}

    @functools.cached_property
    def _untaught(self) -> Judge:
        judge = Judge(SHIPPED["impacts"])
        judge.calibration = self._in_use.calibration if self._in_use else None
        return judge

    def _judged_windows(self, example: Example) -> tuple[Array, Array]:
        """The features of windows that have impacts, and their probabilities before teaching."""
        judge = self._untaught
        cutter = Cutter(judge.rate_hz, judge.window_s, texture.HOP_S)
        verdicts = (judge(window.samples) for window in cutter.all(example.recording.blocks()))
        heard = [each for each in verdicts if each.features is not None]
        heard = heard[:: len(heard) // MOST_WINDOWS + 1]
        table = np.array([each.features for each in heard]).reshape(-1, len(texture.NAMES))
        return table, np.array([each.probability for each in heard])

    def _all_clips(self, examples: Sequence[Example]) -> Clips:
        return Clips.joined([self._clips(each) for each in self.job.track(examples, "Features")])


def _paper_clips(example: Example) -> Clips:
    return Clips.of(paper.cut(example.recording.blocks()), _class_of(example.label), example.group)


def _class_of(label: str) -> str:
    """`hail`, `Hail 10 mm` and `hail_in_rain` are all hail, and likewise for rain."""
    first_word = re.split("[^a-z]", label.lower())[0]
    return first_word if first_word in features.LABELS else "other"
