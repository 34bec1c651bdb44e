"""Waiting for a condition, which holds on a loaded machine where a fixed sleep would not."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT_S = 60.0


def wait_until(
    condition: Callable[[], T | None],
    what: str = "the condition",
    timeout_s: float = TIMEOUT_S,
    every_s: float = 0.05,
) -> T:
    """Return the first true value of `condition()`, or fail the test."""
    deadline = time.monotonic() + timeout_s
    while True:
        # Only a look that began after the deadline proves that it was missed.
        overdue = time.monotonic() > deadline
        if value := condition():
            return value
        if overdue:
            raise AssertionError(f"waited {timeout_s:g} s in vain for {what}")
        time.sleep(every_s)
