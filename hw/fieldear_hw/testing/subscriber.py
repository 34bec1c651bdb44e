"""Collects what a broker delivers."""

import contextlib
import json
import threading
from collections.abc import Callable
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from fieldear_hw.testing.brokers import Broker
from fieldear_hw.testing.waiting import TIMEOUT_S, wait_until

Json = dict[str, Any]


class Subscriber:
    """It subscribes again by itself when the broker comes back."""

    def __init__(self, broker: Broker, topic: str = "#") -> None:
        self.messages: list[MQTTMessage] = []
        self.check: Callable[[], None] = lambda: None
        """Called while waiting; it raises if there is no more point in that."""
        self._broker = broker
        self._subscribed = threading.Event()
        client = self._client = Client(CallbackAPIVersion.VERSION2)
        client.reconnect_delay_set(1, 1)
        client.on_connect = lambda *_: self._subscribe(topic)
        client.on_subscribe = lambda *_: self._subscribed.set()
        client.on_message = lambda _client, _data, message: self.messages.append(message)

    def payloads(self, topic: str) -> list[bytes]:
        """So far, on a topic that may hold wildcards."""
        return [
            bytes(each.payload) for each in self.messages if topic_matches_sub(topic, each.topic)
        ]

    def events(self, **fields: Any) -> list[Json]:
        """The newest revision of each event so far, if it has these values: `label="hail"`."""
        newest: dict[str, Json] = {}
        for event in map(json.loads, self.payloads("+/+/events/+")):
            if event["revision"] >= newest.get(event["id"], event)["revision"]:
                newest[event["id"]] = event
        return [event for event in newest.values() if fields.items() <= event.items()]

    def wait_for_events(
        self, count: int, timeout_s: float = TIMEOUT_S, **fields: Any
    ) -> list[Json]:
        """Wait until `events(**fields)` has at least `count`, and return them all."""
        return self._wait(self.events, "event", count, timeout_s, fields)

    def wait_for_event(self, timeout_s: float = TIMEOUT_S, **fields: Any) -> Json:
        """The first event with these values, whether it has come already or is yet to."""
        return self.wait_for_events(1, timeout_s, **fields)[0]

    def measurements(self, **fields: Any) -> list[Json]:
        """The last message of each measurement so far, if it has these values."""
        newest = {each["id"]: each for each in map(json.loads, self.payloads("+/+/measurements/+"))}
        return [each for each in newest.values() if fields.items() <= each.items()]

    def wait_for_measurements(
        self, count: int = 1, timeout_s: float = TIMEOUT_S, **fields: Any
    ) -> list[Json]:
        """Wait until `measurements(**fields)` has at least `count`, and return them all."""
        return self._wait(self.measurements, "measurement", count, timeout_s, fields)

    def __enter__(self) -> Self:
        self._client.connect(self._broker.host, self._broker.port)
        self._client.loop_start()
        wait_until(self._subscribed.is_set, "the broker to confirm a subscription", every_s=0.01)
        return self

    def __exit__(self, *_: object) -> None:
        hang_up(self._client)

    def _wait(
        self, read: Callable[..., list[Json]], noun: str, count: int, timeout_s: float, fields: Json
    ) -> list[Json]:
        def enough() -> list[Json]:
            self.check()
            found = read(**fields)
            return found if len(found) >= count else []

        return wait_until(enough, f"{count} {noun}(s) {fields or ''}".strip(), timeout_s)

    def _subscribe(self, topic: str) -> None:
        self._client.subscribe(topic, qos=1)


def hang_up(client: Client) -> None:
    """Disconnect a client that runs in a thread of its own, and wait for that to end."""
    client.disconnect()
    with contextlib.suppress(AttributeError):  # paho's, if its thread ends at that moment.
        client.loop_stop()
