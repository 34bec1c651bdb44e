"""The `locator` correlator."""

import math
from collections.abc import Sequence

from pydantic import BaseModel, Field, ValidationError

import fieldear
from fieldear import Correlator, Finding, Sighting
from fieldear_correlators.association import UNKNOWN, Associator, kinds
from fieldear_correlators.fit import Air, Arrival, Fit

MAX_CHANCE = 0.05
USUAL_BEARING_ERROR_DEG = 2.0
FINEST_BEARING_DEG = 0.1
STEEPEST_M_S = 600.0
"""A faster trace came through the ground or from overhead, and its time says nothing of range."""


class _Direction(BaseModel, strict=True, defer_build=True):
    back_azimuth_deg: float = Field(ge=0, le=360)
    back_azimuth_error_deg: float | None = Field(default=None, ge=0, le=20)
    trace_velocity_m_s: float | None = Field(default=None, le=STEEPEST_M_S)


class Locator(Correlator):
    """An infrasound source's place and origin time, from two or more arrays."""

    name = "locator"
    plugins = ("infrasound",)

    class Settings(fieldear.Settings):
        labels: list[str] = Field(default=["explosion", "lightning", UNKNOWN])
        """Not earthquakes and re-entries: each array hears those from a different place."""
        min_arrays: int = Field(default=2, ge=2)
        range_km: float = Field(default=300, ge=1, le=3_000)
        celerity_m_s: float = Field(default=335, ge=280, le=380)
        celerity_error: float = Field(default=0.01, ge=0, le=0.2)
        deflection_deg: float = Field(default=1.2, ge=0, le=20)
        wind_m_s: float = Field(default=6, ge=0, le=100)

    settings: Settings

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        given = self.settings
        deflection = math.radians(given.deflection_deg)
        air = Air(given.celerity_m_s, deflection, given.celerity_error, given.wind_m_s)
        self._associator = Associator(air, 1_000 * given.range_km)
        self.reach_s = self._associator.reach_s

    def correlate(self, sightings: Sequence[Sighting]) -> list[Finding]:
        wanted = (each for each in sightings if each.label in self.settings.labels)
        arrivals = [arrival for each in wanted if (arrival := _arrival(each))]
        return [
            _finding(source, chance)
            for source, chance in self._associator.sources(arrivals)
            if chance < MAX_CHANCE and len(source.arrivals) >= self._arrays_needed(source)
        ]

    def _arrays_needed(self, source: Fit) -> int:
        """Two bearings often cross by chance, so a pair must also have been recognised."""
        return max(self.settings.min_arrays, 2 if kinds(source.arrivals) else 3)


def _arrival(sighting: Sighting) -> Arrival | None:
    try:
        direction = _Direction.model_validate(sighting.details)
    except ValidationError:  # A single sensor has no bearing.
        return None
    if sighting.position is None:
        return None
    error_deg = direction.back_azimuth_error_deg
    error_deg = USUAL_BEARING_ERROR_DEG if error_deg is None else max(error_deg, FINEST_BEARING_DEG)
    bearing, error = math.radians(direction.back_azimuth_deg), math.radians(error_deg)
    return Arrival(sighting, sighting.position, sighting.start, bearing, error)


def _finding(source: Fit, chance: float) -> Finding:
    sightings = [each.sighting for each in source.arrivals]
    major_m, minor_m, azimuth_deg = source.ellipse
    details = {
        "latitude_deg": round(float(source.place[0]), 5),
        "longitude_deg": round(float(source.place[1]), 5),
        "ellipse_major_km": round(major_m / 1_000, 3),
        "ellipse_minor_km": round(minor_m / 1_000, 3),
        "ellipse_azimuth_deg": round(azimuth_deg, 1),
        "origin_error_s": round(math.sqrt(abs(source.covariance[2, 2])), 1),
        "arrays": len(sightings),
    }
    label = next(iter(kinds(source.arrivals)), UNKNOWN)
    named = [each.confidence for each in sightings if each.label == label]
    # In hundredths, or each stray arrival nearby would make a new revision.
    confidence = round((1 - chance) * sum(named) / len(named), 2)
    return Finding(label, confidence, source.origin, source.origin, sightings, details)
