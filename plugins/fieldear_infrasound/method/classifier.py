"""Names an arrival by the vote of a forest, whose trees disagree about what is new to them."""

from fieldear.toolkit.model import Model
from fieldear_infrasound.method.features import NONE, Evidence, array_features

UNKNOWN, EARTHQUAKE, BACKGROUND = "unknown", "earthquake", "background"
READABLE_SNR, READABLE_SIGMAS = 25.0, 2.5
"""Nearer the noise, a waveform can't be read. A ground wave still shows by its speed."""
SURE = 2 / 3
SURE_ALONE = 0.85
"""One sensor has only the waveform to go by, and that is what a simulator gets least right."""


def classify(model: Model, evidence: Evidence) -> tuple[str, float]:
    """The label, which is `unknown` unless the evidence is good, and how sure that is."""
    (shares,) = model.run(features=array_features(evidence)[None])
    label, score = model.card.labels[int(shares.argmax())], float(shares.max())
    faint = evidence.sound.snr < READABLE_SNR or evidence.sigmas < READABLE_SIGMAS
    if faint and label not in (EARTHQUAKE, BACKGROUND):
        return UNKNOWN, score
    alone = evidence.slowness == NONE and label != BACKGROUND
    return label if score >= (SURE_ALONE if alone else SURE) else UNKNOWN, min(score, 1.0)
