"""The paper's method: an LSTM over 16 frames of mel cepstra and their two differences."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldear import Array, Detection, Window
from fieldear.toolkit.model import Model
from fieldear_whistler.method.finder import LABEL

RATE_HZ = 51_200
CLIP = 8_192
FRAME, HOP, FRAMES = 2_048, 410, 16
"""40 ms every 8 ms. The last frame runs a little past the clip, into zeros."""
PRE_EMPHASIS = 0.97
FILTERS, CEPSTRA = 26, 13
DIFFERENCE_SPANS = (1, 2)
WIDTH = CEPSTRA * (1 + len(DIFFERENCE_SPANS))
SILENCE = 1e-30

_RAMP = np.linspace(-1, 1, CLIP)
_TRENDS = np.array([np.full(CLIP, CLIP**-0.5), _RAMP / np.linalg.norm(_RAMP)], np.float32)
_HAMMING = np.hamming(FRAME).astype(np.float32)

FEATURES = {
    "rate_hz": RATE_HZ,
    "frames": [FRAME, HOP, FRAMES],
    "filters": FILTERS,
    "cepstra": CEPSTRA,
}
BATCH = 8
"""Clips are classified this many at a time, which is about twice as fast as one by one."""


def detrend(clips: Array) -> Array:
    """(clips, samples) less the straight line that fits each best."""
    return clips - (clips @ _TRENDS.T) @ _TRENDS


def mfcc(clips: Array) -> Array:
    """(clips, samples) to (clips, frames, 39)."""
    emphasised = np.zeros((len(clips), FRAME + (FRAMES - 1) * HOP), np.float32)
    emphasised[:, :CLIP] = clips
    emphasised[:, 1:CLIP] -= PRE_EMPHASIS * clips[:, :-1]
    frames = sliding_window_view(emphasised, FRAME, axis=1)[:, ::HOP] * _HAMMING
    parts = np.fft.rfft(frames.reshape(-1, FRAME), norm="ortho").view(np.float32)
    energies = np.square(parts, out=parts) @ _mel_filters()
    cepstra = (np.log(energies + SILENCE) @ _cosines()).reshape(len(clips), FRAMES, CEPSTRA)
    return np.concatenate([cepstra, *(_slopes(span) @ cepstra for span in DIFFERENCE_SPANS)], 2)


@functools.cache
def _mel_filters() -> Array:
    """Triangles, even in mel up to Nyquist. Each bin has two rows, for its squared parts."""
    corners_hz = np.geomspace(700, 700 + RATE_HZ / 2, FILTERS + 2) - 700
    corners = np.floor(corners_hz * (FRAME + 1) / RATE_HZ)
    bins = np.arange(FRAME // 2 + 1).repeat(2)
    filters = [np.interp(bins, corners[n : n + 3], [0, 1, 0]) for n in range(FILTERS)]
    return np.column_stack(filters).astype(np.float32)


@functools.cache
def _cosines() -> Array:
    """The orthonormal DCT-II."""
    basis = np.cos(np.pi / FILTERS * np.outer(np.arange(FILTERS) + 0.5, np.arange(CEPSTRA)))
    return (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)


@functools.cache
def _slopes(span: int) -> Array:
    """(frames, frames): the regression slope over `span` frames to either side, ends repeated."""
    steps, frames = np.arange(-span, span + 1), np.arange(FRAMES)
    picks = np.eye(FRAMES)[np.clip(frames + steps[:, None], 0, FRAMES - 1)]
    return np.tensordot(steps / (steps @ steps), picks, 1).astype(np.float32)


def probabilities(model: Model, clips: Array) -> Array:
    """That each of (clips, samples) holds a whistler."""
    return model.run(sequences=mfcc(detrend(clips)))[0]


class ClipClassifier:
    """Consecutive clips that hold a whistler, on any axis, merge into one event."""

    sample_rate = RATE_HZ
    window_s = min_window_s = CLIP / RATE_HZ
    patience_s = 0.9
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
        scores = probabilities(self._model, clips).reshape(len(windows), -1).max(axis=1).tolist()
        self.score = max(scores)
        return [
            Detection(LABEL, score, start=window.start, end=window.end)
            for window, score in zip(windows, scores, strict=True)
            if score >= self._threshold
        ]
