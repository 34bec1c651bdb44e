"""A station keeps each detector's memory."""

import contextlib
import json
import os
import signal
import urllib.request

import pytest

import tally
from bangs import bang_file, fieldear, json_lines
from fieldear.config import StorageConfig
from fieldear.pipeline.learner import Note
from fieldear.pipeline.memory import Memory
from fieldear.runtime.host import Clock
from fieldear.station.memory import MemoryKeeper
from fieldear.store import Store
from fieldear.store.recovery import absorb, salvage
from fieldear.store.storage import Storage
from fieldear_hw.testing.station import RunningStation
from tally import Tally

PLUGINS = {"tally.py": tally.PLUGIN.read_text()}


def play(station, **changes):
    """Runs it until its file has ended."""
    text = station.config_path.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    station.config_path.write_text(text)
    station.start()
    assert station.process.wait(60) == 0, station.log


def test_it_outlives_a_restart_a_new_path_and_a_backup_but_not_a_new_rate(make_station, tmp_path):
    bang_file(tmp_path / "tuesday.wav", [], 150)
    bang_file(tmp_path / "faster.wav", [], 30, rate_hz=16_000)
    station = make_station(bang_file(tmp_path / "monday.wav", [], 70), ["tally"], PLUGINS)
    play(station)
    play(station, monday="tuesday")
    assert station.memory("tally")["heard"] == 220
    assert station.status()["detectors"]["tally"]["learnt"] == ["2 hundred seconds"]
    assert "detectors.tally has learnt: 2 hundred seconds" in station.cli("status").stdout
    assert station.cli("backup", str(tmp_path / "copy")).returncode == 0
    with Store.existing(tmp_path / "copy") as copy:
        assert copy.memories.get("tally", "sensor").learnt == ("2 hundred seconds",)

    play(station, tuesday="faster")
    assert station.memory("tally")["heard"] == 30
    assert "dropped: the sample rate was 8000 Hz, and is 16000 Hz" in station.log
    assert station.status()["losses"]["detectors.tally"] == {"dropped_memories": 1}
    assert "forgot: 0 hundred seconds" in station.cli("forget", "tally").stdout
    assert station.memory("tally") is None
    assert "did you mean 'tally'" in station.cli("forget", "taly").stderr


@pytest.mark.parametrize("how", ["stop", "crash"])
def test_what_a_source_plays_again_is_not_learnt_twice(make_station, tmp_path, how):
    station = make_station(bang_file(tmp_path / "a.wav", [], 300, speed=60), ["tally"], PLUGINS)
    station.start()
    status = station.wait_for_status(lambda now: now["detectors"]["tally"]["windows"] > 50)
    if how == "stop":
        station.stop()
        assert station.memory("tally")["heard"] < 300
        station.start()
    else:
        os.kill(status["detectors"]["tally"]["pid"], signal.SIGKILL)
    assert station.process.wait(60) == 0
    assert station.memory("tally")["heard"] == 300


def test_a_running_station_forgets_and_says_why_it_dropped(tmp_path, live_bangs):
    (taught := Tally()).heard = 500
    options = {"broker": None, "plugins": [tally.PLUGIN, tally.PLUGIN.with_name("bangs.py")]}

    def says(key, text):
        station.wait_for_status(lambda now: text in str(now["detectors"]["tally"][key]))

    with RunningStation(tmp_path, live_bangs, "tally", memory=taught, **options) as station:
        says("learnt", "5 hundred")
        assert "forgot: 5 hundred" in station.cli("forget", "tally").stdout
        says("learnt", "0 hundred")
        newer = PLUGINS["tally.py"].replace("memory_version = 1", "memory_version = 2")
        (station.plugins_dir / "tally.py").write_text(newer)
        says("notices", "its version is 1, and the detector's is 2")
        assert station.status()["ok"]
    assert station.memory("tally")["heard"] < 100


def test_a_clip_and_its_figure_keep_what_was_known_and_set_before(make_station, tmp_path):
    source = bang_file(tmp_path / "a.wav", [20, 60], 90)
    station = make_station(source, {"tally": {"title": "then"}}, PLUGINS)
    play(station)
    events = sorted(station.events(), key=lambda each: each["start"])
    assert [each["details"]["heard"] for each in events] == [21, 61]
    clips = [station.data_dir / each["clip"] for each in events]
    again = fieldear("analyze", "tally", *clips, "--json", "--plugins-dir", station.plugins_dir)
    assert [each["details"]["heard"] for each in json_lines(again.stdout)] == [19, 59]

    text = station.config_path.read_text().replace("then", "now").replace("speed = 0", "speed = 1")
    station.config_path.write_text(text)
    station.start()
    url = station.wait_for_status(lambda now: now["page"])["page"]
    with urllib.request.urlopen(f"{url}api/events/{events[0]['id']}/figure") as answer:
        assert json.load(answer)["panels"][0]["title"] == "then 19"


class SteppedClock(Clock):
    now = 0.0

    def monotonic(self):
        return self.now


def memory_of(heard, ballast=0):
    (detector := Tally(Tally.Settings(ballast=ballast))).heard = heard
    return Memory.of(detector)


@pytest.mark.parametrize(
    ("ballast", "new_words", "most"), [(0, False, 13), (60_000, False, 2), (0, True, 23)]
)
def test_it_is_written_at_once_and_then_seldom(tmp_path, ballast, new_words, most):
    clock, times = SteppedClock(), []
    with contextlib.closing(Storage(tmp_path, StorageConfig(), clock.monotonic)) as storage:
        keeper = MemoryKeeper("tally", "sensor", storage, clock)
        for minute in range(1_440):
            clock.now = 60.0 * minute
            heard = 100 * minute + 1 if new_words else 1 + minute % 99
            keeper.take([Note(clock.now, memory_of(heard, ballast))])
            if keeper.is_due:
                storage.write(keeper.write)
                keeper.written()
                times.append(minute)
    assert times[:2] == ([0, 1] if new_words else [0, 720] if ballast else [0, 120])
    assert most - 2 <= len(times) <= most


@pytest.mark.parametrize(("then", "kept"), [("commit", 2), ("stop", 2), ("forget", None)])
def test_a_live_sources_memory_joins_the_periods_commit(tmp_path, then, kept):
    def stored():
        return storage.read(lambda store: store.memories.get("tally", "sensor"))

    clock = SteppedClock()
    clock.now = 0.0
    with contextlib.closing(Storage(tmp_path, StorageConfig(), clock.monotonic)) as storage:
        storage.write(lambda store: store.memories.put("tally", "sensor", memory_of(1)))
        keeper = MemoryKeeper("tally", "sensor", storage, clock)
        keeper.load()
        keeper.take([Note(0, memory_of(2))])
        for clock.now in (6_600.0, 7_190.0):
            keeper.offer()
            storage.tend()
        assert (stored(), keeper.is_due) == (memory_of(1), False)
        if then == "forget":
            keeper.forget()
        if then != "commit":
            keeper.hurry()
            if keeper.is_due:
                storage.write(keeper.write)
            assert keeper.load() == (kept and memory_of(kept))
        clock.now = 7_201.0
        assert not keeper.is_due
        storage.tend()
        assert stored() == (kept and memory_of(kept))


def test_it_moves_with_a_store_from_memory_or_from_a_damaged_file(tmp_path):
    with Store(tmp_path / "old.db") as old, Store(None) as stand_in, Store(None) as new:
        for table in "ab":
            old.memories.put(table, "sensor", memory_of(1))
        stand_in.memories.put("a", "sensor", None)
        stand_in.memories.put("c", "sensor", memory_of(3))
        absorb(stand_in, old)
        salvage(tmp_path / "old.db", new, tmp_path)
        kept = [new.memories.get(table, "sensor") for table in "abc"]
    assert kept == [None, memory_of(1), memory_of(3)]
