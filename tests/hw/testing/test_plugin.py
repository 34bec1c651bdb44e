import subprocess
import sys
from pathlib import Path

import pytest
from paho.mqtt.publish import single

from fieldear_hw.testing import wait_until

ROOT = Path(__file__).parents[3]


def test_the_documented_example_is_the_one_that_runs():
    example = (ROOT / "examples/test_serial_to_mqtt.py").read_text()
    assert f"```python\n{example}```" in (ROOT / "docs/testing.md").read_text()


def test_the_plugin_loads_nothing_heavy_into_other_projects_tests():
    code = "import sys, fieldear_hw.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fieldear", "numpy", "paho", "pydantic"} & set(loaded)


def test_a_subscriber_keeps_the_newest_revision_and_outlasts_a_broker_restart(mosquitto, subscribe):
    def send(revision):
        event = f'{{"id": "a", "revision": {revision}}}'
        single("fieldear/test/events/bang", event, qos=1, retain=True, port=mosquitto.port)

    subscriber = subscribe(mosquitto)
    send(2)
    subscriber.wait_for_event(revision=2)
    mosquitto.stop()
    mosquitto.start()
    send(1)
    wait_until(lambda: len(subscriber.messages) == 2)
    assert subscriber.events() == [{"id": "a", "revision": 2}]


def test_a_station_that_cannot_start_fails_the_test_with_its_message(run_station):
    with pytest.raises(AssertionError, match=r"(?s)exited with code 2.*sample_rat"):
        run_station({"type": "serial", "port": "tty", "sample_rat": 1}, broker=None)


def test_a_wait_that_runs_out_says_what_it_was_for():
    with pytest.raises(AssertionError, match="in vain for rain"):
        wait_until(lambda: None, "rain", timeout_s=0)
