"""From the network's verdicts on candidates to one measured trace for each whistler."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from fieldear import Array
from fieldear.toolkit.columns import Columns
from fieldear_whistler.method.curves import ANCHOR_HZ
from fieldear_whistler.method.dispersion import CUTOFF_NOSES, apparent_share, fit_curves, unit_delay
from fieldear_whistler.method.features import BAND_HZ, BANDS, DIFFUSE
from fieldear_whistler.method.search import Candidates

ROWS = 16
"""The network answers for this many equal groups of bands."""
MIN_ROWS = 3
DISPERSIONS_SQRT_S = (2, 190)
"""Outside these, a falling tone is something else."""
SAME_SHARE = 0.4
"""A trace that runs along another for this share of its length is that one again."""
FAR_S = 1.5
ALIKE = 1.6
STRAND_S, STRAND_S_PER_SQRT_S = 0.036, 0.0006
"""Like traces closer than this are strands of one: 45 ms at a dispersion of 15, 90 ms at 90."""
MERGED_S = 0.025
"""Unlike traces that are this close in most of the bands that they share show the same sound."""


def to_rows(by_band: Array) -> Array:
    return by_band.reshape(*by_band.shape[:-1], ROWS, BANDS // ROWS).mean(axis=-1)


ROW_HZ = to_rows(BAND_HZ)


@dataclass(frozen=True)
class Verdicts(Columns):
    """The network's answers, one row for each candidate."""

    logits: Array
    presence: Array
    """(n, rows): the probability that the trace shows in each."""
    offsets: Array
    """(n, rows): how many columns it lies after the candidate's curve."""
    spreads: Array
    """Its standard deviation in time, in columns."""
    embeddings: Array
    """(n, width): what the logit is drawn from."""


@dataclass(frozen=True)
class Traces(Columns):
    """Curves that are fitted to where the network sees a trace, one row each."""

    logits: Array
    possible: Array
    """Whether a whistler can have this shape. If not, the other columns mean little."""
    stroke_s: Array
    d0_sqrt_s: Array
    nose_hz: Array
    """These three are the fields of its `Curve`."""
    dispersion_sqrt_s: Array
    """As it appears between `low_hz` and `high_hz`."""
    low_hz: Array
    high_hz: Array
    hop_s: Array
    """The resolution at which it was seen."""
    spread_s: Array

    @classmethod
    def none(cls) -> Self:
        return cls(*(np.empty(0, bool) for _ in fields(cls)))

    def shown(self) -> Array:
        """(n, bands): where each trace shows."""
        return (self.low_hz[:, None] <= BAND_HZ) & (self.high_hz[:, None] >= BAND_HZ)

    def arrival_s(self, frequency_hz: Array = BAND_HZ) -> Array:
        """(n, frequencies)"""
        delays = unit_delay(frequency_hz, self.nose_hz[:, None])
        return self.stroke_s[:, None] + self.d0_sqrt_s[:, None] * delays

    def anchor_s(self) -> Array:
        return self.arrival_s(ANCHOR_HZ)[:, 0]

    def span_s(self) -> tuple[Array, Array]:
        """When each begins, and when it ends."""
        arrival_s, shown = self.arrival_s(), self.shown()
        first_s = arrival_s.min(axis=1, where=shown, initial=np.inf)
        last_s = arrival_s.max(axis=1, where=shown, initial=-np.inf)
        return first_s - self.spread_s, last_s + self.spread_s


def measure(candidates: Candidates, verdicts: Verdicts) -> Traces:
    """One trace for each candidate."""
    present, hop_s = verdicts.presence > 0.5, candidates.hop_s
    seen_s = to_rows(candidates.arrival_s) + verdicts.offsets * hop_s[:, None]
    # A level stretch of a trace says little about when it passes.
    weights = verdicts.presence**2 / (1 + (np.gradient(seen_s, axis=1) / hop_s[:, None] / 12) ** 2)
    stroke_s, d0_sqrt_s, nose_hz = fit_curves(ROW_HZ, seen_s, present * weights + 1e-12)
    edges_hz = BAND_HZ.reshape(ROWS, -1)
    low_hz = edges_hz[present.argmax(axis=1), 0]
    high_hz = np.minimum(edges_hz[-1 - present[:, ::-1].argmax(axis=1), -1], CUTOFF_NOSES * nose_hz)
    apparent = d0_sqrt_s * apparent_share(nose_hz, low_hz, high_hz)
    least, most = DISPERSIONS_SQRT_S
    possible = (present.sum(axis=1) >= MIN_ROWS) & (low_hz < nose_hz)
    possible &= (least <= apparent) & (apparent <= most)
    return Traces(
        verdicts.logits,
        possible,
        stroke_s,
        d0_sqrt_s,
        nose_hz,
        apparent,
        low_hz,
        high_hz,
        hop_s,
        verdicts.spreads * hop_s,
    )


def distinct(traces: Traces, known: Traces) -> Traces:
    """Each trace once, and none that is `known`. The surest and fullest view of it wins."""
    # The coarsest scale comes last, as it sees close neighbours as one.
    merit = traces.logits + traces.shown().sum(axis=1) / 8
    ranked = traces[np.lexsort([-merit, traces.hop_s == DIFFUSE.hop_s])]
    repeats = _repeats(Traces.joined([known, ranked]))
    kept = np.ones(len(repeats), bool)
    for row in range(len(known), len(repeats)):
        kept[row] = not repeats[row] @ kept
    return ranked[kept[len(known) :]]


def _repeats(traces: Traces) -> Array:
    """(n, n): whether each trace runs along one that stands before it in the table."""
    anchor_s, arrival_s, shown = traces.anchor_s(), traces.arrival_s(), traces.shown()
    close = np.tril(abs(anchor_s[:, None] - anchor_s) <= FAR_S, -1)
    ours, theirs = pairs = np.array(close.nonzero())
    reach_s = 1.5 * traces.hop_s[pairs].max(axis=0) + 2 * traces.spread_s[pairs].max(axis=0)
    lesser, greater = np.sort(traces.dispersion_sqrt_s[pairs], axis=0)
    strand_s = np.where(greater < ALIKE * lesser, STRAND_S + STRAND_S_PER_SQRT_S * lesser, 0)
    gaps_s, shared = abs(arrival_s[ours] - arrival_s[theirs]), shown[ours] & shown[theirs]
    apart_s = gaps_s - np.maximum(reach_s, strand_s)[:, None]
    repeats = np.zeros_like(close)
    repeats[ours, theirs] = (shared & (gaps_s < MERGED_S)).sum(axis=1) > shared.sum(axis=1) / 2
    for bands in shown[pairs]:
        # Where a curve is nearly level, a small error in frequency is a large one in time.
        near = bands & (apart_s < 0.7 * abs(_gradient_within(arrival_s[ours], bands)))
        repeats[ours, theirs] |= near.sum(axis=1) / bands.sum(axis=1) >= SAME_SHARE
    return repeats


def _gradient_within(values: Array, inside: Array) -> Array:
    """`np.gradient` of the one run of each row that is `inside`. Elsewhere it means nothing."""
    gradient, rows = np.gradient(values, axis=1), np.arange(len(values))
    first, last = inside.argmax(axis=1), -1 - inside[:, ::-1].argmax(axis=1)
    gradient[rows, first] = values[rows, first + 1] - values[rows, first]
    gradient[rows, last] = values[rows, last] - values[rows, last - 1]
    return gradient
