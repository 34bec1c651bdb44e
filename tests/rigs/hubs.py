"""A real hub in a process of its own, and messages to send it."""

import contextlib
import io
import itertools
import re
import signal
import subprocess
import sys
from collections import defaultdict

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from bangs import json_lines
from fieldear.cli import app
from fieldear.hub.config import HubConfig
from fieldear.hub.database import DatabaseError, connect
from fieldear.hub.export import read_events
from fieldear.hub.report import fleet_report, read_health
from fieldear.pipeline.message import encode, topic
from fieldear.toolkit.broker import free_port
from fieldear_hw.testing import wait_until
from fieldear_hw.testing.subscriber import hang_up
from fieldear_hw.toml import as_toml
from stored import fields


class RunningHub:
    def __init__(self, folder, mqtt, **tables):
        folder.mkdir(parents=True, exist_ok=True)
        self.config_path, self._log = folder / "hub.toml", folder / "hub.log"
        tables = {"mqtt": mqtt, "page": {"port": free_port()}} | tables
        self.config_path.write_text(as_toml(tables))
        self.config = HubConfig.load(self.config_path)
        self.url = f"http://127.0.0.1:{self.config.page.port}/"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        print(f"--- the hub's log\n{self.log}", file=sys.stderr)

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        """Returns once it is subscribed."""
        with self._log.open("a") as log:
            before = len(self.log)
            self.process = subprocess.Popen(self._command(), stdout=log, stderr=log)
        self.wait(lambda: "collecting from" in self.log[before:], "the hub to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *arguments):
        return subprocess.run(self._command(*arguments), capture_output=True, text=True)

    def ask(self, *arguments):
        """Run a command in this process, which is quicker. Gives its JSON lines."""
        words = ["hub", *map(str, arguments), "--config", str(self.config_path), "--json"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            self.exit_code = app(words, standalone_mode=False) or 0
        return json_lines(printed.getvalue())

    def reload(self, text):
        """Gives what it logs until the new file is adopted or rejected."""
        self.config_path.write_text(text)
        before = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        self.wait(lambda: re.search("is reloaded|still runs", self.log[before:]), "a reload")
        return self.log[before:]

    def wait(self, condition, what="the hub", timeout_s=60, every_s=0.1):
        def met():
            assert self.process.poll() is None, self.log
            with contextlib.suppress(DatabaseError):
                return condition()

        return wait_until(met, what, timeout_s, every_s)

    def query(self, sql):
        with connect(self.config) as db:
            return db.query(sql)

    def events(self, **chosen):
        with connect(self.config) as db:
            return list(read_events(db, **chosen))

    def stations(self):
        with connect(self.config) as db:
            return {each["station"]: each for each in fleet_report(db, self.config)}

    def health(self):
        return read_health(self.config)

    def _command(self, *arguments):
        return [sys.executable, "-m", "fieldear", "hub", *arguments, "--config", self.config_path]


class Sender(contextlib.AbstractContextManager):
    """Speaks for any station, and counts each one's `seq`."""

    def __init__(self, broker):
        self._seqs = defaultdict(lambda: itertools.count(1))
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.connect(broker.host, broker.port)
        self._client.loop_start()

    def __exit__(self, *exception):
        hang_up(self._client)

    def publish(self, name, payload, retain=False):
        self._client.publish(name, payload, qos=1, retain=retain).wait_for_publish(30)

    def event(self, station, **changes):
        sent = message(station, next(self._seqs[station])) | changes
        self.publish(topic(station, "events", sent["detector"]), encode(sent))
        return sent

    def health(self, station, **changes):
        self.publish(topic(station, "health"), encode(health(station, **changes)), retain=True)


def message(station, seq, **changes):
    return fields(schema=1, station=station, stream="s", seq=seq, revision=1) | changes


def health(station, **changes):
    return {"station": station, "ok": True, "problems": [], "interval_s": 300} | changes
