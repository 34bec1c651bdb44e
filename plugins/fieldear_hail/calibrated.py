"""What a calibration leaves behind: a report for the owner, and a model file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from fieldear import Array, Block
from fieldear.toolkit.model import save_model
from fieldear.toolkit.resample import resample
from fieldear_hail import paper
from fieldear_hail.experiment import Experiment, IceResult, Outcome, Take
from fieldear_hail.features import CLIP_S, RATE_HZ
from fieldear_hail.grnn import DROPPED
from fieldear_hail.judge import SHIPPED, Judge, loudest

SOURCE = "a calibration on the owner's rig"
GOOD_MM, FAIR_MM = 7, 10


def report(outcome: Outcome, height_m: float) -> str:
    calibration = outcome.calibration
    lines = [
        "",
        f"Strengths are raised from a fall of {height_m:g} m to the speed of real weather.",
        f"{'Step':<14}{'Strength':>10}{'Over rain':>12}  Counted as stones",
        f"{'quiet':<14}{outcome.quiet_db:>7.1f} dB",
        f"{'loudest rain':<14}{calibration.rain_db:>7.1f} dB",
    ]
    for ice in outcome.ice:
        counted = (ice.strengths_db > calibration.threshold_db).sum()
        lines.append(
            f"{f'{ice.size_mm:g} mm ice':<14}{ice.strength_db:>7.1f} dB"
            f"{ice.strength_db - calibration.rain_db:>+9.1f} dB  {counted} of {len(ice.balls)}"
        )
    least_mm = calibration.size_mm(calibration.threshold_db)
    grade = "good" if least_mm <= GOOD_MM else "fair" if least_mm <= FAIR_MM else "poor"
    lines.append(
        f"Separation is {grade}: stones from about {least_mm:.0f} mm "
        f"({calibration.threshold_db:.1f} dB) are told from rain."
    )
    if grade != "good":
        lines.append("A harder surface would reveal smaller stones.")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in outcome.warnings)])


def save(outcome: Outcome, mixer: Mapping[str, Any], out: Path) -> None:
    shipped = Judge(SHIPPED["impacts"]).model.card
    extra = {"calibration": outcome.calibration.model_dump(), "mixer": dict(mixer)}
    card = shipped.model_copy(update={"trained_on": [*shipped.trained_on, SOURCE], "extra": extra})
    save_model(onnx.load(SHIPPED["impacts"]), card, out)


def save_paper(
    experiment: Experiment,
    outcome: Outcome,
    mixer: Mapping[str, Any],
    out: Path,
    dropped: int = DROPPED,
) -> None:
    parts = [
        paper.Clips.of(paper.cut([Block(take.samples, 0, take.rate_hz)]), label, label)
        for take, label in [(experiment.quiet, "other"), (experiment.hose, "rain")]
    ]
    for (size_mm, take), ice in zip(experiment.ice, outcome.ice, strict=True):
        parts.append(paper.Clips.of(_clips_of_balls(take, ice), "hail", f"{size_mm} mm"))
    clips, extra = paper.Clips.joined(parts), {"mixer": dict(mixer)}
    paper.save(clips, out, [SOURCE], np.random.default_rng(0), extra, dropped)


def _clips_of_balls(take: Take, ice: IceResult) -> Iterator[Array]:
    """A clip around each landing, as loud as at terminal speed."""
    samples = resample(loudest(take.samples), take.rate_hz, RATE_HZ)
    samples = np.clip(samples * 10 ** (ice.gained_db / 20), -1, 1)
    length = round(CLIP_S * RATE_HZ)
    for start in np.clip(ice.balls.time_s * RATE_HZ - length / 4, 0, len(samples) - length):
        yield samples[int(start) : int(start) + length]
