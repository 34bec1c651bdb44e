"""A few mixes of faults, and a power cut. scripts/inject-faults and cut-power run hundreds."""

import os

import pytest

import faults

ONCE_FAILED = {
    3: "clips left uncut before a start on a read-only disk went uncounted",
    6: "a source that was ended within libsndfile printed a traceback",
    9: "an array of folders stored its events again after a restart",
    10: "a backup just after the store's return from memory lacked the counts",
    11: "as 3",
    20: "a camera's long event was stored twice after its detector restarted; "
    "and a store that had been read-only stayed so",
    21: "as 9, if another of its inputs was read faster this time",
    42: "of two events in one clip, only one was corrected after two steps of the clock",
    44: "and after its source restarted just as the event had ended",
    45: "as 21",
    80: "as 20",
    101: "clips that were written just as the store became locked were not given to their events",
    116: "a backup lacked a clip that was renamed meanwhile, after a step of the clock",
    125: "a file that is played at a set speed raced to its end after a step of the clock",
    146: "and after two restarts within the event",
    188: "a fast camera's first frames waited for a minute",
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", [1, *ONCE_FAILED])
def test_the_invariants_hold_through_a_mix_of_faults(seed, tmp_path):
    if not faults.can_mount():
        pytest.skip("this kernel allows no user namespace, so no small disk can be mounted")
    problem = faults.launch(seed, tmp_path)
    assert not problem, f"{problem}\n{(tmp_path / 'station/station.log').read_text()}"


@pytest.mark.skipif(not os.access("/dev/loop-control", os.W_OK), reason="a loop device needs root")
def test_a_power_cut_loses_and_damages_nothing(tmp_path):
    assert not faults.launch(0, tmp_path, power_cuts=1)
