import contextlib
import time

import numpy as np
import pytest

from fieldear import Block, open_recording
from fieldear.config import StorageConfig
from fieldear.store import DATABASE, MQTT, Store
from fieldear.store.clips import Clip, clip_path, make_clip
from fieldear.store.retention import Retention
from fieldear.store.storage import Storage
from stored import fields, fill, fill_data_dir


def opened(data_dir, **limits):
    return contextlib.closing(Storage(data_dir, StorageConfig(**limits)))


def ids(events):
    return [event["id"] for event in events]


def clip_for(event, size=100_000):
    return Clip(event["id"], f"clips/day/{event['id']}.wav", bytes(size))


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
        recovered = ids(storage.store.events())
        assert len(recovered) >= 490
        assert recovered == ids(written)[: len(recovered)]
        assert storage.store.outbox(MQTT).count(refused=False) >= 490
        assert storage.store.stream != written[0]["stream"]
        assert "damaged" in storage.health()[1][0]
    assert [kept.read_bytes() for kept in tmp_path.glob(f"damaged-*/{DATABASE}")] == [damaged]


def test_damage_met_while_running_loses_no_new_event(tmp_path):
    fill_data_dir(tmp_path, 100)
    with opened(tmp_path) as storage:
        storage.store.db.shrink()
        spoil(tmp_path / DATABASE, 8_192, 8_192)
        storage.store.db.value("PRAGMA shrink_memory")
        new = storage.use(lambda store: store.put(fields(), [MQTT]))
        assert storage.on_disk
        assert new["id"] in ids(storage.store.events())
        assert len(ids(storage.store.events())) == 101


def test_when_no_write_succeeds_events_wait_in_memory_and_move_back(tmp_path):
    old = fill_data_dir(tmp_path, 3)
    with opened(tmp_path) as storage:
        storage.store.db.value("PRAGMA query_only = 1")
        new = storage.use(lambda store: store.put(fields(), [MQTT]))
        assert "cannot write the store" in storage.health()[1][0]
        assert (new["seq"], storage.store.outbox(MQTT).count(refused=False)) == (1, 1)
        assert new["stream"] != old[0]["stream"]
        storage.tend()
        assert storage.health()[1] == []
        assert ids(storage.store.events()) == ids([*old, new])
        assert storage.store.outbox(MQTT).count(refused=False) == 4


def test_the_quota_holds_in_a_storm_and_spares_reviewed_clips(tmp_path):
    with opened(tmp_path, quota_mb=2) as storage:
        events = fill(storage.store, 100)
        storage.store.revise(events[0]["id"], {"review": "confirmed"}, send=False)
        for at in range(0, 100, 25):
            storage.save_clips([clip_for(event) for event in events[at : at + 25]])
            assert sum(file.stat().st_size for file in tmp_path.glob("clips/*/*")) < 2e6
        assert clip_path(storage.store, tmp_path, events[0]["id"])
        assert not clip_path(storage.store, tmp_path, events[1]["id"])
        assert clip_path(storage.store, tmp_path, events[75]["id"])
        assert len(ids(storage.store.events())) == 100


def test_past_the_quota_old_delivered_events_go_but_undelivered_ones_never(tmp_path):
    with opened(tmp_path, quota_mb=1) as storage:
        owed, delivered = fill(storage.store, 100), fill(storage.store, 3_000, destinations=[])
        storage.tend()
        left = ids(storage.store.events())
        assert left[:100] == ids(owed)
        assert 100 < len(left) < 1_000
        assert left[-1] == delivered[-1]["id"]
        assert storage.health()[0]["used_mb"] <= 1
    assert (tmp_path / DATABASE).stat().st_size < 1.1e6


def test_ages_count_in_running_time_so_a_clock_jump_prunes_nothing(tmp_path, monkeypatch):
    with opened(tmp_path) as storage:
        [event] = fill(storage.store, 1, destinations=[])
        storage.save_clips([clip_for(event)])
        limits = StorageConfig(keep_clips_days=1, keep_events_days=3)
        retention, now = Retention(storage.store, tmp_path, limits), time.monotonic()

        def left_after(clock, days):
            monkeypatch.setattr(
                time, clock, lambda: (4e9 if clock == "time" else now) + days * 86_400
            )
            retention.enforce()
            return len(list(tmp_path.glob("clips/*/*"))), len(ids(storage.store.events()))

        assert left_after("time", 0) == (1, 1)
        assert left_after("monotonic", 2) == (0, 1)
        assert left_after("monotonic", 4) == (0, 0)
    with Store(tmp_path / DATABASE) as store:
        assert store.uptime_s > 3.9 * 86_400


@pytest.mark.parametrize(
    ("rate_hz", "channels", "unit", "scale", "suffix"),
    [(48_000, 2, "full_scale", 0.1, ".flac"), (51.4287, 20, "Pa", 300, ".wav")],
)
def test_a_clip_reads_back_as_it_was_recorded(tmp_path, rate_hz, channels, unit, scale, suffix):
    names = tuple(f"IM.I53H{n}.00.BDF" for n in range(channels))
    meta = {"positions": {name: [64.8751234567891, -147.861234567891] for name in names}}
    samples = scale * np.random.default_rng(0).normal(size=(channels, 500))
    block = Block(samples, 1.7e9 + 0.123, rate_hz, names, unit, meta)
    clip = make_clip("abc", [block])
    assert clip.path == f"clips/2023-11-14/abc{suffix}"
    (tmp_path / f"clip{suffix}").write_bytes(clip.content)
    [read] = open_recording(tmp_path / f"clip{suffix}").blocks()
    assert (read.start, read.rate_hz, read.channels) == (block.start, rate_hz, names)
    assert (read.unit, read.meta) == (unit, meta)
    np.testing.assert_allclose(read.samples, block.samples, atol=2e-7)


def test_a_clip_of_images_reads_back(tmp_path):
    meta = {"mlat": np.full((8, 8), 60.0), "mlt": np.full((8, 8), 23.0)}
    frames = [Block.image(np.full((8, 8), n), 1.7e9 + 60 * n, meta=meta) for n in range(3)]
    (tmp_path / "clip.npz").write_bytes(make_clip("abc", frames).content)
    read = list(open_recording(tmp_path / "clip.npz").blocks())
    assert [(each.start, each.samples[0, 0]) for each in read] == [
        (f.start, f.samples[0, 0]) for f in frames
    ]
    assert read[0].meta["mlt"][0, 0] == 23
