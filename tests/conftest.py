import itertools
import os
from pathlib import Path

import pytest

from services import Service


def pytest_collection_modifyitems(config, items):
    """Each worker begins with its share of the long tests, so that none is left with them last."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    long = [item for item in items if item.get_closest_marker("timeout")]
    others = (item for item in items.copy() if not item.get_closest_marker("timeout"))
    size, ordered = len(items) // workers + 1, []
    for worker in range(workers):
        share = long[worker::workers]
        ordered += [*share, *itertools.islice(others, max(0, size - len(share)))]
    items[:] = [*ordered, *others]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings, which are not part of the project."""
    if not os.environ.get("FIELDEAR_DATA"):
        pytest.skip("set FIELDEAR_DATA to the folder of real recordings")
    return Path(os.environ["FIELDEAR_DATA"]).resolve()


@pytest.fixture
def service():
    with Service() as service:
        yield service
