"""An unplug that ALSA itself reports, where the virtual card only falls silent."""

import subprocess

import pytest

from fieldear_hw.testing import wait_until


@pytest.fixture
def pactl(tmp_path, monkeypatch):
    """A private PulseAudio, whose sink "mic" ALSA offers as a sound input."""
    socket = tmp_path / "pulse"
    (tmp_path / "alsa.conf").write_text(
        'pcm.mic { type pulse  device "mic.monitor" }\npcm.absent { type hw  card 31 }\n'
    )
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))
    monkeypatch.setenv("PULSE_SERVER", f"unix:{socket}")
    for name in ("HOME", "PULSE_RUNTIME_PATH", "PULSE_STATE_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    listen = f"module-native-protocol-unix auth-anonymous=1 socket={socket}"
    command = ["pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "-L", listen]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        wait_until(socket.exists, "PulseAudio to listen")
        yield lambda *words: subprocess.run(["pactl", *words], check=True, capture_output=True)
        server.kill()


def test_an_input_that_alsa_loses_is_reported_and_resumes(pactl, run_station):
    def plug():
        pactl("load-module", "module-null-sink", "sink_name=mic", "norewinds=1")

    def source_is(condition, within_s):
        station.wait_for_status(lambda status: condition(status["sources"]["sensor"]), within_s)

    def delivering(source):
        return source["silent_s"] is not None and source["silent_s"] < 1

    plug()
    station = run_station({"type": "alsa", "device": "mic"}, broker=None, wait=False)
    source_is(delivering, 60)
    pactl("unload-module", "module-null-sink")
    source_is(lambda source: "'mic'" in str(source["problem"]), 10)
    plug()
    source_is(delivering, 10)
