import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from fieldear.control import Daemon, NotRunningError
from fieldear.store import Store
from fieldear_hw.testing import wait_until

SCRIPT = """
mount -t tmpfs -o size=6m tmpfs "$1" || exit
[ "$2" = full ] && cat /dev/zero > "$1/other" 2> /dev/null
exec "$3" -m fieldear run --config "$4"
"""


@contextlib.contextmanager
def on_a_small_disk(station, state):
    """Gives the data_dir as the daemon sees it: a real 6 MB file system of its own."""
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("this kernel allows no user namespace, so no small disk can be mounted")
    station.data_dir.mkdir()
    arguments = [station.data_dir, state, sys.executable, station.config_path]
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", SCRIPT, "sh", *arguments]) as process:
        try:
            yield Path(f"/proc/{process.pid}/root{station.data_dir}")
        finally:
            process.terminate()


def problems(data_dir):
    with contextlib.suppress(NotRunningError):
        return Daemon(data_dir).health()["problems"]


def fill_up(data_dir):
    with contextlib.suppress(OSError), (data_dir / "other").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4_096))


def stored_ids(data_dir, tmp_path):
    for file in data_dir.glob("events.db*"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    with Store.existing(tmp_path) as store:
        return {event["id"] for event in store.events()}


@pytest.mark.parametrize("state", ["full", "empty"])
def test_on_a_full_disk_alerts_go_out_and_the_station_recovers(
    make_station, steady_bangs, mosquitto, subscribe, tmp_path, state
):
    subscriber = subscribe(mosquitto)
    station = make_station(steady_bangs, mqtt=mosquitto.config)
    with on_a_small_disk(station, state) as data_dir:
        subscriber.wait_for_events(12)

        def out_of_room():
            fill_up(data_dir)
            return any("cannot write the store" in each for each in problems(data_dir) or ())

        wait_until(out_of_room)
        assert not list(data_dir.glob("clips/*/*"))
        received = subscriber.wait_for_events(len(subscriber.events()) + 5)
        (data_dir / "other").unlink()
        wait_until(lambda: problems(data_dir) == [])
        wait_until(lambda: list(data_dir.glob("clips/*/*")))
        assert {event["id"] for event in received} <= stored_ids(data_dir, tmp_path)
