"""The detector that a command works on, with its settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError
from fieldear.api.settings import suggest
from fieldear.registry import find_detector, use_plugins_dir
from fieldear.toolkit.station import LocalStation
from fieldear.training.extras import make_trainer
from fieldear.training.trainer import Job, Trainer


@dataclass(frozen=True)
class Subject:
    detector: type[Detector]
    settings: Mapping[str, Any]
    station: LocalStation | None = None
    table: str | None = None
    """The station's table that runs the detector, if there is one."""

    def trainer(self, seed: int, on_progress: Callable[[str, int, int], None]) -> Trainer:
        return make_trainer(self.detector, Job(self.settings, seed, on_progress))

    def on_station(self) -> tuple[LocalStation, str]:
        if self.station is None:
            raise FieldearError("name the station's configuration with --config FILE")
        if self.table is None:
            name, tables = self.detector.name, self.station.config.detectors
            raise FieldearError(f"the station has no detector '{name}': {suggest(name, tables)}")
        return self.station, self.table


def find_subject(
    name: str, assigned: Mapping[str, Any], config: Path | None, plugins_dir: Path | None
) -> Subject:
    """With a station, `name` may be a table's, whose settings and model are then those in use."""
    station = LocalStation(config) if config else None
    if plugins_dir or not station:
        use_plugins_dir(plugins_dir)
    table = _table(station, name) if station else None
    if not (station and table):
        return Subject(find_detector(name), assigned, station)
    detector = find_detector(station.config.plugin_of(table))
    written = station.detector_settings(table)
    parsed = detector.Settings.parse(written, station.folder, f"detectors.{table}")
    # Parsing has made the paths absolute.
    return Subject(detector, {**parsed.model_dump(exclude_unset=True), **assigned}, station, table)


def _table(station: LocalStation, name: str) -> str | None:
    tables = [name] if name in station.config.detectors else station.detector_tables(name)
    if len(tables) > 1:
        raise FieldearError(f"several tables run {name}: name one of {', '.join(tables)}")
    return tables[0] if tables else None
