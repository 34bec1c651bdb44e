"""`fieldear analyze whistler` on a simulated archive: one process, two jobs, two Dask workers."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/rigs"))
from analyze_scaling import record

from cluster import dask_cluster

FILES = 16
FILE_S = 60


def timed(archive, *options):
    command = [sys.executable, "-m", "fieldear", "analyze", "whistler", archive, "--json", *options]
    began = time.perf_counter()
    events = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - began, events


def main():
    with tempfile.TemporaryDirectory() as name:
        archive = Path(name) / "archive"
        archive.mkdir()
        record(archive / "0.wav", FILE_S)
        for number in range(1, FILES):
            shutil.copy(archive / "0.wav", archive / f"{number}.wav")
        alone_s, expected = timed(archive)
        print(f"one process: {alone_s:.1f} s for {FILES} x {FILE_S} s")
        with dask_cluster(Path(name)) as (address, _):
            for options in (["--jobs", "2"], ["--scheduler", address]):
                took_s, events = timed(archive, *options)
                assert events == expected
                print(f"{options[0]}: {took_s:.1f} s, {alone_s / took_s:.2f} times as fast")


if __name__ == "__main__":
    main()
