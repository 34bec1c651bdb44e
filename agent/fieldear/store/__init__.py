"""What a station keeps: events, their messages, the outbox and the evidence clips."""

from fieldear.store.database import DATABASE
from fieldear.store.outbox import MQTT, Outbox, Queued, notifier_destination
from fieldear.store.store import EventFilter, Provisional, Store

__all__ = [
    "DATABASE",
    "MQTT",
    "EventFilter",
    "Outbox",
    "Provisional",
    "Queued",
    "Store",
    "notifier_destination",
]
