import pytest

from fieldear.toolkit.mixer import MixerError, automatic_gain_off, capture_controls


def test_capture_controls_are_read_and_playback_is_left_out(strict_card):
    assert capture_controls("strict") == {
        "Mic Capture Volume": "12",
        "Auto Gain Control": "on",
        "ALC Function": "Stereo",
    }


def test_automatic_gain_is_switched_off_and_nothing_else_changes(strict_card):
    assert set(automatic_gain_off("strict")) == {"Auto Gain Control", "ALC Function"}
    assert list((strict_card / "mixer").read_bytes()) == [12, 0, 0, 5]
    assert automatic_gain_off("strict") == []


def test_a_card_without_a_mixer_is_named(strict_card):
    with pytest.raises(MixerError, match="the mixer of other cannot be used"):
        capture_controls("other")


def test_a_missing_amixer_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MixerError, match="install alsa-utils"):
        capture_controls("strict")
