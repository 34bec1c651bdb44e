"""A model file, and what it makes of one window."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from fieldear import Array, FieldearError
from fieldear.toolkit.model import Model
from fieldear.toolkit.resample import resample
from fieldear_hail import features, impacts, texture
from fieldear_hail.calibration import Calibration
from fieldear_hail.impacts import Impacts
from fieldear_hail.texture import Sound

SHIPPED = {
    "impacts": Path(__file__).with_name("model.onnx"),
    "paper": Path(__file__).with_name("paper.onnx"),
}
STONE_DB = 14.0
"""Without a calibration, an impact this prominent counts as a stone."""


@dataclass(frozen=True)
class Verdict:
    probability: float
    stones: Impacts | None = None
    """None where the probability is too low for them to matter."""
    features: Array | None = None


class Judge:
    def __init__(self, path: Path) -> None:
        self.model = Model(path, "hail", {"impacts": texture.SETTINGS, "paper": features.SETTINGS})
        self.method, extra = self.model.card.method, self.model.card.extra
        self.mixer: dict[str, str] | None = extra.get("mixer")
        """The mixer during the calibration: empty if unknown, None if there was no calibration."""
        try:
            fitted = extra.get("calibration")
            self.calibration = Calibration.model_validate(fitted) if fitted else None
        except ValidationError:
            raise FieldearError(f"the calibration in {path} is damaged; calibrate again") from None
        self.rate_hz, self.window_s = (
            (features.RATE_HZ, features.CLIP_S)
            if self.method == "paper"
            else (impacts.RATE_HZ, texture.WINDOW_S)
        )

    def __call__(self, samples: Array) -> Verdict:
        return self._by_paper(samples) if self.method == "paper" else self._by_impacts(samples)

    def _by_impacts(self, samples: Array) -> Verdict:
        sound = Sound.of(samples)
        described = texture.texture(sound)
        if described is None:
            return Verdict(0.0)
        generic, *taught = self.model.run(features=described[None])
        if self.calibration:
            stones = self.calibration.stones(sound.impacts)
            probability = self.calibration.probability(stones)
        else:
            stones, probability = _prominent(sound.impacts), generic.item()
        if taught:
            like_hail, like_neither = taught[0][0]
            probability = min(float(like_hail + like_neither * probability), 1.0)
        return Verdict(probability, stones if len(stones) else _prominent(sound.impacts), described)

    def _by_paper(self, samples: Array) -> Verdict:
        (shares,) = self.model.run(features=features.paper_features(loudest(samples))[None])
        probability = min(float(shares[0]), 1.0)
        if probability < 0.01:
            return Verdict(probability)
        sound = Sound.of(resample(samples, self.rate_hz, impacts.RATE_HZ))
        # The paper's selection keeps mostly energies, by which loud steady noise is hail too.
        return Verdict(probability if sound.impacts else 0.0, _prominent(sound.impacts))


def loudest(samples: Array) -> Array:
    """The channel that the paper's method hears. A mean of channels could cancel."""
    return samples[np.einsum("ct,ct->c", samples, samples).argmax()]


def _prominent(found: Impacts) -> Impacts:
    """Those that stand out as stones do, or failing that the few that come nearest."""
    return found[found.prominence_db >= min(STONE_DB, found.prominence_db.max(initial=0) - 3)]
