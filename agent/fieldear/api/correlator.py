"""The correlator: it runs in the hub, and says what no single station can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fieldear.api import settings as base


@dataclass(frozen=True, eq=False)
class Sighting:
    """The newest revision of one station's event."""

    station: str
    id: str
    label: str
    confidence: float
    start: float
    end: float
    details: Mapping[str, Any] = field(default_factory=dict)
    """As the station sent them, so check each value before using it."""
    position: tuple[float, float] | None = None
    """Latitude and longitude in degrees: its array's, or else its station's, if known."""
    plugin: str = ""


@dataclass(frozen=True)
class Finding:
    """What several sightings show together. The hub makes an event of it."""

    label: str
    confidence: float
    start: float
    end: float
    sightings: Sequence[Sighting]
    details: Mapping[str, Any] = field(default_factory=dict)
    """With `latitude_deg` and `longitude_deg` it is drawn on the map."""


class Correlator:
    """Subclass this, give it a `name` and its `plugins`, and write `correlate`."""

    name: ClassVar[str]
    Settings: ClassVar[type[base.Settings]] = base.Settings

    plugins: tuple[str, ...] = ()
    """The detector plugins whose events it is given."""
    reach_s: float = 60.0
    """Each of a finding's sightings starts within this of the finding's own start."""

    settings: Any

    def __init__(self, settings: base.Settings | None = None) -> None:
        self.settings = self.Settings.parse({}) if settings is None else settings

    def correlate(self, sightings: Sequence[Sighting]) -> list[Finding]:
        """All that these sightings show. They are a stretch of time, in order of `start`.

        Keep no state: a stretch is given again whenever an event in it arrives or changes, and
        the hub sends only the difference. That is why a late backlog gives the live result.
        """
        raise NotImplementedError(f"{type(self).__name__} has no correlate method")
