"""The `infrasound` detector."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fieldear import Block, Detection, Detector, Event, FieldearError, Panel, Window
from fieldear_infrasound import report
from fieldear_infrasound.arrivals import PATIENCE_S, Arrival
from fieldear_infrasound.classify import BACKGROUND, EARTHQUAKE, UNKNOWN, Classifier
from fieldear_infrasound.features import Evidence
from fieldear_infrasound.geometry import locate, matching
from fieldear_infrasound.listener import Listener
from fieldear_infrasound.settings import RATE_HZ, STEP_S, InfrasoundSettings
from fieldear_infrasound.slowness import bearing_of

if TYPE_CHECKING:
    from fieldear.training import Trainer

DECIDE_AFTER_S = 75.0
"""An event's label can't change, so an arrival is heard out, or for this long, before its alert."""
UPDATE_S = 20.0
AFTER_QUAKE_S = 180.0
"""Shaken hills go on sounding for this long, and can pass for any other source."""
ENGINES_ABOVE_HZ = 7.0
"""What is faint, unnamed and this high in pitch is an aircraft or a machine, and no event."""

Classify = Callable[[Evidence], tuple[str, float]]


@dataclass
class _Told:
    """What has been said of an arrival. With no label, it is followed in silence."""

    label: str | None
    confidence: float
    start: float
    end: float
    peak_hz: float
    at: float
    """When it was last reported."""
    peak: float = 0.0


class InfrasoundDetector(Detector):
    """Explosions, earthquakes, thunder and re-entries, with their bearing, on an array."""

    name = "infrasound"
    Settings = InfrasoundSettings
    demo_speed = 20

    sample_rate = RATE_HZ
    min_sample_rate = 8
    window_s = STEP_S
    merge_gap_s = 2 * UPDATE_S
    lag_s = PATIENCE_S[1]
    patience_s = 1
    lead_in_s = 70
    clip_s = 120

    settings: InfrasoundSettings

    def __init__(
        self, settings: InfrasoundSettings | None = None, classify: Classify | None = None
    ) -> None:
        """Training passes its own `classify`, to collect what the classifier would be given."""
        super().__init__(settings)
        if classify is None:
            classify = classifier = Classifier(self.settings.method, self.settings.model)
            self.model_id = classifier.model.id
        self.threshold: float = self.settings.threshold_for(1)
        self.listener: Listener | None = None
        self._classify = classify
        self._input: object = None
        self._rows: list[int] = []
        self._names: list[str] = []
        self.unit, self.scale = "", 1.0
        self._told: dict[int, _Told] = {}
        self._quake_at = -np.inf
        self._latest: Arrival | None = None

    def detect(self, window: Window) -> list[Detection]:
        listener = self._listener_for(window)
        tracker = listener.tracker
        listener.hear(window.samples[self._rows], window.end)
        self.threshold = self.settings.threshold_for(len(self._rows) if listener.can_point else 1)
        self.score = min(
            max((each.evidence for each in tracker.arrivals), default=0),
            10 * self.threshold,
        )
        return self._report(
            listener, [each for each in tracker.arrivals if each.is_over(listener.now)]
        )

    def finish(self) -> list[Detection]:
        if self.listener is None:
            return []
        detections = self._report(self.listener, list(self.listener.tracker.arrivals))
        self.listener.interrupt()
        self._quake_at, self._latest = -np.inf, None
        return detections

    def merge(self, event: Event, detection: Detection) -> Mapping[str, Any]:
        return detection.details

    def notices(self) -> list[str]:
        faults = self.listener.elements.faults(self.listener.now - STEP_S) if self.listener else {}
        return [f"element {self._names[element]} is {fault}" for element, fault in faults.items()]

    def faults(self) -> list[str]:
        if self.listener and self.listener.scanners and not self.listener.can_point:
            return ["too few elements work to give a bearing: listening with one alone"]
        return []

    def view(self, blocks: Iterable[Block], events: Sequence[Event]) -> list[Panel]:
        from fieldear_infrasound.view import figure

        return figure(self, blocks, events)

    @classmethod
    def simulate(cls, seed: int) -> Iterator[Block]:
        from fieldear_infrasound.simulate import scene

        return scene(seed)

    @classmethod
    def trainer(cls) -> "type[Trainer]":
        from fieldear_infrasound.train import InfrasoundTrainer

        return InfrasoundTrainer

    def _listener_for(self, window: Window) -> Listener:
        positions = window.meta.get("positions", {})
        described = window.channels, window.unit, round(window.source_rate_hz), positions
        if self.listener is None or described != self._input:
            settings = self.settings
            self._names = _chosen(window.channels, settings.elements)
            self._rows = [window.channels.index(name) for name in self._names]
            geometry = locate(self._names, settings.geometry, positions, window.start)
            self.listener = Listener(geometry, settings.bands, window.source_rate_hz)
            self._input, self._told, self.unit, self.scale = described, {}, window.unit, 1.0
            if settings.counts_per_pa and window.unit != "Pa":
                self.unit, self.scale = "Pa", 1 / settings.counts_per_pa
        return self.listener

    def _report(self, listener: Listener, ended: Sequence[Arrival]) -> list[Detection]:
        detections = []
        for arrival in listener.tracker.arrivals:
            told = self._news_of(arrival, listener, arrival in ended)
            if told and told.label:
                peak = report.peak_pressure(arrival, listener, told.start, told.end)
                told.peak = max(told.peak, peak)
                details = self._details(arrival, listener, told)
                detections.append(
                    Detection(
                        told.label, told.confidence, details, told.start, told.end, arrival.number
                    )
                )
        listener.tracker.drop(ended)
        for arrival in ended:
            self._told.pop(arrival.number, None)
        return detections

    def _news_of(self, arrival: Arrival, listener: Listener, ended: bool) -> _Told | None:
        """An arrival's first report, or its next, if one is due."""
        if told := self._told.get(arrival.number):
            if arrival.seen_until <= told.at or not (ended or listener.now - told.at >= UPDATE_S):
                return None
            told.start, told.end, told.at = told.end, max(told.end, arrival.last.time), listener.now
            return told
        due = ended or listener.now - arrival.seen_from >= DECIDE_AFTER_S
        if not due or arrival.evidence < self.threshold:
            return None
        if listener.tracker.is_shadowed(arrival):
            arrival.evidence = 0
            return None
        arrival.settled = True
        told = self._told[arrival.number] = self._decide(arrival, listener)
        return told

    def _decide(self, arrival: Arrival, listener: Listener) -> _Told:
        evidence, start, end = report.examine(arrival, listener)
        label, confidence = self._classify(evidence)
        if label == EARTHQUAKE:
            self._quake_at = listener.now
        elif label != BACKGROUND and (
            start < self._quake_at + AFTER_QUAKE_S or listener.tracker.follows_ground_wave(arrival)
        ):
            label = UNKNOWN
        if label == UNKNOWN:  # Then the confidence is only that something arrived.
            confidence = float(1 - 2 ** (-arrival.evidence / self.threshold))
        peak_hz = evidence.sound.peak_hz
        engine = label == UNKNOWN and arrival.is_faint and peak_hz > ENGINES_ABOVE_HZ
        wanted = label != BACKGROUND and not engine and self._is_news(arrival)
        return _Told(
            label if wanted else None, round(confidence, 3), start, end, peak_hz, listener.now
        )

    def _is_news(self, arrival: Arrival) -> bool:
        if arrival.slowness is not None and not self.settings.wants(bearing_of(arrival.slowness)):
            return False
        earlier, self._latest = self._latest, arrival
        return earlier is None or not arrival.strays_from(earlier)

    def _details(self, arrival: Arrival, listener: Listener, told: _Told) -> dict[str, Any]:
        details = report.direction(arrival, listener)
        faults = listener.elements.faults(arrival.seen_from - STEP_S)
        details |= {
            "band_hz": [round(edge_hz, 2) for edge_hz in arrival.band_hz],
            "peak_hz": round(told.peak_hz, 1),
            "peak_pressure": float(f"{told.peak * self.scale:.3g}"),
            "pressure_unit": self.unit,
            "bad_elements": [self._names[element] for element in faults],
            "element_faults": {self._names[element]: fault for element, fault in faults.items()},
        }
        if sectors := self.settings.sectors_at(details["back_azimuth_deg"]):
            details["sector"] = sectors[0]
        if centre := listener.geometry.centre:
            details["array_latitude_deg"], details["array_longitude_deg"] = np.round(centre, 6)
        return details


def _chosen(channels: Sequence[str], wanted: Sequence[str]) -> list[str]:
    found = {name: matching(name, channels) for name in wanted}
    for name, channel in found.items():
        if channel is None:
            raise FieldearError(
                f"'{name}' in 'elements' is not one of the channels {', '.join(channels)}"
            )
    return [channel for channel in channels if not wanted or channel in found.values()]
