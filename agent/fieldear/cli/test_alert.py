"""`fieldear test-alert`"""

import time
from typing import Annotated

import typer

from fieldear.cli.options import ConfigFile
from fieldear.cli.output import printable
from fieldear.config import DEFAULT_PATH, load_data_dir
from fieldear.control import Daemon


def test_alert(
    config: ConfigFile = DEFAULT_PATH,
    detector: Annotated[str, typer.Option(help="Send it as from this detector.")] = "test",
    seconds: Annotated[float, typer.Option(help="How long to wait for delivery.")] = 20,
) -> None:
    """Send a marked test event through the running station. Exits with 1 if it isn't delivered."""
    daemon = Daemon(load_data_dir(config))
    event_id, destinations = daemon.send_test_alert(detector)
    print(f"stored the test event {event_id}")
    deadline = time.monotonic() + seconds
    while None in (owed := daemon.undelivered(event_id)).values() and time.monotonic() < deadline:
        time.sleep(0.1)
    for name in destinations:
        outcome = (
            owed[name] or "still queued; see `fieldear status`" if name in owed else "delivered"
        )
        print(f"{name}: {printable(outcome)}")
    if not destinations:
        print("it goes nowhere: add [mqtt] or a [notifiers.NAME] table")
    raise typer.Exit(1 if owed or not destinations else 0)
