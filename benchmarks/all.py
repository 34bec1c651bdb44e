"""Runs every benchmark of speed and power, and prints the table of docs/performance.md.

    FIELDEAR_DATA=... python benchmarks/all.py

It takes two and a half hours, and wants the machine to itself. Remarks go to stderr.
"""

import subprocess
import sys
from pathlib import Path

import earlier
from rounds import HEADER

IN_BYTES = "budget.py written"
"""It takes two hours, so it runs beside the next ones, which write little."""
IN_PROCESSOR_TIME = (
    "budget.py all",
    "budget.py hail",
    "analyze_speed.py",
    "hail_speed.py",
    "infrasound_speed.py",
    "ship_speed.py",
    "whistler_speed.py",
    "substorm_speed.py",
    "analyze_scaling.py",
)
BY_THE_CLOCK = ("archive.py", "delivery.py", "hub.py rate")


def start(command: str) -> subprocess.Popen[str]:
    script, *arguments = command.split()
    words = [sys.executable, "-u", Path(__file__).with_name(script), *arguments]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True)


def report(process: subprocess.Popen[str]) -> int:
    """Print what it prints, and give its exit code."""
    with process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stdout if line.startswith("|") else sys.stderr, flush=True)
    return process.returncode


def main() -> int:
    earlier.python()  # Once, before two benchmarks would both make it.
    print(HEADER, flush=True)
    beside = start(IN_BYTES)
    codes = [report(start(each)) for each in IN_PROCESSOR_TIME]
    codes += [report(beside), *(report(start(each)) for each in BY_THE_CLOCK)]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
