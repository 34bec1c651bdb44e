"""Wavelet shrinkage at the universal threshold."""

from typing import Literal

import numpy as np

from fieldear import Array

Shrinkage = Literal["firm", "hard", "soft"]
WAVELET = "sym4"
LEVELS = 4
MAD_OF_NORMAL = 0.6745
FIRM_LOWER = 2 / 3
"""Firm shrinkage has two thresholds. The paper's text gives only the upper one."""


def denoise(samples: Array, shrinkage: Shrinkage = "firm") -> Array:
    import pywt  # Here, so that only a station that uses this method pays for it.

    smooth, *details = pywt.wavedec(samples, WAVELET, level=LEVELS)
    sigma = np.median(abs(details[-1])) / MAD_OF_NORMAL
    threshold = sigma * np.sqrt(2 * np.log(len(samples)))
    shrunk = [shrink(each, threshold, shrinkage) for each in details]
    return pywt.waverec([smooth, *shrunk], WAVELET)[: len(samples)]


def shrink(values: Array, threshold: float, shrinkage: Shrinkage) -> Array:
    size = abs(values)
    if shrinkage == "hard":
        return values * (size > threshold)
    if shrinkage == "soft":
        return np.sign(values) * np.maximum(size - threshold, 0)
    # Gao and Bruce: nothing below the lower threshold, all above the upper, a line between.
    ramp = np.maximum(size - FIRM_LOWER * threshold, 0) / (1 - FIRM_LOWER)
    return np.sign(values) * np.minimum(ramp, size)
