"""The paper's method: an LSTM over the MFCCs of each 0.16 s clip."""

import numpy as np

from fieldear import Array, Detection, Window
from fieldear.toolkit.model import Model
from fieldear_whistler import mfcc
from fieldear_whistler.finder import LABEL

FEATURES = {
    "rate_hz": mfcc.RATE_HZ,
    "frames": [mfcc.FRAME, mfcc.HOP, mfcc.FRAMES],
    "filters": mfcc.FILTERS,
    "cepstra": mfcc.CEPSTRA,
}
BATCH = 8
"""Clips are judged this many at a time, which is about twice as fast as one by one."""


def chances(model: Model, clips: Array) -> Array:
    """That each of (clips, samples) holds a whistler."""
    return model.run(sequences=mfcc.mfcc(mfcc.detrend(clips)))[0]


class ClipClassifier:
    """Consecutive clips that hold a whistler, on any axis, merge into one event."""

    sample_rate = mfcc.RATE_HZ
    window_s = mfcc.CLIP / mfcc.RATE_HZ
    merge_gap_s: float | None = window_s / 2
    lag_s = BATCH * window_s

    def __init__(self, model: Model, threshold: float) -> None:
        self.score = 0.0
        self._model, self._threshold = model, threshold
        self._windows: list[Window] = []

    def detect(self, window: Window) -> list[Detection]:
        self._windows.append(window)
        return self.finish() if len(self._windows) == BATCH else []

    def finish(self) -> list[Detection]:
        windows, self._windows = self._windows, []
        if not windows:
            return []
        clips = np.concatenate([window.samples for window in windows])
        scores = chances(self._model, clips).reshape(len(windows), -1).max(axis=1).tolist()
        self.score = max(scores)
        return [
            Detection(LABEL, score, start=window.start, end=window.end)
            for window, score in zip(windows, scores, strict=True)
            if score >= self._threshold
        ]
