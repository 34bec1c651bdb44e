"""The model that a station's detector was taught, the one before it, and what each has seen."""

import hashlib
import json
from collections.abc import Iterable

from fieldear.api.errors import FieldearError
from fieldear.toolkit.station import LocalStation
from fieldear.training.files import write_whole

SHIPPED = b""
"""Stands for having no model of the station's own."""


class SiteModel:
    """A running station notices each change within seconds."""

    def __init__(self, station: LocalStation, table: str) -> None:
        self.path = station.model_path(table)
        self._previous = self.path.with_suffix(".previous")
        self._lessons = self.path.with_suffix(".lessons.json")
        self._table = table
        self._named = station.config.detectors[table].settings.get("model")

    def refuse_if_overridden(self) -> None:
        if self._named:
            raise FieldearError(
                f'[detectors.{self._table}] names its own model, "{self._named}", so the station '
                f"would not switch. Move that file to {self.path} and delete the line, or train "
                "into a file with --out"
            )

    @property
    def lessons(self) -> set[str]:
        """The reviews that the model in use was trained on."""
        return set(self._all_lessons().get(_digest(self._content()), ()))

    def switch(self, model: bytes, lessons: Iterable[str]) -> None:
        outgoing = self._content()
        known = {_digest(outgoing): sorted(self.lessons), _digest(model): sorted(lessons)}
        if model != outgoing:
            lessons_json = json.dumps(known).encode()
            write_whole({self._lessons: lessons_json, self._previous: outgoing, self.path: model})

    def revert(self) -> bool:
        """Swap the two models, so that neither is lost. True if the shipped one is now in use."""
        if not self._previous.exists():
            raise FieldearError(f"'{self._table}' has not been retrained: nothing to go back to")
        model = self._previous.read_bytes()
        if model == SHIPPED:
            write_whole({self._previous: self._content()})
            self.path.unlink(missing_ok=True)
        else:
            write_whole({self._previous: self._content(), self.path: model})
        return model == SHIPPED

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else SHIPPED

    def _all_lessons(self) -> dict[str, list[str]]:
        return json.loads(self._lessons.read_bytes()) if self._lessons.exists() else {}


def _digest(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()
