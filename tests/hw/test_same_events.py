"""A real recording gives the same events whichever way it reaches the station."""

from datetime import datetime

import numpy as np
import pytest
import soundfile

from fieldear import Block, find_detector, find_events, open_recording

SECONDS = 14
OUTAGE_S = 1
ROUTES = ("alsa", "vt", "file")


def as_a_run_of_its_own(device, samples, lead_s):
    """Between two outages, so that windows begin and end where they do in the file."""
    device.overflow(OUTAGE_S)
    yield Block(np.r_[np.zeros(round(lead_s * device.rate_hz)), samples], 0, device.rate_hz)
    device.overflow(OUTAGE_S)


def test_whistlers_are_the_same_through_alsa_through_vt_and_from_the_file(
    real_data, tmp_path, virtual_alsa, virtual_vt, run_station, mosquitto
):
    samples, rate_hz = soundfile.read(real_data / "whistler/vanallen_a_20150430_whistlers.flac")
    samples, path = samples[: SECONDS * rate_hz], tmp_path / "excerpt.flac"
    soundfile.write(path, samples, rate_hz)
    expected = find_events(find_detector("whistler")(), open_recording(path).blocks())
    assert len(expected) >= 3

    card, sender = virtual_alsa(rate_hz), virtual_vt(rate_hz)
    sources = {"alsa": card, "vt": sender, "file": {"type": "file", "path": path, "speed": 0}}
    detectors = {route: {"plugin": "whistler", "source": route} for route in ROUTES}
    station = run_station(config={"sources": sources, "detectors": detectors})
    # The alsa source drops the first 50 ms after an outage.
    leads_s = {"alsa": OUTAGE_S + 0.05, "vt": OUTAGE_S}
    played = {
        route: sources[route].play(as_a_run_of_its_own(sources[route], samples, lead_s))
        for route, lead_s in leads_s.items()
    }
    began = {route: played[route].result() + leads_s[route] for route in played}

    for route in ROUTES:
        events = station.subscriber.wait_for_events(len(expected), detector=route, state="closed")
        events.sort(key=lambda event: event["start"])
        assert [event["details"] for event in events] == [event.details for event in expected]
        assert [event["confidence"] for event in events] == pytest.approx(
            [event.confidence for event in expected], abs=0.001
        )
        starts = np.array([datetime.fromisoformat(event["start"]).timestamp() for event in events])
        origin = began.get(route, starts[0] - expected[0].start)
        assert starts - origin == pytest.approx([event.start for event in expected], abs=0.05)
