"""The whistler detector's side of `fieldear train` and `fieldear evaluate`."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from fieldear import FieldearError
from fieldear.toolkit.model import save_model
from fieldear.training import BACKGROUND, Example, Job, Table, Trainer
from fieldear_whistler.detector import WhistlerDetector
from fieldear_whistler.finder import LABEL
from fieldear_whistler.simulate import random_scene
from fieldear_whistler.train import on_site
from fieldear_whistler.train.clips import Clips, recorded_clips, simulated_clips
from fieldear_whistler.verdicts import Judge, to_logit

REHEARSED_SCENES = 60
"""Simulated scenes that are mixed in with a user's recordings, so that whistlers stay found."""
PAPER_SCENES, PAPER_THRESHOLD_SCENES, PAPER_MIXED_IN_SCENES = 2_000, 300, 300
PAPER_FALSE_SHARE = 0.002
"""Of simulated clips without a whistler, the shipped paper model aims to pass this share."""
PAPER_REPEATS, MIN_REPEATS = 1_000, 5
PROTOCOL_CLIPS = 10_000
"""The paper's repeats are cut down until they train on about this many clips in all."""


class WhistlerTrainer(Trainer):
    def __init__(self, detector: type[WhistlerDetector], job: Job) -> None:
        super().__init__(detector, job)
        self._judged: dict[Example, on_site.Judged | None] = {}

    def expected(self, label: str) -> str:
        """`nose_whistlers` are whistlers; `chorus`, `no_whistler` and the like are background."""
        denied = re.match(r"(no|non|not|without)[ _-]?whistler", label)
        return LABEL if LABEL in label and not denied else BACKGROUND

    def fit(self, examples: Sequence[Example], out: Path) -> None:
        if self._in_use.model.card.method == "paper":
            self._fit_paper(examples, out)
        else:
            self._fit_correction(examples, out)

    def rebuild(self, data: Path | None, out: Path) -> None:
        """From the simulator alone: `data` is never read."""
        if self.job.settings.get("method") == "paper":
            self._rebuild_paper(out)
        else:
            from fieldear_whistler.train.rebuild import Plan, rebuild

            rebuild(self.job, out, Plan())

    def paper_protocol(self, examples: Sequence[Example]) -> list[Table]:
        from fieldear_whistler.train.lstm import ablations

        clips = self._clips(examples)
        repeats = np.clip(PROTOCOL_CLIPS // max(1, len(clips.samples)), MIN_REPEATS, PAPER_REPEATS)
        return [ablations(clips, int(repeats), self.job)]

    @cached_property
    def _in_use(self) -> WhistlerDetector:
        return WhistlerDetector(WhistlerDetector.Settings.parse(self.job.settings))

    @cached_property
    def _least_logit(self) -> float:
        assert self._in_use.threshold
        return to_logit(self._in_use.threshold)

    @cached_property
    def _rehearsed(self) -> on_site.Judged:
        scenes = (
            random_scene(np.random.default_rng([self.job.seed, 30, n])).samples
            for n in self.job.track(range(REHEARSED_SCENES), "Simulating")
        )
        judged = on_site.judged(Judge(self._in_use.model), self._least_logit, scenes)
        if judged is None:
            raise FieldearError("the model in use finds no simulated whistler; start from another")
        return judged

    def _fit_correction(self, examples: Sequence[Example], out: Path) -> None:
        model = self._in_use.model
        kinds: dict[str, list[on_site.Judged]] = {BACKGROUND: [], LABEL: []}
        for example in self.job.track(examples, "Reading"):
            if example not in self._judged:
                stretches = on_site.stretches_of(example)
                self._judged[example] = on_site.judged(Judge(model), self._least_logit, stretches)
            if judged := self._judged[example]:
                kinds[self.expected(example.label)].append(judged)
        correction = on_site.fit_correction(kinds[BACKGROUND], kinds[LABEL], self._rehearsed)
        site = [*model.card.extra.get("site", ()), *([correction.to_json()] if correction else ())]
        extra = {"threshold": self._in_use.threshold, "site": site}
        trained_on = [*model.card.trained_on, f"{len(examples)} of the user's recordings"]
        card = model.card.model_copy(update={"extra": extra, "trained_on": trained_on})
        save_model(onnx.load(self._in_use.model_path, load_external_data=False), card, out)

    def _fit_paper(self, examples: Sequence[Example], out: Path) -> None:
        from fieldear_whistler.train import lstm

        own, simulated = self._clips(examples), self._mixed_in
        # A few clips of the user's must not drown in the simulated ones.
        copies = max(1, len(simulated.samples) // (3 * len(own.samples) + 1))
        samples = np.r_[own.samples.repeat(copies, axis=0), simulated.samples]
        is_whistler = np.r_[own.is_whistler.repeat(copies), simulated.is_whistler]
        network = lstm.taught(lstm.sequences_of(samples), is_whistler, self.job)
        trained_on = ["simulated scenes", f"{len(examples)} of the user's recordings"]
        lstm.save(network, self._in_use.settings.threshold or lstm.THRESHOLD, trained_on, out)

    @cached_property
    def _mixed_in(self) -> Clips:
        return simulated_clips(self.job, PAPER_MIXED_IN_SCENES)

    def _rebuild_paper(self, out: Path) -> None:
        from fieldear_whistler.train import lstm

        clips = simulated_clips(self.job, PAPER_SCENES)
        network = lstm.taught(lstm.sequences_of(clips.samples), clips.is_whistler, self.job)
        fresh = simulated_clips(self.job, PAPER_THRESHOLD_SCENES, stream=1)
        chances = lstm.chances(network, lstm.sequences_of(fresh.samples[~fresh.is_whistler]))
        threshold = np.clip(np.quantile(chances, 1 - PAPER_FALSE_SHARE), lstm.THRESHOLD, 0.9999)
        trained_on = [f"simulated scenes, seed {self.job.seed}"]
        lstm.save(network, round(float(threshold), 4), trained_on, out)

    def _clips(self, examples: Sequence[Example]) -> Clips:
        whistlers = [self.expected(example.label) == LABEL for example in examples]
        return recorded_clips(self.job, list(zip(examples, whistlers, strict=True)))
