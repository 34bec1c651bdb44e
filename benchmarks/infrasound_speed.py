"""The infrasound detector beside ObsPy's `array_processing`, and its cost on a live array.

    FIELDEAR_DATA=... python benchmarks/infrasound_speed.py

Both take the BRP record from memory, in one band and the same windows. Times are CPU time on one
thread. Ours is the whole detector: resampling, background, audit, tracking and classifying.
"""

import os
import time
from pathlib import Path

import fieldear  # isort: skip  (it sets one thread, before numpy loads)
import numpy as np
import obspy
from obspy.signal.array_analysis import array_processing

from fieldear.toolkit.playback import split
from fieldear_infrasound.detector import InfrasoundDetector
from fieldear_infrasound.simulate import Site, record
from fieldear_infrasound.slowness import turn_deg

BAND = {"low_hz": 1, "high_hz": 5, "window_s": 10}
STEP_SHARE = 0.5
SLOWNESS_S_KM, SLOWNESS_STEP_S_KM = 4.0, 0.05
"""161 x 161 cells, which resolve a bearing to about a degree."""
COHERENT = 0.7
LIVE_S = 1_200


def peer(paths: list[Path]) -> tuple[float, np.ndarray]:
    """CPU seconds, and a row for each window: its middle, relative power and back azimuth."""
    stream = obspy.Stream([obspy.read(path)[0] for path in paths])
    for trace in stream:
        header = trace.stats.sac
        trace.stats.coordinates = {
            "latitude": header.stla,
            "longitude": header.stlo,
            "elevation": 0,
        }
    began = time.process_time()
    rows = array_processing(
        stream,
        BAND["window_s"],
        STEP_SHARE,
        *(-SLOWNESS_S_KM, SLOWNESS_S_KM) * 2,
        SLOWNESS_STEP_S_KM,
        semb_thres=-1e9,
        vel_thres=-1e9,
        frqlow=BAND["low_hz"],
        frqhigh=BAND["high_hz"],
        stime=stream[0].stats.starttime,
        etime=stream[0].stats.endtime,
        prewhiten=0,
        timestamp="julsec",
    )
    spent_s = time.process_time() - began
    return spent_s, np.column_stack(
        [rows[:, 0] + BAND["window_s"] / 2, rows[:, 1], rows[:, 3] % 360]
    )


def ours(blocks: list[fieldear.Block], **settings: object) -> tuple[float, list[fieldear.Event]]:
    detector = InfrasoundDetector(InfrasoundDetector.Settings.parse(settings))
    began = time.process_time()
    events = fieldear.find_events(detector, blocks)
    return time.process_time() - began, events


def main() -> None:
    paths = sorted(Path(os.environ["FIELDEAR_DATA"]).glob("infrasound/arrays/brp*/*.SAC"))
    blocks = list(fieldear.open_recording(*paths).blocks())
    peer_s, windows = peer(paths)
    ours_s, events = ours(blocks, bands=[BAND])
    default_s, _ = ours(blocks)
    print(f"ObsPy: {peer_s:.2f} s. Ours: {ours_s:.3f} s, {peer_s / ours_s:.0f} times as fast.")
    print(f"With all default bands: {default_s:.3f} s, {peer_s / default_s:.0f} times as fast.")
    for event in events:
        times, powers, bearings_deg = windows.T
        inside = (times >= event.start - 2) & (times <= event.end + 2) & (powers > COHERENT)
        bearing_deg = event.details["back_azimuth_deg"]
        theirs = "finds no coherent window"
        if inside.any():
            median_deg = np.median(bearings_deg[inside])
            theirs = f"{median_deg:.1f}, {abs(turn_deg(median_deg, bearing_deg)):.1f} apart"
        print(f"At {event.start - blocks[0].start:.0f} s: ours {bearing_deg}, ObsPy {theirs}")

    live = [piece for block in record(Site(), [], 0, LIVE_S) for piece in split(block, 10)]
    share = ours(live)[0] / LIVE_S
    print(f"Live, 4 x 100 Hz of simulated background in 0.1 s blocks: {share:.2%} of a core")


if __name__ == "__main__":
    main()
