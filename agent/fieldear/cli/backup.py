"""`fieldear backup`"""

import contextlib
import shutil
import sqlite3
from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.cli.options import ConfigFile
from fieldear.config import DEFAULT_PATH, load_data_dir
from fieldear.store import DATABASE, Store

FOLDERS = ("clips", "models", "sources")


def backup(
    to: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    config: ConfigFile = DEFAULT_PATH,
) -> None:
    """Copy the events, clips and models, also while the station runs.

    The copy is itself a data_dir: to restore it, stop the station and put it in place.
    """
    data_dir = load_data_dir(config)
    if to.exists() and any(to.iterdir()):
        raise FieldearError(f"{to} is not empty: name a new folder")
    if to.resolve().is_relative_to(data_dir.resolve()):
        raise FieldearError(f"{to} is inside the data_dir: name a folder elsewhere")
    try:
        with Store.existing(data_dir) as store:
            to.mkdir(mode=0o750, parents=True, exist_ok=True)
            store.db.copy_to(to / DATABASE)
        with Store.existing(to) as copy, copy.db.transaction() as db:
            # Once restored, it would otherwise reuse numbers that the original has gone on to use.
            db.execute("UPDATE station SET stream = lower(hex(randomblob(8))), last_seq = 0")
            count = copy.db.value("SELECT count(*) FROM events")
    except sqlite3.Error as error:
        raise FieldearError(f"cannot copy the database to {to}: {error}") from None
    for file in (file for name in FOLDERS for file in (data_dir / name).rglob("*")):
        with contextlib.suppress(FileNotFoundError):  # Retention goes on meanwhile.
            if file.is_file():
                target = to / file.relative_to(data_dir)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target)
    print(f"{count} events are backed up in {to}")
