"""`fieldear analyze whistler` on a simulated recording, and on one ten times as long."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from fieldear import find_detector

LENGTHS_S = (1, 120, 1_200)
"""The first measures the start-up."""


def record(path, seconds):
    blocks = find_detector("whistler").simulate(0)
    first = next(blocks)
    with soundfile.SoundFile(path, "w", round(first.rate_hz), len(first.samples)) as file:
        for block in blocks:
            file.write(block.samples.T[: round(seconds * first.rate_hz) - file.frames])
            if file.frames >= seconds * first.rate_hz:
                return


def main():
    with tempfile.TemporaryDirectory() as folder:
        for seconds in LENGTHS_S:
            path = Path(folder) / "a.wav"
            # In a child, as a child's peak memory counts from that of its parent.
            subprocess.run([sys.executable, __file__, path, str(seconds)], check=True)
            command = [sys.executable, "-m", "fieldear", "analyze", "whistler", path, "--json"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            cpu_s, peak_mib = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{seconds:5} s of input: {cpu_s:5.1f} s of CPU, peak {peak_mib:.0f} MiB")


if __name__ == "__main__":
    record(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
