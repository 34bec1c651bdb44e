"""Cuts a recording into stretches at the detector's rate, for training and for the figure."""

from collections.abc import Iterable, Iterator

import numpy as np

from fieldear import Array, Block
from fieldear.toolkit.resample import Resampler
from fieldear_ship.channels import hydrophone, is_dead
from fieldear_ship.lofar import RATE_HZ, WINDOW


def stretches(
    blocks: Iterable[Block], channel: int | None, length_s: float, hop_s: float
) -> Iterator[tuple[float, Array]]:
    """Each stretch's start and samples. None spans a gap or is digital silence.

    A run that is shorter than `length_s` is given whole, if it holds a window.
    """
    length, hop = round(length_s * RATE_HZ), round(hop_s * RATE_HZ)
    held, start, given = np.empty((0, 0), np.float32), 0.0, False
    for run_start, samples, is_last in _resampled(blocks):
        if run_start is not None:
            held, start, given = samples[:, :0], run_start, False
        if samples.size:
            held = np.concatenate([held, samples], axis=1)
        while held.shape[1] >= (WINDOW if is_last and not given else length):
            stretch = hydrophone(held[:, :length], channel)
            if not is_dead(stretch):
                yield start, stretch.copy()
            held, start, given = held[:, hop:], start + hop_s, True


def _resampled(blocks: Iterable[Block]) -> Iterator[tuple[float | None, Array, bool]]:
    """Samples, with the time if they begin an unbroken run, and whether they end one."""
    resampler = None
    for block in blocks:
        if resampler and block.gap:
            yield None, resampler.finish(), True
        begins = resampler is None or block.gap
        if resampler is None or block.gap:
            resampler = Resampler(block.rate_hz, RATE_HZ)
        yield block.start if begins else None, resampler.feed(block.samples), False
    if resampler:
        yield None, resampler.finish(), True
