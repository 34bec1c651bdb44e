"""Teaching a station's detector from the events that its owner has reviewed."""

import json
import shlex
import shutil
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.training.contest import hold_contest
from fieldear.training.dataset import open_listed
from fieldear.training.extras import (
    MissingPackageError,
    explained_imports,
    require_torch_if_needed,
)
from fieldear.training.files import write_whole
from fieldear.training.groups import MIN_GROUPS, cautions
from fieldear.training.listing import Listed
from fieldear.training.report import IN_USE, NEW, Report
from fieldear.training.reviews import Reviews, export, read_reviews
from fieldear.training.site_model import SiteModel
from fieldear.training.subject import Subject
from fieldear.training.trainer import Example, Trainer
from fieldear.training.trials import fitted

EXPORTED_MODEL = "in-use.onnx"


class Site:
    """One detector of one station."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._station, self._table = subject.on_station()
        self._model = SiteModel(self._station, self._table)

    def learn(self, make_trainer: Callable[[], Trainer], folds: int, out: Path | None) -> Report:
        """Switch to the new model if it is better; with `out`, only write it there."""
        if not out:
            self._model.refuse_if_overridden()
        try:
            with explained_imports():
                return self._learn(make_trainer(), folds, out)
        except MissingPackageError as missing:
            if missing.module != "torch":
                raise
        folder = Path(f"{self._table}-clips-{datetime.now(UTC):%Y%m%d-%H%M%S}")
        return self.export(folder, "This detector needs torch to learn, which is not installed.")

    def export(self, folder: Path, *reasons: str) -> Report:
        reviews = self._reviews()
        export(reviews, folder)
        settings = dict(self._subject.settings)
        if model := settings.get("model"):
            shutil.copyfile(model, folder / EXPORTED_MODEL)
            settings["model"] = EXPORTED_MODEL
        command = ["fieldear", "train", self._subject.detector.name, ".", "--out", "new.onnx"]
        notes = [
            *reasons,
            f"Wrote {len(reviews.clips)} clips and a manifest to {folder}. In a copy of it, run",
            f"  {shlex.join([*command, *_assignments(settings)])}",
            "and if the new model is better, bring it here and run",
            f"  fieldear train {self._table} --install new.onnx --config FILE",
        ]
        outcome = {"switched": False, "exported": str(folder)}
        name = self._subject.detector.name
        return Report(name, "exported", left_out=reviews.left_out, notes=notes, outcome=outcome)

    def install(self, model: Path) -> Report:
        self._model.refuse_if_overridden()
        kind = self._subject.detector
        model_id = kind(kind.Settings.parse({**self._subject.settings, "model": model})).model_id
        try:  # It may have learnt from any of them.
            lessons = list(map(_lesson, self._reviews().clips))
        except FieldearError:
            lessons = []
        self._model.switch(model.read_bytes(), lessons)
        outcome = {"switched": True, "model": model_id}
        return Report(kind.name, "installed", notes=[self._switched(model_id)], outcome=outcome)

    def revert(self) -> Report:
        self._model.refuse_if_overridden()
        which = "it came with" if self._model.revert() else "it had before"
        note = f"'{self._table}' is back on the model that {which}. --revert again undoes this."
        name = self._subject.detector.name
        return Report(name, "reverted", notes=[note], outcome={"switched": True})

    def _learn(self, trainer: Trainer, folds: int, out: Path | None) -> Report:
        require_torch_if_needed(trainer)
        reviews = self._reviews()
        data = open_listed(trainer, reviews.clips)
        lessons = self._model.lessons
        known = {each.group for each in data.examples if _lesson(each) in lessons}
        seen = [each for each in data.examples if each.group in known]
        fresh = [each for each in data.examples if each.group not in known]
        if (groups := len({each.group for each in fresh})) < MIN_GROUPS:
            since = " since the model in use was trained" if seen else ""
            raise FieldearError(
                f"too few reviews to judge a new model: it takes {MIN_GROUPS} separate clips, and "
                f"there are {groups}{since}. Clips that overlap count as one. Review more events"
            )
        with fitted(trainer, data.examples) as model:
            contest = hold_contest(trainer, model, fresh, seen, folds)
            model_id, content = trainer.load(model).model_id, model.read_bytes()
        notes = [*cautions(fresh, trainer.expected), *contest.evidence]
        if contest.objection:
            notes.append(f"The station keeps its model. As for the new one, {contest.objection}.")
        elif out:
            notes.append("The new model is better.")
        else:
            self._model.switch(content, map(_lesson, data.examples))
            notes.append(f"The new model is better. {self._switched(model_id)}")
        if out:
            write_whole({out: content})
            notes.append(f"Wrote {out}.")
        better = not contest.objection
        return Report(
            trainer.detector.name,
            f"{min(folds, groups)}-fold cross-validation on the reviewed clips",
            fresh,
            {NEW: contest.new, IN_USE: contest.in_use},
            left_out=[*reviews.left_out, *data.left_out],
            notes=notes,
            outcome={"better": better, "switched": better and not out, "model": model_id},
        )

    def _reviews(self) -> Reviews:
        return read_reviews(self._station.config.station.data_dir, self._table)

    def _switched(self, model_id: str | None) -> str:
        return f"'{self._table}' now uses {model_id or 'it'}; --revert goes back."


def _lesson(clip: Example | Listed) -> str:
    """An event that is reviewed again, and otherwise, is news."""
    return f"{clip.columns['id']} {clip.label}"


def _assignments(settings: Mapping[str, object], prefix: str = "") -> list[str]:
    """The `--set` options that give these settings."""
    words = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            words += _assignments(value, f"{prefix}{key}.")
        elif value is not None:
            text = str(value) if isinstance(value, str | Path) else json.dumps(value, default=str)
            words += ["--set", f"{prefix}{key}={text}"]
    return words
