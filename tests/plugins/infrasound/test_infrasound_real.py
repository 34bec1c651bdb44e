"""Real records, with the default settings. They informed the design, but trained nothing."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from arrays import bearings, events_in, off_deg
from fieldear import open_recording

BRP_DEG = [319, 250, 322]


@pytest.fixture
def analyse(real_data):
    def analyse(pattern, **settings):
        recording = open_recording(*(real_data / "infrasound").glob(pattern))
        return recording.start, events_in(recording.blocks(), **settings)

    return analyse


def test_brp_has_three_arrivals_from_the_command_line(real_data, tmp_path):
    files = sorted(real_data.glob("infrasound/arrays/brp*/*.SAC"), reverse=True)
    command = [sys.executable, "-m", "fieldear", "analyze", "infrasound", *files, "--json"]
    output = subprocess.check_output([*command, "--plot", tmp_path / "brp.png"], text=True)
    events = [json.loads(line) for line in output.splitlines()]
    details = [event["details"] for event in events]
    assert [each["back_azimuth_deg"] for each in details] == pytest.approx(BRP_DEG, abs=3)
    assert all(300 < each["trace_velocity_m_s"] < 420 for each in details)
    assert not any(each["bad_elements"] for each in details)
    assert {event["label"] for event in events} <= {"explosion", "unknown"}
    assert (tmp_path / "brp.png").stat().st_size > 20_000


def test_one_brp_sensor_hears_the_strongest_arrival(analyse):
    start, events = analyse("arrays/brp*/*BRP1*.SAC")
    assert any(600 < event.start - start < 800 for event in events)
    assert {event.label for event in events} <= {"explosion", "unknown"}
    assert set(bearings(events)) == {None}


def test_adak_points_at_bogoslof_despite_its_reversed_element(analyse, real_data):
    geometry = real_data / "infrasound/arrays/adki_2017-06-10/geometry.csv"
    _, (event,) = analyse("arrays/adki*/*.mseed", geometry=geometry)
    assert off_deg(event, 65) < 3
    assert event.details["element_faults"] == {"AV.ADKI.02.BDF": "reversed"}
    assert event.label in ("explosion", "unknown")


def test_the_park_aftershock_is_an_earthquake_and_its_echoes_are_not_misnamed(analyse):
    start, (quake, *echoes) = analyse("arrays/park*/aftershock.mseed")
    assert (quake.label, round(quake.start - start)) == ("earthquake", pytest.approx(82, abs=2))
    assert {event.label for event in echoes} == {"unknown"}


def test_real_microbaroms_raise_nothing(analyse):
    assert analyse("arrays/park*/noise.mseed")[1] == []


@pytest.mark.parametrize(("geometry", "others"), [("geometry.csv", 3), (None, 4)])
def test_on_i53us_an_event_starts_at_most_of_the_analysts_picks(
    analyse, real_data, geometry, others
):
    """Without the file, the places come from the SAC headers, and one more faint event passes."""
    geometry = geometry and real_data / "infrasound/arrays/i53us_2019-10-03" / geometry
    with (real_data / "infrasound/MANIFEST.csv").open() as file:
        picks = [row for row in csv.DictReader(file) if row["notes"].startswith("Analyst pick")]
    start, events = analyse("arrays/i53us*/*.SAC", geometry=geometry)
    times = start + np.array([[float(pick["event_start_s"])] for pick in picks])
    picked_deg = [float(pick["expected_back_azimuth_deg"]) for pick in picks]
    aimed = np.array([[off_deg(event, each) <= 5 for event in events] for each in picked_deg])
    near_start = aimed & (abs(times - [event.start for event in events]) <= 60)
    assert len(picks) == 18
    assert near_start.any(axis=1).sum() >= 11
    assert (~near_start.any(axis=0)).sum() <= others
    assert {event.label for event in events} <= {"explosion", "unknown"}


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [("phones/osiris*", {"reentry", "unknown"}), ("phones/artemis*", {"unknown"})],
)
def test_single_records_are_found_and_not_misnamed(analyse, pattern, allowed):
    _, events = analyse(f"single/{pattern}")
    assert events
    assert {event.label for event in events} <= allowed


def test_a_day_of_single_sensors_raises_an_event_in_ten_hours_at_most(real_data):
    recordings = [open_recording(path) for path in real_data.glob("more/infrasound/*/*.mseed")]
    hours = sum(each.duration_s for each in recordings) / 3_600
    assert hours > 21
    assert sum(len(events_in(each.blocks())) for each in recordings) <= 0.1 * hours


def test_brp_through_a_serial_line_reaches_mqtt(real_data, virtual_serial, run_station):
    """The line runs in real time, so it carries twelve seconds of each arrival."""
    folder = real_data / "infrasound/arrays/brp_2012-04-09"
    blocks = list(open_recording(*folder.glob("*.SAC")).blocks())
    samples = np.concatenate([block.samples for block in blocks], axis=1)
    pieces = [samples[:, at_s * 100 :][:, :1_200] for at_s in (420, 690, 820)]
    levelled = [each - np.linspace(each[:, 0], each[:, -1], 1_200, axis=1) for each in pieces]
    device = virtual_serial(rate_hz=100, channels=4)
    source = {**device.config, "channels": list(blocks[0].channels)}
    station = run_station(source, "infrasound", {"geometry": str(folder / "geometry.csv")})
    quiet = np.random.default_rng(0).normal(0, 10, (4, 1_000))
    device.play(np.concatenate([quiet, *levelled[:2]], axis=1)).result()
    # The first and the third share a direction, so a gap stands for the minutes between them.
    device.overflow(seconds=2)
    device.play(np.concatenate([quiet, levelled[2], quiet[:, :500]], axis=1)).result()
    device.unplug()
    events = sorted(station.subscriber.wait_for_events(3, state="closed"), key=lambda e: e["start"])
    assert [each["details"]["back_azimuth_deg"] for each in events] == pytest.approx(BRP_DEG, abs=3)
