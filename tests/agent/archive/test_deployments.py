import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from bangs import PLUGIN, RATE_HZ, Storm, bang_file, bangs, json_lines
from fieldear import Block, find_detector, find_events, registry
from fieldear.archive import division, executors
from fieldear.cli import app
from fieldear.pipeline.message import unix

T0 = datetime(2025, 3, 9, 21, 40, tzinfo=UTC)


@pytest.fixture
def analyze(tmp_path, monkeypatch, capfd):
    """Gives the exit code, the events and the summary."""
    monkeypatch.setattr(registry, "_current", None)
    monkeypatch.chdir(tmp_path)
    for folder in ("plugins.d", "card"):
        Path(folder).mkdir()
    shutil.copy(PLUGIN, "plugins.d")

    def analyze(words):
        code = app(f"analyze {words} --json --plugins-dir plugins.d".split(), standalone_mode=False)
        out, err = capfd.readouterr()
        return code, json_lines(out), err

    return analyze


def name(at_s, recorder="A"):
    return f"card/{recorder}_{T0 + timedelta(seconds=at_s):%Y%m%d_%H%M%S}.wav"


def record(samples, each_s, rate_hz=RATE_HZ):
    for at_s in range(0, len(samples) // rate_hz, each_s):
        part = samples[at_s * rate_hz : (at_s + each_s) * rate_hz]
        soundfile.write(name(at_s), part, rate_hz, "FLOAT")


def spans(rows):
    return [
        tuple(round(unix(row[k]) - T0.timestamp(), 2) for k in ("start", "end")) for row in rows
    ]


def test_an_event_across_three_files_is_one_and_names_the_file_that_it_begins_in(analyze):
    record(bangs([2, *range(18, 42, 3)], 50), 10)
    code, rows, summary = analyze("storm card")
    assert [(row["file"], row["start_s"], row["end_s"]) for row in rows] == [
        (name(0), 2, 2.1),
        (name(10), 8, 29.1),
    ]
    assert (code, spans(rows)) == (0, [(2, 2.1), (18, 39.1)])
    assert "analysed 50 s in 5 files, and found 2 events; no gaps" in summary
    assert "times of 5 files from the name, with no zone: taken as UTC" in summary


BRIEF = """
from fieldear import Detector, hookimpl

class Brief(Detector):
    name, window_s, min_window_s = "brief", 5, {min_window_s}

    def detect(self, window):
        return []

@hookimpl
def fieldear_detectors():
    return [Brief]
"""


@pytest.mark.parametrize(("min_window_s", "analysed_s"), [(None, 20), (4, 20), (2, 23)])
def test_a_stretch_between_gaps_counts_as_analysed_only_if_it_is_judged(
    analyze, min_window_s, analysed_s
):
    Path("plugins.d/brief.py").write_text(BRIEF.format(min_window_s=min_window_s))
    times_s = T0.timestamp() + np.r_[0:1_000, 2_000:2_300, 4_000:5_000] / 100
    Path("card/a.csv").write_text("time,pa\n" + "".join(f"{t:.2f},{t % 1:.2f}\n" for t in times_s))
    assert f"analysed {analysed_s} s in 1 file" in analyze("brief card")[2]


def test_a_whistler_on_a_boundary_is_found_as_in_the_whole(analyze):
    kind = find_detector("whistler")
    block = next(kind.simulate(0))
    expected = find_events(kind(), [block])
    record(block.samples[0], 1, round(block.rate_hz))
    assert any(int(event.start) != int(event.end) for event in expected)
    assert [row["details"] for row in analyze("whistler card")[1]] == [e.details for e in expected]


@pytest.mark.parametrize(
    ("second", "events", "said"),
    [
        (name(11), 1, "no gaps"),
        (name(9), 1, "no gaps"),
        (name(13), 2, "1 gap of 3 s"),
        (name(10, "B"), 2, "no gaps"),
    ],
    ids=["rounded up", "rounded down", "a duty cycle", "another recorder"],
)
def test_only_one_recorders_unbroken_files_join(analyze, second, events, said):
    bang_file(name(0), [9], 10)
    bang_file(second, [1], 10)
    _, rows, summary = analyze("storm card")
    assert (len(rows), said in summary) == (events, True)
    assert unix(rows[-1]["end"]) == unix(analyze(f"storm {second}")[1][0]["end"])


def test_recorders_that_name_their_files_alike_are_told_apart_by_their_serials(analyze):
    for at_s, serial in [(0, "A" * 16), (10, "B" * 16)]:
        with soundfile.SoundFile(name(at_s), "w", RATE_HZ, 1) as file:
            file.comment = f"Recorded at 21:40:{at_s:02} 09/03/2025 (UTC) by AudioMoth {serial}"
            file.write(bangs([1, 9], 10))
    assert len(analyze("storm card")[1]) == 4


def test_a_loggers_daily_tables_join(analyze):
    samples = bangs([1.5, 2.5], 4)
    for day, part in zip(("09", "10"), np.split(np.arange(len(samples)), 2), strict=True):
        table = np.c_[T0.timestamp() + part / RATE_HZ, samples[part]]
        np.savetxt(f"card/log_2025-03-{day}.csv", table, "%.6f", ",", header="time,x")
    assert spans(analyze("storm card")[1]) == [(1.5, 2.6)]


def test_the_repeated_hour_is_no_overlap(analyze):
    for number, clock in enumerate(["025950", "020000"]):
        bang_file(path := f"card/20251026_{clock}.wav", [1, 5, 9], 10)
        os.utime(path, (number, number))
    [row] = analyze("storm card --timezone Europe/Berlin")[1]
    assert (row["start"], row["end"]) == ("2025-10-26T00:59:51.000Z", "2025-10-26T01:00:09.100Z")


@pytest.mark.parametrize("run_on_s", [division.RUN_ON_S, 0])
def test_a_divided_deployment_gives_the_events_of_the_whole(analyze, monkeypatch, run_on_s):
    """The tasks' own files begin at 0, 150, 300, 450 and 600 s."""
    monkeypatch.setattr(division, "RUN_ON_S", run_on_s)
    samples = bangs([149.9, 150, *range(280, 470, 4), 595, 600.2, 659.9], 660)
    record(samples, 30)
    whole = find_events(Storm(), [Block(samples, 0, RATE_HZ)])
    _, rows, summary = analyze("storm card")
    assert spans(rows) == [(round(event.start, 2), round(event.end, 2)) for event in whole]
    assert "analysed 660 s (11 min) in 22 files" in summary
    assert analyze("storm card --jobs 2")[1] == rows
    assert len(analyze("bang card")[1]) == 53


def test_an_interrupted_deployment_resumes_with_the_parts_that_are_left(analyze, monkeypatch):
    record(bangs(range(5, 600, 4), 600), 30)
    expected, done, run_task = analyze("storm card")[1], [], executors.run_task

    def run_two(task, *more):
        if len(done) == 2:
            done.append(None)
            raise InterruptedError
        done.append(task)
        return run_task(task, *more)

    monkeypatch.setattr(executors, "run_task", run_two)
    with pytest.raises(InterruptedError):
        analyze("storm card --out events.jsonl")
    assert "resuming: 2 of 4" in analyze("storm card --out events.jsonl")[2]
    assert (len(done), json_lines(Path("events.jsonl").read_text())) == (5, expected)


def test_a_cards_other_files_are_named_and_are_no_errors(analyze):
    for path in ["card/a.wav", "card/.Trashes/b.wav", "card/$RECYCLE.BIN/c.wav", "usb/d.wav"]:
        Path(path).parent.mkdir(exist_ok=True)
        bang_file(path, [1], 2)
    Path("card/usb").symlink_to("../usb")
    Path("usb/loop").symlink_to("../card")
    Path("card/CONFIG.TXT").write_text("Gain: low")
    Path("card/a.temp.csv").write_text("unix time, degrees C\n1741556400, +11.0\n")
    Path("card/battery.csv").write_text("time,volts\n2025-03-09 10:00,4.1\n2025-03-09 10:10,4.0\n")
    Image.new("L", (8, 8)).save("card/IMG_20250309_120000.jpg")
    code, rows, summary = analyze("bang card")
    assert (code, [row["file"] for row in rows]) == (0, ["card/a.wav", "card/usb/d.wav"])
    for skipped in [".Trashes", "$RECYCLE.BIN", "usb/loop", "CONFIG", "a.temp", "battery", "IMG"]:
        assert f"skipped card/{skipped}" in summary
    assert analyze("bang card/a.wav card/a.temp.csv card/CONFIG.TXT")[0] == 0


def test_no_events_never_hides_that_nothing_was_read(analyze):
    Image.new("L", (8, 8)).save("card/IMG_20250309_120000.jpg")
    code, _, summary = analyze("bang card")
    assert (code, "nothing was read" in summary) == (2, True)


def test_damage_is_a_warning_and_a_count(analyze):
    bang_file(path := Path("card/09-03-2025_21-40-00.wav"), [1, 9], 10)
    path.write_bytes(path.read_bytes()[: 44 + 5 * 2 * RATE_HZ])
    code, rows, summary = analyze("bang card")
    assert (code, len(rows), "start" in rows[0]) == (0, 1, False)
    assert f"warning: {path}: cut short or damaged after 5.0 s" in summary
    assert "1 fault passed over in 1 damaged file" in summary
    assert "no times for 1 file: the name is ambiguous" in summary
    assert spans(analyze("bang card --time-pattern %d-%m-%Y_%H-%M-%S")[1]) == [(1, 1.1)]


def test_raven_and_audacity_lay_the_files_end_to_end(analyze):
    for at_s in (0, 60):
        bang_file(name(at_s), [2], 10)
    for _ in range(2):
        assert analyze("bang card --out raven.txt --format raven")[0] == 0
        assert analyze("bang card --out labels.txt --format Audacity")[0] == 0
    assert Path("labels.txt").read_text() == "2.0000\t2.1000\tbang\n12.0000\t12.1000\tbang\n"
    header, _, cells = (line.split("\t") for line in Path("raven.txt").read_text().splitlines())
    assert dict(zip(header, cells, strict=True)).items() >= {
        ("Selection", "2"),
        ("Begin Time (s)", "12.0000"),
        ("End Time (s)", "12.1000"),
        ("Low Freq (Hz)", "0.0000"),
        ("High Freq (Hz)", "4000.0000"),
        ("Begin Path", str(Path(name(60)).absolute())),
        ("File Offset (s)", "2.0000"),
        ("Annotation", "bang"),
    }


def test_a_detectors_band_is_written_and_labels_made_in_audacity_are_not_replaced(analyze):
    block = next(find_detector("whistler").simulate(0))
    soundfile.write("a.wav", block.samples.T, round(block.rate_hz))
    details = analyze("whistler a.wav --out a.txt --format audacity")[1][0]["details"]
    band = Path("a.txt").read_text().splitlines()[1].split("\t")
    assert (band[0], *map(float, band[1:])) == ("\\", details["low_hz"], details["high_hz"])
    Path("a.txt").write_text("1.000000\t2.000000\tmine\n")
    with pytest.raises(Exception, match="not an earlier result"):
        analyze("whistler a.wav --out a.txt --format audacity")
