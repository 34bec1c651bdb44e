"""The hail detector: it judges each window, and alerts when several in a row agree."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

import fieldear
from fieldear import (
    FULL_SCALE,
    Block,
    ConfigPath,
    Detection,
    Detector,
    Event,
    FieldearError,
    Panel,
    Window,
)
from fieldear_hail.calibration import size_class
from fieldear_hail.impacts import RATE_HZ
from fieldear_hail.judge import SHIPPED, Judge, Verdict
from fieldear_hail.texture import HOP_S, VOTES

if TYPE_CHECKING:
    from fieldear.training import Trainer

CLIPPED_DBFS = -0.5


class HailSettings(fieldear.Settings):
    method: Literal["impacts", "paper"] = "impacts"
    """Left out, that of the model file."""
    model: ConfigPath | None = None
    threshold: float = Field(0.5, gt=0, lt=1)


class Hail(Detector):
    """Hail on a roof or a plate, from a microphone."""

    name = "hail"
    Settings = HailSettings
    demo_speed = 2

    min_sample_rate = RATE_HZ
    hop_s = HOP_S
    merge_gap_s = 10.0
    lag_s = (VOTES - 1) * HOP_S
    lead_in_s = 3.0

    settings: HailSettings

    def __init__(self, settings: fieldear.Settings | None = None) -> None:
        super().__init__(settings)
        method = self.settings.method
        self._fitted = self._judge = Judge(self.settings.model or SHIPPED[method])
        if "method" in self.settings.model_fields_set and self._judge.method != method:
            raise FieldearError(
                f"the model {self.settings.model} is for the method '{self._judge.method}', "
                f"not '{method}': leave out `method`, or train or calibrate again"
            )
        self.sample_rate, self.window_s = self._judge.rate_hz, self._judge.window_s
        self.model_id, self.threshold = self._judge.model.id, self.settings.threshold
        self._recent: deque[tuple[float, Detection | None]] = deque(maxlen=VOTES)
        self._gain_changes: list[str] = []

    def detect(self, window: Window) -> list[Detection]:
        self._follow_gain(window.meta.get("mixer"))
        verdict = self._judge(window.samples)
        is_hail = verdict.probability >= self.settings.threshold
        self._recent.append(
            (verdict.probability, self._found(window, verdict) if is_hail else None)
        )
        self.score = sum(probability for probability, _ in self._recent) / len(self._recent)
        return self._agreed() if len(self._recent) == VOTES else []

    def finish(self) -> list[Detection]:
        """A recording too short for a full vote is judged on the windows that it has."""
        pending = self._agreed() if len(self._recent) < VOTES else []
        self._recent.clear()
        return pending

    def merge(self, event: Event, detection: Detection) -> Mapping[str, Any]:
        """An event tells of the storm at its worst."""
        details = {**detection.details, **event.details}
        for key in {"impacts_per_s", "peak_dbfs", "size_mm", "clipped"} & set(detection.details):
            details[key] = max(details[key], detection.details[key])
        if "size_mm" in details:
            details["size_class"] = size_class(details["size_mm"])
        return details

    def notices(self) -> list[str]:
        if self._fitted.mixer is not None:
            return []
        return [
            "there is no calibration, so light hail may be missed and events give no size: "
            "run `fieldear calibrate hail`"
        ]

    def faults(self) -> list[str]:
        if not self._gain_changes:
            return []
        return [
            f"the gain has changed since the calibration ({'; '.join(self._gain_changes)}), so "
            "the calibration is not in use: set it back, or run `fieldear calibrate hail` again"
        ]

    def view(self, blocks: Iterable[Block], events: Sequence[Event]) -> list[Panel]:
        from fieldear_hail.view import panels

        return panels(self._judge, self.settings.threshold, blocks, events)

    @classmethod
    def simulate(cls, seed: int) -> Iterator[Block]:
        from fieldear_hail.simulate import showers

        return showers(seed)

    @classmethod
    def trainer(cls) -> "type[Trainer]":
        from fieldear_hail.train import HailTrainer

        return HailTrainer

    def _agreed(self) -> list[Detection]:
        """The windows that held hail and are not yet reported, if the vote is for hail."""
        score = self.score or 0.0
        if score < self.settings.threshold:
            return []
        agreed = [replace(found, confidence=score) for _, found in self._recent if found]
        self._recent.extend([(probability, None) for probability, _ in self._recent])
        return agreed

    def _found(self, window: Window, verdict: Verdict) -> Detection:
        stones, calibration = verdict.stones, self._judge.calibration
        details: dict[str, Any] = {"impacts_per_s": len(stones or ()) / window.duration_s}
        peak_dbfs = 20 * np.log10(float(abs(window.samples).max()) + 1e-10)
        if window.unit == FULL_SCALE:
            # Resampling a clipped wave overshoots full scale.
            details["peak_dbfs"] = min(0.0, round(peak_dbfs, 1))
        if not stones:
            return Detection("hail", verdict.probability, details, window.start, window.end)
        if calibration:
            # The very strongest blow tells more of where it landed than of its size.
            size_mm = round(calibration.size_mm(float(np.quantile(stones.strength_db, 0.9))))
            details |= {"size_mm": size_mm, "size_class": size_class(size_mm)}
            details["clipped"] = bool(peak_dbfs > CLIPPED_DBFS)
        start, end = (window.start + stones.time_s[[0, -1]]).tolist()
        return Detection("hail", verdict.probability, details, start, end)

    def _follow_gain(self, mixer: Mapping[str, Any] | None) -> None:
        """At another gain a calibration would take rain for hail, so the shipped model steps in."""
        if not (mixer and self._fitted.mixer):
            return
        self._gain_changes = [
            f"{control} was {value}, is {mixer.get(control, 'gone')}"
            for control, value in self._fitted.mixer.items()
            if mixer.get(control) != value
        ]
        if not self._gain_changes:
            self._judge = self._fitted
        elif self._judge is self._fitted:
            self._judge = Judge(SHIPPED[self._fitted.method])
        self.model_id = self._judge.model.id
