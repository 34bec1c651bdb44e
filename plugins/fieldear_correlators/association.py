"""Decides which arrivals belong to one source, and whether chance would explain them as well."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fieldear_correlators.fit import Air, Arrival, Fit, first_guess, fit
from fieldear_correlators.sphere import course, wrapped

UNKNOWN = "unknown"
SLOWEST_M_S = 250.0
THUNDER_RANGE_M = 50e3
GATE = 2.8
"""In standard deviations: a true source fails it once in 200 times."""
ROUGH_MISFIT = 25.0
VAGUEST = 0.6
"""An ellipse longer than this share of the distance, either way, shows only a direction."""
CROSSING = 0.25
"""The chance that two random bearings meet."""


@dataclass(frozen=True)
class Associator:
    air: Air
    range_m: float

    @property
    def reach_s(self) -> float:
        return self.range_m / SLOWEST_M_S + 60

    def sources(self, arrivals: Sequence[Arrival]) -> list[tuple[Fit, float]]:
        """Each with the number of such fits that chance would give among the arrivals around it."""
        candidates = sorted(self._candidates(arrivals), key=lambda f: (-len(f.arrivals), f.misfit))
        chosen, unexplained = [], set(arrivals)
        for candidate in candidates:
            if unexplained.issuperset(candidate.arrivals):
                chosen.append(candidate)
                unexplained.difference_update(candidate.arrivals)
        return [(each, self._chance(each, [*unexplained])) for each in chosen]

    def _candidates(self, arrivals: Sequence[Arrival]) -> Iterator[Fit]:
        """Every pair that fits, grown by what other arrays heard of it."""
        places, times = np.array([a.place for a in arrivals]), np.array([a.time for a in arrivals])
        grouped: dict[Arrival, set[Arrival]] = {}
        for at, one in enumerate(arrivals):
            first, last = np.searchsorted(times, [one.time - self.reach_s, one.time + self.reach_s])
            apart_m, _ = course(one.place, places[at:last])
            # One sound can't reach two arrays further apart in time than it takes between them.
            possible = times[at:last] - one.time < apart_m / SLOWEST_M_S + 10
            for later in np.flatnonzero(possible & (apart_m > 0) & (apart_m < 2 * self.range_m)):
                other = arrivals[at + int(later)]
                if other in grouped.get(one, ()) or not (pair := self._pair(one, other)):
                    continue
                grown = self._grown(pair, arrivals[first:last])
                for each in grown.arrivals:
                    grouped.setdefault(each, set()).update(grown.arrivals)
                if self._is_sharp(grown):
                    yield grown

    def _pair(self, one: Arrival, other: Arrival) -> Fit | None:
        if len(kinds([one, other])) > 1:
            return None
        guess, misfit = first_guess(one, other, self.range_m, self.air)
        return self._sound(fit([one, other], guess, self.air)) if misfit < ROUGH_MISFIT else None

    def _grown(self, source: Fit, others: Sequence[Arrival]) -> Fit:
        _, places, times, bearings, errors = map(np.array, zip(*others, strict=True))
        distances_m, seen = course(places, source.place)
        turn, late_s = self.air.errors(distances_m, errors)
        blur_m = math.sqrt(abs(np.trace(source.covariance[:2, :2])))
        late = times - source.origin - self.air.travel_s(distances_m)
        misfits = wrapped(bearings - seen) ** 2 / (turn**2 + (blur_m / distances_m.clip(1)) ** 2)
        misfits += late**2 / (
            late_s**2 + abs(source.covariance[2, 2]) + (blur_m / SLOWEST_M_S) ** 2
        )
        for at in np.argsort(misfits, kind="stable")[: (misfits < ROUGH_MISFIT).sum()]:
            more = [*source.arrivals, others[at]]
            if len({each.place for each in more}) == len(more) and len(kinds(more)) <= 1:
                source = self._sound(fit(more, source.place, self.air)) or source
        return source

    def _sound(self, source: Fit | None) -> Fit | None:
        if source is None:
            return None
        thunder = "lightning" in kinds(source.arrivals)
        range_m = min(self.range_m, THUNDER_RANGE_M if thunder else math.inf)
        in_reach = all(abs(each.time - source.origin) < self.reach_s for each in source.arrivals)
        fits = source.misfit < _misfit_limit(2 * len(source.arrivals) - 3)
        return source if fits and in_reach and source.distances_m.max() < range_m else None

    def _is_sharp(self, source: Fit) -> bool:
        return bool(0 < source.ellipse[0] < VAGUEST * source.distances_m.mean())

    def _chance(self, source: Fit, unexplained: Sequence[Arrival]) -> float:
        """The groups that these arrivals could form, times the odds that a random group fits."""
        middle = float(np.mean([each.time for each in source.arrivals]))
        near = [each.place for each in unexplained if abs(each.time - middle) < self.reach_s]
        strays = int((course(near, source.place)[0] < self.range_m).sum()) if near else 0
        errors = np.array([each.bearing_error for each in source.arrivals])
        turn, late_s = self.air.errors(source.distances_m, errors)
        blur_s = np.hypot(late_s, turn * source.distances_m / self.air.celerity_m_s)
        on_time = np.minimum(1, GATE * math.sqrt(2) * blur_s[1:] / self.reach_s).prod()
        on_bearing = CROSSING * np.minimum(1, GATE * math.sqrt(2) * turn[2:] / np.pi).prod()
        count = len(source.arrivals)
        log_groups = sum(math.log((strays + n) / n) for n in range(1, count + 1))
        return float(on_time * on_bearing * math.exp(min(log_groups, 700)))


def kinds(arrivals: Sequence[Arrival]) -> set[str]:
    return {each.sighting.label for each in arrivals} - {UNKNOWN}


def _misfit_limit(freedom: int) -> float:
    """Chi-squared's 99.5th percentile, by Wilson and Hilferty's approximation."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread + 2.576 * math.sqrt(spread)) ** 3
