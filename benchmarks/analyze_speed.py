"""How fast `fieldear analyze` gets through real recordings, beside an earlier fieldear.

    FIELDEAR_DATA=... python benchmarks/analyze_speed.py [hail | whistler | infrasound]

Each side runs the command twice in one process, with default settings. The first run is on one
recording and is not timed, which leaves out the imports.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import earlier
import soundfile
from rounds import alternate, row

import fieldear
from fieldear import cli


def works(data: Path, scratch: Path) -> list[tuple[str, str, list[Path]]]:
    """Each detector, what it is given, and the recordings: files, or an array's folder."""
    rains = sorted(data.glob("more/hail/rain*/*.ogg"))
    wavs = [scratch / f"{each.stem}.wav" for each in rains]
    for rain, wav in zip(rains, wavs, strict=True):
        soundfile.write(wav, *soundfile.read(rain), "PCM_16")
    return [
        ("hail", "real rain in WAV files", wavs),
        ("hail", "the same in Ogg files", rains),
        ("whistler", "real whistlers, chorus and hiss", sorted(data.glob("whistler/*.flac"))),
        ("infrasound", "the BRP and I53US arrays", sorted(data.glob("infrasound/arrays/[bi]*"))),
    ]


def minutes_of(path: Path) -> float:
    files = sorted(path.glob("*.SAC")) if path.is_dir() else [path]
    return fieldear.open_recording(*files).duration_s / 60


def analyze_s(detector: str, *paths: str) -> float:
    """CPU seconds, with whichever fieldear this interpreter has."""
    sys.argv, began = ["fieldear", "analyze", detector, *paths, "--json"], time.process_time()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            cli.main()
    except SystemExit as end:
        if end.code:
            raise
    return time.process_time() - began


def seconds_under(python: Path | str, detector: str, paths: list[Path]) -> float:
    return float(subprocess.check_output([python, __file__, "--time", detector, *paths]))


def main(chosen: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for detector, what, paths in works(Path(os.environ["FIELDEAR_DATA"]), Path(scratch)):
            if detector in chosen or not chosen:
                pythons = sys.executable, earlier.python()
                sides = (partial(seconds_under, each, detector, paths) for each in pythons)
                ours, theirs = 1_000 * alternate(*sides) / sum(map(minutes_of, paths))
                row(f"`{detector}`, a minute of {what}", ours, earlier.COMMIT, theirs, "ms")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--time", detector, first, *others]:
            analyze_s(detector, first)
            print(analyze_s(detector, first, *others))
        case chosen:
            main(chosen)
