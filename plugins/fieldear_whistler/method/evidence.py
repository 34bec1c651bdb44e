"""What tells a whistler from falling chorus: its span, its solitude, and its stroke's sferic."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldear import Array
from fieldear_whistler.method.curves import BEFORE_S
from fieldear_whistler.method.dispersion import fit_plain_law
from fieldear_whistler.method.features import (
    BAND_HZ,
    LONG,
    SCALES,
    SHORT,
    Spectrograms,
    running_mean,
)
from fieldear_whistler.method.search import RIDGE_REACH
from fieldear_whistler.method.traces import ROW_HZ, Traces

HOPELESS_LOGIT = 0
"""Where the network says less, the surroundings are not worth a look."""

CHORUS_TOP_HZ, CHORUS_ROWS = 4_500, 6
"""Falling chorus keeps under about this frequency and span. Rows above the first count twice."""
SURE_ROWS = 13 / 3
"""This many more leave no doubt."""

OWN_FRAMES = 12
"""Of the long scale. What lies this near a trace is a strand of it."""

STROKE_SPANS = ((0.04, 0.04), (0.3, 0.04))
"""How much earlier and later than its fitted time the stroke may lie, as shares of the travel time.

The first is for a trace that follows the plain law. A nose above the band flattens it unseen.
"""
SLACK_S = 0.03
"""For the sferic's own travel, and the error in the trace's place."""
SFERIC_REACH = 12
"""In frames of the shortest scale: a sferic stands out from this many on either side."""
MIN_SFERIC = 0.7
"""In nepers of power, over all bands. Noise and chorus stay under half of this."""
LEAST_CHANCE = 0.05
"""A few seconds cannot show that a sferic is any rarer."""


@dataclass(frozen=True)
class Credits:
    """The logits that each kind of evidence adds at most.

    A model's threshold allows for them, so its file states them, or else has these.
    """

    span: float = 1.3
    solitude: float = 0
    sferic: float = 0
    train: float = 0
    """For following a sure whistler. It takes a stream to tell, so the finder adds it."""

    def earned(self, traces: Traces, presence: Array, spectrograms: Spectrograms) -> Array:
        """The logits that each trace gains. `presence` is that of the network's verdicts."""
        earned = self.span * span(presence)
        hopeful = traces.possible & (traces.logits > HOPELESS_LOGIT)
        if some := traces[hopeful]:
            short, long = (spectrograms[SCALES.index(each)] for each in (SHORT, LONG))
            earned[hopeful] += self.solitude * solitude(some, long)
            earned[hopeful] += self.sferic * sferic(some, short)
        return earned


def span(presence: Array) -> Array:
    """From 0 to 1, by how much further than chorus each trace of (n, rows) reaches."""
    rows = presence @ np.where(ROW_HZ > CHORUS_TOP_HZ, 2, 1)
    return np.clip((rows - CHORUS_ROWS) / SURE_ROWS, 0, 1)


def solitude(traces: Traces, long: Array) -> Array:
    """From 0 if as strong a trace of its shape passes nearby, to 1. Chorus comes in crowds."""
    reach, count = round(BEFORE_S / LONG.hop_s), long.shape[1]
    shifts, shown = np.arange(-reach, reach + 1), traces.shown()
    frames = np.rint(traces.arrival_s() / LONG.hop_s).astype(int).clip(-reach - 1, count + reach)
    ridges = long - running_mean(long, RIDGE_REACH)
    spreads = (traces.spread_s / LONG.hop_s).astype(int)
    sums = np.empty((len(traces), len(shifts)), np.float32)
    for spread in set(spreads.tolist()):
        smooth = np.pad(running_mean(ridges, 1 + spread), ((0, 0), (len(shifts), len(shifts))))
        around = sliding_window_view(smooth, len(shifts), axis=1)
        # Each curve is moved in time, and the ridges along it are summed.
        for row in np.flatnonzero(spreads == spread):
            sums[row] = around[shown[row], frames[row, shown[row]] + reach + 1].sum(axis=0)
    own = sums[:, abs(shifts) <= 2].max(axis=1)
    rival = sums.max(axis=1, where=abs(shifts) > OWN_FRAMES + 2 * spreads[:, None], initial=0)
    # Past a recording's ends, nobody knows what passed.
    inside = np.minimum(frames + reach + 1, count) - np.maximum(frames - reach, 0)
    heard = np.average(inside, axis=1, weights=shown) / len(shifts)
    # An element of chorus is often twice as strong as its neighbours, but seldom has none.
    return (heard * np.maximum(own - rival, 0) / np.maximum(own, 1e-9)) ** 3


def sferic(traces: Traces, short: Array) -> Array:
    """From 0 to 1, by how rare a sferic is heard at the time of the stroke. Chorus has none.

    Sferics come many a second, so one counts only if few spans as long hold one as strong.
    """
    level = short.mean(axis=0)
    impulses = level - running_mean(level, SFERIC_REACH)
    # Over a narrow band a fitted nose is mostly noise, and throws the stroke far off.
    stroke_s, _ = fit_plain_law(BAND_HZ, traces.arrival_s(), traces.shown())
    travel_s = traces.span_s()[0] + traces.spread_s - stroke_s
    chances = np.ones(len(traces))
    for early, late in STROKE_SPANS:
        spans_s = np.c_[stroke_s - early * travel_s - SLACK_S, stroke_s + late * travel_s + SLACK_S]
        spans = np.rint(spans_s / SHORT.hop_s).astype(int).tolist()
        chances = np.minimum(chances, [_chance(impulses, *each) for each in spans])
    return np.log(np.maximum(chances, LEAST_CHANCE)) / np.log(LEAST_CHANCE)


def _chance(impulses: Array, first: int, last: int) -> float:
    """The share of all spans as long as this one that hold as strong a sferic. 1 if it has none."""
    strongest, length = impulses[max(first, 0) : max(last, 0)].max(initial=0), last - first
    if strongest < MIN_SFERIC or length >= len(impulses):
        return 1.0
    gaps = np.diff(np.concatenate([[-1], np.flatnonzero(impulses >= strongest), [len(impulses)]]))
    return float(1 - np.maximum(gaps - length, 0).sum() / (len(impulses) - length + 1))
