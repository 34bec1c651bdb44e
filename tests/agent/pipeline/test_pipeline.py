from dataclasses import replace

import numpy as np
import pytest

from bangs import Bang, Storm, bangs
from fieldear import Block, Detection, FieldearError, find_events
from fieldear.pipeline import Pipeline
from fieldear.toolkit.playback import split


def recording(times_s, seconds, rate_hz=8_000, start=0.0, **options):
    return Block(bangs(times_s, seconds, rate_hz, **options), start, rate_hz)


def spans(events):
    return [(round(event.start, 3), round(event.end, 3)) for event in events]


@pytest.mark.parametrize("rate_hz", [8_000, 44_100, 192_000])
@pytest.mark.parametrize("length", [97, 4_096])
def test_events_do_not_depend_on_block_size_or_rate(rate_hz, length):
    whole = recording([0, 1.2, 2.9], 3, rate_hz)
    events = find_events(Bang(), split(whole, length))
    assert events == find_events(Bang(), [whole])
    assert spans(events) == [(0, 0.1), (1.2, 1.3), (2.9, 3)]


@pytest.mark.parametrize(("hop_s", "starts"), [(0.25, [0, 0.25, 0.5]), (0.04, None)])
def test_windows_may_overlap_or_skip(hop_s, starts):
    seen = []

    class Looker(Bang):
        def detect(self, window):
            seen.append((window.start, window.samples[0, 0] / 8_000))
            return []

    Looker.hop_s = hop_s
    find_events(Looker(), split(Block(np.arange(5_000), 0, 8_000), 300))
    expected = starts or np.arange(14) * 0.04
    np.testing.assert_allclose(seen, np.transpose([expected, expected]), atol=1e-6)


def test_no_window_spans_a_gap_and_a_gap_closes_events():
    before, after = recording([0.9], 1.05), replace(recording([0], 1, start=1.1), gap=True)
    assert spans(find_events(Storm(), [before, after])) == [(0.9, 1), (1.1, 1.2)]


def test_a_jump_in_time_is_a_gap_even_unmarked():
    blocks = [recording([], 1.05), recording([0.2], 1, start=500)]
    assert spans(find_events(Bang(), blocks)) == [(500.2, 500.3)]


def test_times_follow_a_source_that_corrects_its_drift():
    pieces = split(recording([99], 100), 800)
    slow = [replace(piece, start=piece.start * 1.001) for piece in pieces]
    assert spans(find_events(Bang(), slow)) == [(99.099, 99.199)]


def test_detections_within_the_gap_merge_and_keep_the_most_confident_details():
    block = recording([1, 4, 9, 20], 22, height=[0.6, 0.9, 0.7, 0.6])
    first, second = find_events(Storm(), [block])
    assert spans([first, second]) == [(1, 9.1), (20, 20.1)]
    assert first.detections == 3
    assert first.details["peak"] == first.confidence == pytest.approx(0.9, abs=0.01)


def test_only_equal_tracks_merge():
    class Tracked(Storm):
        def detect(self, window):
            return [replace(each, track=each.confidence > 0.8) for each in super().detect(window)]

    block = recording([1, 2, 3, 4], 5, height=[0.6, 0.9, 0.6, 0.9])
    assert spans(find_events(Tracked(), [block])) == [(1, 3.1), (2, 4.1)]


def test_an_event_opens_at_once_and_closes_when_the_gap_has_passed():
    pipeline = Pipeline(Storm())
    pieces = split(recording([1], 10), 800)
    revisions = [
        (each.state, round(piece.end, 1)) for piece in pieces for each in pipeline.feed(piece)
    ]
    assert revisions == [("open", 1.1), ("closed", 6.2)]


def test_what_is_pending_comes_out_at_the_end():
    class Pending(Bang):
        def finish(self):
            return [Detection("late", 1, start=0.2, end=0.4)]

    assert spans(find_events(Pending(), [recording([], 1)])) == [(0.2, 0.4)]


def test_a_source_too_slow_for_the_detector_is_refused_and_not_upsampled():
    with pytest.raises(FieldearError, match=r"4000 Hz is too low.*8000 Hz"):
        find_events(Bang(), [recording([], 1, 4_000)])


def test_images_are_refused_by_a_waveform_detector():
    with pytest.raises(FieldearError, match="takes waveforms, not images"):
        find_events(Bang(), [Block.image(np.ones((4, 4)), 0)])


def test_a_stuck_sensor_raises_no_event_but_a_clipped_pulse_does():
    assert find_events(Bang(), [Block(np.full(48_000, 0.9), 0, 48_000)]) == []
    clipped = Block(np.zeros(16_000), 0, 8_000)
    clipped.samples[0, 8_000:9_600] = 1
    assert spans(find_events(Bang(), [clipped])) == [(1, 1.1), (1.1, 1.2)]


def returning(answer):
    class Fixed(Bang):
        def detect(self, window):
            return answer

    return find_events(Fixed(), [recording([], 0.1, start=1.7e9)])


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "must return a list"),
        (["bang"], "expected a Detection"),
        ([Detection("", 1)], "a label must"),
        ([Detection("a\x1b[2J", 1)], "a label must"),
        ([Detection("a", float("nan"))], "confidence must"),
        ([Detection("a", 1, {"x": [np.float32("inf")]})], "without NaN"),
        ([Detection("a", 1, {"x": object()})], "must be JSON"),
        ([Detection("a", 1, {"x": "y" * 20_000})], "the limit is 16384"),
        ([Detection("a", 1, start=0, end=1)], "count its times from window.start"),
        ([Detection("a", 1)] * 1_001, "over 1000 detections"),
    ],
)
def test_a_bad_answer_is_refused_with_its_reason(answer, reason):
    with pytest.raises(FieldearError, match=reason):
        returning(answer)


def test_numpy_values_in_details_become_plain():
    [event] = returning([Detection("a", np.float32(1), {"x": np.int8(3), "y": np.arange(2)})])
    assert event.details == {"x": 3, "y": [0, 1]}
