"""Training and evaluating on a data set."""

from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.training.dataset import Dataset, has_model_in_use
from fieldear.training.extras import require_torch_if_needed
from fieldear.training.files import write_whole
from fieldear.training.groups import MIN_GROUPS, cautions, refuse_too_few
from fieldear.training.report import IN_USE, NEW, Report
from fieldear.training.trainer import Trainer
from fieldear.training.trials import cross_validate, fitted, judge, random_split


def train(trainer: Trainer, data: Dataset, out: Path, folds: int) -> Report:
    """Cross-validate, unless `folds` is 0, then fit one model to everything."""
    require_torch_if_needed(trainer)
    examples, scores, tables = data.examples, {}, []
    method, notes = "not judged", ["Nothing is known about how good this model is."]
    if folds:
        refuse_too_few(examples, trainer.expected)
        folds = min(folds, len({each.group for each in examples}))
        method, notes = (
            f"{folds}-fold cross-validation by group",
            cautions(examples, trainer.expected),
        )
        scores[NEW] = cross_validate(trainer, examples, folds)
        if has_model_in_use(trainer):
            scores[IN_USE] = judge(trainer, examples, None)
        if data.recognised and trainer.detector.takes == "waveform":
            tables.append(random_split(trainer, examples))
    with fitted(trainer, examples) as model:
        write_whole({out: model.read_bytes()})
    notes.append(f'Wrote {out}. To use it, set model = "{out.absolute()}" for the detector.')
    outcome = {"out": str(out), "model": trainer.load(out).model_id}
    name = trainer.detector.name
    return Report(name, method, examples, scores, tables, data.left_out, notes, outcome)


def rebuild(trainer: Trainer, data: Path | None, out: Path) -> Report:
    trainer.rebuild(data, out)
    outcome = {"out": str(out), "model": trainer.load(out).model_id}
    return Report(trainer.detector.name, "rebuilt", notes=[f"Wrote {out}."], outcome=outcome)


def evaluate(trainer: Trainer, data: Dataset, model: Path | None) -> Report:
    """The model in use, and beside it `model` if there is one. Nothing is fitted."""
    _refuse_a_handful(data)
    model_id = trainer.load(model).model_id
    scores = {NEW: judge(trainer, data.examples, model)} if model else {}
    if has_model_in_use(trainer):
        scores[IN_USE] = judge(trainer, data.examples, None)
    notes = cautions(data.examples, trainer.expected)
    notes.append("If a model was trained on these recordings, its figures flatter.")
    name, method = trainer.detector.name, f"tested with {model or model_id or 'its settings'}"
    outcome = {"model": model_id}
    return Report(name, method, data.examples, scores, (), data.left_out, notes, outcome)


def follow_paper(trainer: Trainer, data: Dataset) -> Report:
    _refuse_a_handful(data)
    tables = trainer.paper_protocol(data.examples)
    name = trainer.detector.name
    return Report(name, "the paper's protocol", data.examples, {}, tables, data.left_out)


def _refuse_a_handful(data: Dataset) -> None:
    if (groups := len({each.group for each in data.examples})) < MIN_GROUPS:
        raise FieldearError(
            f"too few recordings to judge a model: it takes {MIN_GROUPS} separate ones, and these "
            f"are {groups}. Copies, and files of one group or subfolder, count as one. "
            "`fieldear analyze` shows what is found in each"
        )
