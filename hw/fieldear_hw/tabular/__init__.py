"""Recordings in CSV files."""

from fieldear import Reader, hookimpl
from fieldear_hw.tabular.reader import CsvReader


@hookimpl
def fieldear_readers() -> list[type[Reader]]:
    return [CsvReader]
