"""The package as a user gets it: in a clean environment, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from bangs import json_lines

ROOT = Path(__file__).parents[2]
DETECTORS = {"whistler", "hail", "infrasound", "ship", "substorm"}


@pytest.mark.timeout(900)
def test_a_wheel_and_a_git_url_each_give_a_working_demo(tmp_path):
    programs = tmp_path / "venv/bin"

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(*requirements):
        run(programs / "pip", "install", "--no-compile", "--only-binary", ":all:", *requirements)

    def demo_alerts_from(wanted):
        command = [programs / "fieldear", "demo", "--seconds", "180"]
        env = {"PATH": os.defpath, "HOME": str(tmp_path)}
        with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as demo:
            assert b"simulated" in demo.stdout.readline()
            for line in demo.stdout:
                wanted = {name for name in wanted if f"demo/{name} ".encode() not in line}
                if not wanted:
                    demo.terminate()
        assert (wanted, demo.returncode) == (set(), 0)

    run(sys.executable, "-m", "venv", "venv")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
    install(*tmp_path.glob("dist/*.whl"), "pytest")
    assert "torch" not in run(programs / "pip", "list")
    demo_alerts_from(DETECTORS)

    shutil.copy(ROOT / "examples/test_serial_to_mqtt.py", tmp_path)
    assert "1 passed" in run(programs / "pytest", "test_serial_to_mqtt.py")

    install(shutil.copytree(ROOT / "examples/fieldear-tone", tmp_path / "tone"))
    soundfile.write(tmp_path / "a.wav", np.sin(2 * np.pi * 440 * np.arange(24_000) / 8_000), 8_000)
    [event] = json_lines(run(programs / "fieldear", "analyze", "tone", "a.wav", "--json"))
    assert (event["end_s"], event["details"]) == (3, {"frequency_hz": 440})

    run(programs / "pip", "uninstall", "--yes", "fieldear")
    install(f"git+{ROOT.as_uri()}")
    demo_alerts_from({"whistler"})
