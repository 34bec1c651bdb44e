"""What one band usually hears: from which directions, and how loudly."""

import numpy as np

from fieldear import Array

MAP_MEMORY_S = 900.0
SPECTRUM_MEMORY_S = 180.0
WAXING = 0.12
"""A steady source varies by at least this share of its strength."""
OUTLIER = 2.5
"""In spreads. Clipped to this, one loud arrival can't deafen the array to its direction."""
PEAK_DRIFT = 0.02


class Background:
    """Surf, rivers, towns and microbaroms never stop, so each direction has its own threshold."""

    def __init__(self, cells: int, window_s: float, hop_s: float) -> None:
        self.mean = np.zeros(cells, np.float32)
        """Of each cell of the map, in sigmas of incoherent noise."""
        self.log_spectrum: Array | float = 0.0
        self.lift = 0.0
        """How much higher than in theory the highest peak of a usual map stands."""
        self.learned_s = 0.0
        self._variance = np.ones(cells, np.float32)
        self._spread = np.ones(cells, np.float32)
        self._window_s, self._hop_s = window_s, hop_s

    def novelty(self, sigmas: Array | float, cells: int | slice = slice(None)) -> Array:
        """How many of its own spreads each cell stands above what is usual there."""
        return (sigmas - np.maximum(self.mean[cells], 0)) / self._spread[cells]

    def learn(self, sigmas: Array, spectrum: Array, *, slowly: bool) -> None:
        """Quickly at first, unless something seems to be arriving."""
        if not self.learned_s:
            self.mean += sigmas
        self.learned_s += self._hop_s
        share = self._hop_s / (MAP_MEMORY_S if slowly else min(self.learned_s, MAP_MEMORY_S))
        limit = OUTLIER * self._spread
        change = np.clip(sigmas - self.mean, -limit, limit)
        self.mean += share * change
        self._variance += share / 2 * (change**2 - self._variance)
        unsure = 1 + self._window_s / 2 / self.learned_s
        self._spread = np.sqrt(unsure * np.maximum(self._variance, 1 + (WAXING * self.mean) ** 2))
        # A short memory at first, since many records begin with a fade-in.
        memory_s = np.clip(self.learned_s / 3, self._hop_s, SPECTRUM_MEMORY_S)
        self.log_spectrum += (np.log(spectrum) - self.log_spectrum) * (self._hop_s / memory_s)

    def note_peak(self, margin: float) -> None:
        """A running median, which never falls below the theory's."""
        self.lift = max(self.lift + PEAK_DRIFT * np.sign(margin), 0)
