"""The notifier: it tells a person or a service about an event."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fieldear.api import settings as base


class Notifier:
    """Subclass this, give it a `name` (its `type` in the configuration) and write `notify`."""

    name: ClassVar[str]
    Settings: ClassVar[type[base.Settings]] = base.Settings

    settings: Any

    def __init__(self, settings: base.Settings | None = None) -> None:
        self.settings = self.Settings.parse({}) if settings is None else settings

    def notify(self, event: Mapping[str, Any]) -> None:
        """Deliver an event's first message (docs/messages.md). If this raises, it is retried."""
        raise NotImplementedError(f"{type(self).__name__} has no notify method")
