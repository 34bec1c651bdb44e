"""What each plugin offers, learnt without importing any of them into this process."""

import inspect
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from fieldear.api.errors import FieldearError
from fieldear.registry import KINDS, DroppedIn, Kind, Origin, Registry, all_origins
from fieldear.station.probes import Probes

SLOW_IMPORT_S = 3.0
"""The station starts without a file that takes longer than this to import..."""
HUNG_IMPORT_S = 10.0
"""...and after this long it is reported, and recordings no longer wait for it."""


class Entry(NamedTuple):
    kind: Kind
    name: str
    summary: str


class Catalogue:
    def __init__(self, probes: Probes) -> None:
        self.problems: dict[Origin, str] = {}
        self.entries: dict[Origin, list[Entry]] = {}
        self.importing: dict[Origin, float] = {}
        """Since when."""
        self._probes = probes

    @property
    def settled(self) -> bool:
        """Every plugin has answered, but for files that are too slow to wait for."""
        slow_since = time.monotonic() - SLOW_IMPORT_S
        importing = self.importing.items()
        return all(isinstance(each, DroppedIn) and at < slow_since for each, at in importing)

    @property
    def expecting(self) -> bool:
        """A plugin that has not answered yet may still do so."""
        return any(origin not in self.problems for origin in self.importing)

    def refresh(self, plugins_dir: Path | None) -> None:
        """A file's last good version stays on offer until a new one imports or the file goes."""
        last_good = {str(origin): origin for origin in self.entries}
        entries: dict[Origin, list[Entry]] = {}
        problems: dict[Origin, str] = {}
        importing: dict[Origin, float] = {}
        for origin in all_origins(plugins_dir):
            probe = self._probes.ask(_list_entries, origin)
            if not probe.done:
                importing[origin] = self.importing.get(origin, time.monotonic())
                slow = time.monotonic() - importing[origin] > HUNG_IMPORT_S
                if slow and isinstance(origin, DroppedIn):
                    problems[origin] = "its import has not finished; it may hang"
            elif probe.error:
                problems[origin] = str(probe.error)
            if probe.done and not probe.error:
                entries[origin] = probe.answer
            elif old := last_good.get(str(origin)):
                entries[old] = self.entries[old]
        self.entries, self.problems, self.importing = entries, problems, importing

    def offers(self, kind: Kind) -> dict[str, Origin]:
        found = ((entry, origin) for origin, entries in self.entries.items() for entry in entries)
        return {entry.name: origin for entry, origin in found if entry.kind == kind}

    def origins(self, kind: Kind) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(self.offers(kind).values()))


def _list_entries(connection: Connection, origin: Origin) -> None:
    registry = Registry.of([origin])
    # Commands are of no use to a station, and they import much.
    entries = [
        Entry(kind, name, (inspect.cleandoc(offer.item.__doc__ or "").splitlines() or [""])[0])
        for kind in KINDS
        if kind != "command"
        for name, offer in registry.offers(kind).items()
    ]
    if registry.problems:
        raise FieldearError(registry.problems[origin])
    if not entries and isinstance(origin, DroppedIn) and not registry.offers("command"):
        raise FieldearError("it registers nothing: add a hook such as fieldear_detectors")
    connection.send(entries)
