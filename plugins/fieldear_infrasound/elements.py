"""What is known about the health of each element."""

import numpy as np

from fieldear import Array
from fieldear_infrasound.audit import Audit, Fault
from fieldear_infrasound.beam import Beamformer, Spectra
from fieldear_infrasound.settings import RATE_HZ

DEAD_AFTER_S = 3
VERDICT_LASTS_S = {"dead": 300, "noisy": 300, "mistimed": 3_600, "reversed": np.inf}
"""Wind moves on and clocks lock again, so an element gets another chance after this long."""
AUDIT_MEMORY_S = 600.0
"""A wave is audited if it is clearer than the last audited one, whose standing fades this fast."""
CLEARER = 1.1


class Elements:
    def __init__(self, count: int) -> None:
        self.doubt = np.zeros((2, 2))
        """The covariance of slowness that comes from not knowing which element is mistimed."""
        self._flat_at = np.full(count, -np.inf)
        self._dead_at = np.full(count, -np.inf)
        self._verdicts: dict[int, tuple[Fault, float]] = {}
        self._misfits = np.zeros(count)
        self._audited = (-np.inf, 0.0)

    def hear(self, samples: Array, now: float) -> None:
        """Note which of these latest (elements, time) samples stand still."""
        seconds = samples.reshape(len(samples), -1, round(RATE_HZ))
        flat_s = (seconds == seconds[..., :1]).all(axis=2).sum(axis=1)
        self._flat_at[flat_s > 0] = now
        self._dead_at[flat_s >= DEAD_AFTER_S] = now
        self._verdicts = {
            element: (fault, time)
            for element, (fault, time) in self._verdicts.items()
            if now - time < VERDICT_LASTS_S[fault]
        }

    def alive(self, since: float) -> Array:
        return self._flat_at <= since

    def signs(self, since: float) -> Array:
        """What to multiply each element by: 1, -1 if it is reversed, or 0 to leave it out."""
        signs = self.alive(since).astype(np.float32)
        for element, (fault, _) in self._verdicts.items():
            signs[element] *= -1 if fault == "reversed" else 0
        return signs

    def faults(self, since: float) -> dict[int, Fault]:
        faults = {element: fault for element, (fault, _) in self._verdicts.items()}
        for element in np.flatnonzero(self._dead_at > since):
            faults[int(element)] = "dead"
        return dict(sorted(faults.items()))

    def audit(self, beamformer: Beamformer, spectra: Spectra, clarity: float, now: float) -> bool:
        """Check the elements against a wave of this margin. True if bearings change by it."""
        then, standing = self._audited
        if clarity < CLEARER * standing * np.exp((then - now) / AUDIT_MEMORY_S):
            return False
        self._audited = now, clarity
        since = now - beamformer.band.window_s
        before = self._misleading()
        findings = Audit(beamformer, spectra).run(self.alive(since), self._misfits)
        for element in findings.sound:
            self._verdicts.pop(int(element), None)
        self._verdicts |= {element: (fault, now) for element, fault in findings.faults.items()}
        if now - then > AUDIT_MEMORY_S / 10:  # One arrival is one piece of evidence.
            for element, misfit in findings.misfits.items():
                self._misfits[element] = self._misfits[element] / 2 + misfit
        if findings.misfits or not self._misleading():
            self.doubt = findings.doubt
        return self._misleading() != before

    def _misleading(self) -> dict[int, Fault]:
        """The faults that turn a bearing, where the others only weaken it."""
        faults = self.faults(np.inf).items()
        return {element: fault for element, fault in faults if fault in ("reversed", "mistimed")}
