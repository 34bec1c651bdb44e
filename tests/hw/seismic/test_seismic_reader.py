"""ObsPy writes the files, and is the reference for reading the real ones."""

import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import obspy
import pytest

from fieldear import RecordingError, open_recording, open_recordings
from fieldear_hw.seismic import grouping
from fieldear_hw.seismic.pieces import Piece

T0 = 1_700_000_000.0


def trace(name, samples, start=T0, rate_hz=20.0, position=None):
    codes = dict(zip(("network", "station", "location", "channel"), name.split("."), strict=True))
    header = {**codes, "starttime": obspy.UTCDateTime(start), "sampling_rate": rate_hz}
    if position:
        header["sac"] = {"stla": position[0], "stlo": position[1]}
    return obspy.Trace(np.asarray(samples), header)


def save(path, *traces, **options):
    path.parent.mkdir(exist_ok=True)
    kind = "SAC" if path.suffix.lower() == ".sac" else "MSEED"
    obspy.Stream(list(traces)).write(str(path), kind, **options)
    return path


def counts(length, seed=0):
    return np.random.default_rng(seed).integers(1, 5_000, length, dtype=np.int32)


def read(*paths):
    blocks = list(open_recording(*paths).blocks())
    return np.concatenate([block.samples for block in blocks], axis=1), blocks


def inventory(path, *channels):
    """Each channel is (location, latitude, start year, end year)."""
    nodes = "".join(
        f'<Channel code="BDF" locationCode="{location}" startDate="{start}-01-01T00:00:00" '
        f'endDate="{end}-01-01T00:00:00Z"><Latitude>{latitude}</Latitude><Longitude>8</Longitude>'
        "<Response><InstrumentSensitivity><Value>1000</Value><InputUnits><Name>PA</Name>"
        "</InputUnits></InstrumentSensitivity></Response></Channel>"
        for location, latitude, start, end in channels
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        '<FDSNStationXML xmlns="http://www.fdsn.org/xml/station/1"><Network code="XX">'
        f'<Station code="A">{nodes}</Station></Network></FDSNStationXML>'
    )
    return path


@pytest.mark.parametrize("pattern", ["adki*/*.mseed", "brp*/*.SAC", "i53us*/*.SAC"])
def test_real_arrays_read_as_obspy_reads_them(real_data, pattern):
    paths = sorted((real_data / "infrasound/arrays").glob(pattern))
    expected = obspy.read(str(real_data / "infrasound/arrays" / pattern)).sort()
    samples, blocks = read(*reversed(paths))
    assert blocks[0].channels == tuple(each.id for each in expected)
    assert blocks[0].rate_hz == expected[0].stats.sampling_rate
    assert blocks[0].start == pytest.approx(expected[0].stats.starttime.timestamp, abs=1e-5)
    np.testing.assert_array_equal(samples, np.float32([each.data for each in expected]))


def test_an_arrays_files_join_in_any_order_and_format(tmp_path):
    data = [counts(40_000, seed) for seed in range(3)]
    paths = [
        save(tmp_path / "c.SAC", trace("XX.A1..BDF", data[0], position=(46.1234, 8)), byteorder=1),
        save(tmp_path / "b.sac", trace("XX.A2..BDF", data[1], position=(46.1244, 8))),
        save(tmp_path / "XX.A3..BDF.D.2023.318", trace("XX.A3..BDF", data[2])),
    ]
    for order in itertools.permutations(paths):
        samples, blocks = read(*order)
        np.testing.assert_array_equal(samples, data)
    assert blocks[0].channels == ("XX.A1..BDF", "XX.A2..BDF", "XX.A3..BDF")
    assert blocks[0].meta["positions"] == {"XX.A1..BDF": (46.1234, 8), "XX.A2..BDF": (46.1244, 8)}


def test_files_that_follow_each_other_are_one_unbroken_recording(tmp_path):
    data = counts(6_000)
    save(tmp_path / "1.mseed", trace("XX.A..BDF", data[:3_020]))
    save(tmp_path / "0.mseed", trace("XX.A..BDF", data[3_000:], T0 + 150))
    samples, blocks = read(tmp_path)
    np.testing.assert_array_equal(samples[0], data)
    assert not any(block.gap for block in blocks)


@pytest.mark.parametrize(
    "other",
    [
        {"name": "XX.B..BDF", "start": T0 + 3_600},
        {"name": "XX.B..BDF", "position": (47, 8)},
        {"name": "YY.B..BDF"},
        {"name": "XX.A..BDF"},
    ],
    ids=["another time", "another place", "another network", "a rival record"],
)
def test_unrelated_files_stay_apart(tmp_path, other):
    save(tmp_path / "a.sac", trace("XX.A..BDF", counts(999), position=(46, 8)))
    save(tmp_path / "b.sac", trace(samples=counts(999), **other))
    assert len(open_recordings([tmp_path])) == 2


def test_a_channel_is_zero_where_it_is_missing_and_a_gap_in_all_is_marked(tmp_path):
    data = counts(4_000)
    path = save(
        tmp_path / "a.mseed",
        trace("XX.A.01.BDF", data[3_000:], T0 + 150),
        trace("XX.A.01.BDF", data[:2_000]),
        trace("XX.A.02.BDF", data[400:1_000], T0 + 20),
        trace("XX.A.02.BDF", data[1_200:2_000], T0 + 60),
    )
    _, (before, after) = read(path)
    assert (before.start, before.gap, after.start, after.gap) == (T0, False, T0 + 150, True)
    present = np.r_[400:1_000, 1_200:2_000]
    np.testing.assert_array_equal(np.flatnonzero(before.samples[1]), present)
    np.testing.assert_array_equal(before.samples[1, present], data[present])
    np.testing.assert_array_equal(after.samples, [data[3_000:], np.zeros(1_000)])


@pytest.mark.parametrize(("late_s", "rate_hz"), [(0.02, 20), (0.33, 20), (0.004, 100), (0, 50)])
def test_channels_off_the_grid_are_interpolated_onto_it(tmp_path, late_s, rate_hz):
    def wave(name, late_s, rate_hz):
        times_s = late_s + np.arange(2_000 * rate_hz) / rate_hz
        return trace(name, np.sin(2 * np.pi * 4.3 * times_s), T0 + late_s, rate_hz)

    path = tmp_path / "a.mseed"
    save(path, wave("XX.A.01.BDF", 0, 20), wave("XX.A.02.BDF", late_s, rate_hz))
    samples, blocks = read(path)
    assert blocks[0].rate_hz == 20
    assert abs(samples[0] - samples[1])[20:-20].max() < 0.01


@pytest.mark.parametrize("late_s", [16.21, 16.23, 16.24])
def test_a_channel_off_the_grid_keeps_its_last_sample(tmp_path, late_s):
    early, late = trace("XX.A.01.BDF", counts(600)), trace("XX.A.02.BDF", counts(610), T0 + late_s)
    samples, _ = read(save(tmp_path / "a.mseed", early, late))
    assert np.count_nonzero(samples, axis=1).tolist() == [600, 610]


def test_only_each_sensors_fastest_pressure_channel_is_kept(tmp_path):
    rates = {"01.HDF": 100, "01.BDF": 20, "02.HDF": 100, "01.HHZ": 100, "EP.LDO": 1, "EP.LDF": 1}
    traces = [trace(f"XX.A.{name}", counts(60 * hz), rate_hz=hz) for name, hz in rates.items()]
    _, blocks = read(save(tmp_path / "a.mseed", *traces))
    assert (blocks[0].channels, blocks[0].rate_hz) == (("XX.A.01.HDF", "XX.A.02.HDF"), 100)


@pytest.mark.parametrize("name", ["a.mseed", "a.sac"])
def test_a_truncated_file_gives_what_it_has_and_says_so(tmp_path, caplog, name):
    data = counts(20_000)
    path = save(tmp_path / name, trace("XX.A..BDF", data))
    path.write_bytes(path.read_bytes()[:30_001])
    samples, _ = read(path)
    assert 5_000 < samples.shape[1] < len(data)
    np.testing.assert_array_equal(samples[0], data[: samples.shape[1]])
    assert caplog.text.count("cut short") == 1


@pytest.mark.parametrize(
    ("name", "cause"), [("b.mseed", "not miniSEED"), ("b.sac", "not a binary")]
)
def test_an_unreadable_file_is_refused_alone(tmp_path, name, cause):
    save(tmp_path / "a.mseed", trace("XX.A..BDF", counts(999)))
    (tmp_path / name).write_text("not what it says " * 100)
    good, bad = open_recordings([tmp_path])
    assert good.open().duration_s == pytest.approx(999 / 20)
    with pytest.raises(RecordingError, match=f"{name}: {cause}"):
        bad.open()


def spliced(content, at, new, lost=0):
    return content[:at] + new + content[at + lost :]


@pytest.mark.parametrize(
    ("blemish", "faults"),
    [
        (lambda data: spliced(data, 1_024, bytes(512)), 1),
        (lambda data: spliced(data, 1_024, b"garbage"), 1),
        (lambda data: spliced(data, 1_024, b"000999".ljust(512)), 0),
        (lambda data: data + bytes(4_096), 0),
        (lambda data: b"000001V 010006802.409".ljust(512) + b"000002S 050".ljust(512) + data, 0),
        (lambda data: spliced(data, 1_024 + 28, (10_000).to_bytes(2), 2), 0),
    ],
    ids=["zeros", "garbage", "noise record", "zero tail", "full SEED", "fraction of 10000"],
)
def test_a_blemish_costs_no_sample_whatever_the_file_is_called(tmp_path, caplog, blemish, faults):
    data = counts(5_000)
    content = save(tmp_path / "a.mseed", trace("XX.A..BDF", data), reclen=512).read_bytes()
    (tmp_path / "b.day_one").write_bytes(blemish(content))
    samples, blocks = read(tmp_path / "b.day_one")
    np.testing.assert_array_equal(samples[0], data)
    assert (len(blocks), blocks[0].start, len(caplog.records)) == (1, T0, faults)


@pytest.mark.parametrize(
    ("at", "new", "message"),
    [
        (0, b"?" * 512, "byte 1024 is damaged"),
        (200, b"\x7f" * 8, "are damaged"),
        (32, b"\x80\x01\x80\x01", "claims another rate"),
    ],
    ids=["header", "samples", "rate"],
)
def test_a_damaged_record_leaves_a_gap_of_its_own_length(tmp_path, caplog, at, new, message):
    data = counts(5_000) // 100
    path = save(tmp_path / "a.mseed", trace("XX.A..BDF", data), reclen=512)
    path.write_bytes(spliced(path.read_bytes(), 1_024 + at, new, len(new)))
    _, (before, after) = read(path)
    first = round((after.start - T0) * 20)
    assert after.gap
    assert 0 < first - before.samples.size < 600
    np.testing.assert_array_equal(before.samples[0], data[: before.samples.size])
    np.testing.assert_array_equal(after.samples[0], data[first:])
    assert message in caplog.text


@pytest.mark.parametrize(("unit", "pascals"), [("hPa", 100), ("KPA", 1_000), ("mbar", 100)])
def test_a_sensitivity_per_another_unit_of_pressure_gives_pascals(tmp_path, unit, pascals):
    save(tmp_path / "a.mseed", trace("XX.A.01.BDF", data := counts(999)))
    xml = inventory(tmp_path / "station.xml", ("01", 46, 2020, 2030))
    xml.write_text(xml.read_text().replace(">PA<", f">{unit}<"))
    samples, blocks = read(tmp_path)
    assert blocks[0].unit == "Pa"
    np.testing.assert_allclose(samples[0], data / 1_000 * pascals, rtol=1e-6)


def test_a_sensitivity_that_cannot_be_used_is_told(tmp_path, caplog):
    save(tmp_path / "a.mseed", trace("XX.A.01.BDF", counts(999)))
    xml = inventory(tmp_path / "station.xml", ("01", 46, 2020, 2030))
    xml.write_text(xml.read_text().replace(">PA<", ">V<"))
    assert read(tmp_path)[1][0].unit == "counts"
    assert "samples stay in counts" in caplog.text


def test_grouping_tries_each_file_with_a_bounded_number_of_others(monkeypatch):
    tries, fits = [], grouping.Part.fits
    monkeypatch.setattr(grouping.Part, "fits", lambda *two: tries.append(1) or fits(*two))
    piece = Piece("XX.A..BDF", T0, 20, 999, None)
    parts = [grouping.Part.of(Path(f"{n}.sac"), [piece], {}) for n in range(1_000)]
    assert len(grouping.join(parts)) == 1_000
    assert len(tries) <= 2 * 1_000 * grouping.MAX_RIVALS


@pytest.mark.parametrize("where", ["given", "in the folder", "beside the file"])
def test_stationxml_gives_places_and_pascals(tmp_path, where):
    data = counts(999)
    path = save(tmp_path / "data/a.mseed", trace("XX.A.01.BDF", data))
    xml = tmp_path / ("meta" if where == "given" else "data") / "station.xml"
    inventory(xml, ("01", 45, 2010, 2020), ("01", 46, 2020, 2030), ("01", 47, 2030, 2040))
    given = {"given": [xml, path], "in the folder": [path.parent], "beside the file": [path]}
    samples, blocks = read(*given[where])
    assert (blocks[0].meta["positions"], blocks[0].unit) == ({"XX.A.01.BDF": (46, 8)}, "Pa")
    np.testing.assert_allclose(samples[0], data / 1_000, rtol=1e-6)


def test_samples_that_may_be_calibrated_already_are_not_scaled(tmp_path):
    save(tmp_path / "a.mseed", trace("XX.A.01.BDF", np.full(999, 0.5)))
    inventory(tmp_path / "station.xml", ("01", 46, 2020, 2030))
    assert (read(tmp_path)[0] == 0.5).all()


def test_stationxml_alone_or_broken_is_refused(tmp_path):
    xml = inventory(tmp_path / "station.xml", ("01", "north", 2020, 2030))
    with pytest.raises(RecordingError, match="give the miniSEED or SAC files too"):
        read(xml)
    with pytest.raises(RecordingError, match=r"cannot read the StationXML .*north"):
        read(xml, save(tmp_path / "a.mseed", trace("XX.A.01.BDF", counts(999))))


def test_a_long_record_streams_in_little_memory(tmp_path):
    data = counts(2_000_000)
    path = save(tmp_path / "a.mseed", trace("XX.A.01.BDF", data), trace("XX.A.02.BDF", data))
    recording = open_recording(path)
    tracemalloc.start()
    length = sum(block.samples.shape[1] for block in recording.blocks())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert length == len(data)
    assert peak < 4 * 2**20


def test_samples_that_are_wrong_by_less_than_their_noise_are_kept(tmp_path, caplog):
    path = save(tmp_path / "a.mseed", trace("XX.A..BDF", data := counts(20_000)), reclen=512)
    content = bytearray(path.read_bytes())
    content[1_024 + 203] ^= 0x10
    path.write_bytes(content)
    assert abs(read(path)[0][0] - data).max() == 16
    assert "are damaged, by less than their noise" in caplog.text
