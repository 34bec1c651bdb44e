"""Traces of one octave, and what tells them from falling chorus."""

import numpy as np
import pytest

from fieldear import Block
from fieldear.toolkit.dsp import logit, sigmoid
from fieldear.toolkit.playback import excerpt
from fieldear_whistler.detector import WhistlerDetector
from fieldear_whistler.simulate import random_scene

OCTAVE_HZ = (5_000, 2_500)


@pytest.fixture(scope="module")
def score(find):
    """The logit of the trace whose stroke is at 5 s, however low."""

    def score(night):
        events = find(night.block(), threshold=0.5)
        return max(logit(each.confidence) for each in events if 5.8 < each.start < 6.1)

    return score


@pytest.mark.parametrize(
    ("dispersion", "band_hz"), [(65, OCTAVE_HZ), (30, (7_000, 3_500)), (100, (6_000, 3_000))]
)
def test_a_trace_of_one_octave_is_found(dispersion, band_hz, air, find):
    night = air(6).sferics(20).whistler(1, dispersion, 1, band_hz)
    (event,) = find(night.block())
    assert event.details["dispersion_sqrt_s"] == pytest.approx(dispersion, rel=0.12)


def test_a_sferic_is_evidence_only_at_the_time_of_the_stroke(air, score):
    plain, timely, late = (
        score(air(8).stroke(at_s).whistler(5, 65, 1, OCTAVE_HZ)) for at_s in (7.5, 5.01, 5.4)
    )
    assert timely > plain + 1
    assert late == pytest.approx(plain, abs=0.3)


def test_a_trace_among_its_like_needs_more_than_one_alone(air, score):
    alone, crowd = (air(9).whistler(5, 65, 1, OCTAVE_HZ) for _ in range(2))
    for stroke_s in (6.1, 6.8):
        crowd.whistler(stroke_s, 65, 1, OCTAVE_HZ)
    assert score(crowd) < score(alone) - 1


@pytest.mark.parametrize(("stroke_s", "events"), [(0.5, 1), (6, 2), (11, 1)])
def test_a_doubtful_trace_counts_soon_after_a_sure_whistler(stroke_s, events, air, find):
    doubtful = air(14).whistler(8, 65, 1, OCTAVE_HZ)
    (alone,) = find(doubtful.block())
    stricter = 1 - (1 - alone.confidence) / 3.5
    assert len(find(doubtful.whistler(stroke_s, 20).block(), threshold=stricter)) == events


def test_nearly_sure_traces_carry_a_train_on(air, find):
    """The last trace comes too late to gain from the sure one."""
    night = air(20).whistler(6, 65, 1, OCTAVE_HZ).whistler(9.5, 65, 0.45, OCTAVE_HZ)
    middle, _ = find(night.block(), threshold=0.9)
    stricter = sigmoid(logit(middle.confidence) + 0.7)
    assert find(night.block(), threshold=stricter) == []
    assert len(find(night.whistler(3.5, 20).block(), threshold=stricter)) == 3


def test_a_clip_holds_the_sure_trace_that_began_its_events_train(find):
    """Here a sure trace at the very start is followed by doubtful ones alone, for 8 s."""
    scene = random_scene(np.random.default_rng([0, 1_003, 13]), 18)
    night, detector = Block(scene.samples, 0, scene.rate_hz), WhistlerDetector()
    (event,) = [each for each in find(night) if abs(each.start - 5.86) < 0.02]
    clip = excerpt([night], event.start - detector.lead_in_s, event.start + detector.clip_s)
    assert any(abs(each.start - event.start) < 0.02 for each in find(*clip))


def test_a_clip_gives_its_event_again_with_all_its_evidence(air, find):
    night = air(24).whistler(7.3, 30).stroke(11.01).whistler(11, 65, 1, OCTAVE_HZ).block()
    detector = WhistlerDetector()
    events = find(night)
    assert len(events) == 2
    for event in events:
        clip = excerpt([night], event.start - detector.lead_in_s, event.start + detector.clip_s)
        (again,) = [each for each in find(*clip) if abs(each.start - event.start) < 0.1]
        said = [each.details["dispersion_sqrt_s"] for each in (again, event)]
        assert said[0] == pytest.approx(said[1], rel=0.05)
        assert logit(again.confidence) == pytest.approx(logit(event.confidence), abs=1)
