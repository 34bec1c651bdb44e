"""`fieldear demo`"""

import contextlib
import math
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.cli.output import alert_line
from fieldear.config import MqttConfig
from fieldear.messages import topic
from fieldear.mqtt.subscriber import Subscriber
from fieldear.registry import plugins
from fieldear.toolkit.broker import embedded_broker, free_port

STATION = """
[station]
id = "demo"

[mqtt]
port = {port}
protocol = "3.1.1"

[page]
port = {page_port}

[storage]
quota_mb = 200
"""
SENSOR = """
[sources."simulated-{name}"]
type = "simulated"
detector = "{name}"
speed = {speed}

[detectors."{name}"]
source = "simulated-{name}"
"""


def demo(
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long. By default, at Ctrl-C.")
    ] = None,
) -> None:
    """Run a whole station on simulated sensors, with its own broker, and print the alerts."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    offers = plugins().offers("detector").values()
    detectors = [offer.item for offer in offers if offer.item.has_simulator()]
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fieldear-demo-")))
        port = stack.enter_context(embedded_broker())
        broker = MqttConfig(port=port, protocol="3.1.1")
        subscriber = stack.enter_context(Subscriber(broker, topic("+", "events", "+")))
        sensors = (SENSOR.format(name=each.name, speed=each.demo_speed) for each in detectors)
        page_port = free_port()
        config = folder / "demo.toml"
        config.write_text(STATION.format(port=port, page_port=page_port) + "".join(sensors))
        print(f"All input is simulated: {', '.join(each.name for each in detectors)}.")
        print(f"The station's page: http://127.0.0.1:{page_port}/")
        print(f"Broker: 127.0.0.1:{port}. Try: fieldear status --config {config}", flush=True)
        station = stack.enter_context(running("run", "--config", str(config)))
        until = time.monotonic() + (math.inf if seconds is None else seconds)
        while time.monotonic() < until:
            if station.poll() is not None:
                raise FieldearError("the demo's station stopped; its log above says why")
            if event := subscriber.next(0.2):
                print(alert_line(event), flush=True)


@contextlib.contextmanager
def running(*arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([sys.executable, "-m", "fieldear", *arguments]) as process:
        try:
            yield process
        finally:
            process.terminate()
