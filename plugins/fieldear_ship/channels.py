"""Which of a source's samples are the hydrophone's."""

import numpy as np

from fieldear import Array, FieldearError

DEAD = 1e-6


def hydrophone(samples: Array, channel: int | None) -> Array:
    """One row of (channels, time): the one chosen, counted from 1, or else the loudest.

    A mean of the channels would not do: two hydrophones interfere as a passing ship does.
    """
    if channel is None:
        return samples[samples.std(axis=1).argmax() if len(samples) > 1 else 0]
    if channel > len(samples):
        raise FieldearError(f"channel is {channel}, but the source has only {len(samples)}")
    return samples[channel - 1]


def is_dead(samples: Array) -> bool:
    """Digital silence, at any offset. Resampling may leave a trace of rounding on it."""
    return bool(np.ptp(samples) <= DEAD * abs(samples[0]))
