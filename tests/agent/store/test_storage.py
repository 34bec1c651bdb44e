import contextlib
import json
import shutil
import sqlite3
from types import SimpleNamespace

import numpy as np
import pytest

from clocks import SetClock
from fieldear import Block, FieldearError, open_recording
from fieldear.config import StorageConfig
from fieldear.station.cursor import Cursor
from fieldear.station.inbox import Begin
from fieldear.store import DATABASE, MQTT, Store
from fieldear.store import storage as storage_module
from fieldear.store.backup import back_up
from fieldear.store.clips import ClipFile, ClipPart, Misdated, encode_clip
from fieldear.store.counters import read_counters
from fieldear.store.cursors import Key, Position
from fieldear.store.events import Provisional
from fieldear.store.storage import Storage
from stored import fill, fill_data_dir, listed, message

clock = SetClock()
KEY = Key("inbox", "bang", "a.wav")


def opened(data_dir, **limits):
    return contextlib.closing(Storage(data_dir, StorageConfig(**limits), clock.monotonic))


def tend(storage, after_s=3):
    clock.advance(after_s)
    storage.tend()


def put(storage, event=None):
    return storage.write(lambda store: store.put(event or message(), [MQTT]))


def ids(events):
    return [event["id"] for event in events]


def stored_ids(storage):
    return ids(storage.read(listed))


def waiting(storage):
    return storage.read(lambda store: store.outbox(MQTT).count(refused=False))


def losses(storage, part="detectors.bang"):
    return storage.counters.totals(only_losses=True).get(part, {})


def give_clips(storage, events, size=100_000):
    for event in events:
        clip = ClipFile(f"clips/day/{event['id']}.wav", bytes(size))
        storage.save_clip(clip, event["detector"], {event["id"]: ClipPart(clip.path)})


def has_clip(storage, event):
    clip = storage.read(lambda store: store.find(event["id"])).clip
    return bool(clip) and (storage.data_dir / clip.path).exists()


def spoil(path, at, length):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"\xa5" * length)


@pytest.mark.parametrize("place", ["header", "middle", "tail"])
def test_a_damaged_database_is_kept_aside_and_what_is_readable_is_recovered(tmp_path, place):
    written = fill_data_dir(tmp_path, 500)
    path = tmp_path / DATABASE
    if place == "tail":
        path.write_bytes(path.read_bytes()[:-8_192])
    else:
        spoil(path, 0 if place == "header" else path.stat().st_size // 8_192 * 4_096, 4_096)
    damaged = path.read_bytes()
    with opened(tmp_path) as storage:
        recovered = stored_ids(storage)
        assert len(recovered) >= 490
        assert recovered == ids(written)[: len(recovered)]
        assert waiting(storage) >= 490
        assert put(storage).stream != written[0]["stream"]
        assert "damaged" in str(storage.problems()[0])
        assert losses(storage, "store") == {"damaged_databases": 1}
    assert [kept.read_bytes() for kept in tmp_path.glob(f"damaged-*/{DATABASE}")] == [damaged]


def test_damage_met_while_running_loses_no_event_and_no_clip(tmp_path):
    old = fill_data_dir(tmp_path, 100)
    with opened(tmp_path) as storage:
        give_clips(storage, old[:1])
        with storage.disk() as store:
            store.db.clear_log()
            spoil(tmp_path / DATABASE, 8_192, 8_192)
            store.db.value("PRAGMA shrink_memory")
        new = put(storage)
        tend(storage)
        assert storage.on_disk
        assert stored_ids(storage) == [*ids(old), new.id]
        assert has_clip(storage, old[0])


def test_under_anothers_write_lock_events_wait_in_memory_and_move_back(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "LOCK_WAIT_S", 0.01)
    with (
        opened(tmp_path) as storage,
        contextlib.closing(sqlite3.connect(tmp_path / DATABASE)) as db,
    ):
        old = storage.write(lambda store: fill(store, 3))
        storage.write(lambda store: store.cursors.put({KEY: Position(until=1)}))
        [first] = storage.read(lambda store: store.outbox(MQTT).after(0, 1))
        db.execute("BEGIN IMMEDIATE")
        new = put(storage)
        storage.settle(MQTT, {first: None})
        storage.write(lambda store: store.cursors.put({KEY._replace(item="b"): Position(until=2)}))
        tend(storage)
        assert "cannot write the store (database is locked)" in str(storage.problems()[0])
        assert (new.seq, waiting(storage)) == (1, 3)
        assert new.stream != old[0]["stream"]
        assert [[*page] for page in storage.positions("inbox", "bang")] == [["a.wav"], ["b"]]
        db.rollback()
        tend(storage)
        assert storage.problems() == []
        assert stored_ids(storage) == [*ids(old), new.id]
        assert waiting(storage) == 3
        assert [[*page] for page in storage.positions("inbox", "bang")] == [["a.wav", "b"]]
        assert storage.read(Store.earlier_streams) == {new.stream: 1}


def test_revisions_rise_and_a_review_stays_across_a_time_in_memory(tmp_path):
    with opened(tmp_path) as storage:
        first = put(storage, message(state="open"))
        second = put(storage, first)
        storage.write(lambda store: store.revise(second, send=True, review="confirmed"))
        third = put(storage, message(state="open").after(second))
        storage.read(lambda store: store.db.value("PRAGMA query_only = 1"))
        fourth = put(storage, message(state="open").after(third))
        assert not storage.on_disk
        tend(storage)
        last = put(storage, message().after(fourth))
        assert [each.revision for each in (first, second, third, fourth, last)] == [1, 2, 4, 5, 6]
        assert (storage.on_disk, last.review) == (True, "confirmed")


def test_in_memory_for_long_delivered_events_make_way_and_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "STAND_IN_BYTES", 600_000)
    (tmp_path / DATABASE).mkdir()
    with opened(tmp_path) as storage:
        owed = put(storage)
        for _ in range(20):
            storage.write(lambda store: fill(store, 50, destinations=[]))
            tend(storage)
        kept = stored_ids(storage)
        assert kept[0] == owed.id
        assert len(kept) + losses(storage, "store")["lost_events"] == 1_001


@pytest.mark.parametrize("pattern", ["", "events.db", "events.db*"])
def test_a_deleted_store_begins_anew_with_what_it_still_owed(tmp_path, pattern):
    data_dir = tmp_path / "state"
    with opened(data_dir) as storage:
        storage.write(lambda store: fill(store, 5, destinations=[]))
        storage.write(lambda store: store.cursors.put({KEY: Position(until=1)}))
        owed = put(storage)
        if pattern:
            for file in data_dir.glob(pattern):
                file.unlink()
        else:
            shutil.rmtree(data_dir)
        new = put(storage)
        tend(storage)
        assert "was deleted, with 5 delivered events: a new store" in str(storage.problems()[0])
        assert losses(storage, "store") == {"deleted_databases": 1, "lost_events": 5}
        with Store.existing(data_dir) as store:
            assert ids(listed(store)) == [owed.id, new.id]
            assert store.cursors.get(KEY).until == 1
        tend(storage, 61)
        assert (storage.problems(), waiting(storage)) == ([], 2)


def test_a_deleted_log_loses_nothing(tmp_path):
    with opened(tmp_path) as storage:
        events = [put(storage)]
        (tmp_path / f"{DATABASE}-wal").unlink()
        events.append(put(storage))
        tend(storage)
        with Store.existing(tmp_path) as store:
            assert ids(listed(store)) == [each.id for each in events]


def test_a_restart_goes_on_counting_but_a_copy_that_is_put_back_does_not(tmp_path):
    data_dir, image = tmp_path / "state", tmp_path / "image"

    def next_number():
        with opened(data_dir) as storage:
            event = put(storage)
            return event.stream, event.seq

    stream, _ = next_number()
    shutil.copytree(data_dir, image)
    assert next_number() == (stream, 2)
    numbers = set()
    for _ in range(2):
        shutil.copytree(image, data_dir, dirs_exist_ok=True)
        with opened(data_dir):  # A run without events must not make the copy trusted.
            pass
        numbers.add(next_number())
    assert len({stream, *(each for each, _ in numbers)}) == 3
    with Store.existing(data_dir) as store:
        assert store.earlier_streams() == {stream: 1}


def test_the_quota_holds_in_a_storm_and_spares_reviewed_clips(tmp_path):
    with opened(tmp_path, quota_mb=2) as storage:
        events = storage.write(lambda store: fill(store, 100))
        storage.write(lambda s: s.revise(s.event(events[0]["id"]), send=False, review="confirmed"))
        for event in events:
            give_clips(storage, [event])
            assert sum(file.stat().st_size for file in tmp_path.glob("clips/*/*")) < 2e6
        assert [has_clip(storage, events[n]) for n in (0, 1, 99)] == [True, False, True]
        assert storage.read(lambda store: store.find(events[1]["id"])).no_clip == "pruned"
        assert len(stored_ids(storage)) == 100
        kept = len(list(tmp_path.glob("clips/*/*")))
    with opened(tmp_path) as storage:
        assert losses(storage) == {"pruned_clips": 100 - kept}


@pytest.mark.parametrize("storms_destinations", [[], [MQTT]])
def test_whoever_uses_the_most_gives_way_first(tmp_path, storms_destinations):
    with opened(tmp_path, quota_mb=2) as storage:
        rare = storage.write(lambda store: fill(store, 3, destinations=[], detector="rare"))
        give_clips(storage, rare, 10_000)
        storm = storage.write(lambda store: fill(store, 100, destinations=storms_destinations))
        give_clips(storage, storm)
        storage.write(lambda store: fill(store, 3_000, destinations=storms_destinations))
        tend(storage)
        assert stored_ids(storage)[:3] == ids(rare)
        assert all(has_clip(storage, event) for event in rare)
        assert losses(storage).get("pruned_events", 0) == 3_103 - len(stored_ids(storage))
        assert bool(storage.problems()) == bool(storms_destinations)


def test_past_the_quota_old_delivered_events_go_but_undelivered_ones_never(tmp_path):
    with opened(tmp_path, quota_mb=1) as storage:
        owed = storage.write(lambda store: fill(store, 100))
        delivered = storage.write(lambda store: fill(store, 3_000, destinations=[]))
        for _ in range(5):
            tend(storage)
        left = stored_ids(storage)
        assert left[:100] == ids(owed)
        assert 100 < len(left) < 1_000
        assert left[-1] == delivered[-1]["id"]
        assert storage.figures()["used_mb"] <= 1
    assert (tmp_path / DATABASE).stat().st_size < 1.1e6


def test_ages_count_in_running_time_alone(tmp_path):
    def left_after(running_days, stopped_days=0):
        clock.advance(stopped_days * 86_400)
        with opened(tmp_path, keep_clips_days=1, keep_events_days=3) as storage:
            tend(storage, running_days * 86_400)
            return len(list(tmp_path.glob("clips/*/*"))), len(stored_ids(storage))

    with opened(tmp_path) as storage:
        give_clips(storage, storage.write(lambda store: fill(store, 1, destinations=[])))
    assert left_after(0.5, stopped_days=100) == (1, 1)
    assert left_after(1) == (0, 1)
    assert left_after(2) == (0, 0)


class Disk:
    """A disk of 100 MB, of which other programs take some."""

    def __init__(self, data_dir):
        self.others_mb, self._data_dir = 0, data_dir

    def usage(self, _):
        ours = sum(file.stat().st_size for file in self._data_dir.glob("clips/*/*"))
        used = min(100e6, ours + self.others_mb * 1e6)
        return SimpleNamespace(total=100_000_000, used=used, free=100e6 - used)


@pytest.mark.parametrize(
    ("others_mb", "left"),
    [
        ([100] * 4, 20),  # For ten seconds.
        ([74.5] * 30, 15),  # For long, and five clips end it.
        ([71 + n / 5 for n in range(40)], 20),  # The other program goes on.
    ],
)
def test_clips_go_only_for_a_lasting_shortage_that_they_can_end(
    tmp_path, monkeypatch, others_mb, left
):
    disk = Disk(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", disk.usage)
    with opened(tmp_path) as storage:
        give_clips(storage, storage.write(lambda store: fill(store, 20)), 1_000_000)
        for disk.others_mb in [*others_mb, 0]:
            tend(storage)
        assert len(list(tmp_path.glob("clips/*/*"))) == left
        assert losses(storage).get("pruned_clips", 0) == 20 - left


def test_a_backup_on_the_same_disk_must_leave_the_margin_that_clips_need(tmp_path, monkeypatch):
    disk = Disk(tmp_path / "state")
    monkeypatch.setattr(shutil, "disk_usage", disk.usage)
    fill_data_dir(tmp_path / "state", 5)
    disk.others_mb = 90
    with pytest.raises(FieldearError, match="name a folder on another disk"):
        back_up(tmp_path / "state", tmp_path / "copy")
    disk.others_mb = 80
    assert back_up(tmp_path / "state", tmp_path / "copy") == 5


def test_clips_that_are_too_few_to_end_a_shortage_stay(tmp_path, monkeypatch):
    disk = Disk(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", disk.usage)
    with opened(tmp_path) as storage:
        events = storage.write(lambda store: fill(store, 4))
        give_clips(storage, events[:3], 1_000_000)
        disk.others_mb = 97
        for _ in range(60):
            tend(storage)
        give_clips(storage, events[3:])
        assert [has_clip(storage, event) for event in events] == [True, True, True, False]
        assert losses(storage) == {"skipped_clips": 1}
        assert "nearly full" in str(storage.problems()[0])


@pytest.mark.parametrize(
    ("rate_hz", "channels", "unit", "scale", "suffix"),
    [(48_000, 2, "full_scale", 0.1, ".flac"), (51.4287, 20, "Pa", 300, ".wav")],
)
def test_a_clip_reads_back_as_it_was_recorded(tmp_path, rate_hz, channels, unit, scale, suffix):
    names = tuple(f"IM.I53H{n}.00.BDF" for n in range(channels))
    meta = {"positions": {name: [64.8751234567891, -147.861234567891] for name in names}}
    samples = scale * np.random.default_rng(0).normal(size=(channels, 500))
    block = Block(samples, 1.7e9 + 0.123, rate_hz, names, unit, meta)
    clip = encode_clip("abc", [block])
    assert clip.path == f"clips/2023-11-14/abc{suffix}"
    (tmp_path / f"clip{suffix}").write_bytes(clip.content)
    [read] = open_recording(tmp_path / f"clip{suffix}").blocks()
    assert (read.start, read.rate_hz, read.channels) == (block.start, rate_hz, names)
    assert (read.unit, read.meta) == (unit, meta)
    np.testing.assert_allclose(read.samples, block.samples, atol=2e-7)


def test_a_clip_of_images_reads_back(tmp_path):
    meta = {"mlat": np.full((8, 8), 60.0), "mlt": np.full((8, 8), 23.0)}
    frames = [Block.image(np.full((8, 8), n), 1.7e9 + 60 * n, meta=meta) for n in range(3)]
    (tmp_path / "clip.npz").write_bytes(encode_clip("abc", frames).content)
    read = list(open_recording(tmp_path / "clip.npz").blocks())
    assert [(each.start, each.samples[0, 0]) for each in read] == [
        (f.start, f.samples[0, 0]) for f in frames
    ]
    assert read[0].meta["mlt"][0, 0] == 23


@contextlib.contextmanager
def locked(storage):
    """Another program holds the write lock, and the memory stands in."""
    with contextlib.closing(sqlite3.connect(storage.data_dir / DATABASE)) as db:
        db.execute("BEGIN IMMEDIATE")
        storage.commit()
        assert not storage.on_disk
        yield


def test_a_clip_that_was_written_as_the_store_became_locked_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "LOCK_WAIT_S", 0.01)
    with opened(tmp_path) as storage, contextlib.ExitStack() as lock:
        [event], write = storage.write(lambda store: fill(store, 1)), ClipFile.write
        with monkeypatch.context() as patch:
            patch.setattr(
                ClipFile, "write", lambda *args: (write(*args), lock.enter_context(locked(storage)))
            )
            give_clips(storage, [event])
        lock.close()
        tend(storage)
        assert has_clip(storage, event)


def test_a_backup_follows_clips_that_are_renamed_or_pruned_meanwhile(tmp_path, monkeypatch):
    data_dir, copy_file = tmp_path / "state", shutil.copyfile
    with opened(data_dir) as storage:
        events = storage.write(lambda store: fill(store, 3))
        give_clips(storage, events)
        _, renamed, pruned = sorted(storage.read(lambda store: store.clips.paths()))

        def change_and_copy(*paths):
            if (data_dir / pruned).exists():
                (new := ClipFile("clips/other/new.wav", b"new")).write(data_dir)
                storage.write(lambda store: store.clips.redate(Misdated(renamed, 0, 2), new))
                storage.write(lambda store: store.clips.remove_file(pruned))
                for path in renamed, pruned:
                    (data_dir / path).unlink()
            copy_file(*paths)

        monkeypatch.setattr(shutil, "copyfile", change_and_copy)
        back_up(data_dir, tmp_path / "copy")
    with opened(tmp_path / "copy") as copy:
        assert sum(has_clip(copy, event) for event in events) == 2
        assert copy.read(lambda store: [each.no_clip for each in store.events()]).count("pruned")


def test_the_files_backlog_goes_out_while_it_takes_no_writes_and_not_again_later(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(storage_module, "LOCK_WAIT_S", 0.01)
    old, sent = fill_data_dir(tmp_path, 1_200), []
    with opened(tmp_path) as storage:
        with locked(storage):
            for _ in range(4):
                tend(storage)
                batch = storage.read(lambda store: store.outbox(MQTT).after(0, 9_999))
                assert len(batch) <= storage_module.BORROWED
                storage.settle(MQTT, dict.fromkeys(batch))
                sent += [json.loads(each.payload) for each in batch]
        assert sent == old
        tend(storage)
        assert (storage.on_disk, waiting(storage), stored_ids(storage)) == (True, 0, ids(old))


def test_a_store_that_is_deleted_while_the_memory_stands_in_is_missed(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "LOCK_WAIT_S", 0.01)
    with opened(tmp_path) as storage:
        storage.write(lambda store: fill(store, 5, destinations=[]))
        owed = put(storage)
        with locked(storage):
            (tmp_path / DATABASE).unlink()
        tend(storage)
        assert stored_ids(storage) == [owed.id]
        assert losses(storage, "store") == {"deleted_databases": 1, "lost_events": 5}


def test_a_time_that_is_corrected_in_memory_is_corrected_once_and_its_clip_too(tmp_path):
    early = Provisional("boot", 100)
    with opened(tmp_path) as storage:
        first = storage.write(lambda store: store.put(message(state="open"), [MQTT], early))
        give_clips(storage, [first.as_json()])
        storage.read(lambda store: store.db.value("PRAGMA query_only = 1"))
        last = storage.write(lambda store: store.put(message().after(first), [MQTT], early))
        storage.write(lambda store: store.correct_time(last, 50, send=True))
        tend(storage)
        assert storage.read(lambda store: store.mistimed("boot", 150, 1, 9)) == []
        assert [each.to_shift_s for each in storage.read(lambda s: s.clips.misdated())] == [50]


def test_what_is_pruned_is_counted_in_the_same_commit(tmp_path):
    with opened(tmp_path, quota_mb=1) as storage, Store.existing(tmp_path) as after_a_kill:
        for _ in range(2):
            storage.write(lambda store: fill(store, 1_500, destinations=[]))
            tend(storage)
        [pruned] = read_counters(after_a_kill.db).values()
        assert pruned == 3_000 - after_a_kill.count()


def test_a_clip_that_cannot_be_written_is_a_problem_only_until_one_could_be(tmp_path):
    (tmp_path / "clips").touch()
    with opened(tmp_path) as storage:
        give_clips(storage, [put(storage).as_json()])
        tend(storage)
        assert "the last clip could not be written" in str(storage.problems()[0])
        (tmp_path / "clips").unlink()
        tend(storage)
        assert (storage.problems(), storage.read(lambda store: store.clips.paths())) == ([], {})
        assert not list(tmp_path.glob("clips/*"))


def test_progress_without_events_costs_no_commit_and_never_replaces_a_later_place(tmp_path):
    with opened(tmp_path) as storage:
        cursor = Cursor("bang", "detectors.bang", storage, clock)

        def read(item, until):
            cursor.begin(Begin("inbox", item, whole=True))
            cursor.advance(until)
            clock.advance(61)
            cursor.offer()

        read("a.wav", 1)
        assert cursor.stored("inbox", "a.wav").until is None
        storage.commit()
        assert cursor.stored("inbox", "a.wav").until == 1
        read("b.wav", 2)
        cursor.advance(3)
        storage.write(cursor.write)
        cursor.written()
        storage.commit()
        assert cursor.stored("inbox", "b.wav").until == 3
        read("c.wav", 4)
        clock.advance(7_200)
        storage.tend()
        assert cursor.stored("inbox", "c.wav").until == 4
