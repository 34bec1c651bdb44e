"""A real station on a disk that is full, read-only, locked or gone."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess

import pytest

from bangs import bang_file, json_lines
from disks import SmallDisk
from fieldear_hw.testing import wait_until


def found(count):
    return lambda status: status["detectors"]["bang"]["events"] >= count


def says(text):
    return lambda status: any(text in each for each in status["problems"])


def stored_ids(disk):
    return {event["id"] for event in json_lines(disk.cli("events", "--json").stdout)}


def test_started_on_a_full_disk_it_alerts_and_recovers(
    make_station, live_bangs, mosquitto, subscribe
):
    subscriber, station = subscribe(mosquitto), make_station(live_bangs, mqtt=mosquitto.config)
    with SmallDisk(station) as disk:
        disk.fill()
        disk.start()
        disk.wait_for_status(says("cannot write the store"))
        received = subscriber.wait_for_events(10)
        disk.free()
        disk.wait_for_status(lambda now: now["ok"])
        wait_until(lambda: list(disk.path.glob("clips/*/*")))
        assert {event["id"] for event in received} <= stored_ids(disk)


def test_with_a_full_disk_and_no_broker_every_alert_is_on_disk_at_the_exit(
    make_station, live_bangs
):
    station, seen = make_station(live_bangs, mqtt={"port": 1}), 0
    with SmallDisk(station, size_mb=12) as disk:
        for _ in range(2):  # The second run starts on the full disk.
            disk.start()
            wait_until(lambda: list(disk.path.glob("clips/*/*")))
            clips = set(disk.path.glob("clips/*/*.flac"))

            def keeps_it_full(status):
                disk.fill()
                return says("nearly full")(status) and found(50)(status)

            seen += disk.wait_for_status(keeps_it_full)["detectors"]["bang"]["events"]
            assert station.stop() == 0
            disk.fill()
            assert clips <= set(disk.path.glob("clips/*/*"))
        disk.free()
        status = json.loads(disk.cli("status", "--json").stdout)
        assert status["outbox"]["mqtt"]["waiting"] == len(stored_ids(disk)) >= seen
        assert set(status["losses"]["detectors.bang"]) == {"skipped_clips", "deaf_s"}


def test_a_backup_that_would_not_fit_is_refused(make_station, live_bangs, tmp_path):
    station, other = make_station(live_bangs), make_station(live_bangs, name="other")
    station.start()
    station.wait_for_status(found(1))
    with SmallDisk(other, size_mb=2) as disk:
        done = station.cli("backup", str(disk.path / "copy"))
        assert (done.returncode, "has room for 2.1 MB" in done.stderr) == (2, True)
        assert not list(disk.path.iterdir())


def test_a_station_that_hangs_is_backed_up_all_the_same(start_station, live_bangs, tmp_path):
    station = start_station(live_bangs)
    station.wait_for_status(found(1))
    station.process.send_signal(signal.SIGSTOP)
    done = station.cli("backup", str(tmp_path / "copy"))
    station.process.send_signal(signal.SIGCONT)
    assert (done.returncode, (tmp_path / "copy/events.db").exists()) == (0, True)


def test_on_a_read_only_disk_it_alerts_says_why_and_reads_no_file_again(
    make_station, mosquitto, subscribe, tmp_path
):
    (inbox := tmp_path / "inbox").mkdir()
    bang_file(inbox / "a.wav", [1, 2], 3)
    source = {"type": "folder", "path": str(inbox), "quiet_s": 0.2}
    subscriber, station = subscribe(mosquitto), make_station(source, mqtt=mosquitto.config)
    with SmallDisk(station) as disk:
        disk.start()
        disk.wait_for_status(lambda now: now["sources"]["sensor"]["counts"]["files"])
        assert station.stop() == 0
        disk.remount("ro")
        bang_file(inbox / "b.wav", [1], 3)
        disk.start()
        disk.wait_for_status(lambda now: now["sources"]["sensor"]["counts"]["files"] == 2)
        assert len(subscriber.wait_for_events(3)) == len(subscriber.payloads("+/+/events/+")) == 3
        status = disk.cli("status")
        assert (status.returncode, "read-only" in status.stdout.lower()) == (1, True)
        assert len(stored_ids(disk)) == 2
        disk.remount("rw")
        disk.wait_for_status(lambda now: now["ok"])
        assert len(stored_ids(disk)) == 3


def test_it_returns_to_a_store_whose_own_files_were_read_only(make_station, live_bangs):
    station = make_station(live_bangs)
    with SmallDisk(station) as disk:
        disk.start()
        disk.wait_for_status(found(1))
        assert station.stop() == 0
        index = station.data_dir / "events.db-shm"
        subprocess.run(disk.inside("mount", "--bind", "-o", "ro", index, index), check=True)
        disk.start()
        disk.wait_for_status(says("attempt to write a readonly database"))
        subprocess.run(disk.inside("umount", "--lazy", index), check=True)
        disk.wait_for_status(lambda now: not says("cannot write")(now))


def test_anothers_write_lock_stops_neither_alerts_nor_status_and_revisions_still_rise(
    start_station, live_bangs, mosquitto, subscribe
):
    subscriber = subscribe(mosquitto)
    station = start_station(live_bangs, ["bang", "storm"], mqtt=mosquitto.config)
    subscriber.wait_for_event(detector="storm")
    with contextlib.closing(sqlite3.connect(station.data_dir / "events.db", timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        station.wait_for_status(says("database is locked"), timeout_s=20)
        subscriber.wait_for_events(len(subscriber.events()) + 10, timeout_s=20)
        os.kill(station.status()["sources"]["sensor"]["pid"], signal.SIGKILL)
        subscriber.wait_for_event(detector="storm", state="closed")
    station.wait_for_status(lambda now: now["ok"])
    assert station.stop() == 0
    stored = [event | {"clip": None} for event in station.events()]
    received = subscriber.wait_for_events(len(stored), state="closed")
    assert sorted(json.dumps(e | {"clip": None}) for e in received) == sorted(
        map(json.dumps, stored)
    )
    storm, *_ = (event for event in stored if event["detector"] == "storm")
    sent = map(json.loads, subscriber.payloads("+/+/events/storm"))
    assert [each["revision"] for each in sent if each["id"] == storm["id"]] == [1, 2]


@pytest.mark.parametrize("what", ["events.db", "."])
def test_a_store_that_is_deleted_under_the_station_is_begun_anew(start_station, live_bangs, what):
    station = start_station(live_bangs)
    station.wait_for_status(found(5))
    if what == ".":
        station.data_dir.rename(station.folder / "deleted")
        shutil.rmtree(station.folder / "deleted")
    else:
        (station.data_dir / what).unlink()
    status = station.wait_for_status(says("a new store has begun"), timeout_s=30)
    assert status["losses"]["store"]["lost_events"] >= 5
    wait_until(lambda: any(event["clip"] for event in station.events()), every_s=1)
    assert station.cli("run").returncode == 2


def test_when_no_write_succeeds_status_and_its_exit_code_turn_bad(make_station, live_bangs):
    station = make_station(live_bangs)
    (station.data_dir / "events.db").mkdir(parents=True)
    station.start()
    station.wait_for_status(lambda now: found(3)(now) and says("cannot write the store")(now))
    assert station.cli("status").returncode == 1
    station.stop()
    assert "events are lost, as the store takes no writes" in station.log
