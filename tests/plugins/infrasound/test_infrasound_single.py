"""One sensor, which must tell sound from wind."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from arrays import SITE, events_in, recorded, sound
from fieldear_infrasound.method import single
from fieldear_infrasound.simulate import demo, sources
from fieldear_infrasound.simulate.sites import record

ALONE = replace(SITE, offsets_m=np.zeros((1, 2)))
PUFFY = replace(ALONE, eddies_per_h=10, floor_pa=0.0001, gustiness=0.1)


@pytest.mark.parametrize("corner_hz", [0.03, 0.8])
def test_sudden_gusts_are_no_events_whatever_the_sensors_low_cut(corner_hz, monkeypatch):
    blocks = list(record(replace(PUFFY, corner_hz=corner_hz), [], 0, 4 * 3_600))
    assert events_in(blocks) == []
    monkeypatch.setattr(single, "is_gust", lambda _: False)
    assert len(events_in(blocks)) >= 2


@pytest.mark.parametrize("source", [sources.blast, sources.thunder, sources.reentry])
def test_a_sound_between_gusts_is_found_at_its_time(source):
    (event,) = events_in(recorded(sound(0, 400, source, PUFFY, snr_db=45), PUFFY, 500))
    assert event.start == pytest.approx(401, abs=2)


def test_a_blast_and_thunder_are_found_beside_microbaroms():
    blocks = itertools.takewhile(lambda block: block.start < 500, demo(0))
    alone = [replace(each, samples=each.samples[:1], channels=each.channels[:1]) for each in blocks]
    assert [event.start for event in events_in(alone)] == pytest.approx([61, 361], abs=2)


def test_a_step_in_pressure_as_from_a_door_is_no_event():
    block = recorded(site=ALONE)
    block.samples[0, 4_000:] += 20 * np.exp(-np.arange(4_000) / 250)
    assert events_in(block, method="paper") == events_in(block) == []
