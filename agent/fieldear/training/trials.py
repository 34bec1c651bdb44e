"""Fits models and tries them on recordings that they have not seen."""

import contextlib
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fieldear.api.errors import FieldearError
from fieldear.training.dataset import specimen
from fieldear.training.excerpt import excerpt
from fieldear.training.groups import make_folds
from fieldear.training.listing import plain
from fieldear.training.scores import Score, Verdict
from fieldear.training.trainer import Example, Table, Trainer

FOLDS = 5
PIECE_S = 5.0
MAX_PIECES = 2_000
TESTED_SHARE = 0.2


@contextlib.contextmanager
def fitted(trainer: Trainer, examples: Sequence[Example]) -> Iterator[Path]:
    """A model in a temporary file, which the detector is known to load."""
    with tempfile.TemporaryDirectory(prefix="fieldear-") as folder:
        model = Path(folder) / "model.onnx"
        trainer.fit(examples, model)
        trainer.load(model)
        yield model


def judge(trainer: Trainer, examples: Sequence[Example], model: Path | None) -> Score:
    """`model` of None is the one in use."""
    expected = [trainer.expected(each.label) for each in examples]
    spelling = {plain(label): label for label in expected}
    verdicts = []
    for example, label in zip(trainer.job.track(examples, "Testing"), expected, strict=True):
        try:
            found = trainer.predict(example, model)
        except FieldearError as error:
            raise FieldearError(f"{example.recording.paths[0]}: {error}") from error
        found = [spelling.get(plain(each), each) for each in found]
        verdicts.append(Verdict(example, label, found))
    return Score(verdicts)


def cross_validate(
    trainer: Trainer,
    examples: Sequence[Example],
    folds: int = FOLDS,
    also_learn: Sequence[Example] = (),
) -> Score:
    """Each example is judged once, by a model that saw nothing of its group."""
    verdicts: list[Verdict] = []
    dealt = make_folds(examples, trainer.expected, folds, trainer.job.seed)
    for held_out in trainer.job.track(dealt, "Cross-validating"):
        groups = {each.group for each in held_out}
        rest = [each for each in (*also_learn, *examples) if each.group not in groups]
        with fitted(trainer, rest) as model:
            verdicts += judge(trainer, held_out, model).verdicts
    return Score(verdicts)


def random_split(trainer: Trainer, examples: Sequence[Example]) -> Table:
    """Cut the recordings up and shuffle the pieces, as papers on the published sets do."""
    piece_s = max(PIECE_S, specimen(trainer).window_s)
    rng = random.Random(trainer.job.seed)
    places = [
        (example, n * piece_s)
        for example in examples
        for n in range(max(1, int((example.recording.duration_s or 0) / piece_s)))
    ]
    pieces = [
        replace(example, recording=excerpt(example.recording, start_s, start_s + piece_s))
        for example, start_s in rng.sample(places, min(len(places), MAX_PIECES))
    ]
    singly = [replace(piece, group=str(n)) for n, piece in enumerate(pieces)]
    tested = make_folds(singly, trainer.expected, round(1 / TESTED_SHARE), trainer.job.seed)[0]
    numbers = {int(each.group) for each in tested}
    with fitted(trainer, [each for n, each in enumerate(pieces) if n not in numbers]) as model:
        score = judge(trainer, tested, model)
    right = sum(each.right for each in score.verdicts)
    return Table(
        f"The paper's split: pieces of {piece_s:g} s, 80:20 at random",
        ["trained on", "tested on", "right", "accuracy"],
        [[len(pieces) - len(tested), len(tested), right, right / len(tested)]],
        leaky=True,
    )
