"""Cuts time into fixed stretches, so that findings depend on the events and not on their order.

A stretch owns the findings that start in it. To make them, a correlator sees a margin on both
sides: one reach for their own sightings, and another for the findings that compete for those.
"""

import itertools
import math
from collections.abc import Iterable

SHORTEST_S = 60


def length_s(reach_s: float) -> int:
    return max(SHORTEST_S, math.ceil(4 * reach_s))


def stretch_at(moment: float, reach_s: float) -> float:
    """A stretch is known by its start."""
    return float(moment // length_s(reach_s) * length_s(reach_s))


def seen_from(stretch: float, reach_s: float) -> tuple[float, float]:
    return stretch - 2 * reach_s, stretch + length_s(reach_s) + 2 * reach_s


def stretches_near(moments: Iterable[float], reach_s: float) -> set[float]:
    """Those whose findings an event at one of these times can change."""
    length, margin_s = length_s(reach_s), 2 * reach_s
    return {
        (moment + by_s) // length * length for moment in moments for by_s in (-margin_s, margin_s)
    }


def runs(stretches: Iterable[float], reach_s: float) -> list[list[float]]:
    """In order, with those that follow each other together."""
    numbered = enumerate(sorted(set(stretches)))
    groups = itertools.groupby(numbered, lambda pair: pair[1] - pair[0] * length_s(reach_s))
    return [[stretch for _, stretch in group] for _, group in groups]
