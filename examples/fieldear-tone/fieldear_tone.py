"""A detector as a pip package: a steady tone, such as a pump's or an alarm's."""

import numpy as np

import fieldear
from fieldear import Detection, Detector, Window, hookimpl


class Tone(Detector):
    """One frequency that holds most of the power."""

    name = "tone"

    class Settings(fieldear.Settings):
        min_share: float = 0.5

    def detect(self, window: Window) -> list[Detection]:
        samples = window.samples[0] - window.samples[0].mean()
        power = abs(np.fft.rfft(samples * np.hanning(len(samples)))) ** 2
        peak = int(power.argmax())
        share = power[max(0, peak - 2) : peak + 3].sum() / (power.sum() + 1e-20)
        if share < self.settings.min_share:
            return []
        frequency_hz = peak / window.duration_s
        # Tones of different pitch are different events.
        track = round(frequency_hz, -1)
        return [Detection("tone", min(share, 1), {"frequency_hz": frequency_hz}, track=track)]


@hookimpl
def fieldear_detectors() -> list[type[Detector]]:
    return [Tone]
