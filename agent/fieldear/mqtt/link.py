"""One connection to the broker, driven by the thread that owns it.

paho's own thread dies silently at an exception, and its client resends from memory after a
reconnection. So there is no such thread, and each connection has a new client.
"""

import contextlib
import select
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt.client import MQTT_ERR_SUCCESS, Client, MQTTMessage

from fieldear.api.errors import FieldearError, explain
from fieldear.config import MqttConfig
from fieldear.mqtt.client import make_client, refusal_hint

ANSWER_TIMEOUT_S = 20.0
MAX_IN_FLIGHT = 20
PACKET_OVERHEAD = 16


class LinkError(FieldearError):
    """The connection is over."""


class RejectedError(LinkError):
    """The broker or its certificate turned the station away; trying at once won't help."""


class Answer(NamedTuple):
    token: Any
    refusal: str | None


def dial(client: Client, config: MqttConfig, **options: Any) -> Any:
    """Open the connection, and give its socket. The broker has yet to accept it."""
    host, port = config.address
    try:
        client.connect(host, port, config.keepalive_s, **options)
    except ssl.SSLCertVerificationError as error:
        raise RejectedError(f"the certificate of {host} fails: {error.verify_message}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise LinkError(f"cannot reach the broker at {host}:{port}: {reason}") from None
    connection: Any = client.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Link:
    def __init__(self, config: MqttConfig, client_id: str, will: tuple[str, str] | None) -> None:
        self.window = MAX_IN_FLIGHT
        self.in_flight: dict[int, tuple[Any, float]] = {}
        """paho's message id: the caller's token, and when it was sent."""
        self.on_message: Callable[[MQTTMessage], None] = lambda message: None
        self._answers: list[Answer] = []
        self._max_packet = 2**28
        self.proven = self._accepted = False
        self._refusal: str | None = None
        try:
            self._client = client = make_client(config, client_id)
        except FieldearError as error:
            raise RejectedError(str(error)) from None
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_message = lambda client, data, message: self.on_message(message)
        client.on_socket_register_write = lambda *_: None  # `exchange` does the writing.
        client.max_inflight_messages_set(0)
        client.connect_timeout = ANSWER_TIMEOUT_S / 2
        if will:
            client.will_set(*will, qos=1, retain=True)
        try:
            self._connect(config)
        except BaseException:
            self.drop()
            raise

    @property
    def room(self) -> int:
        """A new link carries one message alone, to prove itself."""
        return (self.window if self.proven else 1) - len(self.in_flight)

    def publish(self, topic: str, payload: str, token: Any, *, retain: bool = False) -> None:
        """At QoS 1. `answers` gives the token back with the broker's verdict."""
        size = len(topic.encode()) + len(payload) + PACKET_OVERHEAD
        if size > self._max_packet:
            self._answers.append(Answer(token, f"over the broker's limit of {self._max_packet} B"))
        else:
            sent = self._client.publish(topic, payload, qos=1, retain=retain)
            self.in_flight[sent.mid] = token, time.monotonic()

    def subscribe(self, topic: str) -> None:
        self._client.subscribe(topic, qos=1)

    def answers(self) -> list[Answer]:
        answers, self._answers = self._answers, []
        return answers

    def exchange(self, timeout_s: float, *also_waking: int) -> None:
        """Write what is queued, then wait for the broker or for one of the descriptors."""
        client = self._client
        self._step(client.loop_write)
        connection: Any = client.socket()
        buffered = isinstance(connection, ssl.SSLSocket) and connection.pending()
        writers = [connection] if client.want_write() else []
        wait_s = 0 if buffered or self._answers else timeout_s
        if (
            buffered
            or connection in select.select([connection, *also_waking], writers, [], wait_s)[0]
        ):
            self._step(client.loop_read)
        self._step(client.loop_misc)
        oldest = next(iter(self.in_flight.values()), None)
        if oldest and time.monotonic() - oldest[1] > ANSWER_TIMEOUT_S:
            raise LinkError("the broker does not acknowledge")

    def leave(self) -> None:
        """Disconnect in good order, so that the will is not sent."""
        with contextlib.suppress(OSError):
            self._client.disconnect()
            self._client.loop_write()
        self.drop()

    def drop(self) -> None:
        client = self._client
        if connection := client.socket():
            connection.close()
        # These refer back to this object, and the cycle would keep the client's memory.
        client.on_connect = client.on_publish = client.on_message = None

    def _connect(self, config: MqttConfig) -> None:
        host, port = config.address
        dial(self._client, config)
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        try:
            while not self._accepted:
                if time.monotonic() > deadline:
                    raise LinkError("no answer")
                self.exchange(1)
        except LinkError as error:
            if self._refusal:
                raise RejectedError(self._refusal) from None
            hint = "check its port, TLS and protocol"
            raise LinkError(f"{host}:{port} did not accept MQTT ({error}): {hint}") from None

    def _step(self, step: Callable[[], int]) -> None:
        try:
            fine = step() == MQTT_ERR_SUCCESS and self._client.socket() is not None
        except Exception as error:  # paho raises at reason codes that it doesn't expect.
            raise LinkError(f"the connection failed: {explain(error)}") from None
        if not fine:
            raise LinkError("the connection was closed")

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._accepted = not reason.is_failure
        if reason.is_failure:
            self._refusal = refusal_hint(reason)
        # paho ignores both limits.
        self.window = min(self.window, getattr(properties, "ReceiveMaximum", self.window))
        self._max_packet = getattr(properties, "MaximumPacketSize", self._max_packet)

    def _on_publish(self, client: Any, data: Any, mid: int, reason: Any, properties: Any) -> None:
        token, _ = self.in_flight.pop(mid)
        self.proven = True
        self._answers.append(Answer(token, str(reason) if reason.is_failure else None))
