"""The trigger for a single sensor, which has only loudness, suddenness and pitch to go by."""

from collections.abc import Sequence

import numpy as np

from fieldear import Array
from fieldear.toolkit.dsp import power, short_time_spectra
from fieldear_infrasound.method.beam import taper
from fieldear_infrasound.method.scanner import Sighting
from fieldear_infrasound.method.settings import RATE_HZ, STEP_S, THRESHOLD

BAND_HZ = (0.7, 15.0)
FRAME, HOP = 75, 25
STEP_FRAMES, MEMORY_FRAMES = (round(each_s * RATE_HZ / HOP) for each_s in (STEP_S, 600))
GUARD_FRAMES, BEFORE_FRAMES, LEAST_FRAMES = 3, 16, 3
AFTER_FRAMES = 8
"""A frame is judged once these have followed it, since they show whether it was a gust."""
HOLD_RATIO = 4.0
"""In power, over the level that the background stays below nine tenths of the time."""
PUFF_RATIO = 1.5
"""Light wind comes in sudden puffs. If they stand further above that level, they set it."""
LEAPS, OPEN_RATIOS = (3.0, 12.0), (1_000.0, 25.0)
"""The ratio that raises an event, by the leap over the loudest of the seconds before. Weather and
traffic swell slowly, so what does not leap must be overwhelming."""
SWELLING_FRAMES = 40
"""The background is known from before these last frames, if there are enough."""
YOUNG_FRAMES = 40
"""A background known from fewer frames than this may be a lull, and is trusted less."""

GUST_S = 12.0
OCTAVES_HZ = np.array([0.09, 0.35, 0.7, 1.4, 2.8, 5.6, 11.2, 20])
"""Their edges. The first band is two octaves wide, and holds the swing of the eddy itself."""
CASCADE = (OCTAVES_HZ[1:-1] / 0.14) ** (-2 / 3)
"""The most that turbulence passes on from there to each octave, by Kolmogorov's law."""
SOUND_DB = 28.0
"""Simulated gusts seldom reach this score, and those in real backgrounds stay 8 dB below it."""
BARE_DB, EDDY_DB = 9.0, 10.0
"""A sound leaves the lowest octave this far under its cascade, and lifts the band below by less."""
BARE_MARGIN = 2.0
"""What only `has_no_eddy` speaks for must have this many times the power that an event needs."""


class SingleSensorTrigger:
    def __init__(self, top_hz: float) -> None:
        frequencies_hz = np.fft.rfftfreq(FRAME, 1 / RATE_HZ)
        self._band_hz = low_hz, high_hz = BAND_HZ[0], min(BAND_HZ[1], top_hz)
        self._in_band = (frequencies_hz >= low_hz) & (frequencies_hz <= high_hz)
        self._powers = np.zeros(0)
        self._unbroken = 0
        """How many of those frames came since the last gap."""

    def scan(self, samples: Array, now: float) -> list[Sighting]:
        """`samples` is one sensor's record up to `now`, of which the last step is new."""
        recent = samples[-(STEP_FRAMES * HOP + FRAME - HOP) :].astype(float)
        spectra = short_time_spectra(np.diff(recent, prepend=recent[0]), np.hanning(FRAME), HOP)
        new = power(spectra[:, self._in_band]).sum(axis=1)
        powers = self._powers = np.append(self._powers, new)[-MEMORY_FRAMES:]
        self._unbroken += len(new)

        run = powers[-self._unbroken :]
        judged = run[-AFTER_FRAMES - STEP_FRAMES : -AFTER_FRAMES]
        if not judged.size:
            return []
        frames_ago = AFTER_FRAMES + len(judged) - 1 - int(judged.argmax())
        past, before = (each[: -1 - frames_ago - GUARD_FRAMES] for each in (powers, run))
        if len(before) < LEAST_FRAMES:
            return []
        if len(past) > 2 * SWELLING_FRAMES:
            past = past[:-SWELLING_FRAMES]
        usual, puffs = np.percentile(past, [90, 98])
        # It may have grown louder during a gap.
        background = max(usual, puffs / PUFF_RATIO, before.min()) + 1e-60
        ratio = judged.max() / background / (1 + YOUNG_FRAMES / len(past))
        if ratio < HOLD_RATIO:
            return []
        leap = judged.max() / (before[-BEFORE_FRAMES:].max() + 1e-60)
        needed = np.exp(np.interp(np.log(leap), *np.log([LEAPS, OPEN_RATIOS])))
        heard = samples[: len(samples) - (frames_ago - AFTER_FRAMES) * HOP]
        if is_gust(heard) and not (ratio >= BARE_MARGIN * needed and has_no_eddy(heard)):
            return []
        # Scaled so that the default threshold is met at the ratio needed.
        evidence = THRESHOLD * np.log(ratio) / np.log(needed)
        time = now - (frames_ago * HOP + FRAME / 2) / RATE_HZ
        return [Sighting(time, STEP_S, self._band_hz, float(np.sqrt(ratio)), float(evidence))]

    def interrupt(self) -> None:
        self._unbroken = 0

    def remember(self) -> list[int]:
        """Each frame's power, in half decibels."""
        return np.rint(20 * np.log10(self._powers + 1e-60)).astype(int).tolist()

    def recall(self, memory: Sequence[int], repeated_steps: int) -> None:
        """The last steps may be heard again, and must not be their own background."""
        kept = max(len(memory) - repeated_steps * STEP_FRAMES, 0)
        self._powers = 10 ** (np.array(memory[:kept]) / 20)


def is_gust(samples: Array) -> bool:
    """Whether the last seconds of a record are turbulence, and not sound.

    A gust is a large eddy that breaks into ever smaller ones, so each octave has less energy than
    the one below, and all rise together. A sound swings about the ambient pressure: its spectrum
    has a hump, which rises while the lowest band does not. The score adds these two signs. The
    first holds with no past to compare, and the second whatever the sensor's low cut.
    """
    last, usual = _octaves(samples)
    hump = (last[1:] / CASCADE).max() / last[0]
    contrast = (last / usual)[1:].max() / (last / usual)[0]
    return bool(10 * np.log10(hump * contrast) < SOUND_DB)


def has_no_eddy(samples: Array) -> bool:
    """Whether the last seconds gained too little at the low end for a gust to explain the rest.

    Microbaroms fill the lowest band, so beside them `is_gust` takes a short blast for a gust. This
    looks only at what was added, of which a third of the usual energy may go unseen.
    """
    last, usual = _octaves(samples)
    eddies = np.maximum(last - usual, 0.3 * usual)[1:] / CASCADE
    bare_db, risen_db = 10 * np.log10([eddies.max() / eddies[0], last[0] / usual[0]])
    return bool(bare_db >= BARE_DB and risen_db < EDDY_DB)


def _octaves(samples: Array) -> tuple[Array, Array]:
    """The energy between `OCTAVES_HZ` in the last `GUST_S`, and its median in the spans before."""
    length = min(round(GUST_S * RATE_HZ), len(samples) - 1)
    count = min((len(samples) - 1) // length, 5)
    changes = np.diff(samples[-count * length - 1 :].astype(float))
    hz = np.fft.rfftfreq(length, 1 / RATE_HZ)[1:]
    powers = power(short_time_spectra(changes, taper(length), length))[:, 1:] / hz**2
    octaves = np.array([np.histogram(hz, OCTAVES_HZ, weights=each)[0] for each in powers]) + 1e-60
    return octaves[-1], np.median(octaves[: max(count - 1, 1)], axis=0)
