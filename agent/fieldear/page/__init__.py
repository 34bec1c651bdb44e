"""The station's page. The hub's is built from `web`, `guard` and `assets/common`."""

import contextlib
import os
import socket
from pathlib import Path

from fieldear.config import Config

IDLE_S = 120.0
NICENESS = 3


def serve(listener: socket.socket, config: Config, folder: Path, idle_s: float = IDLE_S) -> None:
    """Until nobody has asked for anything for `idle_s`. Call it before any thread has started."""
    # Imported here, since the hub needs none of it.
    from fieldear.page.routes import station_app
    from fieldear.page.web import Server
    from fieldear.page.workshop import Workshop

    os.nice(NICENESS)  # Detection comes first.
    with contextlib.closing(Workshop()) as workshop:
        Server(station_app(config, folder, workshop), idle_s).serve_on(listener)
