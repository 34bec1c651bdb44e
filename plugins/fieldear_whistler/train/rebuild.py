"""How the shipped model of the default method is made, from the simulator alone."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch

from fieldear import Array
from fieldear.toolkit.model import ModelCard, save_model
from fieldear.training import Job
from fieldear_whistler import finder
from fieldear_whistler.features import BANDS
from fieldear_whistler.search import COLUMNS
from fieldear_whistler.simulate import Scene, confusers, random_scene
from fieldear_whistler.train.export import to_onnx
from fieldear_whistler.train.lessons import Lessons, lessons_from
from fieldear_whistler.train.trace_network import BATCH, TraceNetwork, logits, teach
from fieldear_whistler.verdicts import Verdicts, to_chance

SCENE_S = 9
TEMPTING_LOGIT = -4
FALSE_ALARMS_PER_H = 0.5
TAIL = 25
"""The threshold is extrapolated from this many of the most tempting confusers."""


@dataclass(frozen=True)
class Plan:
    mixed_scenes: int = 2_800
    first_batches: int = 1_500
    mined_scenes: int = 1_500
    second_batches: int = 6_000
    threshold_scenes: int = 600


def rebuild(job: Job, out: Path, plan: Plan) -> None:
    """Teach, gather the confusers that still tempt the network, and teach again with those."""
    torch.manual_seed(job.seed)
    rng, network = np.random.default_rng(job.seed), TraceNetwork()
    parts = mixed_lessons(job, plan.mixed_scenes)
    # A crowded scene has a hundred like traces; a lone ground whistler must count as well.
    weights = np.concatenate([np.full(len(part), (len(part) + 30) ** -0.5) for part in parts])
    lessons = Lessons.joined(parts)
    del parts
    _teach(job, rng, network, lessons, weights, plan.first_batches)

    mined = tempting_lessons(job, network, plan.mined_scenes)
    lessons = Lessons.joined([lessons, mined])
    weights = np.r_[weights / weights.mean(), np.ones(len(mined))]
    wrongness = logits(network, lessons) * (1 - 2 * lessons.is_whistler)
    weights *= np.where(wrongness > TEMPTING_LOGIT, 2, np.where(wrongness < -8, 0.3, 1))
    _teach(job, rng, network, lessons, weights, plan.second_batches)

    card = ModelCard(
        detector="whistler",
        method="traces",
        labels=[finder.LABEL],
        features=finder.FEATURES,
        trained_on=[f"simulated scenes, seed {job.seed}"],
        extra={"threshold": _threshold(job, network, plan.threshold_scenes)},
    )
    shapes: dict[str, tuple[int, ...]] = {"patches": (BANDS, COLUMNS), "context": (4, BANDS)}
    outputs = [field.name for field in fields(Verdicts)]
    save_model(to_onnx(network, shapes, outputs), card, out)


def mixed_lessons(job: Job, scenes: int) -> list[Lessons]:
    return [
        lessons_from(random_scene(_rng(job, 1, n), SCENE_S) if n % 6 else _trap(job, 1, n // 6))
        for n in job.track(range(scenes), "Simulating")
    ]


def tempting_lessons(job: Job, network: TraceNetwork, scenes: int) -> Lessons:
    found = (lessons_from(_trap(job, 2, n)) for n in job.track(range(scenes), "Seeking confusers"))
    return Lessons.joined(each[logits(network, each) > TEMPTING_LOGIT] for each in found)


def _trap(job: Job, stage: int, n: int) -> Scene:
    """A scene with no whistler, and more often than in life with something like one."""
    rng = _rng(job, 10 + stage, n)
    if n % 12 == 11:
        return random_scene(rng, SCENE_S).backwards()
    featuring = (confusers.chorus, confusers.emissions, confusers.sferics, None)[n % 4]
    return random_scene(rng, SCENE_S, whistlers=False, featuring=featuring)


def _teach(
    job: Job,
    rng: np.random.Generator,
    network: TraceNetwork,
    lessons: Lessons,
    weights: Array,
    count: int,
) -> None:
    batches = rng.choice(len(lessons), (count, BATCH), p=weights / weights.sum())
    teach(network, lessons, job.track(list(batches), "Training"), count)


def _threshold(job: Job, network: TraceNetwork, scenes: int) -> float:
    """The confidence that the bare network gives fresh confusers at `FALSE_ALARMS_PER_H`."""
    found = [
        logits(network, lessons_from(random_scene(_rng(job, 3, n), SCENE_S, whistlers=False)))
        for n in job.track(range(scenes), "Choosing the threshold")
    ]
    tail = np.sort(np.concatenate(found))[-TAIL:]
    allowed = FALSE_ALARMS_PER_H * scenes * SCENE_S / 3_600
    # The tail is about exponential, and a fit to it is steadier than its last point.
    logit = tail[0] + (tail - tail[0]).mean() * np.log(len(tail) / allowed)
    return round(to_chance(np.clip(logit, 0, 9)), 4)


def _rng(job: Job, stage: int, n: int) -> np.random.Generator:
    return np.random.default_rng([job.seed, stage, n])
