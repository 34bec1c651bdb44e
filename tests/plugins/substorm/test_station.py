import itertools
from datetime import datetime

import numpy as np

from fieldear import find_events, open_recording
from fieldear_hw.testing import wait_until
from fieldear_substorm.detector import SubstormDetector

BEGAN = datetime.fromisoformat("2026-01-31T22:00:00Z").timestamp()


def test_frames_copied_one_by_one_reach_mqtt_and_leave_their_evidence(tmp_path, run_station):
    (incoming := tmp_path / "incoming").mkdir()
    station = run_station({"type": "folder", "path": incoming, "quiet_s": 0.2}, "substorm")
    for count, frame in enumerate(itertools.islice(SubstormDetector.simulate(0), 11), 1):
        np.savez(
            incoming / f"{count}.npz", time=BEGAN + frame.start, image=frame.samples, **frame.meta
        )
        wait_until(
            lambda n=count: station.status()["sources"]["sensor"]["counts"].get("files") == n
        )

    event = station.subscriber.wait_for_event(label="onset")
    assert event["start"] == "2026-01-31T22:10:00.000Z"
    assert {"mlt_h", "mlat_deg"} <= event["details"].keys()

    (clip,) = wait_until(lambda: list(station.folder.rglob(f"{event['id']}.npz")))
    station.stop()
    evidence = open_recording(clip)
    assert (evidence.start, evidence.duration_s) == (BEGAN, 1_080)
    (again,) = find_events(SubstormDetector(), evidence.blocks())
    assert again.start == BEGAN + 600
    assert len(SubstormDetector().view(evidence.blocks(), [again])) == 3
