"""The hub's subscription: a lasting session, in which the caller acknowledges each message."""

import select
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from paho.mqtt.client import MQTT_ERR_SUCCESS, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from fieldear.api.errors import explain
from fieldear.config import MqttConfig
from fieldear.mqtt.client import make_client, refusal_hint
from fieldear.mqtt.link import ANSWER_TIMEOUT_S, LinkError, RejectedError, dial

BATCH = 500
"""Messages to a commit, at most. The broker may send the next batch while one is stored."""
SESSION_EXPIRY_S = 7 * 86_400


class Feed:
    """As with `Link`, paho has no thread, and each connection has a new client."""

    def __init__(
        self,
        config: MqttConfig,
        client_id: str,
        topics: Sequence[str],
        on_message: Callable[[MQTTMessage], None],
    ) -> None:
        self.subscribed = False
        self._socket: Any = None
        self._config, self._topics, self._on_message = config, topics, on_message
        self._unacknowledged: list[tuple[int, int]] = []
        self._refusal: str | None = None
        self._began = time.monotonic()
        client = self._client = make_client(config, client_id, lasting=True)
        client.manual_ack_set(True)
        client.on_connect, client.on_subscribe = self._connected, self._confirmed
        client.on_message = self._received
        client.on_socket_register_write = lambda *_: None  # `acknowledge` does the writing.

    def __enter__(self) -> Self:
        self._socket = dial(self._client, self._config, **self._session())
        return self

    def __exit__(self, *exception: object) -> None:
        self._socket.close()

    def receive(self, timeout_s: float) -> int:
        """Hand what has come to `on_message`, waiting for the first, and say how many it was."""
        client, taken = self._client, self._unacknowledged
        self._step(client.loop_misc)
        self._step(client.loop_write)
        if not (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
            select.select([self._socket], [self._socket] * client.want_write(), [], timeout_s)
        before = -1
        while before < len(taken) < BATCH:
            before = len(taken)
            self._step(client.loop_read)
        if not (self.subscribed or taken) and time.monotonic() - self._began > ANSWER_TIMEOUT_S:
            raise LinkError("the broker does not answer: check its port, TLS and protocol")
        return len(taken)

    def acknowledge(self) -> None:
        """Let the broker forget all that has been received."""
        for mid, qos in self._unacknowledged:
            self._client.ack(mid, qos)
        self._unacknowledged.clear()
        self._step(self._client.loop_write)

    def request(self, topic: str, payload: str) -> None:
        """At QoS 0: one that is lost is made again, and a refusal doesn't cost the connection."""
        self._client.publish(topic, payload)

    def _session(self) -> dict[str, Any]:
        if self._config.protocol != "5":
            return {}
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = SESSION_EXPIRY_S
        properties.ReceiveMaximum = 2 * BATCH
        return {"clean_start": False, "properties": properties}

    def _step(self, step: Callable[[], int]) -> None:
        try:
            fine = step() == MQTT_ERR_SUCCESS and self._client.socket() is not None
        except Exception as error:  # paho raises at reason codes that it doesn't expect.
            raise LinkError(f"the connection failed: {explain(error)}") from None
        if self._refusal:
            raise RejectedError(self._refusal)
        if not fine:
            hint = ": check the broker's port, TLS and protocol" * (not self.subscribed)
            raise LinkError(f"the connection was closed{hint}")

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._refusal = refusal_hint(reason)
        else:
            # Also in a resumed session: the retained health reports show what was lost meanwhile.
            client.subscribe([(topic, 1) for topic in self._topics])

    def _confirmed(self, client: Any, data: Any, mid: int, reasons: Any, properties: Any) -> None:
        self.subscribed = True
        for topic, reason in zip(self._topics, reasons, strict=True):
            if reason.is_failure:
                self._refusal = f"the broker refused a subscription to {topic}: {reason}"

    def _received(self, client: Any, data: Any, message: MQTTMessage) -> None:
        self._on_message(message)
        self._unacknowledged.append((message.mid, message.qos))
