import json

import pytest

from fieldear.hub.intake import MAX_BYTES, SkippedError, position_in, read
from hubs import health, message

EVENTS = "fieldear/a/events/bang"


def event(**changes):
    return json.dumps(message("a", 1) | changes).encode()


SKIPPED = {
    "empty": (EVENTS, b"", "malformed"),
    "not UTF-8": (EVENTS, b"\xff\xfe", "malformed"),
    "a list": (EVENTS, b"[]", "malformed"),
    "cut short": (EVENTS, event()[:-9], "malformed"),
    "another schema": (EVENTS, event(schema=2), "malformed"),
    "seq as text": (EVENTS, event(seq="1"), "malformed"),
    "a huge revision": (EVENTS, event(revision=2**70), "malformed"),
    "NUL in the id": (EVENTS, event(id="a\0"), "malformed"),
    "half a character in the id": (EVENTS, event(id="\ud800"), "malformed"),
    "no such day": (EVENTS, event(start="2026-02-30T00:00:00.000Z"), "malformed"),
    "a time without a zone": (EVENTS, event(end="2026-02-03T00:00:00"), "malformed"),
    "NaN": (EVENTS, event(details={"x": float("nan")}), "malformed"),
    "overflow": (EVENTS, event(details={"x": "?"}).replace(b'"?"', b"1e999"), "malformed"),
    "deep": (EVENTS, event(details={"x": json.loads("[" * 40 + "]" * 40)}), "malformed"),
    "very deep": (EVENTS, b"[" * 100_000, "malformed"),
    "no station's name": ("fieldear/a b/status", b"online", "malformed"),
    "an odd status": ("fieldear/a/status", b"asleep", "malformed"),
    "large": (EVENTS, event(details={"x": "x" * MAX_BYTES}), "oversized"),
    "another's event": (EVENTS, event(station="b"), "wrong_station"),
    "another's health": ("fieldear/a/health", json.dumps(health("b")).encode(), "wrong_station"),
}


@pytest.mark.parametrize(("topic", "payload", "reason"), SKIPPED.values(), ids=SKIPPED)
def test_a_bad_message_is_skipped_for_its_reason(topic, payload, reason):
    with pytest.raises(SkippedError) as caught:
        read(topic, payload, False)
    assert caught.value.reason == reason


def test_a_message_with_new_fields_and_wide_details_is_kept_whole():
    payload = event(novel=1, confidence=1, details={"rows": [[n] for n in range(100)]})
    received = read(EVENTS, payload, False)
    assert (received.text.encode(), received.content.start) == (payload, 1.7e9)


def test_a_position_is_two_numbers_on_the_globe():
    assert position_in({"latitude_deg": 5, "longitude_deg": 350.0}) == (5, -10)
    assert position_in({"latitude_deg": 95, "longitude_deg": 0}) is None
    assert position_in({"latitude_deg": "5", "longitude_deg": 0}) is None
