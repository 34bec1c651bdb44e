"""Waits that double."""

import time


class Backoff:
    """Due at once, until the first `fail`."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s = self._next_s = first_s
        self._longest_s = longest_s
        self._due_at = -float("inf")

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    def fail(self) -> float:
        """Start the next wait, and say how long it is."""
        wait_s, self._next_s = self._next_s, min(2 * self._next_s, self._longest_s)
        self._due_at = time.monotonic() + wait_s
        return wait_s

    def reset(self) -> None:
        """Be due now, and start over."""
        self._next_s, self._due_at = self._first_s, -float("inf")
