"""The pytest plugin: virtual sensors, a broker and a running station. See docs/testing.md.

It loads in every pytest run, so each fixture imports what it needs only when it is used.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from fieldear_hw.testing.waiting import wait_until

if TYPE_CHECKING:
    from fieldear_hw.testing.brokers import Broker
    from fieldear_hw.testing.station import RunningStation
    from fieldear_hw.testing.subscriber import Subscriber
    from fieldear_hw.virtual.network import VirtualBoom, VirtualVt
    from fieldear_hw.virtual.serial import VirtualSerial
    from fieldear_hw.virtual.soundcard import VirtualSoundCard

__all__ = ["wait_until"]


class _Bench(contextlib.ExitStack):
    """Holds what a test has started, and stops it in reverse order."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._numbers = itertools.count(1)

    def new_name(self, kind: str) -> str:
        return f"{kind}{next(self._numbers)}"


@pytest.fixture
def _fieldear_bench(tmp_path_factory: pytest.TempPathFactory) -> Iterator[_Bench]:
    with _Bench(tmp_path_factory.mktemp("fieldear")) as bench:
        yield bench


@pytest.fixture
def virtual_serial(_fieldear_bench: _Bench) -> Callable[..., VirtualSerial]:
    """`virtual_serial(rate_hz=100, channels=1, protocol="lines")` makes a sensor on a pty."""
    from fieldear_hw.virtual.serial import VirtualSerial

    def make(*args: Any, **options: Any) -> VirtualSerial:
        port = _fieldear_bench.folder / _fieldear_bench.new_name("tty")
        return _fieldear_bench.enter_context(VirtualSerial(port, *args, **options))

    return make


@pytest.fixture
def virtual_alsa(_fieldear_bench: _Bench) -> Callable[..., VirtualSoundCard]:
    """`virtual_alsa(rate_hz=48000, channels=1, format="s16")` makes a sound card."""
    from fieldear_hw.virtual.soundcard import VirtualSoundCard

    def make(*args: Any, **options: Any) -> VirtualSoundCard:
        options.setdefault("name", _fieldear_bench.new_name("virtual"))
        card = VirtualSoundCard(_fieldear_bench.folder, *args, **options)
        return _fieldear_bench.enter_context(card)

    return make


@pytest.fixture
def virtual_vt(_fieldear_bench: _Bench) -> Callable[..., VirtualVt]:
    """`virtual_vt(rate_hz=48000, channels=1, speed=1)` sends a vt stream over TCP."""
    from fieldear_hw.virtual.network import VirtualVt

    return lambda *args, **options: _fieldear_bench.enter_context(VirtualVt(*args, **options))


@pytest.fixture
def virtual_boom(_fieldear_bench: _Bench) -> Callable[..., VirtualBoom]:
    """`virtual_boom(rate_hz=100, speed=1)` sends a Raspberry Boom's datagrams."""
    from fieldear_hw.virtual.network import VirtualBoom

    return lambda *args, **options: _fieldear_bench.enter_context(VirtualBoom(*args, **options))


@pytest.fixture
def broker(_fieldear_bench: _Bench) -> Broker:
    """An MQTT 3.1.1 broker on loopback that needs nothing installed."""
    from fieldear_hw.testing.brokers import EmbeddedBroker

    return _fieldear_bench.enter_context(EmbeddedBroker())


@pytest.fixture
def mosquitto(_fieldear_bench: _Bench) -> Broker:
    """A real Mosquitto on loopback, which speaks MQTT 5."""
    from fieldear_hw.testing.brokers import Mosquitto

    return _fieldear_bench.enter_context(Mosquitto())


@pytest.fixture
def subscribe(_fieldear_bench: _Bench) -> Callable[..., Subscriber]:
    """`subscribe(broker, topic="#")` collects messages from now on."""
    from fieldear_hw.testing.subscriber import Subscriber

    return lambda *args, **options: _fieldear_bench.enter_context(Subscriber(*args, **options))


@pytest.fixture
def run_station(
    _fieldear_bench: _Bench, request: pytest.FixtureRequest
) -> Callable[..., RunningStation]:
    """`run_station(source, detector)` starts `fieldear run`, and waits until it is listening."""
    from fieldear_hw.testing.station import RunningStation

    def run(*args: Any, wait: bool = True, **options: Any) -> RunningStation:
        if "broker" not in options:
            name = "mosquitto" if "mosquitto" in request.fixturenames else "broker"
            options["broker"] = request.getfixturevalue(name)
        folder = _fieldear_bench.folder / _fieldear_bench.new_name("station")
        station = _fieldear_bench.enter_context(RunningStation(folder, *args, **options))
        if wait:
            station.wait_until_ready()
        return station

    return run
