"""Names an arrival, by either method."""

from pathlib import Path
from typing import Any

import numpy as np

from fieldear import Array
from fieldear.toolkit.model import Model
from fieldear_infrasound import features, nmf
from fieldear_infrasound.features import Evidence

UNKNOWN, EARTHQUAKE, BACKGROUND = "unknown", "earthquake", "background"
SHIPPED = {
    "array": Path(__file__).with_name("model.onnx"),
    "paper": Path(__file__).with_name("paper.onnx"),
}
FEATURES: dict[str, dict[str, Any]] = {
    "array": {"version": features.VERSION},
    "paper": {"version": features.VERSION, "frame": features.FRAME, "hop": features.HOP},
}
READABLE_SNR, READABLE_SIGMAS = 25.0, 2.5
"""Nearer the noise, a waveform can't be read. A ground wave still shows by its speed."""
SURE = 0.6
SURE_ALONE = 0.85
"""One sensor has only the waveform to go by, and that is what a simulator gets least right."""


def feature_row(evidence: Evidence, method: str, beta: int = 1, rank: int = 1) -> Array:
    if method == "array":
        return features.array_features(evidence)
    # The root evens out the few large bins and the many small ones.
    atoms = nmf.dictionary(features.paper_spectrogram(evidence.sound), beta, rank)
    return np.sqrt(atoms).astype(np.float32)


class Classifier:
    def __init__(self, method: str, path: Path | None = None) -> None:
        self.model = Model(path or SHIPPED[method], "infrasound", FEATURES)

    def scores(self, evidence: Evidence) -> dict[str, float]:
        """By label: probabilities, or for the paper's method the margin of each SVM."""
        card = self.model.card
        row = feature_row(evidence, card.method, **card.extra.get("nmf", {}))
        return dict(
            zip(card.labels, self.model.run(features=row[None])[-1][0].tolist(), strict=True)
        )

    def __call__(self, evidence: Evidence) -> tuple[str, float]:
        """The label, which is `unknown` unless the evidence is good, and how sure that is."""
        label, score = max(self.scores(evidence).items(), key=lambda each: each[1])
        if self.model.card.method == "paper":
            return label if score > 0 else UNKNOWN, float(1 / (1 + np.exp(-2 * score)))
        faint = evidence.sound.snr < READABLE_SNR or evidence.sigmas < READABLE_SIGMAS
        if faint and label not in (EARTHQUAKE, BACKGROUND):
            return UNKNOWN, score
        alone = evidence.slowness == features.NONE and label != BACKGROUND
        needed = SURE_ALONE if alone else SURE
        return label if score >= needed else UNKNOWN, min(score, 1.0)
