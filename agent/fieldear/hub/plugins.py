"""Builds the correlators and notifiers that the hub's configuration asks for."""

from pathlib import Path

from fieldear.api.correlator import Correlator
from fieldear.api.errors import FieldearError, explain
from fieldear.api.settings import suggest
from fieldear.hub.config import CorrelatorTable, HubConfig
from fieldear.hub.silence import SILENCE
from fieldear.registry import Registry
from fieldear.station.spec import Spec


def build_correlators(config: HubConfig, registry: Registry, folder: Path) -> dict[str, Correlator]:
    """Each that is installed runs with its defaults, unless a table says otherwise."""
    tables = dict(config.correlators)
    named = {table.plugin or name for name, table in tables.items()}
    for name in registry.offers("correlator").keys() - named - tables.keys():
        tables[name] = CorrelatorTable()
    if SILENCE in tables:
        raise FieldearError(f"'{SILENCE}' is the hub's own: give the correlator another name")
    built = {}
    for name, table in sorted(tables.items()):
        kind, where = registry.find("correlator", table.plugin or name), f"correlators.{name}"
        if table.enabled:
            settings = kind.Settings.parse(table.model_extra or {}, folder, where)
            try:
                built[name] = kind(settings)
            except Exception as error:
                raise FieldearError(f"{where}: {explain(error)}") from None
    return built


def notifier_specs(
    config: HubConfig, registry: Registry, folder: Path, correlators: list[str]
) -> list[Spec]:
    specs, known = [], {*correlators, SILENCE}
    for name, table in config.notifiers.items():
        for wanted in set(table.detectors or ()) - known:
            hint = suggest(wanted, known)
            raise FieldearError(f"notifiers.{name}: no correlator is called '{wanted}': {hint}")
        registry.find("notifier", table.type)
        origin = registry.offers("notifier")[table.type].origin
        spec = Spec(
            "notifier", name, table.type, origin, table.settings, folder, table.memory_limit_mb
        )
        spec.build()  # A mistake in its table shows now.
        specs.append(spec)
    return specs
