"""Which of a run of scores become onsets."""

from types import SimpleNamespace

import pytest

from fieldear_substorm.method.onsets import PeakPicker


def onsets(scores, kind):
    picker = PeakPicker(0.5, 1_200)
    for step, score in enumerate(scores):
        unit = SimpleNamespace(picture=SimpleNamespace(time=120 * step, kind=kind))
        scored = SimpleNamespace(unit=unit, score=score, light_gained=1, is_final=False)
        if peak := picker.feed(scored):
            yield peak.score, step


@pytest.mark.parametrize(("kind", "found"), [("sky", [(0.8, 7)]), ("oval", [(0.6, 1)])])
def test_only_a_cameras_doubtful_peak_waits_for_a_higher_one(kind, found):
    assert list(onsets([0.6, 0.3, 0.2, 0.8, 0.1, 0.1, 0.1, 0.1, 0.1], kind)) == found
