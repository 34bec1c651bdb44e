import contextlib
import shutil
import sqlite3
from dataclasses import replace

import pytest

from clocks import SetClock
from fieldear import Measurement
from fieldear.config import StorageConfig
from fieldear.delivery.listening import Listening
from fieldear.store import DATABASE, Store
from fieldear.store.backup import back_up
from fieldear.store.counters import as_totals, read_counters
from fieldear.store.cursors import Key, Position, Recent
from fieldear.store.deferred import JOURNAL
from fieldear.store.listening import Hearing, Run
from fieldear.store.measurements import SUMMARY, Origin, StoredMeasurement
from fieldear.store.storage import Storage

HEARD = Key("", "bang", "")
BANDS = Measurement({"bands": {"100": -60.5, "125": None}}, "FS", coverage=1)


class Quiet:
    """A station that finds nothing, in steps of five minutes."""

    def __init__(self, folder):
        self.folder, self.clock, self.steps = folder, SetClock(), 0
        self.storage = Storage(folder / "live", StorageConfig(), self.clock.monotonic)
        self.storage.tend()

    def run(self, minutes):
        for _ in range(minutes // 5):
            self.clock.advance(300)
            self.steps += 1
            storage, now = self.storage, self.clock.monotonic()
            measurement = replace(BANDS, start=now - 300, data_start=now - 300, end=now)
            origin = Origin(SUMMARY, "summary", "roof", "synced")
            storage.defer_measurement(StoredMeasurement(origin, measurement))
            storage.defer(HEARD, Position(note=["boot", now]))
            storage.defer_run(Run("first", 1.7e9, now))
            storage.offer(self.steps, {frame(self.steps): place(self.steps)})
            storage.counters.add("sources.sky", "files")
            storage.tend()

    def cut_power(self):
        copy = self.folder / f"after {self.steps}"
        return shutil.copytree(self.folder / "live", copy, dirs_exist_ok=True)


def frame(step):
    return Key("sky", "glow", f"caf\udce9 {step}.npz")


def place(step):
    return Position(until=step, recent=(Recent("id", "glow", 0, step),))


def restart(data_dir):
    Storage(data_dir, StorageConfig(), SetClock().monotonic).close()
    return data_dir


def minutes_kept(data_dir):
    """It checks that all that was deferred has come equally far."""
    with Store(data_dir / DATABASE) as store:
        kept = [each.measurement for each in store.measurements.between(meter=SUMMARY)]
        if steps := len(kept):
            assert [each.values for each in kept] == [BANDS.values] * steps
            assert store.cursors.get(HEARD).note == ["boot", 300 * steps]
            assert store.listening.last_run().length_s == 300 * steps == store.saved_uptime_s
        places = {frame(step).item: place(step) for step in range(1, steps + 1)}
        assert store.cursors.page("sky", "glow", None) == places
        totals = as_totals(read_counters(store.db), only_losses=False)
        assert totals == ({"sources.sky": {"files": steps}} if steps else {})
    return 5 * steps


@pytest.fixture
def quiet(tmp_path):
    station = Quiet(tmp_path)
    with contextlib.closing(station.storage):
        yield station


def test_a_quiet_store_commits_every_two_hours_and_a_power_cut_loses_under_ten_minutes(quiet):
    for minutes in range(5, 260, 5):
        quiet.run(5)
        data_dir = quiet.cut_power()
        assert minutes_kept(data_dir) == minutes // 120 * 120
        assert minutes_kept(restart(data_dir)) == minutes // 10 * 10
        shutil.rmtree(data_dir)


def test_the_journal_is_stored_once_however_often_the_station_starts(quiet):
    quiet.run(30)
    assert minutes_kept(restart(restart(quiet.cut_power()))) == 30


def test_any_commit_voids_the_journal(quiet):
    quiet.run(25)
    quiet.storage.put_notes({"told": 1})
    assert minutes_kept(restart(quiet.cut_power())) == 25


@pytest.mark.parametrize("tail", [b"", bytes(100), b"\xff" * 100], ids=["cut", "zeros", "ones"])
def test_a_torn_line_costs_only_itself(quiet, tail):
    quiet.run(30)
    journal = quiet.cut_power() / JOURNAL
    journal.write_bytes(journal.read_bytes().rstrip(b"\0")[:-100] + tail)
    assert minutes_kept(restart(journal.parent)) == 20


def test_a_journal_is_nothing_to_another_store(quiet):
    quiet.run(30)
    data_dir = quiet.cut_power()
    for file in data_dir.glob(f"{DATABASE}*"):
        file.unlink()
    assert minutes_kept(restart(data_dir)) == 0


def test_a_journal_is_nothing_to_a_copy_that_lacks_a_commit(quiet):
    older = quiet.cut_power()
    quiet.run(5)
    quiet.storage.put_notes({"told": 1})
    quiet.run(20)
    shutil.copy(quiet.folder / "live" / JOURNAL, older)
    assert minutes_kept(restart(older)) == 0


@pytest.mark.parametrize(
    ("table", "steps"), [("sqlite_schema", 6), ("measurements", 6), ("cursors", 30), ("events", 30)]
)
def test_the_journal_outlasts_a_damaged_database(quiet, table, steps):
    """Six steps are in the journal, and the 24 before them in the database."""
    quiet.run(150)
    data_dir = quiet.cut_power()
    with contextlib.closing(sqlite3.connect(data_dir / DATABASE)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        roots = dict(db.execute("SELECT name, rootpage FROM sqlite_schema"), sqlite_schema=1)
    with (data_dir / DATABASE).open("r+b") as file:
        file.seek((roots[table] - 1) * size)
        file.write(b"\xff" * size)
    with Store(restart(restart(data_dir)) / DATABASE) as store:
        ends = [each.measurement.end for each in store.measurements.between(meter=SUMMARY)]
        assert ends == [300 * step for step in range(31 - steps, 31)]
        assert store.listening.last_run().length_s == 9_000
        assert store.saved_uptime_s == 0
        totals = as_totals(read_counters(store.db), only_losses=False)
    assert totals["store"] == {"damaged_databases": 1}
    assert totals["sources.sky"] == {"files": 6 if table == "sqlite_schema" else 30}


def test_a_backup_after_a_power_cut_has_what_the_journal_held(quiet):
    quiet.run(30)
    back_up(quiet.cut_power(), copy := quiet.folder / "backup")
    assert minutes_kept(restart(copy)) == 30


def test_if_the_journal_cannot_be_written_the_store_commits(quiet):
    (quiet.folder / "live" / JOURNAL).symlink_to("/dev/full")
    quiet.run(20)
    (quiet.folder / "live" / JOURNAL).unlink()
    assert minutes_kept(quiet.cut_power()) == 20


def test_nothing_counts_twice_when_the_store_leaves_the_disk_and_returns(quiet):
    quiet.run(20)
    (quiet.folder / "live" / f"{DATABASE}-shm").unlink()
    quiet.run(5)
    assert quiet.storage.on_disk
    assert minutes_kept(restart(quiet.cut_power())) == 25


def test_the_journal_does_not_grow_past_two_hours_worth(quiet):
    quiet.run(120)
    size = (quiet.folder / "live" / JOURNAL).stat().st_size
    quiet.run(600)
    assert (quiet.folder / "live" / JOURNAL).stat().st_size < 1.2 * size


@pytest.mark.parametrize(("deaf_at", "listened", "deaf"), [(99, 50, 0), (23, 23, 20), (5, 5, 40)])
def test_the_record_of_listening_outlasts_a_power_cut_and_claims_no_deaf_minute(
    quiet, deaf_at, listened, deaf
):
    quiet.clock.synced = lambda: True
    listening = Listening(quiet.storage, quiet.clock)
    listening.outage(wording=None)
    for minute in range(53):
        listening.note({"bang": Hearing.DEAF if minute >= deaf_at else Hearing.LISTENING})
        quiet.storage.tend()
        quiet.clock.advance(60)
    listening.close(in_good_order=False)
    minutes = dict.fromkeys(Hearing, 0)
    with Store(restart(quiet.cut_power()) / DATABASE) as store:
        for _, start, end, state in store.listening.between(0, 2e9):
            minutes[state] += (end - start) / 60
    assert minutes[Hearing.LISTENING] == listened
    assert deaf <= minutes[Hearing.DEAF] <= deaf + 9 * bool(deaf)
