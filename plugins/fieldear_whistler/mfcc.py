"""The paper's features: 16 frames of 13 mel cepstra and their two differences."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldear import Array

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
