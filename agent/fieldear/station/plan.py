"""Works out what should run, from a configuration and the plugins that are there now."""

import difflib
import graphlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fieldear.api.settings import suggest
from fieldear.config import Config, PluginTable
from fieldear.registry import DroppedIn, Kind, unknown_plugin
from fieldear.station.catalogue import Catalogue
from fieldear.station.probes import Probes
from fieldear.station.spec import Spec, try_out

Key = tuple[Kind, str]


@dataclass(frozen=True)
class Order:
    """What to do about one table."""

    verdict: Literal["ready", "pending", "missing", "broken", "mistake"]
    """A mistake is the user's to mend. What is missing or broken may mend while the rest runs."""
    spec: Spec | None = None
    problem: str = ""
    inputs: tuple[str, ...] = ()


def tables(config: Config) -> Iterator[tuple[Key, str, PluginTable]]:
    """Each table with its plugin's name, consumers first."""
    for name, notifier in config.notifiers.items():
        yield ("notifier", name), notifier.type, notifier
    for name, detector in config.detectors.items():
        yield ("detector", name), config.plugin_of(name), detector
    for name, source in config.sources.items():
        yield ("source", name), source.type, source


class Planner:
    def __init__(self, probes: Probes, folder: Path) -> None:
        self.catalogue = Catalogue(probes)
        self._probes = probes
        self._folder = folder

    def plan(self, config: Config) -> dict[Key, Order]:
        """Never waits: what is not known yet is pending."""
        orders = {
            key: self._order(config, key, plugin, table) for key, plugin, table in tables(config)
        }
        feeds = {name: order.inputs for (kind, name), order in orders.items() if kind == "source"}
        for name, problem in _wiring_mistakes(feeds):
            orders["source", name] = Order("mistake", problem=f"sources.{name}: {problem}")
        return orders

    def _order(self, config: Config, key: Key, plugin: str, table: PluginTable) -> Order:
        kind, name = key
        catalogue = self.catalogue
        offers = catalogue.offers(kind)
        if plugin not in offers:
            return self._not_found(config, key, plugin)
        spec = Spec(
            kind, name, plugin, offers[plugin], table.settings, self._folder, table.memory_limit_mb
        )
        if kind == "detector":
            named = table.settings.get("model")
            model = self._folder / named if isinstance(named, str) else config.model_path(name)
            if model.is_file():
                spec = replace(spec, site_model=model, version=model.stat().st_mtime_ns)
        elif kind == "source":
            readers = catalogue.origins("reader")
            spec = replace(
                spec,
                others={"reader": readers, "detector": catalogue.origins("detector")},
                version=tuple(origin for origin in readers if isinstance(origin, DroppedIn)),
            )
        probe = self._probes.ask(try_out, spec)
        if not probe.done:
            return Order("pending")
        if probe.error:
            return Order("mistake" if probe.error.mistake else "broken", problem=str(probe.error))
        return Order("ready", spec, inputs=probe.answer)

    def _not_found(self, config: Config, key: Key, plugin: str) -> Order:
        kind, name = key
        catalogue = self.catalogue
        known = catalogue.offers(kind)
        if catalogue.expecting:
            return Order("pending")
        problem = f"{kind}s.{name}: {unknown_plugin(kind, plugin, known, catalogue.problems)}"
        if catalogue.problems:
            return Order("missing", problem=problem)
        misspelt = difflib.get_close_matches(plugin.lower(), known, cutoff=0.8)
        may_come = config.station.plugins_dir and not misspelt
        return Order("missing" if may_come else "mistake", problem=problem)


def _wiring_mistakes(feeds: dict[str, tuple[str, ...]]) -> Iterator[tuple[str, str]]:
    for name, inputs in feeds.items():
        for wanted in set(inputs) - set(feeds):
            yield name, f"no source is called '{wanted}': {suggest(wanted, feeds)}"
    try:
        graphlib.TopologicalSorter(feeds).prepare()
    except graphlib.CycleError as error:
        yield error.args[1][0], f"it feeds itself: {' -> '.join(error.args[1])}"
