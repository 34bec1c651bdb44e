"""Whatever is interrupted, each event of a source that can be read again is stored once."""

import itertools
import os
import shutil
import signal
import tarfile
import time
from collections import Counter

import numpy as np
import psutil
import pytest
import soundfile

from bangs import RATE_HZ, Storm, bang_file, bangs, fieldear, json_lines
from faults.recordings import Camera, FolderArray
from faults.site import PLUGIN
from fieldear import Block, find_events, open_recording
from fieldear.pipeline.message import iso, unix
from fieldear.store import Store
from fieldear.store.counters import EVENTS, as_totals, read_counters
from fieldear_hw.testing import wait_until
from fieldear_infrasound.detector import InfrasoundDetector

DAY = 1_700_000_000

SLOW = """
import os, time
from fieldear import Detection, Detector, hookimpl

class Slow(Detector):
    name = "slow"
    sample_rate = 8000
    window_s = 0.1
    merge_gap_s = {merge_gap_s}

    def detect(self, window):
        time.sleep({delay_s})
        if window.samples.min() < -0.5:
            {on_poison}
        return [Detection("bang", 1)] if window.samples.max() > 0.5 else []

@hookimpl
def fieldear_detectors():
    return [Slow]
"""


def slow(delay_s=0.001, merge_gap_s=None, on_poison="os.abort()"):
    return {"slow.py": SLOW.format(**locals())}


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def folder(inbox):
    return {"type": "folder", "path": str(inbox), "quiet_s": 0.2}


def minutes(inbox, count, **options):
    """Files of a minute with ten bangs, an hour apart. Gives the bangs' times."""
    for n in range(count):
        bang_file(inbox / f"{n:02}.wav", range(3, 60, 6), 60, **options)
        os.utime(inbox / f"{n:02}.wav", (0, DAY + 3_600 * n + 60))
    return [DAY + 3_600 * n + at for n in range(count) for at in range(3, 60, 6)]


def starts(station, detector):
    return sorted(round(unix(e["start"]), 2) for e in station.events() if e["detector"] == detector)


def found(count, detector="slow"):
    return lambda status: status["detectors"][detector]["events"] >= count


def has_read(count):
    return lambda status: status["sources"]["sensor"]["counts"]["files"] >= count


@pytest.mark.parametrize("victim", ["detectors", "sources", "station"])
def test_a_kill_while_ten_files_wait_costs_no_event_and_repeats_none(start_station, inbox, victim):
    expected = minutes(inbox, 10)
    station = start_station(folder(inbox), ["slow", "bang"], slow())
    status = station.wait_for_status(found(13))
    if victim == "station":
        station.kill()
        station.start()
    else:
        [part] = (each for name, each in status[victim].items() if name != "bang")
        os.kill(part["pid"], signal.SIGKILL)
    wait_until(lambda: len(starts(station, "slow")) >= 100, every_s=1)
    station.wait_for_status(lambda now: now["ok"])
    assert station.stop() == 0
    assert starts(station, "slow") == starts(station, "bang") == expected
    assert all(event["revision"] == 1 and event["clip"] for event in station.events())


def deployment(folder, times_s, count, each_s=30):
    """One recorder's consecutive files, from DAY on."""
    folder.mkdir(exist_ok=True)
    for n, samples in enumerate(np.split(bangs(times_s, count * each_s), count)):
        name = time.strftime("A_%Y%m%d_%H%M%S.wav", time.gmtime(DAY + n * each_s))
        soundfile.write(folder / name, samples, RATE_HZ)
    return sorted(folder.iterdir())


def spans(station, detector):
    events = (e for e in station.events() if e["detector"] == detector)
    return sorted(
        (
            round(unix(e["start"]) - DAY, 2),
            round(unix(e["end"]) - DAY, 2),
            e["detections"],
            e["state"],
        )
        for e in events
    )


STORMS = [*range(20, 71, 2), *range(88, 125, 4), 149]
STORM_SPANS = [(20, 70.1, 26, "closed"), (88, 124.1, 10, "closed"), (149, 149.1, 1, "closed")]


@pytest.mark.parametrize("victim", ["detectors", "sources", "station"])
def test_a_kill_within_an_event_that_spans_files_leaves_it_whole(start_station, inbox, victim):
    deployment(inbox, STORMS, 5)
    station = start_station(folder(inbox), ["slow", "bang"], slow(0.004, merge_gap_s=5))
    status = station.wait_for_status(lambda now: now["detectors"]["slow"]["windows"] > 320)
    if victim == "station":
        station.kill()
        station.start()
    else:
        [part] = (each for name, each in status[victim].items() if name != "bang")
        os.kill(part["pid"], signal.SIGKILL)
    wait_until(lambda: spans(station, "slow")[-1:] == STORM_SPANS[-1:], every_s=0.5)
    assert spans(station, "slow") == STORM_SPANS
    assert starts(station, "bang") == [DAY + at for at in STORMS]


def test_a_file_that_comes_late_carries_on_the_event_that_the_last_one_closed(
    start_station, inbox, tmp_path
):
    first, *others = deployment(tmp_path / "card", STORMS, 5)
    shutil.copy(first, inbox)
    station = start_station(folder(inbox), ["storm", "bang"])
    wait_until(lambda: spans(station, "storm") == [(20, 28.1, 5, "closed")], every_s=0.5)
    shutil.copy(others[0], inbox)
    wait_until(lambda: spans(station, "storm") == [(20, 58.1, 20, "closed")], every_s=0.5)
    assert station.stop() == 0
    for path in others[1:]:
        shutil.copy(path, inbox)
    station.start()
    wait_until(lambda: spans(station, "storm")[-1:] == STORM_SPANS[-1:], every_s=0.5)
    assert spans(station, "storm") == STORM_SPANS
    assert starts(station, "bang") == [DAY + at for at in STORMS]
    assert {event["clock"] for event in station.events()} == {"recording"}


def test_a_damaged_file_is_a_counted_gap_and_a_guessed_time_says_so(start_station, inbox):
    bang_file(path := inbox / "a.flac", [1, 50], 60)
    content, at = bytearray(path.read_bytes()), path.stat().st_size // 10
    content[at : at + 512] = bytes(512)
    path.write_bytes(content)
    station = start_station(folder(inbox))
    status = station.wait_for_status(lambda now: now["losses"] and not now["ok"])
    assert "a.flac: damaged at 5." in status["sources"]["sensor"]["problem"]
    assert status["losses"]["sources.sensor"] == {"damaged_parts": 1}
    first, last = starts(station, "bang")
    assert last - first == pytest.approx(49, abs=0.1)
    assert {event["clock"] for event in station.events()} == {"unsynced"}


def test_a_file_that_crashes_a_detector_three_times_is_set_aside_until_it_is_mended(
    start_station, inbox
):
    expected = minutes(inbox, 3)
    samples = bangs([3, 30, 57], 60, height=[0.9, -0.9, 0.9])
    soundfile.write(inbox / "01.wav", samples, RATE_HZ)
    os.utime(inbox / "01.wav", (0, DAY + 3_660))
    station = start_station(folder(inbox), ["slow", "bang"], slow(0))
    station.wait_for_status(found(23, "bang"))
    status = station.wait_for_status(lambda now: found(21)(now) and now["ok"])
    assert status["detectors"]["slow"]["restarts"] == 3
    assert status["losses"]["detectors.slow"] == {"set_aside": 1}
    [named] = status["sources"]["sensor"]["details"]["unreadable"]
    assert named.startswith("01.wav is set aside for slow: it failed 3 times")
    assert named in station.log

    (station.plugins_dir / "slow.py").write_text(slow(0, on_poison="pass")["slow.py"])
    station.wait_for_status(lambda now: not now["sources"]["sensor"]["details"]["unreadable"])
    station.wait_for_status(found(22))
    assert starts(station, "slow") == [*expected[:11], DAY + 3_657, *expected[20:]]


def test_a_file_that_does_not_suit_the_detector_is_named_and_costs_no_other(start_station, inbox):
    expected = minutes(inbox, 3)
    bang_file(inbox / "00-slow.wav", [1], 60, rate_hz=4_000)
    (inbox / os.fsdecode(b"01-caf\xe9.wav")).write_text("not a sound")
    station = start_station(folder(inbox))
    status = station.wait_for_status(lambda now: has_read(3)(now) and now["ok"])
    assert starts(station, "bang") == expected
    refused, bad = status["sources"]["sensor"]["details"]["unreadable"]
    assert "00-slow.wav is set aside for bang: the sample rate of 4000 Hz is too low" in refused
    assert "01-caf\\udce9.wav" in bad
    assert status["sources"]["sensor"]["restarts"] == status["detectors"]["bang"]["restarts"] == 0
    assert station.stop() == 0
    assert station.status()["losses"] == {
        "detectors.bang": {"set_aside": 1},
        "sources.sensor": {"bad_files": 2},
    }


def test_real_whistlers_beside_a_refused_file_all_come_with_little_evidence(
    start_station, inbox, real_data
):
    recording = real_data / "whistler/vanallen_a_20150430_whistlers.flac"
    each = len(json_lines(fieldear("analyze", "whistler", recording, "--json").stdout))
    bang_file(inbox / "0.wav", [], 60)
    for n in range(1, 6):
        shutil.copy(recording, inbox / f"{n}.flac")
    station = start_station(folder(inbox), ["whistler"])
    status = station.wait_for_status(has_read(5), timeout_s=200)
    assert "0.wav is set aside" in status["sources"]["sensor"]["details"]["unreadable"][0]
    assert station.stop() == 0
    events = station.events()
    assert len(events) == 5 * each > 900
    assert all(event["clip"] for event in events)
    evidence = sum(file.stat().st_size for file in station.data_dir.glob("clips/*/*"))
    assert evidence < 3 * 5 * recording.stat().st_size


def grow(path, header, rows, step):
    """Append `step` rows at a time, each when the last have been read."""
    path.write_text(header)
    for at in range(0, len(rows), step):
        with path.open("a") as file:
            file.writelines(rows[at : at + step])
        yield len(rows[: at + step])


def test_a_file_that_grows_gives_the_events_of_the_whole(start_station, inbox):
    samples = bangs([1, 4.5, 7, 9.5, 20, 24], 32)
    rows = [f"{DAY + n / RATE_HZ:.6f},{value:.4f}\n" for n, value in enumerate(samples)]
    station = start_station(folder(inbox), ["storm"])
    for count in grow(inbox / "log.csv", "time,x\n", rows, 8 * RATE_HZ):
        station.wait_for_status(
            lambda now, n=count: now["detectors"]["storm"]["windows"] >= n // 800
        )
    whole = find_events(Storm(), [Block(samples, DAY, RATE_HZ)])
    station.wait_for_status(lambda now: not now["detectors"]["storm"]["active"])
    assert [
        (unix(e["start"]), unix(e["end"]), e["detections"], e["state"]) for e in station.events()
    ] == [
        (pytest.approx(e.start), pytest.approx(e.end, abs=2e-3), e.detections, "closed")
        for e in whole
    ]


def test_a_real_array_in_a_growing_csv_gives_the_arrivals_of_the_whole(
    start_station, inbox, real_data, tmp_path
):
    blocks = list(open_recording(*real_data.glob("infrasound/arrays/brp*/*.SAC")).blocks())
    samples, first = np.hstack([block.samples for block in blocks]), blocks[0]
    header = ",".join(["time", *(f"{name} (Pa)" for name in first.channels)]) + "\n"
    rows = [
        f"{first.start + n / first.rate_hz:.3f}," + ",".join(f"{x:.6g}" for x in row) + "\n"
        for n, row in enumerate(samples.T)
    ]
    places = (f"{name},{a},{b}\n" for name, (a, b) in first.meta["positions"].items())
    (geometry := tmp_path / "geometry.csv").write_text(
        "channel_id,latitude,longitude\n" + "".join(places)
    )
    station = start_station(folder(inbox), {"infrasound": {"geometry": str(geometry)}})
    for count in grow(inbox / "brp.csv", header, rows, round(60 * first.rate_hz)):
        due = (count / first.rate_hz - 5) / InfrasoundDetector.window_s
        status = station.wait_for_status(
            lambda now, due=due: now["detectors"]["infrasound"]["windows"] >= due
        )
    read = status["sources"]["sensor"]["counts"].get("files", 0)
    station.wait_for_status(has_read(read + 1))
    command = "analyze", "infrasound", inbox / "brp.csv", "--set", f"geometry={geometry}", "--json"
    whole = json_lines(fieldear(*command).stdout)
    assert len(whole) == 3
    assert [(e["start"], e["end"], e["details"]) for e in station.events()] == [
        (e["start"], e["end"], e["details"]) for e in whole
    ]


def test_a_backup_made_while_a_folder_is_read_resumes_whole(start_station, inbox, tmp_path):
    expected = minutes(inbox, 12)
    station = start_station(folder(inbox), ["slow"], slow())
    station.wait_for_status(found(5))
    assert station.cli("backup", str(tmp_path / "copy")).returncode == 0
    station.wait_for_status(has_read(12))
    assert station.stop() == 0
    ids = {event["id"] for event in station.events()}
    shutil.rmtree(station.data_dir)
    (tmp_path / "copy").rename(station.data_dir)
    assert len(station.events()) < 120
    station.start()
    wait_until(lambda: len(station.events()) >= 120, every_s=1)
    assert starts(station, "slow") == expected
    assert {event["id"] for event in station.events()} == ids


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_an_interrupted_file_resumes_within_an_event_and_a_finished_one_plays_again(
    start_station, tmp_path, stop
):
    source = bang_file(tmp_path / "a.wav", [*range(1, 40), 50], 60, speed=12)
    station = start_station(source, ["storm", "bang"])
    station.wait_for_status(found(3, "bang"))
    getattr(station, stop)()
    assert len(starts(station, "bang")) < 39
    station.start()
    assert station.process.wait(60) == 0
    events = station.events()
    began = unix(events[0]["start"]) - 1
    assert [at - began for at in starts(station, "bang")] == pytest.approx(
        [*range(1, 40), 50], abs=0.02
    )
    storms = [(e["detections"], e["state"]) for e in events if e["detector"] == "storm"]
    assert storms == [(39, "closed"), (1, "closed")]

    station.start()
    assert station.process.wait(60) == 0
    assert Counter(event["detector"] for event in station.events()) == {"bang": 80, "storm": 4}


def test_an_event_that_opens_and_closes_within_one_block_counts_once(start_station, tmp_path):
    station = start_station(bang_file(tmp_path / "a.wav", [1, 2, 12, 13], 30), ["storm"])
    assert station.process.wait(60) == 0
    with Store.existing(station.data_dir) as store:
        assert sum(as_totals(read_counters(store.db), only_losses=False)[EVENTS].values()) == 2
    assert len(station.events()) == 2


def test_a_file_that_fails_part_way_alerts_once_however_often_it_is_run(start_station, tmp_path):
    samples = bangs([1, 5, 20], 30)
    samples[18 * RATE_HZ :] = np.nan
    soundfile.write(tmp_path / "a.wav", samples, RATE_HZ, "FLOAT")
    good = bang_file(tmp_path / "good.wav", [2], 3)
    station = start_station(
        {"type": "file", "path": str(tmp_path / "a.wav"), "speed": 0},
        {"bang": {}, "other": {"plugin": "bang", "source": "good"}},
        sources={"good": good},
    )
    for _ in range(3):
        assert station.process.wait(60) == 2
        assert sorted(event["seq"] for event in station.events()) == [1, 2, 3]
        station.start()


def test_a_stretch_that_a_detector_keeps_failing_on_is_skipped_and_counted(start_station, tmp_path):
    source = bang_file(tmp_path / "a.wav", [1, 20, 50], 60, height=[0.9, -0.9, 0.9])
    station = start_station(source, ["slow"], slow(0))
    assert station.process.wait(60) == 0
    first, last = starts(station, "slow")
    assert last - first == pytest.approx(49, abs=0.1)  # The windows begin anew after the skip.
    assert 10 <= station.status()["losses"]["detectors.slow"]["skipped_s"] < 20


@pytest.mark.parametrize("victim", ["station", "sensor", "a"])
def test_an_array_of_recordings_resumes_after_a_kill(start_station, tmp_path, victim):
    elements = {}
    for name in "ab":
        samples = bangs(range(1, 60, 2), 60)
        rows = (
            f"{DAY + n / RATE_HZ:.6f},{value:.4f}\n" for n, value in enumerate(samples[:240_000])
        )
        (tmp_path / f"{name}.csv").write_text("time,x\n" + "".join(rows))
        elements[name] = {"type": "file", "path": str(tmp_path / f"{name}.csv"), "speed": 0}
    array = {"type": "array", "elements": list(elements), "wait_s": 60}
    station = start_station(array, ["slow"], slow(0.01), sources=elements)
    status = station.wait_for_status(found(2))
    if victim == "station":
        station.kill()
        assert len(station.events()) < 15
        station.start()
    elif pid := status["sources"][victim]["pid"]:
        os.kill(pid, signal.SIGKILL)
    assert station.process.wait(120) == 0
    assert starts(station, "slow") == [DAY + at for at in range(1, 30, 2)]


def test_an_array_of_folders_repeats_nothing_and_counts_files_that_come_too_late(
    start_station, tmp_path
):
    array = FolderArray(tmp_path, seed=0)
    detectors = {"pulses": {"source": "recorded"}}
    station = start_station(None, detectors, {"p.py": PLUGIN.read_text()}, sources=array.sources)
    expected = set()
    for files, piece in enumerate([5, 6, 7], 1):
        if piece == 7:
            station.kill()
            station.start()
        array.put(piece)
        expected.update(array.pulses(piece)[:-1])  # The last may wait for more.
        wait_until(lambda: expected <= {*starts(station, "pulses")}, every_s=1)
        station.wait_for_status(
            lambda now, n=files: now["sources"]["south"]["counts"]["files"] >= n
        )
    assert "sources.recorded" not in station.status()["losses"]
    array.put(1)
    station.wait_for_status(lambda now: now["losses"]["sources.recorded"]["late_blocks"] == 2)
    assert max(Counter(starts(station, "pulses")).values()) == 1


@pytest.mark.parametrize(
    ("victim", "last_flash", "kills_at"),
    [
        ("sources", 29, [20]),
        ("sources", 17, [20]),
        ("detectors", 29, [20]),
        ("detectors", 29, [20, 23]),  # The second replay begins within the first.
        ("station", 29, [20]),
    ],
)
def test_a_cameras_long_event_is_one_event_across_a_kill(
    start_station, tmp_path, victim, last_flash, kills_at
):
    camera = Camera(tmp_path, seed=0)

    def show(frames):
        for n in frames:
            pixels = np.random.default_rng(n).normal(
                0.9 * (2 <= n <= last_flash or n == 35), 0.01, (4, 4)
            )
            camera.save(camera.inbox / str(DAY + n), [Block.image(pixels, DAY + n)])

    show(range(kills_at[0]))
    plugins = {"pulses.py": PLUGIN.read_text()}
    station = start_station(folder(camera.inbox), {"flashes": {"merge_gap_s": 2.5}}, plugins)
    for shown, up_to in itertools.pairwise([*kills_at, 40]):
        status = station.wait_for_status(has_read(shown))
        if victim == "station":
            station.kill()
            station.start()
        else:
            [part] = status[victim].values()
            os.kill(part["pid"], signal.SIGKILL)
        show(range(shown, up_to))
    ended = {"end": iso(DAY + 35), "state": "closed"}.items()
    wait_until(lambda: any(ended <= event.items() for event in station.events()), every_s=1)
    event, _ = station.events()
    assert (event["start"], event["end"]) == (iso(DAY + 2), iso(DAY + last_flash))
    assert event["clip"]


def test_a_detector_that_is_down_holds_up_no_other_and_misses_nothing(start_station, inbox):
    expected = minutes(inbox, 3)
    station = start_station(folder(inbox), {"slow": {"hang_s": 500}, "bang": {}}, slow(0.002))
    frozen = psutil.Process(station.wait_for_status(found(1))["detectors"]["slow"]["pid"])
    frozen.suspend()
    station.wait_for_status(found(30, "bang"))
    frozen.resume()
    station.wait_for_status(found(30))
    assert starts(station, "slow") == expected


def test_what_the_first_release_stored_opens_whole_and_no_file_is_read_again(
    make_station, real_data, tmp_path, mosquitto, subscribe
):
    with tarfile.open(real_data.parent / "released/b3173bc.tar.xz") as archive:
        archive.extractall(old := tmp_path / "old", filter="data")
    subscriber = subscribe(mosquitto)
    station = make_station(
        None,
        {"bang": {"source": "input"}},
        sources={"input": folder(old / "in")},
        mqtt=mosquitto.config,
    )
    (old / "state").rename(station.data_dir)
    before = json_lines((old / "events.jsonl").read_text())
    before = [event | {"clip": str(station.folder / event["clip"])} for event in before]
    station.start()
    subscriber.wait_for_events(4)
    bang_file(old / "in/third.wav", [0], 1)
    wait_until(lambda: len(station.events()) > len(before), every_s=0.5)
    assert station.wait_for_status(lambda now: now["sources"]["input"]["counts"])["sources"][
        "input"
    ]["counts"] == {"files": 1}
    *kept, new = station.events()
    assert kept == before
    assert unix(new["start"]) > time.time() - 60
    assert all(open_recording(event["clip"]).duration_s for event in kept)
