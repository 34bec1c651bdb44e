"""Finds plugins, in entry points and in a folder. One that is broken harms no other."""

import functools
import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import pluggy

from fieldear.api import hooks
from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError, explain
from fieldear.api.settings import suggest

Kind = Literal["detector", "source", "reader", "notifier", "command"]

Origin = str | Path
"""Where a plugin comes from: an entry point's name, or a file."""


@dataclass(frozen=True)
class Offer:
    """One thing that a plugin registers."""

    kind: Kind
    name: str
    origin: Origin
    item: Any


def installed_origins() -> list[Origin]:
    return [entry.name for entry in entry_points(group=hooks.PROJECT)]


def plugin_files(folder: Path | None) -> list[Path]:
    """The plugins in a `plugins_dir`. Tests, hidden files and `_private.py` are not plugins."""
    skipped = (".", "_", "test_", "conftest")
    files = folder.glob("*.py") if folder else ()
    return sorted(file for file in files if not file.name.startswith(skipped))


class Registry:
    """Imports the plugins in this process. A station's supervisor uses a `Catalogue` instead."""

    def __init__(self, origins: Iterable[Origin]) -> None:
        self.problems: dict[Origin, str] = {}
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._origins: dict[str, Origin] = {}
        self._offers: dict[Kind, dict[str, Offer]] = {}
        for origin in origins:
            self._register(origin)

    def offers(self, kind: Kind) -> dict[str, Offer]:
        """By name. A later origin replaces an earlier one, so a file can replace a built-in."""
        if kind not in self._offers:
            found = self._offers[kind] = {}
            # Called one by one: through the hook itself, one failure would abort them all.
            for hook in getattr(self._manager.hook, f"fieldear_{kind}s").get_hookimpls():
                origin = self._origins[hook.plugin_name]
                try:
                    items: Any = hook.function()
                    found |= {_name(item): Offer(kind, _name(item), origin, item) for item in items}
                except (Exception, SystemExit) as error:
                    self.problems[origin] = explain(error)
        return self._offers[kind]

    def find(self, kind: Kind, name: str) -> Any:
        offers = self.offers(kind)
        if name not in offers:
            raise unknown_plugin(kind, name, offers, self.problems)
        return offers[name].item

    def _register(self, origin: Origin) -> None:
        name = str(origin)
        try:
            self._manager.register(_import(origin), name)
            self._manager.check_pending()
            self._origins[name] = origin
        except (Exception, SystemExit) as error:
            self.problems[origin] = explain(error)
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)


def unknown_plugin(
    kind: Kind, name: str, known: Iterable[str], problems: dict[Origin, str]
) -> FieldearError:
    broken = "".join(f"\n{origin} failed to load: {why}" for origin, why in problems.items())
    return FieldearError(f"no {kind} is called '{name}': {suggest(name, known)}{broken}")


@functools.cache
def load_plugins(plugins_dir: Path | None = None) -> Registry:
    return Registry([*installed_origins(), *plugin_files(plugins_dir)])


def find_detector(name: str, plugins_dir: Path | None = None) -> type[Detector]:
    return load_plugins(plugins_dir).find("detector", name)


def _import(origin: Origin) -> ModuleType:
    if isinstance(origin, str):
        return entry_points(group=hooks.PROJECT)[origin].load()
    spec = importlib.util.spec_from_file_location(f"fieldear_dropin_{origin.stem}", origin)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode can't tell apart two saves in the same second.
    exec(compile(origin.read_bytes(), origin, "exec"), module.__dict__)
    return module


def _name(item: Any) -> str:
    if isinstance(item, type):
        return str(item.name)  # type: ignore[attr-defined]
    return item.info.name if hasattr(item, "info") else item.__name__.replace("_", "-")
