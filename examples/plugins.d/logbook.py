from collections.abc import Mapping
from typing import Any

import fieldear
from fieldear import Notifier, hookimpl


class Logbook(Notifier):
    """Appends a line to a file for each alert."""

    name = "logbook"

    class Settings(fieldear.Settings):
        path: fieldear.ConfigPath

    def notify(self, event: Mapping[str, Any]) -> None:
        with self.settings.path.open("a") as file:
            print(event["start"], event["label"], file=file)


@hookimpl
def fieldear_notifiers() -> list[type[Notifier]]:
    return [Logbook]
