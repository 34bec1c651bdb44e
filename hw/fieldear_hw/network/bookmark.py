"""Where a SeedLink source stopped."""

from collections import defaultdict, deque
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, ValidationError

MAX_PENDING = 100_000


class Place(BaseModel):
    server: str
    sequence: dict[str, NonNegativeInt] = {}
    """For each station, the number of the first record that is not wholly passed on."""
    until: FiniteFloat | None = None
    """The time up to which samples are passed on."""
    longest_record_s: FiniteFloat | None = None
    stalled: bool = False
    """The last connection ended in silence, so a new one proves nothing until a record comes."""


class Bookmark:
    def __init__(self, folder: Path | None, server: str) -> None:
        self._path = folder and folder / "seedlink.json"
        self._pending: dict[str, deque[tuple[int, float]]] = defaultdict(
            lambda: deque(maxlen=MAX_PENDING)
        )
        self.place = Place(server=server)
        if self._path and self._path.exists():
            try:
                saved = Place.model_validate_json(self._path.read_bytes())
            except ValidationError:
                return  # Torn by a power cut: go on from now.
            # Another server numbers its records in its own way.
            self.place = saved if saved.server == server else self.place

    def received(self, station: str, number: int, end: float) -> None:
        self._pending[station].append((number, end))

    def save(self, until: float | None) -> None:
        if until is not None:
            self.place.until = until
        for station, pending in self._pending.items():
            while until is not None and pending and pending[0][1] <= until:
                self.place.sequence[station] = pending.popleft()[0] + 1
            if pending:
                self.place.sequence[station] = pending[0][0]
        if self._path:
            # In place: replacing a file every few seconds would make the SD card write each time.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("r+b" if self._path.exists() else "wb") as file:
                file.write(self.place.model_dump_json().encode().ljust(self._path.stat().st_size))
