import contextlib

import pytest

from hubs import RunningHub, Sender
from postgres import Postgres


@pytest.fixture
def start_hub(tmp_path, mosquitto):
    with contextlib.ExitStack() as stack:

        def start(name="hub", protocol="5", **tables):
            mqtt = mosquitto.config | {"protocol": protocol}
            return stack.enter_context(RunningHub(tmp_path / name, mqtt, **tables))

        yield start


@pytest.fixture
def sender(mosquitto):
    with Sender(mosquitto) as sender:
        yield sender


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres
