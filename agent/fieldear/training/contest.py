"""Whether a new model is better than the one in use."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fieldear.api.blocks import Block
from fieldear.api.errors import FieldearError
from fieldear.api.event import Event
from fieldear.pipeline import find_events
from fieldear.training.dataset import has_model_in_use
from fieldear.training.scores import Score, Verdict
from fieldear.training.trainer import BACKGROUND, Example, Trainer
from fieldear.training.trials import cross_validate, judge

MAY_LOSE = 0.05
"""Of the real events that the model in use gets right. Below twenty of them, none."""
MAY_LOSE_SIMULATED = 0.2
ENOUGH_REAL_EVENTS = 10
"""With fewer separate ones, a model that has gone half deaf could pass: ask the simulator too."""
DEMO_S = 120
"""As much of the simulator as `fieldear demo` plays in this time."""


@dataclass(frozen=True)
class Contest:
    new: Score
    in_use: Score
    """Both on clips that neither has seen."""
    evidence: Sequence[str]
    objection: str | None
    """Why the new model is not better."""


def hold_contest(
    trainer: Trainer, model: Path, fresh: Sequence[Example], seen: Sequence[Example], folds: int
) -> Contest:
    """`model` was fitted to all the examples, and the model in use to those `seen`.

    On those, held-out figures would be unfair to the new one, so the two are compared as they are.
    """
    new, in_use = cross_validate(trainer, fresh, folds, also_learn=seen), _in_use(trainer, fresh)
    all_new = Score([*new.verdicts, *judge(trainer, seen, model).verdicts])
    all_in_use = Score([*in_use.verdicts, *_in_use(trainer, seen).verdicts])
    found, found_before = _real_events_right(all_new), _real_events_right(all_in_use)
    real = {each.example.group for each in all_new.verdicts if each.expected != BACKGROUND}
    evidence = []
    if seen:
        evidence.append(
            f"The model in use had learnt from {len(seen)} more clips or their neighbours. "
            "They are left out of the figures, and checked for lost ground."
        )
    objection = None
    if _merit(new) <= _merit(in_use):
        objection = "it is no better on the held-out clips"
    elif found < found_before * (1 - MAY_LOSE):
        objection = f"it gets {found} real events right, and the model in use {found_before}"
    elif _merit(all_new) < _merit(all_in_use):
        objection = "it loses more on the earlier clips than it gains on the new ones"
    elif len(real) < ENOUGH_REAL_EVENTS:
        kept, total = _simulated_events_kept(trainer, model)
        if total:
            evidence.append(f"It finds {kept} of the {total} simulated events found before.")
        if kept < total * (1 - MAY_LOSE_SIMULATED):
            objection = "it misses too many simulated events; confirm more real ones"
        elif not (total or found):
            objection = "nothing shows that it still finds real events; confirm some"
    return Contest(new, in_use, evidence, objection)


def _in_use(trainer: Trainer, examples: Sequence[Example]) -> Score:
    if has_model_in_use(trainer):
        return judge(trainer, examples, None)
    return Score([Verdict(each, trainer.expected(each.label), ()) for each in examples])


def _merit(score: Score) -> float:
    """The balanced accuracy, but for a factor; it is defined for one label too."""
    return round(sum(each.value for each in filter(None, map(score.recall, score.labels))), 9)


def _real_events_right(score: Score) -> int:
    return sum(each.right for each in score.verdicts if each.expected != BACKGROUND)


def _simulated_events_kept(trainer: Trainer, model: Path) -> tuple[int, int]:
    """How many of the simulated events that the model in use finds, the new one finds too."""
    if not (_has_simulator(trainer) and has_model_in_use(trainer)):
        return 0, 0
    before, after = (
        find_events(trainer.load(each), _scene(trainer))
        for each in trainer.job.track([None, model], "Trying simulated events")
    )
    return sum(any(_overlap(old, new) for new in after) for old in before), len(before)


def _has_simulator(trainer: Trainer) -> bool:
    try:
        trainer.detector.simulate(0)
    except FieldearError:
        return False
    return True


def _scene(trainer: Trainer) -> Iterator[Block]:
    # Another seed than the trainer's, which may have learnt from this simulator.
    blocks = trainer.detector.simulate(trainer.job.seed + 1)
    duration_s = DEMO_S * trainer.detector.demo_speed
    return itertools.takewhile(lambda block: block.start < duration_s, blocks)


def _overlap(one: Event, other: Event) -> bool:
    return one.start <= other.end and other.start <= one.end
