import itertools
import os
from types import SimpleNamespace

import numpy as np
import obspy
import pytest
import soundfile
from PIL import Image

from fieldear import FieldearError, SourceContext, SourceError
from fieldear_hw.folder import ledger, player, source, watch
from fieldear_hw.folder.source import FolderSource
from fieldear_hw.testing import wait_until
from pulse import Pulse

T0 = 1_741_556_400  # 2025-03-09T21:40Z
NOISE = np.random.default_rng(0).integers(-999, 999, 16_000).astype("i2")


class Context(SourceContext):
    def __init__(self, state_dir, places):
        super().__init__("inbox", state_dir)
        self.settled, self.places = [], places

    def settle(self, *, finish):
        self.settled.append(finish)


class Stop(Exception):  # noqa: N818
    pass


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def run(inbox, tmp_path, monkeypatch):
    places = {}

    def run(steps=None, seconds=10, scan_s=0, **options):
        """One life of the source in simulated time, with a step to take at some seconds."""
        now, steps = [0], dict(steps or {})

        def sleep(_):
            now[0] += 1
            steps.pop(now[0], lambda: None)()
            if now[0] > seconds:
                raise Stop

        spent = itertools.count(0, scan_s).__next__
        clock = SimpleNamespace(monotonic=lambda: now[0], sleep=sleep, process_time=spent)
        monkeypatch.setattr(source, "time", clock)
        monkeypatch.setattr(watch, "time", clock)
        monkeypatch.setattr(player, "time", clock)
        settings = FolderSource.Settings.parse({"path": inbox, **options})
        context, blocks = Context(tmp_path / "state", places), []
        with pytest.raises(Stop):
            blocks.extend(FolderSource(settings, context).blocks())
        return blocks, context

    return run


def wav(path, samples=NOISE):
    soundfile.write(path, samples, 8_000, format="WAV")
    return path


def element(path, station):
    header = {"network": "XX", "station": station, "channel": "HDF", "sampling_rate": 100}
    header["starttime"] = obspy.UTCDateTime(1_700_000_000)
    obspy.Trace(NOISE.astype("i4"), header).write(str(path / f"{station}.mseed"), "MSEED")


def frame(folder, minute):
    Image.new("L", (32, 32), minute).save(folder / f"sky-20260131T22{minute:02}00Z.png")


def counts_of(blocks):
    return np.hstack([block.samples[0] * 32_768 for block in blocks]).tolist()


def test_each_file_once_also_after_a_restart_and_a_second_copy(run, inbox):
    (inbox / "night").mkdir()
    os.utime(wav(inbox / "night/a.WAV"), (1_700_000_000, 1_700_000_000))
    for name in ["b.wav.part", ".c.wav", "notes.txt"]:
        wav(inbox / name)
    (block,), context = run()
    assert (block.start, block.end, block.gap) == (1_699_999_998, 1_700_000_000, True)
    assert (context.settled, context.counts) == ([True], {"files": 1, "ignored_files": 1})
    wav(inbox / "night/a.WAV")
    assert run()[0] == []
    wav(inbox / "night/a.WAV", -NOISE)
    (changed,), _ = run()
    assert counts_of([changed]) == list(-NOISE)
    assert changed.meta["origin"] != block.meta["origin"]


def test_a_file_that_is_open_for_writing_waits_however_long_it_pauses(run, inbox, tmp_path):
    data = wav(tmp_path / "a.wav").read_bytes()
    with (inbox / "a.wav").open("wb", buffering=0) as file:
        file.write(data[:9_000])
        (block,), _ = run({90: lambda: (file.write(data[9_000:]), file.close())}, seconds=100)
    assert counts_of([block]) == list(NOISE)


def test_a_copy_that_goes_on_later_is_the_same_recording_and_waits_for_more(run, inbox, tmp_path):
    data = wav(tmp_path / "a.wav").read_bytes()
    (inbox / "a.wav").write_bytes(data[:9_000])
    assert run()[0] == []
    before, _ = run(seconds=70)
    assert before
    (inbox / "a.wav").write_bytes(data)
    after, context = run(seconds=200)
    assert counts_of(after) == list(NOISE)
    assert (after[0].start, after[0].meta) == (before[0].start, before[0].meta)
    assert context.settled == [False, True]


def test_a_file_is_read_again_if_the_source_ends_before_its_events_are_stored(
    run, inbox, monkeypatch
):
    def stop(*_, **__):
        raise Stop

    wav(inbox / "a.wav")
    with monkeypatch.context() as patch:
        patch.setattr(Context, "settle", stop)
        (first,), _ = run()
    (second,), _ = run()
    assert (first.start, first.meta) == (second.start, second.meta)


def test_a_bad_file_is_reported_and_the_rest_go_on(run, inbox):
    wav(inbox / "a.wav")
    (inbox / "b.wav").write_text("not a sound")
    blocks, context = run()
    assert (len(blocks), context.counts) == (1, {"files": 1, "bad_files": 1})
    assert "b.wav" in context.problem
    blocks, context = run({2: lambda: wav(inbox / "c.wav")})
    assert (len(blocks), context.counts, context.problem) == (1, {"files": 1}, None)
    assert "b.wav" in context.details["unreadable"][0]
    blocks, context = run({2: lambda: wav(inbox / "b.wav")})
    assert (len(blocks), context.details["unreadable"]) == (1, [])


def test_after_a_restart_the_latest_frames_come_again_before_the_next(run, inbox, monkeypatch):
    for minute in range(6):
        frame(inbox, minute)
    run()
    monkeypatch.setattr(Context, "rewind_s", property(lambda _: 150, lambda *_: None), False)
    blocks, context = run({2: lambda: frame(inbox, 6)})
    assert [(block.samples[0, 0], block.gap) for block in blocks] == [
        (minute, minute == 3) for minute in [3, 4, 5, 6]
    ]
    assert context.counts == {"files": 1}


@pytest.mark.parametrize(("apart_s", "options"), [(2, {}), (100, {"elements": 3})])
def test_an_arrays_files_are_one_recording(run, inbox, apart_s, options):
    (inbox / "geometry.csv").write_text("channel_id,latitude,longitude\nXX.A..HDF,39,-110\n")
    steps = {
        1 + apart_s * n: lambda name=name: element(inbox, name) for n, name in enumerate("ABC")
    }
    blocks, context = run(steps, seconds=2 * apart_s + 10, **options)
    assert {block.channels for block in blocks} == {("XX.A..HDF", "XX.B..HDF", "XX.C..HDF")}
    assert (sum(block.duration_s for block in blocks), context.problem) == (160, None)


def test_the_first_frames_of_a_fast_camera_do_not_wait_for_a_pause(run, inbox):
    blocks, _ = run({1 + n: lambda n=n: frame(inbox, n) for n in range(30)}, seconds=25)
    assert len(blocks) > 10


def test_frames_go_on_without_a_gap_past_a_damaged_one(run, inbox):
    for minute in range(4):
        frame(inbox, minute)
    damaged = inbox / "sky-20260131T220100Z.png"
    damaged.write_bytes(damaged.read_bytes()[:50])
    blocks, context = run({6: lambda: frame(inbox, 4), 12: lambda: frame(inbox, 5)}, seconds=20)
    assert [(block.samples[0, 0], block.gap) for block in blocks] == [
        (minute, minute == 0) for minute in [0, 2, 3, 4, 5]
    ]
    assert not any(context.settled)
    assert context.counts == {"files": 5, "bad_files": 1}


def test_consecutive_files_go_on_without_a_gap_and_two_recorders_stay_apart(run, inbox):
    for name in [
        "A_20250309_224000",
        "B_20250309_224004",
        "A_20250309_224002",
        "A_20250309_224100",
    ]:
        wav(inbox / f"{name}.wav")
    blocks, context = run(timezone="Europe/Berlin")
    assert [(block.start - T0, block.gap) for block in blocks] == [
        (0, True),
        (2, False),
        (60, True),
        (4, True),
    ]
    assert (context.settled.count(True), context.counts) == (3, {"files": 4})


def test_the_end_of_a_file_is_finished_if_the_next_one_goes_before_it_is_read(
    run, inbox, monkeypatch
):
    def begin(_, item, **__):
        if item.endswith("02.wav"):
            raise Stop

    wav(inbox / "20250309_214000.wav")
    wav(following := inbox / "20250309_214002.wav")
    with monkeypatch.context() as patch:
        patch.setattr(Context, "begin", begin)
        assert True not in run()[1].settled
    following.unlink()
    monkeypatch.setattr(Context, "rewind_s", property(lambda _: 1, lambda *_: None), False)
    (block,), context = run()
    assert (block.start, context.settled) == (T0, [True])
    assert run()[0] == []


@pytest.mark.parametrize("save", [wav, lambda path: Image.new("L", (8, 8)).save(path)])
def test_files_that_arrive_in_a_repeated_hour_are_timed_by_their_order(run, inbox, save):
    suffix = "wav" if save is wav else "png"
    steps = {
        1 + 10 * n: lambda clock=clock: save(inbox / f"20251026_{clock}00.{suffix}")
        for n, clock in enumerate(["0150", "0240", "0210", "0250", "0305"])
    }
    blocks, _ = run(steps, seconds=60, timezone="Europe/Berlin")
    assert [(block.start - blocks[0].start) / 60 for block in blocks] == [0, 50, 80, 120, 135]


def test_a_cameras_by_products_do_not_break_its_sequence(run, inbox):
    for folder in ("thumbnails", "keogram"):
        (inbox / folder).mkdir()
    Image.new("L", (32, 32)).save(inbox / "keogram/keogram-20260131.png")
    Image.new("L", (32, 32)).save(inbox / "thumbnail-20260131.png")

    def arrive(minute):
        frame(inbox, minute)
        Image.new("L", (8, 8)).save(inbox / f"thumbnails/sky-20260131T22{minute:02}00Z.png")

    blocks, context = run({1 + 6 * n: lambda n=n: arrive(n) for n in range(3)}, seconds=25)
    assert [block.gap for block in blocks] == [True, False, False]
    assert (context.counts, context.problem) == ({"files": 3, "ignored_files": 5}, None)


def test_an_unknown_zone_is_refused():
    with pytest.raises(FieldearError, match="no time zone 'Europe/Berln'"):
        FolderSource.Settings.parse({"path": ".", "timezone": "Europe/Berln"})


def test_only_so_many_files_that_have_left_are_remembered(run, inbox, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_ABSENT", 2)
    for name in "abcde":
        wav(inbox / f"{name}.wav")
        blocks, context = run()
        assert len(blocks) == 1
        (inbox / f"{name}.wav").unlink()
    assert list(context.places) == ["c.wav", "d.wav", "e.wav"]


def test_a_missing_folder_is_a_fault(run, inbox):
    inbox.rmdir()
    with pytest.raises(SourceError, match="cannot read the folder"):
        run()


CRASHING_READER = """
import os
from fieldear import Reader, hookimpl

class Crashing(Reader):
    name = "crashing"
    suffixes = (".boom",)
    consecutive = {}

    def read(self, paths, sample_rate):
        os.abort()

@hookimpl
def fieldear_readers():
    return [Crashing]
"""


@pytest.mark.parametrize(
    ("consecutive", "problem"),
    [(False, "a.boom is set aside: reading it failed 3 times"), (True, "a.boom: opening it ends")],
)
def test_a_file_that_keeps_ending_the_readers_process_is_set_aside(
    run_station, inbox, tmp_path, consecutive, problem
):
    (inbox / "a.boom").write_text("x")
    wav(inbox / "b.wav", np.where(np.arange(16_000) == 15_500, 30_000, NOISE).astype("i2"))
    (tmp_path / "crashing.py").write_text(CRASHING_READER.format(consecutive))
    table = {"type": "folder", "path": str(inbox), "quiet_s": 0}
    station = run_station(table, Pulse, broker=None, plugins=[tmp_path / "crashing.py"], wait=False)
    wait_until(station.events, "the event of the file behind it")
    station.wait_for_status(lambda now: now["sources"]["sensor"]["details"].get("unreadable"))
    source = station.wait_for_source("ok")
    assert source["restarts"] == 3
    assert problem in source["details"]["unreadable"][0]


def test_a_large_folder_is_seldom_scanned_and_a_new_file_is_still_read_at_once(
    inbox, run, monkeypatch
):
    (night := inbox / "year/night").mkdir(parents=True)
    wav(night / "old.wav")
    scans, scan = [], watch.Watch.scan
    monkeypatch.setattr(watch.Watch, "scan", lambda self: scans.append(scan(self)))
    _, context = run({60: lambda: wav(night / "new.wav", -NOISE)}, seconds=70, scan_s=0.02)
    assert context.counts["files"] == 2
    assert len(scans) < 15
