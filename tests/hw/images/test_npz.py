import io
import tracemalloc
import zipfile

import numpy as np
import pytest

from fieldear import RecordingError, open_recording, open_recordings

TIMES = 1.7e9 + 60.0 * np.arange(4)
IMAGES = np.arange(4 * 6 * 5, dtype=np.uint16).reshape(4, 6, 5)


def read(path, **arrays):
    np.savez_compressed(path / "night.npz", **arrays)
    return list(open_recording(path / "night.npz").blocks())


@pytest.mark.parametrize(
    "arrays",
    [
        {"time": TIMES, "image": IMAGES},
        {"Time": TIMES, "IMAGE": IMAGES.astype(">f8"), "notes": np.array([{}], dtype=object)},
        {"time": TIMES[::-1], "image": IMAGES[::-1]},
        {"time": TIMES[:, None], "image": np.asfortranarray(IMAGES)},
        {"time": TIMES.astype("datetime64[s]").astype("datetime64[ns]"), "image": IMAGES},
    ],
    ids=["plain", "other-case-and-extras", "backwards", "column-major", "datetime64"],
)
def test_each_frame_is_a_block_in_time_order(tmp_path, arrays):
    blocks = read(tmp_path, **arrays)
    assert [block.start for block in blocks] == list(TIMES)
    assert all(block.is_image and not block.gap and not block.meta for block in blocks)
    np.testing.assert_array_equal([block.samples for block in blocks], IMAGES)


def test_a_sequence_is_no_cameras_by_product_whatever_its_name(tmp_path):
    np.savez(tmp_path / "from_keogram_movie.npz", time=TIMES, image=IMAGES)
    assert len(list(open_recording(tmp_path).blocks())) == len(TIMES)


def test_coordinates_come_with_each_frame_or_once_and_fill_becomes_nan(tmp_path):
    mlat = IMAGES.astype(float)
    mlat[2, 0, 0] = -1e31
    block = read(tmp_path, time=TIMES, image=IMAGES, mlat=mlat, mlt=IMAGES[1])[2]
    assert np.isnan(block.meta["mlat"][0, 0])
    np.testing.assert_array_equal(block.meta["mlat"][1:], IMAGES[2, 1:])
    np.testing.assert_array_equal(block.meta["mlt"], IMAGES[1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, "no array 'time'"),
        ({"mlat": IMAGES}, "no array 'mlt'"),
        ({"mlat": IMAGES, "mlt": IMAGES[:, :3]}, "'mlt' has the shape"),
        ({"time": TIMES[:3]}, "each of the 3 values"),
        ({"time": TIMES[:0], "image": IMAGES[:0]}, "from 1 to"),
        ({"time": TIMES * 1_000}, "not milliseconds"),
        ({"time": TIMES * np.nan}, "none missing"),
        ({"time": TIMES.astype(np.float32)}, "too coarse"),
        ({"time": TIMES.astype(str)}, "real numbers"),
        ({"image": IMAGES.astype(object)}, "pickled"),
        ({"image": IMAGES[:, :0]}, "empty"),
    ],
)
def test_a_malformed_archive_is_refused_with_the_cause(tmp_path, changes, message):
    arrays = {"time": TIMES, "image": IMAGES} | changes
    with pytest.raises(RecordingError, match=message):
        read(tmp_path, **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize(("side", "message"), [(50_000, "too large"), (8, "cut short")])
def test_the_header_alone_refuses_an_oversized_image(tmp_path, side, message):
    np.savez(tmp_path / "big.npz", time=TIMES)
    header = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": (4, side, side)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(tmp_path / "big.npz", "a") as archive:
        archive.writestr("image.npy", header.getvalue())
    with pytest.raises(RecordingError, match=message):
        list(open_recording(tmp_path / "big.npz").blocks())


def test_a_long_sequence_is_read_in_little_memory(tmp_path):
    images = np.zeros((400, 256, 256), np.uint8)
    np.savez_compressed(tmp_path / "long.npz", time=np.arange(400), image=images)
    recording = open_recording(tmp_path / "long.npz")
    tracemalloc.start()
    count = sum(1 for _ in recording.blocks())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 400
    assert peak < images.nbytes / 10


def test_single_frames_join_but_whole_sequences_and_damaged_files_stay_apart(tmp_path):
    for name, time, image in zip("dbca", TIMES, IMAGES, strict=True):
        np.savez(tmp_path / f"{name}.npz", time=time, image=image)
    np.savez(tmp_path / "whole.npz", time=TIMES + 240, image=IMAGES)
    (tmp_path / "torn.npz").write_bytes(b"PK\x03\x04")
    frames, torn, whole = open_recordings([tmp_path])
    assert [path.stem for path in frames.paths] == list("dbca")
    assert (frames.open().start, frames.open().duration_s) == (TIMES[0], 180)
    assert len(whole.paths) == 1
    with pytest.raises(RecordingError, match=r"torn\.npz: not a whole"):
        torn.open()
