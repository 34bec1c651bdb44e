"""`fieldear backup`"""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.cli.options import ConfigFile
from fieldear.config import DEFAULT_PATH, load_data_dir
from fieldear.control import Daemon
from fieldear.runtime.data_dir import keep_files_private
from fieldear.store.backup import back_up


def backup(
    to: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    config: ConfigFile = DEFAULT_PATH,
) -> None:
    """Copy the events, clips and models, also while the station runs.

    The copy is itself a data_dir: to restore it, stop the station and put it in place.
    """
    keep_files_private()
    data_dir = load_data_dir(config)
    with contextlib.suppress(FieldearError):  # A station that is stopped or hangs is copied too.
        Daemon(data_dir).save()
    print(f"{back_up(data_dir, to)} events are backed up in {to}")
