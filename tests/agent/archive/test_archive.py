import csv
import os
import signal
import subprocess
import sys

import pyarrow.parquet
import pytest

from bangs import bang_file, fieldear, json_lines
from cluster import dask_cluster
from fieldear_hw.testing import wait_until

# It notes each recording that it finishes, and waits at the one with a negative pulse.
PLUGIN = """
import os, time
from pathlib import Path
import fieldear
from fieldear import Detection, Detector, hookimpl

class Noted(Detector):
    name = "noted"
    window_s = 0.1
    merge_gap_s = None

    class Settings(fieldear.Settings):
        notes: fieldear.ConfigPath
        label: str = "=bang"

    def detect(self, window):
        print("chatter")
        notes = self.settings.notes
        if window.samples.min() < -0.5 and (notes / "crash").exists():
            os.abort()
        if window.samples.min() < -0.5 and (notes / "hold").exists():
            (notes / "hold").rename(notes / f"held-{os.getpid()}")
            time.sleep(1000)
        details = {"peak": window.samples.max(), "tones": [1, 2]}
        return [Detection(self.settings.label, 1, details)] * int(window.samples.max() > 0.5)

    def finish(self):
        with (self.settings.notes / "finished").open("a") as file:
            file.write(".")
        return []

@hookimpl
def fieldear_detectors():
    return [Noted]
"""
ARGUMENTS = ["analyze", "noted", "archive", "--plugins-dir", "plugins.d", "--set", "notes=."]


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("archive", "plugins.d"):
        (tmp_path / folder).mkdir()
    (tmp_path / "plugins.d/noted.py").write_text(PLUGIN)
    for n in range(8):
        bang_file(
            tmp_path / f"archive/{n}.wav", [n / 10, 1], 2, height=[0.9, -0.9 if n == 5 else 0.6]
        )


def start(*more):
    command = [sys.executable, "-m", "fieldear", *ARGUMENTS, *more]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def held(tmp_path):
    return int(wait_until(lambda: list(tmp_path.glob("held-*")))[0].name.partition("-")[2])


def test_local_cores_give_the_one_process_events_and_survive_a_crash(tmp_path):
    alone = fieldear(*ARGUMENTS, "--json")
    assert len(json_lines(alone.stdout)) == 15
    assert fieldear(*ARGUMENTS, "--json", "--jobs", 3).stdout == alone.stdout
    (tmp_path / "crash").touch()
    crashed = fieldear(*ARGUMENTS, "--json", "--jobs", 3)
    assert (crashed.returncode, len(json_lines(crashed.stdout))) == (2, 14)
    assert "archive/5.wav: its process died of SIGABRT" in crashed.stderr


def test_a_dask_cluster_gives_the_one_process_events_when_a_worker_is_killed(tmp_path):
    (tmp_path / "archive/bad.wav").write_text("not audio")
    alone = fieldear(*ARGUMENTS, "--json")
    (tmp_path / "hold").touch()
    with (
        dask_cluster(tmp_path) as (address, workers),
        start("--json", "--scheduler", address) as run,
    ):
        assert held(tmp_path) in [worker.pid for worker in workers]
        os.kill(held(tmp_path), signal.SIGKILL)
        assert run.communicate(timeout=120)[0] == alone.stdout
    assert run.returncode == alone.returncode == 2


@pytest.mark.parametrize(("more", "analysed"), [([], 3), (["--set", "label=other"], 8)])
def test_an_interrupted_run_resumes_unless_its_settings_have_changed(tmp_path, more, analysed):
    (tmp_path / "hold").touch()
    with start("--out", "events.jsonl") as run:
        held(tmp_path)
        run.kill()
    (tmp_path / "finished").unlink()
    assert fieldear(*ARGUMENTS, "--out", "events.jsonl", *more).returncode == 0
    assert len((tmp_path / "finished").read_text()) == analysed
    assert (tmp_path / "events.jsonl").read_text() == fieldear(*ARGUMENTS, "--json", *more).stdout
    assert not list(tmp_path.glob(".events*"))


def test_tables_have_a_column_for_each_detail_and_no_formula(tmp_path):
    for name in ("events.csv", "events.parquet"):
        assert fieldear(*ARGUMENTS, "--out", name).returncode == 0
    with (tmp_path / "events.csv").open() as file:
        text = list(csv.DictReader(file))
    typed = pyarrow.parquet.read_table("events.parquet").to_pylist()
    assert len(text) == len(typed) == 15
    assert (text[0]["label"], typed[0]["label"]) == ("'=bang", "=bang")
    assert (
        float(text[0]["details.peak"]) == typed[0]["details.peak"] == pytest.approx(0.9, abs=0.01)
    )
    assert text[0]["details.tones"] == typed[0]["details.tones"] == "[1, 2]"
