"""Files as real recorders, loggers and cameras have saved them."""

from datetime import datetime

import pytest

from fieldear import RecordingError, find_recordings, open_recording


@pytest.mark.parametrize(
    ("name", "start", "length"),
    [
        ("audiomoth/metadata.wav", "2020-04-04T10:25", 479_022),
        ("audiomoth/audiomoth_gps.wav", "2024-05-28T10:00", 95_999),
        ("soundtrap", "2021-06-10T03:36:55", 7_200_528),
        ("songmeter", "2019-05-22T00:00", 220_000),
        ("bwf", "2018-12-31T12:40:06", 48_044),
        ("seed/fullseed.mseed", "2009-10-01T14:21:34.445", 935),
        ("seed/single_record_plus_noise_record.mseed", "2008-01-08T04:58:05.075", 277),
        ("seed/microsecond_wrap.mseed", "2008-01-08T04:58:06", 277),
        ("seed/blockette008.mseed", "2008-02-10T00:00:00.145", 1_642),
        ("seed/BW.BGLD.__.EHE.D.2008.001.first_10_records", "2007-12-31T23:59:59.915", 4_120),
        ("seed/testdata-3channel-signal.mseed2", "2010-02-27T06:50:00.069539", 4_200),
        ("toa5", "2021-06-18T21:00", 3),
        ("allsky/20220307_0600_gill_nir-216_8446.pgm.gz", "2022-03-07T06:00", 10),
        (
            "allsky/20211030_060500_149606_gill_rgb-04_320ms_burst.png",
            "2021-10-30T06:05:00.149606",
            1,
        ),
        ("allsky/PKR_DASC_0558_20151007_082351.743.FITS", "2015-10-07T08:23:51.743", 1),
    ],
)
def test_each_has_its_time_and_its_length(real_data, caplog, name, start, length):
    blocks = list(open_recording(real_data / "formats" / name).blocks())
    assert blocks[0].start == pytest.approx(
        datetime.fromisoformat(f"{start}Z").timestamp(), abs=1e-5
    )
    assert sum(1 if block.is_image else block.samples.shape[1] for block in blocks) == length
    assert not any(block.gap for block in blocks[1:])
    assert not caplog.text


def test_sidecars_are_passed_over(real_data):
    found = find_recordings(real_data / "formats" / name for name in ("audiomoth", "soundtrap"))
    assert sorted(path.suffix for path in found.passed_over) == [".csv", ".csv", ".csv", ".xml"]


def test_an_m4a_file_that_is_only_its_header_says_so(real_data):
    with pytest.raises(RecordingError, match="cut short before its aac samples"):
        open_recording(real_data / "formats/phone")


def test_channels_that_begin_apart_keep_all_their_samples(real_data):
    (block,) = open_recording(real_data / "formats/seed/fullseed.mseed").blocks()
    assert (block.samples != 0).sum(axis=1).tolist() == [610, 602, 623]
