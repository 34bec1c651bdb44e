"""Asks the network about candidates."""

from dataclasses import dataclass, replace

import numpy as np

from fieldear import Array
from fieldear.toolkit.model import Model
from fieldear_whistler.search import Candidates
from fieldear_whistler.site import Correction
from fieldear_whistler.traces import ROW_HZ, to_rows

BATCH = 8
"""Candidates go through the network a few at a time, to keep its memory small."""
CHORUS_TOP_HZ, CHORUS_ROWS = 4_500, 6
"""Falling chorus, the nearest thing to a whistler, keeps under about this frequency and span."""
CREDIT_PER_ROW, MAX_CREDIT = 0.3, 1.3
"""In logits, for a trace that reaches further. Rows above that frequency count twice."""


@dataclass(frozen=True)
class Verdicts:
    """The network's answers, one row for each candidate."""

    logits: Array
    presence: Array
    """(n, rows): the chance that the trace shows in each."""
    offsets: Array
    """(n, rows): how many columns it lies after the candidate's curve."""
    spreads: Array
    """Its standard deviation in time, in columns."""
    embeddings: Array
    """(n, width): what the logit is drawn from."""


class Judge:
    """The network, with whatever its model file has learnt on site since."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._corrections = [
            Correction.from_json(each) for each in model.card.extra.get("site", ())
        ]

    def __call__(self, candidates: Candidates) -> Verdicts:
        """There must be at least one candidate."""
        patches, context = candidates.patches, candidates.context
        batches = [
            self._model.run(patches=patches[at : at + BATCH], context=context[at : at + BATCH])
            for at in range(0, len(patches), BATCH)
        ]
        verdicts = Verdicts(*(np.concatenate(each) for each in zip(*batches, strict=True)))
        rows = verdicts.presence @ np.where(ROW_HZ > CHORUS_TOP_HZ, 2, 1)
        credit = np.clip(CREDIT_PER_ROW * (rows - CHORUS_ROWS), 0, MAX_CREDIT)
        verdicts = replace(verdicts, logits=verdicts.logits + credit)
        for correction in self._corrections:
            change = correction.logits(np.hstack(describe(candidates, verdicts)))
            verdicts = replace(verdicts, logits=verdicts.logits + change)
        return verdicts


def describe(candidates: Candidates, verdicts: Verdicts) -> tuple[Array, Array, Array]:
    """What tells one sound from another, each (n, some): its band, its slope and its look."""
    seen_s = to_rows(candidates.arrival_s) + verdicts.offsets * candidates.hop_s[:, None]
    slopes = np.gradient(seen_s, ROW_HZ**-0.5, axis=1)
    weights = verdicts.presence + 1e-6
    slope = np.arcsinh(np.average(slopes, axis=1, weights=weights, keepdims=True))
    return verdicts.presence, slope, verdicts.embeddings


def to_logit(chance: float) -> float:
    return float(np.log(chance / (1 - chance)))


def to_chance(logit: float) -> float:
    return float(0.5 + 0.5 * np.tanh(logit / 2))
