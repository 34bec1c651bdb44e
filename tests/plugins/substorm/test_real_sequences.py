from dataclasses import replace
from datetime import datetime

import pytest

from fieldear import find_events, open_recording
from fieldear_substorm.detector import SubstormDetector

WIC_FRAME_S = 123


@pytest.fixture
def onsets(real_data):
    def find(name):
        recording = open_recording(real_data / "substorm" / f"{name}.npz")
        return find_events(SubstormDetector(), recording.blocks())

    return find


def apart_s(time, utc):
    return abs(time - datetime.fromisoformat(f"{utc}Z").timestamp())


def test_the_wic_onset_is_found_in_time_and_place_and_the_flash_before_it_is_not(onsets):
    (event,) = onsets("satellite/wic_20000828_0928")
    assert apart_s(event.start, "2000-08-28T09:36:52") < 1
    assert apart_s(event.end, "2000-08-28T09:36:52") <= 4 * WIC_FRAME_S
    assert event.details["mlt_h"] == pytest.approx(21.92, abs=0.2)
    assert event.details["mlat_deg"] == pytest.approx(63.63, abs=0.5)


def test_both_listed_onsets_of_a_conductance_map_are_found(onsets):
    events = onsets("satellite/fuv_hall_20000623_1131")
    # The maps are fitted to many frames, which blurs them by some minutes.
    for listed in ("2000-06-23T13:07:29", "2000-06-23T17:55:42"):
        assert min(apart_s(event.start, listed) for event in events) <= 300
    assert len(events) <= 4


def test_the_fort_smith_breakup_is_found_without_a_place(onsets):
    (event,) = onsets("ground/themis_fsmi_20150326_0607")
    assert apart_s(event.start, "2015-03-26T06:08:30") <= 60
    assert event.details == {}


def test_the_breakup_in_an_all_sky_video_is_found(real_data):
    """The video has a doubtful one too, near 7,800 s."""
    recording = open_recording(real_data / "more/substorm/onset/auroramax_keogram_movie.npz")
    events = find_events(SubstormDetector(), recording.blocks())
    first_s, *others_s = (event.start - recording.start for event in events)
    assert 350 <= first_s <= 470
    assert all(abs(each_s - 7_800) < 360 for each_s in others_s)


@pytest.mark.parametrize("slowed", [1, 10, 40])
def test_cloud_is_no_onset(real_data, slowed):
    """Its five minutes are too few to be judged, unless they are stretched."""
    recording = open_recording(real_data / "substorm/ground/themis_gill_20140310_0600.npz")
    frames = (replace(f, start=(f.start - recording.start) * slowed) for f in recording.blocks())
    assert find_events(SubstormDetector(), frames) == []


def test_a_mispointed_frame_is_no_onset(onsets):
    assert onsets("satellite/wic_20010528_0329") == []
