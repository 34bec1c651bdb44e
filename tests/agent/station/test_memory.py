"""A process that once needed much memory does not keep it for months."""

import os
from pathlib import Path

import psutil
import pytest

from fieldear import Meter, Recorder
from fieldear_hw.testing import wait_until

PEAK_MIB = 128


class Spendthrift:
    name = "spendthrift"
    kept = None

    def spend_once(self):
        """The few pieces that stay pin the heap, so that glibc gives nothing back unasked."""
        if not self.kept:
            pieces = [b"x" * 2**15 for _ in range(PEAK_MIB * 32)]
            self.kept = pieces[63::64]
            Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))


class SpendthriftMeter(Spendthrift, Meter):
    def feed(self, block):
        self.spend_once()

    def measure(self):
        return []


class SpendthriftRecorder(Spendthrift, Recorder):
    def write(self, blocks):
        self.spend_once()


@pytest.mark.parametrize("plugin", [SpendthriftMeter, SpendthriftRecorder])
def test_freed_memory_goes_back_to_the_kernel(
    run_station, quiet_source, tmp_path, monkeypatch, plugin
):
    monkeypatch.setenv("PID_FILE", str(pid_file := tmp_path / "pid"))
    run_station(quiet_source, plugin, broker=None)
    wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the peak")
    process = psutil.Process(int(pid_file.read_text()))
    wait_until(lambda: process.memory_full_info().uss < PEAK_MIB / 2 * 2**20, "less memory")
