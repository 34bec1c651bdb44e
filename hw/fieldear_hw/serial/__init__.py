"""Sensors on a serial line."""

from fieldear import Source, hookimpl
from fieldear_hw.serial.source import SerialSource


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [SerialSource]
