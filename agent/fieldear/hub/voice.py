"""The hub as a station: its own events have revisions, an outbox and replays like any other's."""

from collections.abc import Mapping, Sequence
from typing import Any

from fieldear.config import StorageConfig
from fieldear.hub.config import HubConfig
from fieldear.messages import Message
from fieldear.mqtt.publisher import Publisher
from fieldear.mqtt.replay import ReplayRequests
from fieldear.store import MQTT, Store
from fieldear.store.storage import Storage

SOURCE = "hub"


class Voice:
    def __init__(self, config: HubConfig) -> None:
        self._id = config.hub.id
        self.storage = Storage(config.hub.data_dir, StorageConfig())
        replays = ReplayRequests(self._id, self.storage)
        self.publisher = Publisher(self._id, config.mqtt, self.storage, [replays])

    def say(self, revisions: Sequence[Mapping[str, Any]]) -> None:
        """Store and send each event's next revision, over the fields that it already has."""

        def put_all(store: Store) -> None:
            with store.db.transaction():
                for fields in revisions:
                    store.put(
                        {"station": self._id, "source": SOURCE, "model": None, **fields}, [MQTT]
                    )

        if revisions:
            self.storage.use(put_all)
            self.publisher.wake()

    def said(self, detector: str, since: float, until: float) -> list[Message]:
        sql = "SELECT id FROM events WHERE start >= ? AND start < ? AND +detector = ? ORDER BY n"

        def read(store: Store) -> list[Message]:
            rows = store.db.rows(sql, (since, until, detector))
            return [event for row in rows if (event := store.event(row["id"]))]

        return self.storage.use(read)

    def still_open(self) -> list[Message]:
        return self.storage.use(lambda s: [e for key in s.open_events() if (e := s.event(key))])
