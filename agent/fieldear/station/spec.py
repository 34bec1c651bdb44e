"""Everything that a child needs to build one configured plugin."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fieldear.api.errors import FieldearError
from fieldear.api.source import Source
from fieldear.registry import Kind, Origin, Registry, use_plugins


@dataclass(frozen=True)
class Spec:
    """A running child is replaced when its Spec changes."""

    kind: Kind
    table: str
    plugin: str
    origin: Origin
    settings: Mapping[str, Any] = field(hash=False, repr=False)
    folder: Path
    memory_limit_mb: float | None
    site_model: Path | None = None
    """A model fitted on site, used unless the settings name one."""
    version: object = None
    """Of other things that it depends on: a model file's time, the user's file readers."""
    others: Mapping[Kind, tuple[Origin, ...]] = field(default_factory=dict, compare=False)
    """Where the child finds any other plugin that it may want."""

    def build(self, *args: Any) -> Any:
        """Imports the plugin, so the supervisor never calls this."""
        use_plugins(Registry(self.others))
        kind = Registry.of([self.origin]).find(self.kind, self.plugin)
        values = dict(self.settings)
        if self.site_model and "model" in kind.Settings.model_fields:
            values.setdefault("model", self.site_model)
        where = f"{self.kind}s.{self.table}"
        settings = kind.Settings.parse(values, self.folder, where)
        try:
            return kind(settings, *args)
        except FieldearError as error:
            raise FieldearError(f"{where}: {error}") from None


def try_out(connection: Connection, spec: Spec) -> None:
    """A probe: answers with the names of the sources that the plugin takes as inputs."""
    plugin = spec.build()
    connection.send(tuple(plugin.inputs) if isinstance(plugin, Source) else ())
