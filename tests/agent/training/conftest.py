import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fieldear import registry
from fieldear.cli import app

PLUGIN = Path(__file__).parents[3] / "examples" / "trainable" / "knock.py"
RATE_HZ = 8_000


@pytest.fixture(autouse=True)
def _own_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_current", None)
    monkeypatch.delenv("FIELDEAR_CONFIG", raising=False)


@pytest.fixture
def plugin():
    return PLUGIN


@pytest.fixture
def sound():
    """`sound("knock")` is a second of it, different at each call."""
    rng = np.random.default_rng(7)
    knock = runpy.run_path(str(PLUGIN))["knock"]
    tones_hz = {"beep": 2_600, "chirp": 3_600, "squeak": 1_600}

    def make(kind):
        if kind == "knock":
            return knock(rng)
        samples = rng.normal(0, 0.003, RATE_HZ)
        if kind != "quiet":
            phase = 2 * np.pi * (tones_hz[kind] + rng.uniform(-30, 30)) * np.arange(800) / RATE_HZ
            samples[4_000:4_800] += 0.5 * np.sin(phase)
        return samples

    return make


@pytest.fixture
def record(sound):
    """`record(path, "knock", "quiet")` writes these sounds into one file."""

    def write(path, *kinds, rate_hz=RATE_HZ):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.concatenate([sound(kind) for kind in kinds]), rate_hz)
        return path

    return write


@pytest.fixture
def folders(tmp_path, record):
    """Six knocks, and six beeps that are background."""
    for n in range(6):
        record(tmp_path / "data" / "Knock" / f"{n}.wav", "knock")
        record(tmp_path / "data" / "background" / f"{n}.wav", "beep")
    return tmp_path / "data"


@pytest.fixture
def fieldear(capsys):
    """Runs a command in this process, and returns what it printed."""

    def run(*words):
        own = {"--config", "--plugins-dir"} & set(words)
        plugins = [] if own else ["--plugins-dir", PLUGIN.parent]
        app([*map(str, words), *map(str, plugins)], standalone_mode=False)
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    return run


@pytest.fixture
def variant(tmp_path):
    """The example plugin, with more code after it, in a folder of its own."""

    def write(code):
        folder = tmp_path / "plugins.d"
        folder.mkdir(exist_ok=True)
        (folder / PLUGIN.name).write_text(f"{PLUGIN.read_text()}\n{code}\n")
        return folder

    return write
