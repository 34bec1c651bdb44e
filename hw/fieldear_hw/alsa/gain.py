"""Keeps an input's automatic gain off, and its mixer settings known."""

import threading
from typing import Self

from fieldear import SourceContext
from fieldear.toolkit import mixer

REFRESH_S = 30.0


class GainWatch:
    """Looks in a thread of its own, so that a slow mixer holds up no audio."""

    def __init__(self, card: str, context: SourceContext, *, keep_automatic: bool) -> None:
        self.controls: dict[str, str] = {}
        self._card, self._context, self._keep_automatic = card, context, keep_automatic
        self._done = threading.Event()

    def __enter__(self) -> Self:
        self._look()
        threading.Thread(target=self._watch, name="mixer", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _watch(self) -> None:
        while not self._done.wait(REFRESH_S):
            self._look()

    def _look(self) -> None:
        try:
            if not self._keep_automatic and mixer.automatic_gain_off(self._card):
                self._context.count("automatic_gain_switched_off")
            self.controls = mixer.capture_controls(self._card)
        except mixer.MixerError as error:
            # Many inputs, such as I2S microphones, have no mixer and record well.
            self._context.report(mixer=str(error))
        else:
            self._context.report(mixer=self.controls)
